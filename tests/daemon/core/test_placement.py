import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byway.daemon.core.placement import NAMED_MEMBERS_MAX, Need, impossible, place, suits
from byway.protocol.tasks import Member, Spec
from byway.protocol.traffic import Load

ASH = Member("a" * 24, "ash", "", slots=2, labels={"gpu": "a10"})
BIRCH = Member("b" * 24, "birch", "", slots=8)


def need(**options):
    return Need.of(Spec([b"true"], **options))


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["ash", "birch"]),
        ({"on": "birch"}, ["birch"]),
        ({"on": "a" * 8}, ["ash"]),
        ({"on": "a"}, []),
        ({"slots": 3}, ["birch"]),
        ({"where": {"gpu": "a10"}}, ["ash"]),
        ({"where": {"gpu": "a10"}, "slots": 3}, []),
    ],
)
def test_a_task_is_refused_just_when_no_member_suits_it(options, names):
    assert [member.name for member in (ASH, BIRCH) if suits(member, need(**options))] == names
    assert (impossible(need(**options), [ASH, BIRCH]) is None) == bool(names)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"on": "oak"}, "no node is called 'oak' (there is ash, birch)"),
        ({"slots": 9}, "no node has 9 slots (ash has 2; birch has 8)"),
        ({"on": "ash", "slots": 3}, "no node called ash has 3 slots (ash has 2)"),
        (
            {"where": {"gpu": "h100"}},
            "no node has gpu=h100 (ash has gpu=a10; birch has no gpu label)",
        ),
    ],
)
def test_a_refusal_says_what_the_members_have(options, reason):
    assert impossible(need(**options), [BIRCH, ASH]).reason == reason


def test_a_refusal_in_a_large_cluster_stays_short():
    members = [Member(f"{n:024}", f"node{n}", "") for n in range(NAMED_MEMBERS_MAX + 30)]
    assert impossible(need(), members).reason.endswith("; and 30 more)")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans())), st.integers(1, 4))
def test_a_task_goes_to_the_first_roomiest_node_whose_lane_is_open(rooms, slots):
    loads = {
        f"node{n}": Load(share=share, full=["lane"] if full else ["other"])
        for n, (share, full) in enumerate(rooms)
    }
    shares = [-1 if full or share < slots else share for share, full in rooms]
    best = max(shares, default=-1)
    expected = None if best < 0 else f"node{shares.index(best)}"
    assert place(need(slots=slots), "lane", loads, loads) == expected
