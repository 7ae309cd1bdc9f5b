"""`byway workflow` and `byway mcp`."""

import sys
from argparse import Namespace
from importlib.util import find_spec

from byway.cli.debugging import RUN_HELP, add_sources, load
from byway.cli.parsing import Commands, add_command
from byway.cli.terminal import print_json, write_all
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.text import printable

CANDIDATES_SHOWN = 4


def register(commands: Commands) -> None:
    summary = "print the script of a run's workflow, for `delegate --workflow`"
    parser = add_command(commands, "workflow", workflow, summary)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("task", metavar="TASK", nargs="?", help="which one, if it has several")
    add_sources(parser)
    add_command(commands, "mcp", mcp, "serve MCP on stdio, so that a coding agent can delegate")


def workflow(options: Namespace) -> int:
    graph = load(options, options.run)
    definitions = (task.defined() for task in graph.tasks())
    found = [task for task in definitions if task and task.spec.kind == "workflow"]
    named = [task for task in found if task.id.startswith(options.task or options.run)]
    scripts = {task.spec.argv[0]: task.id for task in (named if options.task else named or found)}
    if not scripts:
        which = f" {options.task!r}" if options.task else ""
        hint = "`gather` shows its tasks"
        raise BywayError(f"no workflow{which} was seen in run {short(graph.run)}", hint)
    if len(scripts) > 1:
        some = ", ".join(short(task) for task in list(scripts.values())[:CANDIDATES_SHOWN])
        raise BywayError(f"it has {len(scripts)} workflows, such as {some}", "give one's id")
    [(script, task)] = scripts.items()
    text = script.decode(errors="replace")
    if options.json:
        print_json({"id": task, "script": text})
    elif sys.stdout.isatty():
        print("\n".join(map(printable, text.expandtabs().split("\n"))))
    else:
        write_all(1, script)
    return 0


def mcp(options: Namespace) -> int:
    if not find_spec("mcp"):
        hint = "install Byway with that extra, as in `pipx install '.[mcp]'`"
        raise BywayError("this needs the package mcp", hint)
    from byway.agents.mcp_server import serve

    serve()
    return 0
