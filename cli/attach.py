"""Showing a task's output as if it were our own, and ending as it ends. On `delegate`'s path."""

from __future__ import annotations

from byway.cli.terminal import on_one_terminal, print_json, remark, write_all
from byway.client.session import Session, Watcher
from byway.protocol.errors import EXIT_REFUSED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from byway.client.connection import Map
    from byway.protocol.tasks import Data

JSON_OUTPUT_BYTES_MAX = 64 << 20  # Of each stream. The rest is left to `byway logs`.
TRANSCRIPT_BYTES_KEPT = 256 << 10  # Of its end. A terminal shows a longer answer twice.


class Destination:
    """Where a task's fetched files and its patch go."""

    def __init__(self, out: str = ".", patch: str = "", sent_at: float = 0.0) -> None:
        self.out = out
        self.patch = patch
        self.sent_at = sent_at  # A replay is told of the first request's time, but knows better.
        self.offered: set[str] = set()  # Which of "files" and "patch" there turned out to be.
        # By task: a tree that the run being resumed fetched. Its files are ours, unless edited.
        self.earlier: dict[str, Data] = {}


class Echo:
    """An agent's transcript ends with its answer, which one terminal need not show again."""

    def __init__(self) -> None:
        self._end = b""

    def hear(self, stderr: bytes) -> bytes:
        self._end = (self._end + stderr)[-TRANSCRIPT_BYTES_KEPT:]
        return stderr

    def repeats(self, answer: bytes) -> bool:
        words = self._end.rstrip().rpartition(b"\n")[0]  # Its last line is the bill.
        return words.rstrip().endswith(b"\n" + answer.rstrip().replace(b"\t", b"    "))


class Screen:
    """Passes output straight on, or keeps it for the task's JSON."""

    def __init__(self, *, as_json: bool) -> None:
        self._kept = {"stdout": bytearray(), "stderr": bytearray()} if as_json else None
        self._echo = Echo() if not as_json and on_one_terminal() else None

    def show(self, output: Map) -> None:
        if self._echo:
            stderr = self._echo.hear(output.get("stderr", b""))
            if "verdict" in output and output["verdict"]["report"].get("usage"):  # An agent's.
                write_all(2, stderr)
                if not self._echo.repeats(answer := output.get("stdout", b"")):
                    write_all(1, answer)
                return
        for descriptor, stream in enumerate(("stdout", "stderr"), 1):
            if self._kept is None:
                write_all(descriptor, output.get(stream, b""))
            elif len(self._kept[stream]) <= JSON_OUTPUT_BYTES_MAX:
                self._kept[stream] += output.get(stream, b"")
        if "remark" in output:
            remark(output["remark"])

    def close(self, report: Map) -> None:
        if self._kept is not None:
            print_json(self.with_output(report))

    def with_output(self, report: Map) -> Map:
        import base64

        assert self._kept is not None
        report["truncated"] = any(len(kept) > JSON_OUTPUT_BYTES_MAX for kept in self._kept.values())
        for stream, kept in self._kept.items():
            del kept[JSON_OUTPUT_BYTES_MAX:]
            report[stream] = kept.decode(errors="replace")
            if report[stream].encode() != kept:
                report[f"{stream}_base64"] = base64.b64encode(kept).decode()
        return report


def follow(
    session: Session,
    match: Map,
    *,
    as_json: bool,
    cancel_on_interrupt: bool,
    destination: Destination | None = None,
) -> int:
    screen, watcher = Screen(as_json=as_json), Watcher(session, match, wait=True)
    while True:
        try:
            screen.show(output := watcher.next())
        except KeyboardInterrupt:
            if not cancel_on_interrupt:
                raise
            cancel_on_interrupt = False
            if not cancel(session, {"match": match}):
                return EXIT_REFUSED
            continue
        if "batch" in output:
            from byway.cli.batch import Viewer

            viewer = Viewer(
                session, match, output["batch"], as_json=as_json, destination=destination
            )
            return viewer.show(cancel_on_interrupt=cancel_on_interrupt)
        if verdict := output.get("verdict"):
            status = int(verdict["status"])
            if destination and "harvest" in verdict:
                from byway.cli.fetching import bring_files

                if not bring_files(session, match["owner"], verdict, destination):
                    status = status or EXIT_REFUSED
            screen.close(verdict["report"])
            if "remark" in verdict:
                remark(verdict["remark"], verdict.get("hint", ""))
            return status


def cancel(session: Session, which: Map) -> Map | None:
    """Cancel by `match` or by `nonce`. Gives the match if there will be an outcome to wait for."""
    session.disconnect()
    answer = session.call({"kind": "cancel", **which})
    if not answer.get("recorded", True):
        remark(
            "the task is being stopped, but the disk is full", "make room, so that it is recorded"
        )
    elif not answer.get("owner_reached", True):
        remark("the task is being stopped; its owner is unreachable, and will hear when it is back")
    else:
        match: Map | None = answer["match"]
        return match
    return None
