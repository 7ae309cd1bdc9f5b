"""In an interpreter: the function and the arguments that a call's names and bytes stand for."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from byway.library import values
from byway.library.classes import SCRIPT_MODULE
from byway.library.context import current
from byway.library.failures import MISSING_MODULE_HINT
from byway.library.tasks import Remote
from byway.protocol.errors import BywayError


class Refusal(BywayError):
    """The function cannot even be called here."""


class ExplainingMsgspec:
    """The last of the import finders. Another Python borrows ours, which may not fit it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "msgspec._core":
            raise ModuleNotFoundError(
                f"{sys.executable} on {os.environ['BYWAY_NODE']} needs the package msgspec for "
                "this, since it is another version of Python than the daemon's; install it there",
                name="msgspec",
            )


def load_task(folder: str, module: str, name: str) -> Remote[Any, Any]:
    context = current()
    context.importing = module
    try:
        with _refusing_if_missing():
            found: Any = _import(folder, module)
    finally:
        context.importing = ""
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is None:
        hint = 'define it at the top of the module, not under `if __name__ == "__main__":`'
        raise Refusal(f"importing {module} does not define {name}", hint)
    found = inspect.unwrap(found, stop=lambda it: isinstance(it, Remote))
    return found if isinstance(found, Remote) else Remote(found, {})


def load_arguments(source: bytes | str, task: Remote[Any, Any]) -> inspect.BoundArguments:
    """`source` is their bytes, or the path of a file that holds them."""
    if isinstance(source, str):
        with open(source, "rb") as file:
            source = file.read()
    with _refusing_if_missing():
        return inspect.BoundArguments(task.signature, values.decode(source, task.classes))


def _import(folder: str, module: str) -> object:
    path = os.path.join(folder, module)
    if not (module.endswith(".py") and os.path.isfile(path)):
        return importlib.import_module(module)
    if SCRIPT_MODULE not in sys.modules:
        with suppress(OSError):  # For the processes that `multiprocessing` spawns, if we may write.
            os.symlink(module, os.path.join(folder, f"{SCRIPT_MODULE}.py"))
        spec = importlib.util.spec_from_file_location(SCRIPT_MODULE, path)
        assert spec and spec.loader
        sys.modules[SCRIPT_MODULE] = script = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(script)
    return sys.modules[SCRIPT_MODULE]


@contextmanager
def _refusing_if_missing() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Refusal(
            f"{sys.executable} on {os.environ['BYWAY_NODE']} has no module named {error.name!r}",
            MISSING_MODULE_HINT,
        ) from None
