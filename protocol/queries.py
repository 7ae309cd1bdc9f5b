"""Reads, and moves of bulk bytes. Any node answers them without going through its core."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from byway.protocol.codec import Plain, Tagged
from byway.protocol.records import Record
from byway.protocol.tasks import Count, Data, Id, State

Stream = Literal["stdout", "stderr"]


class Failure(Tagged):
    """Any request may be answered with this. It is a `BywayError` on the wire."""

    message: str
    hint: str = ""
    transient: bool = False  # It was `Unreachable`.


class Done(Tagged):
    """The answer when there is nothing to tell."""


class AttemptReport(Plain, omit_defaults=False):
    number: int
    node: str
    state: State
    started: str | None
    ended: str | None


class TaskReport(Plain, omit_defaults=False):
    """A task as `--json` shows it. Nodes go by name, and times are ISO 8601 in UTC."""

    id: str
    run: str
    parent: str | None
    name: str
    key: str | None
    command: str
    user: str
    input: str | None
    state: State
    exit_code: int | None
    reason: str | None
    error: str | None
    node: str | None
    owner: str
    submitted: str | None
    usage: None
    attempts: list[AttemptReport]


class Find(Tagged):
    """Which tasks, owned or run by you, have an id that starts so? Answered by Matches."""

    prefix: Annotated[str, Meta(pattern=r"^[0-9a-f]{1,24}\Z")]


class Match(Struct, frozen=True, omit_defaults=True):
    task: Id
    run: Id
    owner: Id


class Matches(Tagged):
    matches: list[Match]


class ListTasks(Tagged):
    """A page of the tasks that you own, newest first. Answered by a Listing."""

    finished: bool = False  # Those that have ended, rather than the open ones.
    before: Count | None = None  # The `next` of the previous page.


class Listing(Tagged):
    tasks: list[TaskReport]
    next: int | None = None
    guests: list[TaskReport] = []  # On the first page: attempts here whose owners are away.


class ReadRecords(Tagged):
    """A page of one run's records, in the order of their commits. Answered by a Page."""

    run: Id
    after: Count = 0  # The `position` of the previous page.


class Page(Tagged):
    records: list[Record]
    position: int
    more: bool
    names: dict[str, str]  # Of every node that the answering one knows, itself included, by id.


class Cursor(Struct, frozen=True, omit_defaults=True):
    """How much of a task's output a reader has. Attempt 0 skips to the verdict."""

    attempt: Count = 1
    stdout: Count = 0
    stderr: Count = 0


class ReadOutput(Tagged):
    """To the owner: the task's output after `cursor`. Answered by Output."""

    task: Id
    cursor: Cursor
    wait: bool = True  # For more to come, if there is none yet and the task is open.


class Verdict(Plain):
    """What a waiting client needs once the task has ended."""

    status: int
    report: TaskReport
    remark: str = ""
    hint: str = ""


class Output(Tagged):
    cursor: Cursor  # Where to go on from.
    stdout: bytes = b""
    stderr: bytes = b""
    remark: str = ""  # Ours, such as the news of a retry.
    verdict: Verdict | None = None  # Comes with the last of the output.
    idle: bool = False  # There is no more for now, and the reader did not want to wait.


class ReadSpool(Tagged):
    """To an executor: what a running attempt has written past these offsets. Gives Output."""

    task: Id
    cursor: Cursor


class ReadBlob(Tagged):
    """A piece of a blob that you hold. Answered by a Chunk."""

    data: Data
    offset: Count = 0


class Chunk(Tagged):
    content: bytes


class Pull(Tagged):
    """Fetch this blob from any of these nodes. Answered by Done, once it is durable."""

    data: Data
    holders: list[Id]


Query = Find | ListTasks | ReadRecords | ReadOutput | ReadSpool | ReadBlob | Pull
Answer = Failure | Done | Matches | Listing | Page | Output | Chunk
