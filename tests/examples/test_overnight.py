"""examples/overnight: all of the work is done while the laptop that asked for it is off."""

AWAIT = 'until [ -e "$0" ]; do sleep 0.05; done'


def test_a_batch_runs_while_its_laptop_is_off_and_is_fetched_later(lan, example):
    laptop, birch, cedar = lan.enrol([lan.add(disk="ext4"), lan.add(), lan.add()])
    laptop.up("--slots", 0)
    night = lan.shared / "night"
    for host in birch, cedar:  # Busy, so that no item can start while the laptop is on.
        host.up("--slots", 1)
        host.detach("--on", host.name, "--", "sh", "-c", AWAIT, night)
    lan.converge()
    overnight = example("overnight", laptop)

    batch = overnight.run(0).stdout.decode().strip()
    laptop.power_off()
    night.touch()
    items = birch.json("byway", "wait", batch)["items"]
    assert {item["node"] for item in items} == {"birch", "cedar"}

    laptop.boot()
    assert overnight.run(1).stdout.count(b" ran on ") == 8
    estimates = {
        path.parent.name: float(path.read_text())
        for path in overnight.path.glob("results/*/estimate")
    }
    assert sorted(estimates) == list("12345678")
    assert all(3.1 < estimate < 3.2 for estimate in estimates.values())
