"""Python values to and from msgpack, with no pickle. This is a stored format.

What msgpack lacks becomes an array that starts with an extension marker: see `Kind`.
"""

import collections
import datetime
import enum
import hashlib
import io
import pathlib
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any
from uuid import UUID

import msgpack

from byway.library.classes import Classes, can_travel, module_of
from byway.library.errors import Unsendable
from byway.library.instances import instance_from, state_of

DEPTH_MAX = 100
VALUE_BYTES_MAX = 1 << 30  # It is held in memory on both sides.
SENDABLE = "plain data, dataclasses, enums, times, paths, pydantic models and numpy arrays can be"

_PLAIN = frozenset({type(None), bool, float, str, bytes})


class Kind(enum.IntEnum):
    TUPLE = 1
    SET = 2
    FROZENSET = 3
    DEQUE = 4
    COUNTER = 5
    ORDERED = 6
    BYTEARRAY = 7
    INTEGER = 8
    COMPLEX = 9
    DECIMAL = 10
    FRACTION = 11
    UUID = 12
    PATH = 13
    PURE_PATH = 14
    DATETIME = 15
    DATE = 16
    TIME = 17
    TIMEDELTA = 18
    ARRAY = 19
    SCALAR = 20
    INSTANCE = 21
    RANGE = 22
    DEFAULT_DICT = 23


_MARKS = {kind: msgpack.ExtType(kind.value, b"") for kind in Kind}
_AS_TEXT: dict[type, Kind] = {
    complex: Kind.COMPLEX,
    Decimal: Kind.DECIMAL,
    Fraction: Kind.FRACTION,
    UUID: Kind.UUID,
    pathlib.PosixPath: Kind.PATH,
    pathlib.PurePosixPath: Kind.PURE_PATH,
    datetime.date: Kind.DATE,
}
_FACTORIES = {  # Those that a defaultdict may have, since any other would be code to run.
    cls.__name__: cls
    for cls in (list, set, dict, int, float, bool, str, collections.Counter, collections.deque)
}


def _pack(lowered: object) -> bytes:
    return msgpack.packb(lowered, unicode_errors="surrogatepass")


class Encoder:
    """For one message. `canonical` sorts dicts, so that equal values give equal bytes."""

    def __init__(self, *, canonical: bool = False) -> None:
        self._canonical = canonical
        self.order_matters = False  # Whether the canonical form could differ.
        self.modules: dict[str, str] = {}  # Of the classes met, with what held the first of each.
        self._holder = ""

    def lower(self, value: object, holder: str) -> object:
        self._holder = holder
        try:
            return self._lower(value, 0)
        except Unsendable as error:
            raise Unsendable(f"{holder} cannot be sent: {error}") from None

    def _lower(self, value: Any, depth: int) -> object:
        cls = type(value)
        if cls in _PLAIN or (cls is int and -(1 << 63) <= value < 1 << 64):
            return value
        if (depth := depth + 1) > DEPTH_MAX:
            raise Unsendable(f"it contains itself, or is nested more than {DEPTH_MAX} deep")
        if cls is list:
            return [item if type(item) in _PLAIN else self._lower(item, depth) for item in value]
        if cls is dict:
            return self._lower_dict(value, depth)
        kind, parts = self._take_apart(value, cls)
        lowered = [self._lower(part, depth) for part in parts]
        if kind in (Kind.SET, Kind.FROZENSET):
            lowered.sort(key=_pack)
        return (_MARKS[kind], *lowered)  # A tuple, so that it can be a key.

    def _lower_dict(self, value: dict[object, object], depth: int) -> object:
        pairs = [(self._lower(k, depth), self._lower(v, depth)) for k, v in value.items()]
        self.order_matters |= len(pairs) > 1
        if self._canonical:
            pairs.sort(key=lambda pair: _pack(pair[0]))
        return _Pairs(pairs)

    def _take_apart(self, value: Any, cls: type) -> tuple[Kind, Any]:
        numpy = sys.modules.get("numpy")
        if cls in _AS_TEXT:
            return _AS_TEXT[cls], [str(value)]
        if cls in _TAKE_APART:
            kind, parts_of = _TAKE_APART[cls]
            return kind, parts_of(value)
        if numpy and (cls is numpy.ndarray or isinstance(value, numpy.generic)):
            if value.dtype.hasobject:
                raise Unsendable("it holds an array of Python objects; give it a numeric dtype")
            numpy.save(file := io.BytesIO(), numpy.asarray(value, order="C"), allow_pickle=False)
            return Kind.ARRAY if cls is numpy.ndarray else Kind.SCALAR, [file.getvalue()]
        if not can_travel(cls):
            raise Unsendable(f"it is or holds a {cls.__module__}.{cls.__qualname__} ({SENDABLE})")
        if "<locals>" in cls.__qualname__:
            raise Unsendable(f"its class {cls.__name__} is not defined at the top of a module")
        self.modules.setdefault(cls.__module__, self._holder)
        return Kind.INSTANCE, [module_of(cls), cls.__qualname__, *state_of(value)]


class _Pairs(dict[object, object]):
    """A map for msgpack, whose keys need not be hashable once they are lowered."""

    def __init__(self, pairs: list[tuple[object, object]]) -> None:
        super().__init__(enumerate(pairs))  # Only for its length.
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def _moment_parts(moment: datetime.datetime | datetime.time) -> list[object]:
    return [moment.isoformat(), getattr(moment.tzinfo, "key", None), moment.fold]


def _default_dict_parts(value: collections.defaultdict[object, object]) -> list[object]:
    name = getattr(factory := value.default_factory, "__name__", "")
    if factory is not _FACTORIES.get(name):
        raise Unsendable("it holds a defaultdict whose factory is not built in; make it a dict")
    return [name, dict(value)]


_TAKE_APART: dict[type, tuple[Kind, Callable[[Any], Any]]] = {
    tuple: (Kind.TUPLE, iter),
    set: (Kind.SET, iter),
    frozenset: (Kind.FROZENSET, iter),
    collections.deque: (Kind.DEQUE, lambda queue: [list(queue), queue.maxlen]),
    collections.Counter: (Kind.COUNTER, lambda counter: [dict(counter)]),
    collections.OrderedDict: (Kind.ORDERED, lambda ordered: ordered.items()),
    bytearray: (Kind.BYTEARRAY, lambda array: [bytes(array)]),
    int: (Kind.INTEGER, lambda number: [hex(number)]),
    range: (Kind.RANGE, lambda span: [span.start, span.stop, span.step]),
    datetime.timedelta: (Kind.TIMEDELTA, lambda span: [span.days, span.seconds, span.microseconds]),
    datetime.datetime: (Kind.DATETIME, _moment_parts),
    datetime.time: (Kind.TIME, _moment_parts),
    collections.defaultdict: (Kind.DEFAULT_DICT, _default_dict_parts),
}


def _zoned(cls: Any, text: str, zone: str | None = None, fold: int = 0) -> object:
    moment = cls.fromisoformat(text).replace(fold=fold)
    if zone is None:
        return moment
    from zoneinfo import ZoneInfo

    return moment.replace(tzinfo=ZoneInfo(zone))


def _array(content: bytes) -> Any:
    return __import__("numpy").load(io.BytesIO(content), allow_pickle=False)


_PUT_TOGETHER: dict[int, Callable[..., object]] = {
    **{kind: cls for cls, kind in _AS_TEXT.items()},
    Kind.DATE: datetime.date.fromisoformat,
    Kind.TIME: partial(_zoned, datetime.time),
    Kind.TUPLE: lambda *items: items,
    Kind.SET: lambda *items: set(items),
    Kind.FROZENSET: lambda *items: frozenset(items),
    Kind.DEQUE: collections.deque,
    Kind.COUNTER: collections.Counter,
    Kind.ORDERED: lambda *pairs: collections.OrderedDict(pairs),
    Kind.BYTEARRAY: bytearray,
    Kind.INTEGER: lambda text: int(text, 16),
    Kind.RANGE: range,
    Kind.TIMEDELTA: datetime.timedelta,
    Kind.DATETIME: partial(_zoned, datetime.datetime),
    Kind.DEFAULT_DICT: lambda name, items: collections.defaultdict(_FACTORIES.get(name), items),
    Kind.ARRAY: _array,
    Kind.SCALAR: lambda content: _array(content)[()],
}


def _packed(lowered: object, holder: str) -> bytes:
    try:
        if len(payload := _pack(lowered)) <= VALUE_BYTES_MAX:
            return payload
    except ValueError:
        pass  # One part is too large even for msgpack.
    raise Unsendable(f"{holder} is over the limit of {VALUE_BYTES_MAX >> 30} GiB; use a file")


def encode(value: object, holder: str) -> bytes:
    return _packed(Encoder().lower(value, holder), holder)


def encode_arguments(arguments: dict[str, object], of: str) -> tuple[bytes, str, dict[str, str]]:
    """The payload, a digest that is the same for equal arguments, and their classes' modules."""

    def pack(encoder: Encoder) -> bytes:
        lowered = {
            name: encoder.lower(value, f"the argument {name!r} of {of}")
            for name, value in arguments.items()
        }
        return _packed(lowered, f"the call of {of}")

    payload = pack(encoder := Encoder())
    canonical = pack(Encoder(canonical=True)) if encoder.order_matters else payload
    return payload, hashlib.sha256(canonical).hexdigest()[:32], encoder.modules


class _Spelling(str):
    __slots__ = ()
    __repr__ = str.__str__


def spell_arguments(payload: bytes) -> str:
    """For a person to read. They may be anyone's, so nothing is built from them."""

    def spell(items: list[Any]) -> object:
        if not (items and type(items[0]) is msgpack.ExtType):
            return items
        kind, *parts = items
        name = Kind(kind.code).name.lower()
        if kind.code == Kind.INSTANCE:
            _, name, *parts = parts
        return _Spelling(f"{name}({', '.join(map(repr, parts))})")

    try:
        return ", ".join(f"{name}={value!r}" for name, value in _unpack(payload, spell).items())
    except (ValueError, TypeError, AttributeError, RecursionError):
        return repr(payload)


def _unpack(payload: bytes, build: Callable[[list[Any]], object]) -> Any:
    return msgpack.unpackb(
        payload, list_hook=build, strict_map_key=False, unicode_errors="surrogatepass"
    )


def decode(payload: bytes, classes: Classes) -> Any:
    def build(items: list[Any]) -> object:
        if not (items and type(items[0]) is msgpack.ExtType):
            return items
        if (kind := items[0].code) == Kind.INSTANCE:
            return instance_from(classes.find(items[1], items[2]), items[3:])
        if kind not in _PUT_TOGETHER:
            raise Unsendable("a value was written by a later release of Byway; upgrade this one")
        return _PUT_TOGETHER[kind](*items[1:])

    return _unpack(payload, build)
