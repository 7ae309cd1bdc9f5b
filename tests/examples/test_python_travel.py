"""examples/travel, as its README runs it, and with a power cut at each point of a failing trip."""

import pytest

from lab import wait_until

ITEMS = ["night flight to Tromsø", "airport taxi in Tromsø", "hotel in Tromsø"]
ORDERS = [f"booked {item}" for item in ITEMS] + [f"refunded {item}" for item in reversed(ITEMS)]
POINTS = [f"{when} {order}" for order in ORDERS for when in ("before", "after")]

# Added to the agency: it notes every order, repeats too, and stalls at one point until let go.
STALLING = """
import time
def _enter(line, enter=_enter, shared=Path({shared!r})):
    def reach(point):
        if point == {point!r}:
            (shared / "reached").touch()
            while not (shared / "go").exists():
                time.sleep(0.02)
    order = line.partition(" ")[2]
    reach(f"before {{order}}")
    with open(shared / "orders", "a", encoding="utf-8") as file:
        print(order, file=file)
    enter(line)
    reach(f"after {{order}}")
"""


def every_point(in_ci):
    return [pytest.param(it, marks=[] if it == in_ci else [pytest.mark.heavy]) for it in POINTS]


def stall_a_trip(lan, ash, example, point, options=""):
    """Start one that is over its budget, with ash as its owner and its desk."""
    travel = example("travel", ash)
    with open(travel.path / "agency.py", "a") as agency:
        agency.write(STALLING.format(shared=str(lan.shared), point=point))
    start = f"import travel; travel.trip.options({options}).delegate('ash', 'Tromsø', 600)"
    ash.run(["python", "-c", start], cwd=travel.path)
    wait_until((lan.shared / "reached").exists)


def attempts(ash):
    return ash.json("gather", "last", check=False)["tasks"][0]["attempts"]


def finish(lan, ash):
    """Let it end, and give the orders that the agency was sent."""
    (lan.shared / "go").touch()
    assert b"710 is over the budget" in ash.byway("wait", "last", check=False).stderr
    ledger = (ash.cwd / "travel-ledger").read_text().splitlines()
    assert [line.partition(" ")[2] for line in ledger] == ORDERS
    assert [attempt["state"] for attempt in attempts(ash)] == ["lost", "failed"]
    return (lan.shared / "orders").read_text().splitlines()


def test_the_steps_depend_on_the_data_and_a_dear_trip_is_refunded(lan, example):
    ash, _ = lan.cluster(2)
    travel = example("travel", ash)
    done = travel.run()
    assert travel.shows(done.stdout), done


@pytest.mark.parametrize("point", every_point(in_ci="before refunded airport taxi in Tromsø"))
def test_a_saga_whose_host_dies_moves_and_repeats_no_order(lan, example, point):
    ash, *others = lan.enrol(3)
    for host in lan.hosts:
        host.up("--slots", 1, "--label", f"plans={host is not ash}")
    lan.converge()
    stall_a_trip(lan, ash, example, point, "where={'plans': 'True'}, lost_after=0")
    [first] = attempts(ash)
    next(host for host in others if host.name == first["node"]).power_off()
    # Either the next attempt finds the order under way, or that ends while there is no attempt.
    if point.startswith("before"):
        wait_until(lambda: [it["state"] for it in attempts(ash)] == ["lost", "running"])
    assert finish(lan, ash) == ORDERS


@pytest.mark.parametrize("point", every_point(in_ci="after booked airport taxi in Tromsø"))
def test_a_reboot_of_saga_owner_and_desk_repeats_only_an_unrecorded_order(lan, example, point):
    ash = lan.add()
    ash.up("--slots", 1)
    stall_a_trip(lan, ash, example, point)
    ash.power_off()
    ash.boot()
    ash.up()
    sent = [order for order in ORDERS for _ in range(2 if point == f"after {order}" else 1)]
    assert finish(lan, ash) == sent
