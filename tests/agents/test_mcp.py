"""`byway mcp`, driven by the mcp package's own client."""

import trio
from mcp import Client, StdioServerParameters


async def converse(ash, client):
    async def said(tool, *, error=False, **arguments):
        result = await client.call_tool(tool, arguments)
        assert result.is_error == error, result
        return result.content[0].text

    tools = {tool.name for tool in (await client.list_tools()).tools}
    assert tools == {"delegate", "wait", "cancel", "fetch", "gather", "peers"}

    command = "cat in > out; seq 100000; exit 3"
    task = await said("delegate", command=command, send=["."], fetch=["out"], patch=True, name="-n")
    output = await said("wait", id=task)
    assert output.startswith("Exit code 3.\n<stdout>\n1\n2\n") and "100000\n</stdout>" in output
    assert len(output) < 21_000
    await said("fetch", id=task, out="got", patch_file="p")
    assert (ash.cwd / "got" / "out").read_text() == "text\n"
    assert "+text" in (ash.cwd / "p").read_text()
    assert "-n" in await said("gather", id=task)

    slow = await said("delegate", command="sleep 999")
    assert "not ended yet" in await said("wait", id=slow, timeout_seconds=0.1)
    assert "is cancelled" in await said("cancel", id=slow)

    assert "<stdout>\nhello\n" in await said("wait", id=await said("delegate", prompt="--greet"))
    assert "ash" in await said("peers")
    assert "oak" in await said("delegate", command="true", on="oak", error=True)
    assert "either" in await said("delegate", error=True)
    assert "abcdef" in await said("cancel", id="abcdef", error=True)


def test_a_coding_agent_delegates_waits_cancels_fetches_and_gathers(model, ash):
    model.script = lambda request: "hello"
    (ash.cwd / "in").write_text("text\n")
    server = StdioServerParameters(command="byway", args=["mcp"], env=ash.env, cwd=ash.cwd)

    async def main():
        async with Client(server) as client:
            await converse(ash, client)

    trio.run(main)
