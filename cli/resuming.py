"""An order to resume, from the person's side: check it, start the new run, and show that."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from byway.cli import batch
from byway.cli.attach import Destination, cancel, follow
from byway.cli.terminal import print_json, remark
from byway.client.bulk import request
from byway.client.calls import call, exchange
from byway.client.connection import Connection
from byway.client.session import Session
from byway.files.home import find_home
from byway.graph.resume import Plan
from byway.graph.succession import ItemList, Succession
from byway.protocol.errors import EXIT_REFUSED, BywayError
from byway.protocol.ids import short
from byway.protocol.operating import Peers, Roster
from byway.protocol.queries import Match
from byway.protocol.tasks import Spec

T = TypeVar("T")
Groups = Iterator[list[bytes]]

MIGHT_REPEAT_SHOWN_MAX = 20  # The rest are counted.
RELINK_SECONDS = 10.0  # For a daemon that has restarted to find its peers again.
LIST_HINT = "give the whole list to `byway resume RUN --each`; what has succeeded is still reused"


class Order:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._session = Session(home := find_home(), remark)
        self._alive = _count_alive(request(self._session, Peers(), Roster))
        self._succession = self._persist(lambda: Succession(home, options.run))
        self._name = short(self._succession.latest.run)
        self._destination = Destination(options.out or ".", options.patch or "")

    def _persist(self, step: Callable[[], T]) -> T:
        """Ride out a restart of the daemon, after which every peer looks down for a moment."""
        home = self._session.home

        def attempt() -> T:
            with Connection(home) as connection, suppress(TimeoutError):
                connection.set_timeout(RELINK_SECONDS)
                exchange(connection, Peers(self._alive), Roster)
            self._alive = _count_alive(call(home, Peers(), Roster))
            return step()

        return self._session.persist(attempt)

    def carry_out(self) -> int:
        options, succession = self._options, self._succession
        if root := succession.root:
            self._check(root.spec)
        if match := succession.open_match():
            if options.redo:
                raise BywayError(
                    f"the run is already being resumed as {self._name}, "
                    "so --redo would have no effect",
                    f"wait for it to end, or stop it with `byway cancel {self._name}`",
                )
            remark(f"the run is already being resumed as {self._name}")
            return self._show(match, self._items(joining=True))
        plan = self._persist(lambda: succession.plan(options.redo))
        if not options.each and (match := succession.finished_match(plan)):
            remark(f"nothing in run {self._name} needs to run again")
            return self._show(match, None)
        items = self._items(joining=False)
        return self._show(self._start(plan), items)

    def _check(self, spec: Spec) -> None:
        options, run = self._options, f"run {self._name}"
        if options.each and not _has_list(spec):
            raise BywayError(f"{run} is not a batch of `delegate --each`", "leave out --each")
        if options.patch and not spec.patch:
            raise BywayError(f"{run} was delegated without --patch", "leave out --patch")
        if options.out and not (spec.fetch or spec.patch):
            raise BywayError(f"{run} was delegated without --fetch", "leave out --out")
        if spec.patch and not (options.patch or options.detach):
            remark("the patch will not be written", "get it with `byway fetch last --patch FILE`")

    def _items(self, *, joining: bool) -> Groups | None:
        """The list, if the root is a batch that needs one from us."""
        succession = self._succession
        if not (succession.root and _has_list(succession.root.spec)):
            return None
        if self._options.each:
            return batch.items_from_stdin(null=self._options.null)[1]
        recorded = self._persist(succession.item_list)
        if joining and recorded.run == succession.latest.run:
            return None  # It has all that we know of.
        if not (recorded.items or recorded.whole):
            raise BywayError(f"no node that is up has the list of batch {self._name}", LIST_HINT)
        return _in_groups(recorded)

    def _start(self, plan: Plan) -> Match:
        options, succession = self._options, self._succession
        if options.force or not plan.doubts:
            plan = self._persist(lambda: succession.fetch_blobs(plan))
        if plan.doubts:
            _warn(plan)
            if not options.force:
                raise BywayError(
                    f"resuming run {self._name} might repeat work",
                    "wait until its nodes are up and its tasks have ended, or add --force",
                )
        match = self._persist(lambda: succession.start(plan))
        if options.redo and self._persist(lambda: succession.overtaken(match)):
            raise BywayError(
                f"another order resumed the run first, as {short(match.run)}, without --redo",
                "wait for it to end, and resume it with --redo",
            )
        if match.owner == plan.owner:  # No other node is sure to have those trees.
            self._destination.earlier = plan.fetched
        if not options.detach:
            remark(f"resuming run {self._name} as {short(match.run)}")
        return match

    def _show(self, match: Match, items: Groups | None) -> int:
        options, session, plain = self._options, self._session, msgspec.to_builtins(match)
        if options.detach:
            try:
                if items is not None:
                    batch.supply(session, plain, items)
            except KeyboardInterrupt:
                cancel(session, {"match": plain})
                return EXIT_REFUSED
            if options.json:
                print_json({"id": match.task, "run": match.run})
            else:
                print(match.task)
            return 0
        destination = self._destination
        if items is None:
            return follow(
                session,
                plain,
                as_json=options.json,
                cancel_on_interrupt=True,
                destination=destination,
            )
        assert self._succession.root
        template = msgspec.to_builtins(self._succession.root.spec.batch)
        return batch.run(session, plain, template, items, options.json, destination)


def _count_alive(roster: Roster) -> int:
    return sum(peer.state == "alive" for peer in roster.peers)


def _has_list(spec: Spec) -> bool:
    return spec.batch is not None and spec.batch.over == "items"


def _in_groups(recorded: ItemList) -> Groups:
    """As if they came from stdin. A list that was cut short must not pass for a whole one."""
    group: list[bytes] = []
    size = 0
    for item in recorded.items:
        group.append(item)
        if (size := size + len(item) + 1) >= batch.READ_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
    if not recorded.whole:
        raise BywayError(f"nothing after item {len(recorded.items):,} was recorded", LIST_HINT)


def _warn(plan: Plan) -> None:
    for doubt in plan.doubts:
        remark(doubt)
    for work in plan.might_repeat[:MIGHT_REPEAT_SHOWN_MAX]:
        remark(f"might repeat: {work}")
    if (more := len(plan.might_repeat) - MIGHT_REPEAT_SHOWN_MAX) > 0:
        remark(f"might repeat: {more:,} more")
