"""`gc`: choose runs, bury them, sweep their files, and purge their rows.

Each stage leaves a state that is whole, and the next collection finishes one that was cut off.
Reading is done in threads and writing in short chores between the engine's steps, so tasks go on.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

import trio
from trio.to_thread import run_sync

from byway.daemon.bells import Bells
from byway.daemon.cluster import Cluster
from byway.daemon.core.rows import Tombstone
from byway.daemon.engine import DISK, RECOMMIT_SECONDS, Engine
from byway.daemon.leftovers import Setup, Setups, files_in, find_leftovers
from byway.daemon.outputs import decode_owned
from byway.daemon.retention import Choice, Rules, choose
from byway.daemon.sweep import Claims, sweep
from byway.daemon.workspace import Workspaces
from byway.files.config import Config
from byway.files.home import Home, remove
from byway.journal.copies import copied_activity, discard_copies
from byway.journal.inventory import Inventory, Run
from byway.journal.writer import CannotWrite, Journal
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.records import Row, Shelf
from byway.protocol.text import format_size
from byway.protocol.upkeep import Activities, Activity, Collect, Collection

T = TypeVar("T")

INTERVAL_SECONDS = 900.0  # Between automatic collections, or `keep_for` if that is less.
INTERVAL_SECONDS_MIN = 1.0
LOW_DISK_INTERVAL_SECONDS = 60.0
QUIET_SECONDS = 600.0  # For a client to read a run's output before it is taken for its size.
# A new blob waits for a record to name it for as long as runs are kept, within these bounds.
CLAIM_SECONDS_MIN = 3600.0
CLAIM_SECONDS_MAX = 86400.0
MTIME_LAG_SECONDS = 1.0  # Files are stamped by a coarser clock than attempts.
BURIALS_AT_ONCE_MAX = 64
SPARE_BYTES_MAX = 4 << 20  # Set aside, or a tenth of what is free, since deleting takes room.
WRITE_TRIES = 8

log = logging.getLogger(__name__)


class Collector:
    def __init__(
        self,
        home: Home,
        config: Config,
        engine: Engine,
        cluster: Cluster,
        workspaces: Workspaces,
        bells: Bells,
    ) -> None:
        self._home = home
        self._config = config
        self._engine = engine
        self._context = engine.node.context
        self._cluster = cluster
        self._workspaces = workspaces
        self._bells = bells
        self._setups = Setups(home)
        self._spare = f"{home.path}/spare"
        self._one_at_a_time = trio.Lock()

    async def run(self) -> None:
        self._set_spare_aside()
        while True:
            low = self._engine.disk_state() != "ok"
            interval = LOW_DISK_INTERVAL_SECONDS if low else INTERVAL_SECONDS
            with trio.move_on_after(min(interval, self._config.keep_for or interval)):
                await self._bells.wait(DISK)
            try:
                done = await self._collect(self._own_rules(QUIET_SECONDS))
                if done.runs or done.freed:
                    log.info("gc took %d runs, and freed %s", done.runs, format_size(done.freed))
            except (BywayError, OSError) as error:
                log.warning("gc did not finish: %s", error)
            await trio.sleep(INTERVAL_SECONDS_MIN)  # A disk may hover about its limit.

    def _own_rules(self, quiet: float) -> Rules:
        return Rules(self._config.keep_for or None, self._config.keep_size or None, quiet)

    async def collect(self, order: Collect) -> Collection:
        """A person's order. A rule that it gives replaces both of the node's own."""
        rules = Rules(order.older_than, order.keep_size)
        if rules == Rules(None, None):
            rules = self._own_rules(quiet=0.0)
        if self._engine.stalled and not order.dry_run:
            await self._write(lambda _: None)
        return await self._collect(rules, dry_run=order.dry_run)

    async def activities(self, runs: list[str]) -> Activities:
        members = set(self._context.tables.members.open) - self._context.revoked

        def read() -> Activities:
            answer = Activities({})
            with closing(Inventory(self._home.journal)) as inventory:
                for run in inventory.named(runs):
                    latest, peers = run.time, inventory.peers(run)
                    for node in inventory.copies(run.id):
                        copied_at, its_peers = copied_activity(self._home, node, run.id)
                        latest, peers = max(latest, copied_at), peers | its_peers | {node}
                    idle, known = max(0.0, time.time() - latest), [*peers & members]
                    answer.runs[run.id] = Activity(bool(run.open), run.position, idle, known)
            return answer

        return await run_sync(read)

    async def _collect(self, rules: Rules, *, dry_run: bool = False) -> Collection:
        async with self._one_at_a_time:
            if not dry_run:
                await self.take_outdated_setups()
            with closing(Inventory(self._home.journal)) as inventory:
                setups, needed = await run_sync(self._setups.survey), self._needed_setups()
                idle = [setup for setup in setups if setup.folder not in needed]
                busy = sum(setup.size for setup in setups if setup.folder in needed)
                choice = await choose(self._home, inventory, self._cluster, rules, idle, busy)
                report = Collection(self._context.me.name, dry_run)
                report.size = sum(setup.size for setup in setups)
                await self._take_setups(choice.setups, report)
                if not dry_run:
                    await self._bury(inventory, choice)
                await self._take_files(inventory, rules, choice.runs if dry_run else [], report)
                await self._take_rows(inventory, choice.runs, report)
                if not dry_run:
                    revoked = set(self._context.revoked)
                    report.freed += await run_sync(discard_copies, self._home, inventory, revoked)
            self._set_spare_aside()
        report.runs, report.kept_open = len(choice.runs), choice.kept_open
        report.kept_for = {self._context.name_of(peer): n for peer, n in choice.kept_for.items()}
        return report

    def _needed_setups(self) -> set[str]:
        """To an attempt's end, since its copy of a virtual environment points to the original."""
        return {
            self._workspaces.prepared_folder(attempt.definition.spec, attempt.id)
            for attempt in self._context.tables.attempts.open.values()
            if attempt.definition.spec.setup
        }

    async def take_outdated_setups(self) -> None:
        """No new attempt will use them, and they may hold a secret's old value."""
        if outdated := await run_sync(self._setups.outdated):
            for folder in sorted(set(outdated) - self._needed_setups()):
                self._setups.discard(folder)
            await run_sync(self._setups.remove_discarded, abandon_on_cancel=True)

    async def _take_setups(self, setups: list[Setup], report: Collection) -> None:
        for setup in setups:
            await trio.lowlevel.checkpoint()
            if setup.folder in self._needed_setups():
                continue
            if report.dry_run or self._setups.discard(setup.folder):
                report.setups += 1
                report.freed += setup.size
                report.size -= setup.size
        if not report.dry_run:
            await run_sync(self._setups.remove_discarded, abandon_on_cancel=True)

    async def _bury(self, inventory: Inventory, choice: Choice) -> None:
        """Leaves in `choice` the runs that were buried. The others have just come to life."""

        def graves(runs: list[Run]) -> list[tuple[Run, list[Row]]]:
            return [(run, [tombstone(run)] if inventory.began(run) else []) for run in runs]

        def tombstone(run: Run) -> Row:
            # A late message makes a run that is collected again, and must not replace the first.
            body = inventory.row(Shelf.TOMBSTONES, run.id) or encode(
                Tombstone(run.id, time.time(), owned=bool(inventory.row(Shelf.TASKS, run.id)))
            )
            return Row(Shelf.TOMBSTONES, run.id, body)

        chosen, choice.runs = choice.runs, []
        for start in range(0, len(chosen), BURIALS_AT_ONCE_MAX):
            some = await run_sync(graves, chosen[start : start + BURIALS_AT_ONCE_MAX])
            choice.runs += await self._write(partial(Journal.bury, graves=some))
        choice.kept_open += len(chosen) - len(choice.runs)

    async def _take_files(
        self, inventory: Inventory, rules: Rules, doomed: list[Run], report: Collection
    ) -> None:
        """`doomed` are the runs that a dry run has not buried."""
        home, ids = self._home, {run.id for run in doomed}
        os.utime(home.spool)
        now = os.stat(home.spool).st_mtime  # By the clock that gives blobs their mtimes.
        age = CLAIM_SECONDS_MAX if rules.older_than is None else rules.older_than
        expired = now - max(CLAIM_SECONDS_MIN, min(age, CLAIM_SECONDS_MAX))
        attempts = self._context.tables.attempts.open.values()
        starts = (attempt.started - MTIME_LAG_SECONDS for attempt in attempts)
        settled = max(now - CLAIM_SECONDS_MIN, min([now, *starts]))

        def is_known(attempt: str) -> bool:
            if row := inventory.row(Shelf.TASKS, attempt.partition(".")[0]):
                return decode_owned(row).definition.run not in ids
            return inventory.row(Shelf.ATTEMPTS, attempt) is not None

        def take_leftovers() -> set[int]:
            leftovers = find_leftovers(home, expired, is_known)
            for path in () if report.dry_run else leftovers:
                remove(path)
            report.leftovers = len(leftovers)
            report.freed += sum(leftovers.values())
            return {status.st_size for _, status in files_in(home.spool)}

        claims = Claims(expired, settled, await run_sync(take_leftovers))
        if not report.dry_run:
            await self._engine.between_steps(lambda _: None)  # No hold is waiting for the disk.
        swept = await run_sync(
            partial(sweep, home, inventory, doomed, claims, dry_run=report.dry_run)
        )
        report.blobs, report.pending = swept.count, swept.pending
        report.freed += swept.freed
        report.size += swept.left

    async def _take_rows(self, inventory: Inventory, runs: list[Run], report: Collection) -> None:
        before = await run_sync(inventory.size)
        if report.dry_run:
            after = max(0, before - await run_sync(sum, map(inventory.size_of, runs)))
        else:
            more = await run_sync(inventory.needs_purge)
            while more:
                more = await self._write(Journal.purge)
            after = await run_sync(inventory.size)
        report.freed += max(0, before - after)
        report.size += after

    async def _write(self, chore: Callable[[Journal], T]) -> T:
        for _ in range(WRITE_TRIES):
            try:
                return await self._engine.between_steps(chore)
            except CannotWrite:
                remove(self._spare)
                await trio.sleep(RECOMMIT_SECONDS)
        raise BywayError(
            f"the disk of {self._context.me.name} is too full for gc to record what it takes",
            "free a few megabytes there, and run `byway gc` again",
        )

    def _set_spare_aside(self) -> None:
        if self._engine.disk_state() != "ok":
            return
        with suppress(OSError), open(self._spare, "ab") as file:  # It is tried again next time.
            os.fchmod(file.fileno(), 0o600)
            disk = os.statvfs(self._spare)
            size = min(SPARE_BYTES_MAX, disk.f_bavail * disk.f_frsize // 10)
            os.posix_fallocate(file.fileno(), 0, size)
        if self._engine.disk_state() != "ok":
            remove(self._spare)  # It must not be why work is refused.
