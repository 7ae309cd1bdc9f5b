"""Ids that every node, and every later release, works out alike.

Replay finds finished work by these hashes, so what goes into them must never change.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Protocol

from byway.protocol.codec import encode
from byway.protocol.tasks import Spec, Task

ID_CHARS = 24
SHORT_ID_CHARS = 8

_ATTEMPT_FOLDER = re.compile(rb"/work/([0-9a-f]{24})\.\d+")


def _digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()[:ID_CHARS]


def node_id(public_key: bytes) -> str:
    return _digest("node", public_key)


def keyed_root_id(owner: str, key: str) -> str:
    return _digest("root", owner, key)


def child_id(parent: str, key: str) -> str:
    return _digest("child", parent, key)


def path_id(run: str, path: list[str]) -> str:
    """The id of the task that is reached from a run's root by these keys."""
    for key in path:
        run = child_id(run, key)
    return run


def resumed_id(run: str) -> str:
    """A run has one successor, so two orders to resume it meet in the same new run."""
    return _digest("resume", run)


def without_folders(word: bytes, tasks: Sequence[str]) -> bytes:
    """These tasks' folders have new names in each attempt and run, but stand for the same."""

    def placeholder(found: re.Match[bytes]) -> bytes:
        task = found[1].decode()
        return b"\0%d\0" % tasks.index(task) if task in tasks else found[0]

    return _ATTEMPT_FOLDER.sub(placeholder, word)


def task_digest(task: Task) -> str:
    return work_digest(task.spec, [ancestor.task for ancestor in task.ancestors])


def work_digest(spec: Spec, above: Sequence[str] = ()) -> str:
    """Names the work asked for, below these tasks from the root down.

    Unused parts are left out, so that new ones can be added.
    """
    call = spec.function
    parts = {
        "agent": spec.agent and (spec.agent.workflow, spec.agent.model, spec.agent.schema),
        "argv": not call and [without_folders(word, above) for word in spec.argv],
        "batch": spec.batch and (spec.batch.over, spec.batch.first),
        "cwd": without_folders(spec.cwd, above),
        "env": sorted((name, without_folders(value, above)) for name, value in spec.env.items()),
        "fetch": spec.fetch,
        "files": [tree.blob for tree in spec.files],
        "function": call and (call.module, call.name, call.digest, call.code.blob, call.python),
        "gpus": spec.gpus,
        "memory": spec.memory,
        "network": spec.network,
        "on": spec.on,
        "patch": spec.patch,
        "sandbox": spec.sandbox,
        "secrets": sorted(spec.secrets),
        "setup": spec.setup,
        "slots": spec.slots - 1,
        "stdin": not call and (spec.stdin.blob or spec.stdin.inline),
        "tool": spec.tool,
        "tools": spec.tools is not None and ["", *sorted(spec.tools)],
        "undoes": spec.undoes,
        "where": sorted(spec.where.items()),
    }
    return _digest("work", sorted((name, part) for name, part in parts.items() if part))


def content_digest(*parts: bytes | str) -> str:
    """Names an item of a batch, a message on the bus, or a prepared folder."""
    return _digest("content", *parts)


def folder_id(node: str, path: bytes) -> str:
    """Stands in for a task, and for its run, when a folder is checkpointed outside any task."""
    return _digest("folder", node, path)


def gate_id(task: str, rule: str) -> str:
    return _digest("gate", task, rule)


def attempt_id(task: str, number: int) -> str:
    return f"{task}.{number}"


def short(full_id: str) -> str:
    return full_id[:SHORT_ID_CHARS]


class Named(Protocol):
    id: str
    name: str


def is_called(node: Named, text: str) -> bool:
    return text == node.name or (len(text) >= SHORT_ID_CHARS and node.id.startswith(text))
