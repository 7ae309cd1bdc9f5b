"""The agent's files. The model's paths and commands are only ever used inside the sandbox.

This process is not confined, so it reads the folder only while no command is running there.
"""

import os
import signal
import subprocess
from contextlib import suppress

import trio

from byway.agents import tools
from byway.agents.node import Node
from byway.agents.stops import ToolError
from byway.client.bulk import RemoteBlobs, send_tree
from byway.client.session import Session, new_nonce
from byway.files.scan import scan_folder
from byway.files.trees import Snapshot, read_entries
from byway.files.unpack import restore
from byway.protocol.ids import short
from byway.protocol.messages import Noted
from byway.protocol.queries import Checkpoints, ReadCheckpoints
from byway.protocol.requests import Ask, Save
from byway.protocol.tasks import NO_DATA, Checkpoint, Data
from byway.protocol.text import format_duration, format_size

OUTPUT_BYTES_MAX = 16 << 20  # A command that prints more is stopped. No larger file can be edited.
COMMAND_BYTES_MAX = 100_000  # The kernel takes little more in one argument.
FILE_SECONDS_MAX = 60.0
DRAIN_SECONDS = 0.2  # For output, after a command that left something behind with its pipe.

# So that a path may start with $TMPDIR/, as those of kept output do.
_PATH = "case $1 in \\$TMPDIR/*) path=$TMPDIR/${1#*/};; *) path=$1;; esac; "


class Folder:
    def __init__(self, node: Node, env: dict[bytes, bytes]) -> None:
        self._node = node
        self._env = env
        self._task = node.brief.task
        self.path = os.getcwd()
        self.tree = NO_DATA  # As it was last recorded. Nothing while it is as it was sent.
        self._kept: set[bytes] = set()  # Whatever was sent or recorded is never ignored.
        self._sent_read = False

    async def run(
        self, script: str, *arguments: str, stdin: bytes = b"", seconds: float = FILE_SECONDS_MAX
    ) -> tuple[int | str, bytes]:
        """Its exit code, or why it was stopped; and its stdout and stderr together."""
        if max(len(word.encode()) for word in (script, *arguments)) > COMMAND_BYTES_MAX:
            raise ToolError("That is too long for a command. Write it to a file, and run that.")
        argv = [*self._node.brief.confine, "/bin/sh", "-c", script, "sh", *arguments]
        with open(os.memfd_create("stdin"), "w+b") as source:
            source.write(stdin)
            source.seek(0)
            process = await trio.lowlevel.open_process(
                argv,
                stdin=source.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={os.fsdecode(name): os.fsdecode(value) for name, value in self._env.items()},
                cwd=self.path,
                start_new_session=True,
            )
        return await _attend(process, seconds)

    async def _must(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        status, output = await self.run(_PATH + script, *arguments, stdin=stdin)
        if status:
            raise ToolError(status if isinstance(status, str) else output.decode(errors="replace"))
        return output

    async def write(self, path: str, content: bytes) -> None:
        await self._must(
            'mkdir -p -- "$(dirname -- "$path")" && cat > "$path"', path, stdin=content
        )

    async def shell(self, call: tools.Shell) -> str:
        status, output = await self.run(call.command, seconds=call.timeout_seconds)
        ending = status if isinstance(status, str) else f"Exit code {status}."
        return f"{ending}\n{output.decode(errors='replace')}"

    async def read(self, call: tools.Read) -> str:
        last = call.first_line + call.line_count  # One more, to see whether there is more.
        script = f'sed -n "{call.first_line},{last}p;{last}q" < "$path"'
        if b"\0" in (content := await self._must(script, call.path)):
            raise ToolError("This is not a text file. Look at it with a command.")
        lines = content.decode(errors="replace").split("\n")[
            : -1 if content[-1:] == b"\n" else None
        ]
        shown = [f"{n}\t{line}" for n, line in enumerate(lines[: call.line_count], call.first_line)]
        more = [f"(There is more, from line {last}.)"] * (len(lines) > call.line_count)
        return "\n".join(shown + more) if content else "(There are no lines here.)"

    async def edit(self, call: tools.Edit) -> str:
        content = call.new.encode()
        if old := call.old.encode():
            before = await self._must('cat < "$path"', call.path)
            if (count := before.count(old)) != 1:
                advice = (
                    "Add the lines around it." if count else "Read the file, and copy it exactly."
                )
                raise ToolError(f"`old` occurs {count} times, so nothing was changed. {advice}")
            content = before.replace(old, content)
        await self.write(call.path, content)
        return f"Wrote {call.path}."

    async def apply_patch(self, call: tools.ApplyPatch) -> str:
        path = f"$TMPDIR/{call.patch}.patch"
        # Above the folder there may be a repository, against whose top the paths would be read.
        script = 'GIT_CEILING_DIRECTORIES=${PWD%/*} git apply --stat --apply -- "$path"'
        try:
            return "Applied.\n" + (await self._must(script, path)).decode(errors="replace")
        except ToolError as error:
            raise ToolError(f"Nothing was applied.\n{error}\nThe patch is in {path}.") from None

    def _scan(self, session: Session) -> Snapshot:
        if not self._sent_read:
            sent = read_entries(self._task.spec.files, RemoteBlobs(session, self._node.brief.node))
            self._kept.update(entry.path for entry in sent)
            self._sent_read = True
        return scan_folder(self.path, keep=self._kept, ask_git=not self._node.brief.confine)

    async def record(self) -> Data:
        self.tree = await self._node.use(lambda session: send_tree(session, self._scan(session)))
        return self.tree

    async def start(self) -> None:
        """A folder of the user's own was not sent, so children need a first record of it."""
        if not self._task.spec.cwd:
            return
        if known := await self._node.recall("agent/start", bool):
            self.tree = known[1]
        else:
            await self._node.remember("agent/start", True, await self.record())

    async def recover(self, tree: Data) -> None:
        """Take up a record from before a crash. A folder of the user's own has kept its files."""
        if not self._task.spec.cwd:
            await self.restore(tree)
        self.tree = tree

    async def restore(self, tree: Data) -> None:
        def put_back(session: Session) -> None:
            source = RemoteBlobs(session, self._task.owner)
            entries = read_entries([tree], source)
            self._kept.update(entry.path for entry in entries)
            restore(entries, source, self.path, self._scan(session).entries)

        await self._node.use(put_back)
        self.tree = tree

    async def checkpoint(self, why: str) -> str:
        saved = Checkpoint(new_nonce(), await self.record(), why)
        await self._node.ask(Save(saved.id, saved, os.fsencode(self.path)), Noted)
        return short(saved.id)

    async def undo(self, call: tools.Undo) -> str:
        query = Ask(self._task.owner, ReadCheckpoints(prefix=call.checkpoint))
        found = (await self._node.ask(query, Checkpoints)).checkpoints
        if len(own := [one for one in found if one.of == self._task.id]) != 1:
            raise ToolError(f"You have no checkpoint {call.checkpoint}.")
        reverse = await self.checkpoint(f"before undo to {short(own[0].id)}")
        await self.restore(own[0].tree)
        return f"Back at {short(own[0].id)}. The checkpoint {reverse} reverses this."


async def _attend(process: trio.Process, seconds: float) -> tuple[int | str, bytes]:
    pipe = process.stdout
    assert pipe
    output, stopped = bytearray(), ""
    async with pipe, trio.open_nursery() as nursery:
        nursery.cancel_scope.relative_deadline = seconds

        async def drain_after_exit() -> None:
            await process.wait()
            nursery.cancel_scope.relative_deadline = DRAIN_SECONDS

        nursery.start_soon(drain_after_exit)
        async for piece in pipe:
            output += piece
            if len(output) > OUTPUT_BYTES_MAX:
                stopped = f"Stopped after {format_size(OUTPUT_BYTES_MAX)} of output."
                nursery.cancel_scope.cancel()
                break
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        stopped = stopped or f"Stopped after {format_duration(seconds)}."
    return stopped or process.returncode or 0, bytes(output)
