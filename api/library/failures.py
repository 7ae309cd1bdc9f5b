"""An exception on its way from where it was raised to where it becomes a TaskFailed."""

from __future__ import annotations

import contextlib
import os
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgpack

from byway.library.classes import SCRIPT_MODULE, module_of
from byway.library.errors import TaskFailed, TaskLost
from byway.protocol.masking import SECRETS_VARIABLE, Mask

if TYPE_CHECKING:
    from byway.client.connection import Map

MESSAGE_CHARS_MAX = 4096
TRACEBACK_CHARS_MAX = 32_000  # Of a longer one, the middle is left out.
MISSING_MODULE_HINT = (
    "give the task python=PATH of an environment that has it, or setup= to install it"
)

_PLUMBING = (os.path.dirname(__file__), "<frozen", contextlib.__file__)  # Not worth a frame.


def own_secrets() -> list[bytes]:
    names = os.environ.get(SECRETS_VARIABLE, "").split()
    return [value for name in names if (value := os.fsencode(os.environ.get(name, "")))]


def account_of(error: BaseException, code_folder: str = "") -> Map:
    cls, frames = type(error), error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PLUMBING):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(cls, error, frames)).replace(f"{SCRIPT_MODULE}.", "")
    if code_folder:
        text = text.replace(code_folder + os.sep, "")
    try:
        message = str(error)
    except Exception:  # noqa: BLE001 - the user's `__str__` must not hide the failure itself
        message = "(its message cannot be shown)"
    is_plain = module_of(cls) in ("builtins", "__main__") or cls.__module__.startswith("byway.")
    name = cls.__qualname__ if is_plain else f"{cls.__module__}.{cls.__qualname__}"
    message = _cleaned(message, MESSAGE_CHARS_MAX)
    return {
        "type": name,
        "message": message,
        "traceback": _cleaned(text, TRACEBACK_CHARS_MAX),
        "summary": ": ".join(filter(None, (name, message.partition("\n")[0]))),
    }


def _cleaned(text: str, chars_max: int) -> str:
    mask = Mask(own_secrets())
    text = (mask.apply(text.encode(errors="backslashreplace")) + mask.apply(b"")).decode(
        errors="replace"
    )
    half = chars_max // 2
    return text if len(text) <= chars_max else f"{text[:half]}\n…\n{text[-half:]}"


def failure_of(
    name: str, outcome: Map, read: Callable[[str], bytes], task: str = "", node: str = ""
) -> TaskFailed:
    state, code = outcome["state"], outcome.get("exit_code")
    raised = msgpack.unpackb(read("value")) if "value" in outcome and state == "failed" else {}
    if not (isinstance(raised, dict) and "traceback" in raised):
        told = [outcome.get("reason") or f"exit code {code}", outcome.get("error")]
        raised = {"type": "", "traceback": "", "message": "; ".join(filter(None, told))}
    hint = MISSING_MODULE_HINT if raised["type"] == "ModuleNotFoundError" and task else ""
    return (TaskLost if state == "lost" else TaskFailed)(
        name,
        state,
        raised["message"],
        task=task,
        node=node,
        type=raised["type"],
        traceback=raised["traceback"],
        exit_code=code,
        hint=outcome.get("hint") or hint,
        read=read,
    )
