"""Where nothing went wrong there are no findings, however odd the work and whenever we look."""

from collections import Counter

import pytest

from byway.graph.drift import drift

MOMENTS = (1.3, 3.1, 5.2)


@pytest.mark.parametrize("seeds", [200, pytest.param(4000, marks=pytest.mark.heavy)])
@pytest.mark.timeout(1800)
def test_fault_free_seeds_have_no_findings_under_way_or_at_rest(simulation, seeds):
    states = Counter()
    for seed in range(seeds):
        if not (world := simulation(seed)).fault_free:
            continue
        cuts = [None]
        for moment in MOMENTS:
            world.scope.later(moment, lambda w=world, c=cuts: c.append(w.lengths()))
        world.run()
        for trail in (trail for cut in cuts for trail in world.trails(lengths=cut)):
            found = drift(trail)
            assert (seed, found.findings, found.not_seen) == (seed, [], [])
            states.update(task.state for task in trail.tasks.values())
    assert {"queued", "running", "succeeded", "failed", "cancelled", "refused"} <= set(states)
