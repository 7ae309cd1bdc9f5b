"""The simulator's runs, with all their odd work, gathered both under way and at rest."""

from collections import Counter
from itertools import permutations

import pytest

from byway.daemon.core.reconciling import beliefs, compare
from byway.graph.diff import diff
from byway.graph.drift import drift
from byway.graph.failures import failures, troubled
from byway.graph.why import why
from byway.protocol.upkeep import Compare

MOMENTS = (1.3, 3.1, 5.2)


def watched(world):
    """Run it. Also gives the arguments for `trails` to see it at rest, and at each moment."""
    cuts = [{}]

    def look():
        cuts.append({"lengths": world.lengths(), "moment": world.agenda.now})

    for moment in MOMENTS:
        world.scope.later(moment, look)
    world.run()
    return world, cuts


@pytest.mark.parametrize("seeds", [200, pytest.param(4000, marks=pytest.mark.heavy)])
@pytest.mark.timeout(1800)
def test_fault_free_seeds_have_no_findings_under_way_or_at_rest(simulation, seeds):
    states = Counter()
    for seed in range(seeds):
        if not (world := simulation(seed)).fault_free:
            continue
        world, cuts = watched(world)
        for trail in (trail for cut in cuts for trail in world.trails(**cut)):
            found = drift(trail)
            assert (seed, found.findings, found.not_seen) == (seed, [], [])
            states.update(task.state for task in trail.tasks.values())
    assert {"queued", "running", "succeeded", "failed", "cancelled", "refused"} <= set(states)


@pytest.mark.parametrize("seeds", [40, pytest.param(1000, marks=pytest.mark.heavy)])
@pytest.mark.timeout(1800)
def test_every_task_has_a_why_whatever_went_wrong_and_whoever_is_away(simulation, seeds):
    for seed in range(seeds):
        world, cuts = watched(simulation(seed))
        views = [*cuts, {"without": [*world.machines.values()][:1]}]
        for trail in (trail for view in views for trail in world.trails(**view)):
            links = [link for task in trail.tasks.values() for link in why(trail, task)]
            for cited in (*links, *drift(trail).findings):
                assert trail.entries.keys() >= set(cited.evidence), seed
            groups, consequences = failures(trail)
            count = len(list(troubled(trail)))
            assert sum(group.count for group in groups) + consequences == count, seed
            assert diff(trail, trail).differences == [], seed


@pytest.mark.parametrize("seeds", [40, pytest.param(2000, marks=pytest.mark.heavy)])
@pytest.mark.timeout(1800)
def test_peers_deny_no_belief_unless_a_journal_went_back_in_time(simulation, seeds):
    """A denial costs an attempt, so no crash, partition or full disk may bring one about."""
    compared = Counter()

    def look(world, seed):
        serving = [machine for machine in world.machines.values() if machine.serving]
        for one, other in permutations(serving, 2):
            held = beliefs(one.daemon.node.context, other.id)
            answer = compare(other.daemon.node.context, Compare(one.id, held))
            restored = any(name.endswith("restore from a backup") for name in world.tally)
            assert (seed, answer.denied) == (seed, []) or restored
            compared.update(belief.owned for belief in held)

    for seed in range(seeds):
        world = simulation(seed)
        for tenths in range(300):
            world.scope.later(tenths / 10, look, world, seed)
        world.run()
    assert compared[True] and compared[False]
