"""Which class a value's name stands for: one that the annotations lead to, or that is loaded.

Nothing is ever imported because a value names it.
"""

import dataclasses
import enum
import sys
import typing
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from byway.library.errors import Unsendable

SCRIPT_MODULE = "__byway_main__"  # What a user's script is called in a task.


def module_of(thing: Any) -> str:
    name: str = thing.__module__
    return "__main__" if name == SCRIPT_MODULE else name


def is_model(cls: type) -> bool:
    return any(base.__module__ == "pydantic.main" for base in cls.__mro__)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_address(cls: type) -> bool:
    """Such a value is all in its text."""
    return cls.__module__ in ("pydantic.networks", "ipaddress")


def can_travel(cls: type) -> bool:
    tests = (dataclasses.is_dataclass, is_model, is_named_tuple, is_address)
    return issubclass(cls, enum.Enum) or any(test(cls) for test in tests)


class Classes:
    def __init__(self, function: Callable[..., object] | None = None) -> None:
        self._function = function

    @cached_property
    def _annotated(self) -> dict[tuple[str, str], type]:
        found: dict[tuple[str, str], type] = {}
        seen: dict[int, object] = {}
        hints = list(_hints_of(self._function))
        while hints:
            if id(hint := hints.pop()) in seen:
                continue
            seen[id(hint)] = hint
            hints += typing.get_args(hint) or (hint if isinstance(hint, list) else ())
            hints += filter(None, [typing.get_origin(hint), getattr(hint, "__value__", None)])
            if isinstance(hint, type) and (can_travel(hint) or typing.is_typeddict(hint)):
                found[module_of(hint), hint.__qualname__] = hint
                hints += [*_hints_of(hint), *hint.__subclasses__()]
        return found

    def find(self, module: str, name: str) -> Any:
        found: object = self._annotated.get((module, name))
        for loaded in [SCRIPT_MODULE, module] if module == "__main__" else [module]:
            if found is None:
                found = sys.modules.get(loaded)
                for part in name.split("."):
                    found = getattr(found, part, None)
        if isinstance(found, type) and can_travel(found):
            return found
        raise Unsendable(f"the class {module}.{name} is not known here; name it in an annotation")


def _hints_of(owner: Any) -> Iterator[object]:
    """One at a time, since some may name what is imported only for a type checker."""
    if isinstance(owner, type) and is_model(owner):
        yield from (field.annotation for field in getattr(owner, "model_fields", {}).values())
        return
    for holder in getattr(owner, "__mro__", [owner]):
        module = sys.modules.get(getattr(holder, "__module__", ""))
        try:
            annotations = list(getattr(holder, "__annotations__", {}).values())
        except NameError:
            continue
        for annotation in annotations:
            one = type("One", (), {"__annotations__": {"it": annotation}})
            try:
                yield typing.get_type_hints(one, vars(module) if module else {}, {})["it"]
            except (NameError, AttributeError, TypeError, SyntaxError):
                continue
