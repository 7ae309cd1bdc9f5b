"""examples/rollcall, with one of three hosts switched off."""

from lab import wait_until


def test_all_names_the_host_that_is_off(lan, example):
    # The check is of the disks that hold the nodes' folders, so they must not be this machine's.
    ash, _, cedar = lan.cluster([lan.add(disk="tmpfs") for _ in range(3)])
    rollcall = example("rollcall", ash)
    cedar.power_off()
    wait_until(lambda: not ash.sees(cedar))
    done = rollcall.run(check=False)
    assert done.returncode == 123
    assert rollcall.shows(done.stdout + done.stderr), done
    items = ash.json("byway", "wait", "last", check=False)["items"]
    assert [(item["input"], item["state"]) for item in items] == [
        ("ash", "succeeded"),
        ("birch", "succeeded"),
        ("cedar", "refused"),
    ]
