"""`delegate`: run a command somewhere in the cluster. A script may call this thousands of times,
so it loads as little as it can, and the rest only when that is needed."""

from __future__ import annotations

import os
import sys
import time

from byway.cli.attach import Destination, cancel, follow
from byway.cli.options import HELP_HINT, check_together, help_text, parse
from byway.cli.terminal import print_json, remark, run_program, write_all
from byway.client.session import Session, new_nonce
from byway.files.home import find_home
from byway.protocol import limits
from byway.protocol.errors import EXIT_REFUSED, BywayError
from byway.protocol.versions import RELEASE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from byway.client.connection import Map


def main() -> None:
    run_program(lambda: delegate(sys.argv[1:]))


def delegate(arguments: list[str]) -> int:
    spec, argv = parse(arguments)
    if "help" in spec or "version" in spec:
        print(help_text() if "help" in spec else f"byway {RELEASE}")
        return 0
    if not (argv or "agent" in spec or "workflow" in spec):
        raise BywayError("there is no command to run", f"write `delegate -- COMMAND`; {HELP_HINT}")
    check_together(spec)
    if "agent" in spec or "workflow" in spec:
        from byway.cli.agent_specs import make_agent

        argv = make_agent(spec, argv)
    if "tool" in spec:
        spec["tools"] = spec.pop("tool")
    as_json, owner = spec.pop("json", False), spec.pop("owner", "")
    destination = Destination(spec.pop("out", "."), spec.get("patch", ""), time.time())
    if "fetch" in spec or "patch" in spec or "send" in spec:
        _check_files(spec, destination)
    spec.update(argv=argv, secrets=spec.pop("secret", []), patch="patch" in spec)
    home = find_home()
    home.via = spec.pop("via", home.via)
    session = Session(home, remark)
    session.ensure_daemon()
    _add_input(session, spec)
    items = _add_batch(session, spec)
    nonce = new_nonce()
    try:
        match = session.call({"kind": "delegate", "nonce": nonce, "owner": owner, "spec": spec})
    except KeyboardInterrupt:
        cancel(session, {"nonce": nonce})
        return EXIT_REFUSED
    match = match["match"]
    if items is not None:
        from byway.cli import batch

        if "detach" not in spec:
            return batch.run(session, match, spec["batch"], items, as_json, destination)
        try:
            batch.supply(session, match, items)
        except KeyboardInterrupt:
            cancel(session, {"match": match})
            return EXIT_REFUSED
    if "detach" not in spec:
        return follow(
            session, match, as_json=as_json, cancel_on_interrupt=True, destination=destination
        )
    if as_json:
        print_json({"id": match["task"], "run": match["run"]})
    else:
        print(match["task"])
    return 0


def _check_files(spec: Map, destination: Destination) -> None:
    """Before the work is done, and not when its result has nowhere to go."""
    is_batch = "each" in spec or "all" in spec
    for option, instead in (("send", "their folder"), ("fetch", "a glob, such as '*.out'")):
        if is_batch and any("{}" in os.fsdecode(word) for word in spec.get(option, ())):
            raise BywayError(f"{{}} is not replaced in --{option}", f"name the files by {instead}")
    if "detach" in spec:
        return
    if "fetch" in spec or (is_batch and "patch" in spec):
        from byway.files.destination import check_folder

        check_folder(destination.out)
    if destination.patch and not is_batch:
        from byway.files.patch import check_patch_file

        check_patch_file(destination.patch)


def _add_input(session: Session, spec: Map) -> None:
    paths, force, command = spec.pop("send", []), spec.pop("force", False), spec["argv"][0]
    if paths or "fetch" in spec or (b"/" in command and not command.startswith(b"/")):
        from byway.client.sending import send_files

        send_files(session, spec, paths, force=force)
    if "policy" in spec:
        from byway.client.policies import send_policies

        spec["policies"] = send_policies(session, spec.pop("policy"))
    if "stdin" in spec:
        spec["stdin"] = _upload_stdin(session)


def _add_batch(session: Session, spec: Map) -> Iterator[list[bytes]] | None:
    """Gives the items, if it is for us to supply them."""
    each, everywhere = spec.pop("each", False), spec.pop("all", False)
    if not (each or everywhere):
        return None
    names = ("jobs", "fail_fast", "keep_order", "tag")
    spec["batch"] = batch = {name: spec.pop(name) for name in names if name in spec}
    batch["over"] = "items" if each else "nodes"
    if session.in_task:
        batch["keep_order"] = True  # What a script reads must not depend on which item was faster.
    if everywhere:
        return None
    from byway.cli.batch import items_from_stdin

    batch["first"], items = items_from_stdin(null=spec.pop("0", False))
    return items


def _upload_stdin(session: Session) -> Map:
    """By way of a file, since a pipe cannot be read again if the daemon restarts meanwhile."""
    import tempfile

    if os.isatty(0):
        remark("reading the task's input from the terminal; end it with Ctrl-D")
    with tempfile.TemporaryFile() as spool:
        size = 0
        while content := os.read(0, limits.CHUNK_BYTES):
            if (size := size + len(content)) > limits.STDIN_BYTES_MAX:
                limit = limits.STDIN_BYTES_MAX >> 30
                raise BywayError(f"stdin is over the limit of {limit} GiB", "split the input")
            write_all(spool.fileno(), content)
        return session.upload(spool.fileno())
