"""Steps that are decided but not yet durable: normally one, for the length of its commit.

While the disk refuses, steps pile up here and their effects wait. Only stopping goes ahead,
since ending work is safe whether or not anyone remembers why.
"""

from msgspec.structs import replace

from byway.daemon.core.events import Effect, Respond, Signal, Start, Step, Transmit
from byway.daemon.core.tables import Archive
from byway.protocol.messages import Ended
from byway.protocol.records import Record, Row, Shelf
from byway.protocol.requests import Cancelling
from byway.protocol.traffic import Asking, Envelope, Halt, Load, Profile


class Backlog:
    """Also the core's Archive, which must show the rows that the disk does not have yet."""

    def __init__(self, committed: Archive) -> None:
        self._committed = committed
        self.records: list[Record] = []
        self.rows: dict[tuple[Shelf, str], Row] = {}
        self._effects: list[Effect] = []
        self._held: list[Effect] = []

    def row(self, shelf: Shelf, key: str) -> bytes | None:
        row = self.rows.get((shelf, key))
        return row.body if row else self._committed.row(shelf, key)

    def open_rows(self, shelf: Shelf) -> list[tuple[str, bytes]]:
        return self._committed.open_rows(shelf)

    def add(self, step: Step) -> None:
        self.records += step.records
        self.rows.update(((row.shelf, row.key), row) for row in step.rows)
        self._effects += step.effects

    def committed(self) -> list[Effect]:
        """The records and rows are durable. Gives the effects to perform."""
        effects = self._held + self._effects
        self.records, self.rows, self._effects, self._held = [], {}, [], []
        return effects

    def refused(self) -> list[Effect]:
        """The commit failed, and will be tried again. Gives the effects that need not wait."""
        urgent: list[Effect] = []
        for effect in self._effects:
            match effect:
                case Transmit(peer, Envelope(message=Ended() as ended)):
                    urgent.append(Transmit(peer, Halt(ended)))
                case Transmit(_, Load() | Profile() | Asking()) | Respond(needs_commit=False):
                    urgent.append(effect)
                case Start(recovered=True):
                    urgent.append(effect)  # An earlier life committed it.
                case Transmit():
                    pass  # As good as lost on the wire: the outbox will send it again.
                case Respond(nonce, Cancelling() as answer):
                    urgent.append(Respond(nonce, replace(answer, recorded=False)))
                case Signal():
                    urgent.append(effect)
                    self._held.append(effect)  # Its Start may be waiting too.
                case _:
                    self._held.append(effect)
        self._effects = []
        return urgent
