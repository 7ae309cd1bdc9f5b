"""What `delegate` sends along with a task: `--send`, and a command that is a relative path."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

import msgspec

from byway.client.bulk import RemoteBlobs, request, send_tree
from byway.client.session import Session
from byway.files.scan import check_glob, is_ignored, scan_sent
from byway.files.trees import read_entries
from byway.protocol.errors import BywayError
from byway.protocol.requests import Setting, Whereabouts

if TYPE_CHECKING:
    from byway.client.connection import Map


def sent_paths(session: Session, setting: Setting) -> set[bytes]:
    """What the calling task was sent. No .git is there to say that this is not to be ignored."""
    entries = read_entries(setting.files, RemoteBlobs(session, setting.node))
    return {entry.path for entry in entries}


def send_files(session: Session, spec: Map, paths: list[str], *, force: bool) -> None:
    """Store the files with the daemon, and name them in the spec."""
    for glob in spec.get("fetch", ()):
        check_glob(os.fsdecode(glob))
    spec["sent_at"] = time.time()
    if "cwd" in spec:
        if paths:
            raise BywayError("--send fills a new folder, so it cannot go with --cwd", "drop one")
        return
    here, layers = os.getcwd(), []
    if paths:
        setting = request(session, Whereabouts(), Setting)
        keep = sent_paths(session, setting) if os.fsencode(here) == setting.folder else ()
        layers.append(scan_sent(here, paths, force=force, keep=keep))
    command = os.fsdecode(spec["argv"][0])
    is_path = "/" in command and not os.path.isabs(command) and "agent" not in spec
    is_local = is_path and os.path.isfile(command)
    # Our own `.venv/bin/python` would stand in the way of the one that `--setup` makes.
    if is_local and not ("setup" in spec and is_ignored(here, command)):
        script = scan_sent(here, [command])
        (file,) = script.entries[-1:]
        if not layers or file not in layers[0].entries:
            layers.append(script)
        if os.fsencode(os.path.normpath(command)) != file.path:
            spec["argv"][0] = b"./" + file.path
    trees = [send_tree(session, layer) for layer in layers]
    spec["files"], spec["sends"] = msgspec.to_builtins(trees, builtin_types=[bytes]), bool(paths)
