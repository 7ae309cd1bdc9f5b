"""`byway resume`: run the unsuccessful parts of a run again, as a new run that names the old."""

import argparse

from byway.cli.parsing import Commands, add_command, add_json
from byway.cli.terminal import print_json, remark
from byway.files.home import find_home
from byway.protocol.errors import BywayError

MIGHT_REPEAT_SHOWN_MAX = 20  # The rest are counted.


def register(commands: Commands) -> None:
    parser = add_command(commands, "resume", resume, "run the unsuccessful parts of a run again")
    parser.add_argument("run", metavar="RUN", help="a run's or task's id, a prefix, or `last`")
    parser.add_argument(
        "--redo",
        metavar="TASK",
        action="append",
        default=[],
        help="run this task and all below it again, even if it succeeded; may be repeated",
    )
    parser.add_argument(
        "--force", action="store_true", help="go ahead even if work might be repeated"
    )
    parser.add_argument("--detach", action="store_true", help="print the new run's id and leave")
    add_json(parser)


def resume(options: argparse.Namespace) -> int:
    # Every `byway` command loads this module, and only this one needs the graph.
    import msgspec

    from byway.cli.attach import Destination, follow
    from byway.client.session import Session
    from byway.graph.succession import Succession
    from byway.protocol.ids import short

    home = find_home()
    succession = Succession(home, options.run)
    name = short(succession.latest.run)
    if match := succession.open_match():
        if options.redo:
            raise BywayError(
                f"the run is already being resumed as {name}, so --redo would have no effect",
                f"wait for it to end, or stop it with `byway cancel {name}`",
            )
        remark(f"the run is already being resumed as {name}")
    else:
        plan = succession.plan(options.redo)
        if match := succession.finished_match(plan):
            remark(f"nothing in run {name} needs to run again")
        else:
            if options.force or not plan.doubts:
                plan = succession.fetch_blobs(plan)
            if plan.doubts:
                _warn(plan.doubts, plan.might_repeat)
                if not options.force:
                    raise BywayError(
                        f"resuming run {name} might repeat work",
                        "wait until its nodes are up and its tasks have ended, or add --force",
                    )
            match = succession.start(plan)
            if options.redo and succession.overtaken(match):
                raise BywayError(
                    f"another order resumed the run first, as {short(match.run)}, without --redo",
                    "wait for it to end, and resume it with --redo",
                )
            if not options.detach:
                remark(f"resuming run {name} as {short(match.run)}")
    if not options.detach:
        as_map = msgspec.to_builtins(match)
        return follow(
            Session(home, remark),
            as_map,
            as_json=options.json,
            cancel_on_interrupt=True,
            destination=Destination(),
        )
    if options.json:
        print_json({"id": match.task, "run": match.run})
    else:
        print(match.task)
    return 0


def _warn(doubts: list[str], might_repeat: list[str]) -> None:
    for doubt in doubts:
        remark(doubt)
    for work in might_repeat[:MIGHT_REPEAT_SHOWN_MAX]:
        remark(f"might repeat: {work}")
    if (more := len(might_repeat) - MIGHT_REPEAT_SHOWN_MAX) > 0:
        remark(f"might repeat: {more:,} more")
