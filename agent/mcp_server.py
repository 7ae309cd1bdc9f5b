"""An MCP server, for a coding agent that is not ours. Each tool runs one of our own commands."""

import subprocess
import sys
from typing import Annotated

import trio
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from byway.protocol.errors import EXIT_REFUSED
from byway.protocol.versions import RELEASE

SHOWN_BYTES_MAX = 20_000  # Of each stream. Of a longer one, both ends are given.
WAIT_SECONDS_DEFAULT = 50  # Many clients give up on a call after a minute.
MODULES = {"delegate": "delegate", "gather": "gather", "byway": "main"}

INSTRUCTIONS = """\
Byway runs commands and agents on this team's Linux machines. Use it for work that is slow, needs \
another machine, or splits into independent parts. Start all the parts with `delegate`, and then \
`wait` for each. A task runs in an empty folder unless you send files, and goes on if you exit."""

Id = Annotated[str, Field(pattern=r"^[0-9a-z]+$", description="What `delegate` gave you.")]

server = MCPServer("byway", instructions=INSTRUCTIONS, version=RELEASE, log_level="WARNING")


async def _both_ends(stream: trio.abc.ReceiveStream, texts: list[str], index: int) -> None:
    kept, half, dropped = bytearray(), SHOWN_BYTES_MAX // 2, 0
    async for piece in stream:
        kept += piece
        dropped += len(kept[half:-half])
        del kept[half:-half]
    if dropped:
        kept[half:half] = f"\n[{dropped:,} bytes are left out]\n".encode()
    texts[index] = kept.decode(errors="replace")


async def _run(program: str, *words: str) -> tuple[int, str, str]:
    """If this is cancelled, the client is killed, which leaves its task running."""
    start = f"from byway.cli.{MODULES[program]} import main; main()"
    try:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-Pc", start, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"these arguments cannot be passed on: {error}") from None
    assert process.stdout and process.stderr
    texts = ["", ""]
    try:
        async with process.stdout, process.stderr, trio.open_nursery() as nursery:
            nursery.start_soon(_both_ends, process.stdout, texts, 0)
            nursery.start_soon(_both_ends, process.stderr, texts, 1)
        return await process.wait(), texts[0], texts[1]
    finally:
        process.kill()


async def _said(program: str, *words: str) -> str:
    code, stdout, stderr = await _run(program, *words)
    if code in (2, EXIT_REFUSED):
        raise ToolError(stderr.strip())
    return (stdout + stderr).strip()


@server.tool(structured_output=False)
async def delegate(
    command: Annotated[str, Field(description="For `sh -c`. Give this or `prompt`.")] = "",
    prompt: Annotated[str, Field(description="For one of Byway's own agents.")] = "",
    send: Annotated[list[str], Field(description='Paths, such as "." for all.')] = [],  # noqa: B006
    fetch: Annotated[list[str], Field(description="Globs of files to keep.")] = [],  # noqa: B006
    patch: Annotated[bool, Field(description="Keep its changes as a git patch.")] = False,
    on: Annotated[str, Field(description="A node's name. Usually leave it out.")] = "",
    where: Annotated[dict[str, str], Field(description="Labels of the node.")] = {},  # noqa: B006
    name: str = "",
    gpus: int = 0,
    retries: Annotated[int, Field(description="Only if it is safe to run again.")] = 0,
    timeout_seconds: float = 0,
    max_total_tokens: int = 0,
) -> str:
    """Start a task on some machine, and get its id at once."""
    if bool(command) == bool(prompt):
        raise ToolError("give either `command` or `prompt`")
    single = {"agent": prompt, "on": on, "name": name, "gpus": gpus, "retries": retries}
    single |= {"timeout": timeout_seconds, "max-total-tokens": max_total_tokens}
    pairs = [*single.items(), ("patch", "changes.patch" * patch)]
    pairs += [("send", path) for path in send] + [("fetch", glob) for glob in fetch]
    pairs += [("where", f"{key}={value}") for key, value in where.items()]
    words = [f"--{flag}={value}" for flag, value in pairs if value]
    words += ["--", "sh", "-c", command] if command else []
    code, task, complaint = await _run("delegate", "--detach", *words)
    if code:
        raise ToolError(complaint.strip())
    return task.strip()


@server.tool(structured_output=False)
async def wait(
    id: Id, timeout_seconds: Annotated[float, Field(gt=0)] = WAIT_SECONDS_DEFAULT
) -> str:
    """Get a task's exit code and output. If it has not ended in time you get its output so far, and
    can call again."""
    with trio.move_on_after(timeout_seconds):
        code, stdout, stderr = await _run("byway", "wait", id)
        return f"Exit code {code}.\n<stdout>\n{stdout}</stdout>\n<stderr>\n{stderr}</stderr>"
    return f"It has not ended yet.\n{await _said('byway', 'logs', id)}"


@server.tool(structured_output=False)
async def cancel(id: Id) -> str:
    """Stop a task and all that it has started, on every machine."""
    return await _said("byway", "cancel", id)


@server.tool(structured_output=False)
async def fetch(id: Id, out: str = ".", patch_file: str = "") -> str:
    """Wait for a task, then write the files that it kept into the folder `out`, and its patch, for
    `git apply`, to `patch_file`. A file that has changed here meanwhile is never overwritten."""
    words = [f"--patch={patch_file}"] if patch_file else []
    return await _said("byway", "fetch", id, f"--out={out}", *words) or "Written."


@server.tool(structured_output=False)
async def gather(id: Id) -> str:
    """See all the tasks of this one's run: where each ran, how it ended and what it cost."""
    return await _said("gather", id)


@server.tool(structured_output=False)
async def peers() -> str:
    """List the machines, with their free slots and labels."""
    return await _said("byway", "peers")


def serve() -> None:
    trio.run(server.run_stdio_async)
