"""A task that has been delegated, as its caller holds it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from byway.client.promises import in_thread
from byway.library.context import current
from byway.library.errors import TaskFailed, TaskLost
from byway.library.failures import failure_of
from byway.library.memory import recorded
from byway.library.options import Duration, Order, seconds_in
from byway.protocol.errors import BywayError

if TYPE_CHECKING:
    from byway.client.connection import Map

T_co = TypeVar("T_co", covariant=True)

Read = Callable[[str], bytes]  # Gives a part of an outcome: its value, stdout or stderr.


class Handle(Generic[T_co]):
    """Call `result()`, or `await` it. Dropping a handle does not stop its task."""

    def __init__(self, order: Order, spec: Map, work: str, finish: Callable[[Read], T_co]) -> None:
        self._context = current()
        self._order = order
        self._name: str = spec.get("name") or spec["argv"][0].decode(errors="replace")
        self._work = work  # The same for the same request in every attempt.
        self._finish = finish
        self._result: tuple[T_co] | None = None
        self._fetched = False
        self._call = self._context.submit(spec, order.owner)

    def __repr__(self) -> str:
        return f"<byway.Handle {self._name}>"

    @property
    def id(self) -> str:
        """For `byway wait`, `gather` and the rest. It waits until the task is durable."""
        if not (match := self._call.located.get()):
            raise self._failure(self._call.ended.get())
        return str(match["task"])

    def cancel(self) -> None:
        """Stop the task and everything below it, unless it has ended. This does not wait."""
        if (match := self._call.located.get()) and not self._call.ended.kept:
            with self._context.session() as session:
                session.call({"kind": "cancel", "match": match})

    def result(self, timeout: Duration | None = None) -> T_co:
        """Raises TaskFailed if it did not succeed, or TimeoutError, after which it runs on."""
        ended = self._call.ended
        with cancelling_on_interrupt(self):
            if timeout is not None:
                seconds = seconds_in(timeout)
                if not recorded(f"wait/{self._work}", lambda: ended.wait(seconds)):
                    raise TimeoutError(f"{self._name} has not ended within {seconds:g} s")
            end = ended.get()
        if self._result is None:
            if "harvest" in end and not self._fetched:
                self._fetch(end["harvest"])
            if not self._succeeded():
                raise self._failure(end)
            self._result = (self._finish(self._read),)
        return self._result[0]

    def __await__(self) -> Generator[Any, None, T_co]:
        return self._awaited().__await__()

    async def _awaited(self) -> T_co:
        end = await self._call.ended.arrival()
        parts = [part for part in end.get("outcome", {}).values() if isinstance(part, dict)]
        if "harvest" in end or any("blob" in part for part in parts):
            return await in_thread(self.result)
        return self.result()

    def output(self) -> str:
        """What the task printed and logged, once it has ended: its stdout, then its stderr."""
        return (self._read("stdout") + self._read("stderr")).decode(errors="replace")

    def _succeeded(self) -> bool:
        return bool(self._call.ended.get().get("outcome", {}).get("state") == "succeeded")

    def _read(self, part: str) -> bytes:
        data, match = self._call.ended.get().get("outcome", {}).get(part), self._call.located.get()
        return self._context.load(data, match["owner"]) if data and match else b""

    def _failure(self, end: Map) -> TaskFailed:
        match = self._call.located.get()
        if end["kind"] == "failure":
            cls, state = (TaskLost, "lost") if match else (TaskFailed, "refused")
            return cls(self._name, state, end["message"], hint=end.get("hint", ""))
        task = match["task"] if match else ""
        return failure_of(self._name, end["outcome"], self._read, task, end.get("node", ""))

    def _fetch(self, harvest: Map) -> None:
        import msgspec

        from byway.client.fetching import write_harvest
        from byway.protocol.queries import Harvest

        order, match = self._order, self._call.located.get()
        assert match
        with self._context.session() as session:
            conflicts = write_harvest(
                session,
                match["owner"],
                msgspec.convert(harvest, Harvest),
                out=order.out,
                patch=order.patch,
                sent_at=order.spec.get("sent_at", 0.0),
            )
        self._fetched = not conflicts
        if conflicts:
            raise BywayError(
                f"{conflicts[0]} has changed here since {self._name} was sent, and was left alone",
                f"get the task's own with `byway fetch {match['task']} --out NEW_FOLDER`",
            )


@contextmanager
def cancelling_on_interrupt(*handles: Handle[object]) -> Iterator[None]:
    """Ctrl-C stops the tasks that are being waited for, unless they are detached."""
    try:
        yield
    except KeyboardInterrupt:
        for handle in handles:
            if not handle._call.request["spec"].get("detach"):
                handle.cancel()
        raise
