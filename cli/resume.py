"""`byway resume`: run the unsuccessful parts of a run again, as a new run that names the old."""

from argparse import Namespace

from byway.cli.parsing import Commands, add_command, add_json
from byway.protocol.errors import BywayError


def register(commands: Commands) -> None:
    parser = add_command(commands, "resume", resume, "run the unsuccessful parts of a run again")
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's or task's id, a prefix, or `last`")
    add(
        "--redo",
        metavar="TASK",
        action="append",
        default=[],
        help="run this task and all below it again, even if it succeeded; may be repeated",
    )
    add("--force", action="store_true", help="go ahead even if work might be repeated")
    add("--each", action="store_true", help="take a batch's list from stdin, not the recorded one")
    add("-0", dest="null", action="store_true", help="with --each: items end with NUL")
    add("--out", metavar="DIR", help="where fetched files go (.)")
    add("--patch", metavar="FILE", help="where the patch goes, if the run was delegated with one")
    add("--detach", action="store_true", help="print the new run's id and leave")
    add_json(parser)


def resume(options: Namespace) -> int:
    if options.null and not options.each:
        raise BywayError("-0 does nothing without --each", "add --each")
    for flag, path in (("--out", options.out), ("--patch", options.patch)):
        if path == "":
            raise BywayError(f"{flag}: it is empty", "see `byway resume --help`")
        if path and options.detach:
            hint = f"give {flag} to `byway fetch` when the run has ended"
            raise BywayError(f"--detach cannot go with {flag}", hint)
    # Every `byway` command loads this module, and only this one needs the graph.
    from byway.cli.resuming import Order

    return Order(options).carry_out()
