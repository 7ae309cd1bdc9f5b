"""Taking apart an instance of a user's class, and putting it back as it was.

None of the class's own code runs again: no validator, `__post_init__` or `__new__`. So whatever
that code has set must travel too.
"""

import dataclasses
import enum
from functools import cached_property
from typing import Any

from byway.library.classes import is_address, is_model, is_named_tuple
from byway.library.errors import Unsendable

_MODEL_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


def state_of(value: Any) -> list[object]:
    cls = type(value)
    if isinstance(value, enum.Enum):
        return [value.value if isinstance(value, enum.Flag) else value.name]
    if is_model(cls):
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        return [_attributes(value), set(value.model_fields_set), extra, private]
    if is_address(cls):
        return [str(value)]
    if is_named_tuple(cls):
        return list(value)
    try:
        object.__new__(cls)
    except TypeError:
        raise Unsendable(f"its dataclass {cls.__name__} extends a built-in type") from None
    names = [field.name for field in dataclasses.fields(cls)]
    return [
        {name: getattr(value, name) for name in names if hasattr(value, name)} | _attributes(value)
    ]


def _attributes(value: object) -> dict[str, object]:
    """Less caches, which must not change a digest, and Python's own notes."""
    return {
        name: attribute
        for name, attribute in getattr(value, "__dict__", {}).items()
        if not name.startswith("__")
        and not any(isinstance(vars(cls).get(name), cached_property) for cls in type(value).__mro__)
    }


def instance_from(cls: Any, state: list[Any]) -> object:
    if issubclass(cls, enum.Enum):
        return cls(state[0]) if issubclass(cls, enum.Flag) else cls[state[0]]
    if is_address(cls):
        return cls(*state)
    if is_named_tuple(cls):
        return tuple.__new__(cls, state)
    instance = object.__new__(cls)
    if is_model(cls):
        instance.__setstate__(dict(zip(_MODEL_STATE, state, strict=True)))
    else:
        for name, value in state[0].items():
            object.__setattr__(instance, name, value)
    return instance
