"""examples/embargo, as its README runs it, and with a reboot during each of its waits."""

from lab import wait_until


def test_it_waits_for_a_message_and_a_timer_through_reboots(lan, example):
    ash, birch = lan.enrol(2)
    ash.set_clock(0)
    ash.up("--slots", 1)
    birch.up("--slots", 0)
    lan.converge()
    embargo = example("embargo", ash)

    def waits(attempt):
        [task] = ash.json("gather", task_id)["tasks"]
        states = [attempt["state"] for attempt in task["attempts"]]
        return states[attempt - 1 :] == ["running"] and ash.json("byway", "status")["free"] == 1

    def reboot(clock):
        ash.power_off()
        ash.set_clock(clock)
        ash.boot()
        ash.up()
        lan.converge()

    start = ["python", "embargo.py", "ash", "news", "1h"]
    task_id = ash.run(start, cwd=embargo.path).stdout.decode().strip()
    wait_until(lambda: waits(1))
    reboot(0)
    wait_until(lambda: waits(2))
    birch.byway("say", "verdict", "yes", "--to", task_id)
    wait_until(lambda: b"timer/3600" in ash.byway("journal").stdout)
    assert not (ash.cwd / "published").exists()
    reboot(3600)
    assert birch.byway("wait", task_id).stdout.endswith(b"\npublished on ash\n")
    assert (ash.cwd / "published").read_text() == "news\n"

    birch.down()
    birch.up("--slots", 1)
    done = embargo.run()
    assert embargo.shows(done.stdout), done
