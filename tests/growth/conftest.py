"""`site` has ash, a sponsor with no slots, and an engine that lends it birch and cedar.

The engine is the stand-in, unless a test is marked to run on others too.
"""

from contextlib import suppress

import psutil
import pytest

from byway.files.home import Home
from byway.journal.copies import read_copy
from byway.protocol.errors import BywayError
from lab import wait_until
from lab.engines import Ray, Slurm, StandIn, hide_byway

TREE = """#!/bin/sh
[ "$1" = 0 ] && exec seq 3000
for side in left right; do delegate --key $side -- ./tree.sh $(($1 - 1)) & done | wc -l
"""


class Site:
    def __init__(self, lan, kind, members, **disk):
        self.lan, self.kind = lan, kind
        hosts = [lan.add(**disk), *(lan.add() for _ in range(members - 1))]
        self.members = lan.cluster(hosts, slots=0)
        self.ash = self.members[0]
        self.machines = [lan.add(), lan.add()]
        self.scratch = lan.shared / "scratch"
        self.scratch.mkdir()
        (self.ash.cwd / "tree.sh").write_text(TREE)
        (self.ash.cwd / "tree.sh").chmod(0o755)
        if kind == "ray":
            self.engine = Ray(lan.add(), self.machines)
        else:
            engine = Slurm if kind == "slurm" else StandIn
            self.engine = engine(self.ash, self.machines, lan.shared / "engine")
        if kind != "stand-in":
            self.hide_byway()

    def hide_byway(self):
        for machine in self.machines:
            hide_byway(machine)

    def command(self, *flags):
        engine = ["ray", "--address", self.engine.address] if self.kind == "ray" else ["slurm"]
        return ["byway", "grow", *engine, "--slots", 2, "--scratch", self.scratch, *flags]

    def grow(self, *flags, **options):
        return self.ash.run(self.command(*flags), **{"timeout": 150} | options)

    def borrow(self, count, *flags):
        """Their reports, once all members see them."""
        self.grow("--nodes", count, "--wait", *flags)
        for member in self.members:
            member.byway("peers", "--wait", len(self.members) + count)
        return self.loans("alive")

    def listing(self):
        return self.ash.json("byway", "grow", "list", "--all")

    def loans(self, *states):
        return [loan for loan in self.listing()["nodes"] if not states or loan["state"] in states]

    def machine_of(self, loan):
        [machine] = [each for each in self.machines if loan["host"] in (each.name, each.address)]
        return machine

    def has_copied(self, loan, run, but=0):
        """Whether the node is done with the run, and ash has all of that but so many blobs."""
        with suppress(BywayError):
            page = read_copy(Home(str(self.ash.home)), loan["node"], run, 0)
            return page.records and (page.ending, page.uncopied) == ("closed", but)

    def kill(self, loan):
        """SIGKILL for all of the job, and nothing of the engine."""
        [top] = self.machine_of(loan).processes("byway.daemon.growth.job /")
        doomed = [top, *top.children(recursive=True)]
        for signal in "suspend", "kill":
            for process in doomed:
                with suppress(psutil.NoSuchProcess):
                    getattr(process, signal)()

    def assert_nothing_is_left(self):
        wait_until(lambda: not self.engine.jobs(), "the engine to have no job")
        wait_until(lambda: not any(self.scratch.iterdir()), "the scratch to be empty")
        assert [each.processes("byway.") for each in self.machines] == [[], []]
        assert len(self.ash.peers()) == len(self.members)


def pytest_configure(config):
    config.addinivalue_line("markers", "engines(*kinds): what `site` runs on; by default all")
    config.addinivalue_line("markers", "members(n): how many nodes `site` has of its own")
    config.addinivalue_line("markers", "sponsor(**options): for `lan.add`")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("engines"):
        kinds = [
            pytest.param(kind, marks=[] if kind == "stand-in" else [pytest.mark.heavy])
            for kind in marker.args or ("stand-in", "slurm", "ray")
        ]
        metafunc.parametrize("site", kinds, indirect=True)


@pytest.fixture
def site(request, lan):
    members, sponsor = map(request.node.get_closest_marker, ("members", "sponsor"))
    kind = getattr(request, "param", "stand-in")
    return Site(lan, kind, members.args[0] if members else 1, **sponsor.kwargs if sponsor else {})
