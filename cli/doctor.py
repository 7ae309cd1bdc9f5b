"""`byway doctor`. Every command loads this, so the handler does its own imports."""

from argparse import Namespace
from typing import TYPE_CHECKING

from byway.cli.parsing import Commands, add_command, add_json
from byway.cli.terminal import print_json, print_table
from byway.files.home import Home, find_home
from byway.protocol.errors import BywayError
from byway.protocol.versions import RELEASE

if TYPE_CHECKING:
    from byway.protocol.operating import Finding

STATUS_SECONDS_MAX = 10.0
EXAMINE_SECONDS_MAX = 120.0
LOG_TAIL_BYTES = 4096


def register(commands: Commands) -> None:
    summary = "test this node and its network, and name what fails and the fix"
    add_json(add_command(commands, "doctor", doctor, summary))


def doctor(options: Namespace) -> int:
    import msgspec

    home = find_home()
    daemon, findings = _ask_daemon(home)
    if not findings:
        import trio

        from byway.daemon.checkup import examine

        try:
            findings = trio.run(examine, home, None)
        except* KeyboardInterrupt:
            raise KeyboardInterrupt from None
    findings.insert(1, daemon)
    healthy = all(finding.state != "fail" for finding in findings)
    if options.json:
        print_json({"ok": healthy, "findings": msgspec.to_builtins(findings)})
    else:
        rows = []
        for each in findings:
            rows.append(["FAIL" if each.state == "fail" else each.state, each.check, each.detail])
            rows += [["", "", f"fix: {each.fix}"]] if each.fix else []
        print_table(rows)
    return 0 if healthy else 1


def _ask_daemon(home: Home) -> tuple["Finding", list["Finding"]]:
    """How the daemon is, and what it found if it could be asked."""
    from byway.client.calls import exchange
    from byway.client.connection import Connection, NoDaemon
    from byway.protocol.operating import Examine, Finding, Findings, NodeReport, Status

    try:
        with Connection(home) as connection:
            connection.set_timeout(STATUS_SECONDS_MAX)
            node = exchange(connection, Status(), NodeReport)
            connection.set_timeout(EXAMINE_SECONDS_MAX)
            findings = exchange(connection, Examine(), Findings).findings
    except TimeoutError:
        fix = "it is stopped or stuck: restart it, which running tasks survive"
        return Finding("daemon", "fail", "it is there, but does not answer", fix), []
    except BywayError as error:
        said = _last_complaint(home) if isinstance(error, NoDaemon) else ""
        return Finding("daemon", "fail", error.message + said, error.hint), []
    detail = f"pid {node.pid}, Byway {node.version}"
    if node.disk == "full":
        return Finding("daemon", "fail", f"{detail}, cannot write", "see its log"), findings
    if node.version != RELEASE:
        fix = f"restart it, since {RELEASE} is installed"
        return Finding("daemon", "warn", detail, fix), findings
    if node.drained:
        return Finding("daemon", "warn", f"{detail}, drained", "run `byway undrain`"), findings
    return Finding("daemon", "ok", detail), findings


def _last_complaint(home: Home) -> str:
    """The log's last line, unless that is a hint or the daemon was stopped in good order."""
    try:
        with open(home.log, "rb") as file:
            file.seek(max(0, file.seek(0, 2) - LOG_TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return ""
    last = next((line for line in reversed(lines) if not line.startswith("hint: ")), "")
    return f"; its log ends: {last}" if last and " INFO " not in last else ""
