"""`byway`: everything but delegating and gathering."""

import sys

from byway.cli import (
    agents,
    approvals,
    authority,
    bus,
    checkpoints,
    completion,
    demo,
    doctor,
    drain,
    drift,
    durable,
    failures,
    gc,
    grow,
    journal,
    node,
    policy,
    query,
    resume,
    secrets,
    service,
    tasks,
    top,
    trust,
    via,
    why,
)
from byway.cli.parsing import Parser
from byway.cli.terminal import run_program
from byway.cli.via import obey_via, offer_via
from byway.protocol.versions import RELEASE


def build_parser() -> Parser:
    parser = Parser(
        prog="byway",
        description="Look after nodes and tasks. `delegate` runs a task; `gather` shows a run.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"byway {RELEASE}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (
        demo,
        trust,
        authority,
        node,
        service,
        doctor,
        tasks,
        top,
        resume,
        why,
        failures,
        drift,
        query,
        durable,
        bus,
        checkpoints,
        agents,
        secrets,
        approvals,
        policy,
        journal,
        gc,
        drain,
        grow,
        via,
        completion,
    ):
        module.register(commands)
    offer_via(commands)
    return parser


def byway(arguments: list[str]) -> int:
    parser = build_parser()
    options = parser.parse_args(arguments)
    if "handler" not in options:
        parser.print_help()
        return 0
    obey_via(options)
    return int(options.handler(options))


def main() -> None:
    run_program(lambda: byway(sys.argv[1:]))


if __name__ == "__main__":
    main()
