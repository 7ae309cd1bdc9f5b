"""A batch from the client's side: supplying its items, and showing each one's output whole."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import msgspec

from byway.cli.attach import TRANSCRIPT_BYTES_KEPT, Destination, Echo, Screen, cancel
from byway.cli.fetching import bring_files
from byway.cli.items import folder_for, questioned, split_items
from byway.cli.progress import Progress
from byway.cli.terminal import on_one_terminal, print_json, remark, write_all
from byway.client.bulk import RemoteBlobs, request
from byway.client.session import Session, new_nonce
from byway.protocol.errors import EXIT_REFUSED, BywayError
from byway.protocol.ids import short
from byway.protocol.messages import Noted
from byway.protocol.queries import ItemEnd, Items, Match, ReadItems
from byway.protocol.requests import Ask, Supply
from byway.protocol.tasks import Batch, State
from byway.protocol.text import clip, printable

if TYPE_CHECKING:
    from byway.client.connection import Map

READ_BYTES = 16 << 10  # Of the list at a time, which bounds the owner's work in one step.
JSON_OUTPUT_BYTES_MAX = 256 << 20  # For all items together. Later ones come `truncated`.


def items_from_stdin(*, null: bool) -> tuple[bytes, Iterator[list[bytes]]]:
    """The first item, which is waited for, and then all of them as they come."""
    if os.isatty(0):
        remark("reading items from the terminal, one to a line; end them with Ctrl-D")
    groups = split_items(iter(lambda: os.read(0, READ_BYTES), b""), null=null)
    if not null:
        groups = questioned(groups, remark)
    if (first := next(groups, None)) is None:
        remark("the list is empty")
        return b"", groups
    return first[0], chain([first], groups)


class BrokenList(BywayError):
    """The batch has been closed where its list went bad, and what came before that still runs."""


def supply(session: Session, plain_match: Map, groups: Iterable[list[bytes]]) -> None:
    match, start = msgspec.convert(plain_match, Match), 0
    remaining = iter(groups)
    while True:
        try:
            items = next(remaining, [])
        except (BywayError, OSError) as error:
            problem = f"its list broke off: {error}"
            request(session, Supply(new_nonce(), match, start, [], True, problem), Noted)
            hint = error.hint if isinstance(error, BywayError) else ""
            raise BrokenList(f"batch {short(match.task)}: {problem}", hint) from None
        noted = request(session, Supply(new_nonce(), match, start, items, not items), Noted)
        if noted.enough or not items:
            return
        start += len(items)


def run(
    session: Session,
    match: Map,
    batch: Map,
    groups: Iterable[list[bytes]],
    as_json: bool,
    destination: Destination,
) -> int:
    """Supply a batch from a thread, while its output is shown."""
    broken: list[BrokenList] = []

    def supply_all() -> None:
        try:
            supply(Session(session.home, remark, established=True), match, groups)
        except BrokenList as error:
            broken.append(error)
        except BywayError as error:
            remark(error.message, error.hint)
            os._exit(EXIT_REFUSED)  # The owner will not close the list, so nothing else ends us.

    supplier = threading.Thread(target=supply_all, daemon=True)
    supplier.start()
    viewer = Viewer(session, match, batch, as_json=as_json, destination=destination)
    status = viewer.show(cancel_on_interrupt=True)
    if viewer.whole:
        supplier.join()  # A replay has its outcome at once, which counts only for the same list.
    if broken:
        remark("the rest of the list was not run", broken[0].hint)
        return EXIT_REFUSED
    return status


class Viewer:
    def __init__(
        self,
        session: Session,
        plain_match: Map,
        batch: Map,
        *,
        as_json: bool = False,
        destination: Destination | None = None,
        quiet: bool = False,
    ) -> None:
        self._session = session
        self._plain_match = plain_match
        self._match = msgspec.convert(plain_match, Match)
        self._batch = msgspec.convert(batch, Batch)
        self._source = RemoteBlobs(session, self._match.owner)
        self._destination = destination
        self._quiet = quiet
        self._reports: list[Map] | None = [] if as_json else None
        self._json_room = JSON_OUTPUT_BYTES_MAX
        self._progress = Progress()
        self._mid_line = False
        self._query = ReadItems(self._match.task, in_order=self._batch.keep_order or as_json)
        self.all_written = True
        self.whole = False  # Whether the batch took its list to the end.

    def show(self, *, wait: bool = True, cancel_on_interrupt: bool = False) -> int:
        """Gives the exit status. Without `wait`, that is 0 for a batch that is still going."""
        while True:
            try:
                page = self._show_page(wait)
            except KeyboardInterrupt:
                self._progress.hide()
                if not cancel_on_interrupt:
                    raise
                cancel_on_interrupt = False
                if not cancel(self._session, {"match": self._plain_match}):
                    return EXIT_REFUSED
                continue
            if page.verdict or not (wait or page.ends):
                return self._close(page)

    def _show_page(self, wait: bool) -> Items:
        page = request(self._session, Ask(self._match.owner, self._query), Items)
        for end in page.ends:
            self._query.after += 1
            self._show_item(end)
        self._query.seen = page.tally if wait else None
        if not self._mid_line:
            self._progress.show(page.tally)
        return page

    def _show_item(self, end: ItemEnd) -> None:
        verdict, report = end.verdict, end.verdict.report
        if self._reports is not None:
            self._reports.append(self._as_json(end))
        elif not self._quiet:
            self._show_output(end)
        if not self._quiet and (verdict.remark or report.state is not State.SUCCEEDED):
            self._progress.hide()
            failed = f"task {short(report.id)} on {report.node} failed: exit code {verdict.status}"
            remark(f"{clip(printable(end.item), 100)}: {verdict.remark or failed}")
        if self._destination and verdict.harvest:
            self._progress.hide()
            folder = folder_for(end.item, end.copy, self._destination.out)
            owner = self._match.owner
            self.all_written &= bring_files(
                self._session, owner, verdict, self._destination, folder
            )

    def _show_output(self, end: ItemEnd) -> None:
        pieces, is_agent = self._source.pieces, end.verdict.report.usage is not None
        if is_agent and 0 < end.stdout.size <= TRANSCRIPT_BYTES_KEPT and on_one_terminal():
            echo, answer = Echo(), b"".join(pieces(end.stdout))
            self._write(2, end.item, map(echo.hear, pieces(end.stderr)))
            if not echo.repeats(answer):
                self._write(1, end.item, [answer])
            return
        for descriptor, data in enumerate((end.stdout, end.stderr), 1):
            if data.size:
                self._write(descriptor, end.item, pieces(data))

    def _write(self, descriptor: int, item: bytes, pieces: Iterable[bytes]) -> None:
        self._progress.hide()
        tag = printable(item).encode() + b"\t" if self._batch.tag else b""
        line_start = True
        for piece in pieces:
            tagged = piece[:-1].replace(b"\n", b"\n" + tag) + piece[-1:] if tag else piece
            write_all(descriptor, tag + tagged if line_start else tagged)
            line_start = piece.endswith(b"\n")
        if tag and not line_start:
            write_all(descriptor, b"\n")
        elif os.isatty(descriptor):
            self._mid_line = not line_start  # Drawing the bar now would erase that line.

    def _as_json(self, end: ItemEnd) -> Map:
        screen, report = Screen(as_json=True), msgspec.to_builtins(end.verdict.report)
        self._json_room -= end.stdout.size + end.stderr.size
        for stream in ("stdout", "stderr") if self._json_room >= 0 else ():
            for piece in self._source.pieces(getattr(end, stream)):
                screen.show({stream: piece})
        report = screen.with_output(report)
        report["truncated"] |= self._json_room < 0 and bool(end.stdout.size + end.stderr.size)
        return report

    def _close(self, page: Items) -> int:
        self._progress.hide()
        self.whole, verdict = page.tally.sealed, page.verdict
        if self._reports is not None:
            report = msgspec.to_builtins(verdict.report) if verdict else {"id": self._match.task}
            print_json({**report, "items": self._reports})
        if verdict and verdict.remark and not self._quiet:
            remark(verdict.remark, verdict.hint)
        status = verdict.status if verdict else 0
        return status or (0 if self.all_written else EXIT_REFUSED)
