import collections
import dataclasses
import datetime
import enum
import functools
import math
import subprocess
import sys
import threading
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byway import Unsendable
from byway.library import values
from byway.library.classes import Classes


class Colour(enum.Enum):
    RED = object()


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Flight:
    number: int
    when: datetime.date


@dataclasses.dataclass
class Hotel:
    name: str
    nights: int = dataclasses.field(init=False, default=1)

    def __post_init__(self):
        self.name += "!"


@dataclasses.dataclass
class Fare:
    net: int

    def __post_init__(self):
        self.gross = self.net * 2

    @functools.cached_property
    def lock(self):
        return threading.Lock()


@dataclasses.dataclass
class Legs(list):
    name: str


class Point(NamedTuple):
    x: int
    y: int


class Shifted(Point):
    def __new__(cls, x, y):
        return super().__new__(cls, x + 1, y)


class Visits(pydantic.BaseModel, extra="allow"):
    start: int = pydantic.Field(alias="end")
    end: int = pydantic.Field(alias="start")
    _seen: int = 0

    def model_post_init(self, context):
        self._seen += 1


class Names(pydantic.RootModel[list[str]]):
    pass


class Trip(pydantic.BaseModel):
    legs: list[Flight]
    tags: set[str] = set()
    site: pydantic.HttpUrl | None = None
    blob: bytes = pydantic.Field(b"", alias="Blob")


def annotated(
    a: "Flight | Hotel",
    b: dict[Point, list[Trip]],
    c: "Nonesuch",  # noqa: F821
) -> tuple[Colour, Rights]:
    pass


def there_and_back(value):
    return values.decode(values.encode(value, "it"), Classes(annotated))


FLIGHT = Flight(7, datetime.date(2026, 1, 2))
SAMPLES = [
    [None, True, 1.5, math.inf, "a\udc80", b"\xff", bytearray(b"x"), 1 << 70, -(1 << 63) - 1],
    ((), (1, (2,)), [()], {(1, 2): {3}}, frozenset({frozenset({1}), "a"}), range(1, 9, 2)),
    [Decimal("1.10"), Fraction(1, 3), 1 + 2j, UUID(int=5), Path("a b/c"), PurePosixPath("/x")],
    [datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo"))],
    [datetime.datetime(2026, 1, 1), datetime.time(1, 2, 3, 4), datetime.timedelta(-1, 2, 3)],
    [collections.Counter("aab"), collections.OrderedDict(b=1, a=2), collections.deque([1], 3)],
    [Colour.RED, Rights.READ | Rights.WRITE, FLIGHT, Hotel("Ritz"), {Point(1, 2): {FLIGHT}}],
    Trip(legs=[FLIGHT], site="https://example.org/a", Blob=b"\xff"),
    [numpy.float32(1.5), numpy.int64(3), {"b": 1, "a": 2}],
    [datetime.time(2, 30, fold=1, tzinfo=zone) for zone in (ZoneInfo("Asia/Tokyo"), datetime.UTC)],
    [collections.defaultdict(factory, a=1) for factory in (list, int, collections.Counter, None)],
    [Shifted(1, 2), Visits(start=1, end=2, more=3), Names(["a"])],
]


@pytest.mark.parametrize("value", SAMPLES, ids=range(len(SAMPLES)))
def test_a_value_comes_back_as_it_was(value):
    back = there_and_back(value)
    assert back == value
    if "frozenset" not in repr(value):
        assert repr(back) == repr(value)


def test_what_an_instance_has_set_beside_its_fields_travels_but_not_its_caches():
    fare, visits = Fare(2), Visits(start=1, end=2)
    fare.gross, visits._seen = 5, 7
    with fare.lock:
        assert vars(there_and_back(fare)) == {"net": 2, "gross": 5}
    assert there_and_back(visits)._seen == 7
    assert vars(there_and_back(Names(["a"]))) == {"root": ["a"]}


def test_arrays_keep_their_type_and_shape_and_can_be_written_to():
    table = numpy.zeros(2, dtype=[("n", ">i2"), ("t", "M8[s]")])
    for array in (
        numpy.arange(12.0).reshape(3, 4).T[::2],
        table,
        numpy.array(3),
        numpy.empty((0, 2)),
    ):
        back = there_and_back(array)
        assert (back.dtype, back.shape, back.flags.writeable) == (array.dtype, array.shape, True)
        assert (back == array).all()


KEYS = st.none() | st.integers() | st.text() | st.binary() | st.dates() | st.tuples(st.integers())
NESTED = st.recursive(
    KEYS | st.floats(allow_nan=False) | st.sets(KEYS),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(NESTED)
def test_any_nesting_of_plain_data_comes_back(value):
    assert there_and_back(value) == value


def test_what_cannot_be_sent_is_named():
    @dataclasses.dataclass
    class Local:
        pass

    loop = []
    loop.append(loop)
    cases = {
        "holds a _thread.lock": {"a": [threading.Lock()]},
        "contains itself": loop,
        "Local is not defined at the top": Local(),
        "array of Python objects": numpy.array([None]),
        "holds a builtins.function": annotated,
        "factory is not built in": collections.defaultdict(lambda: 1),
        "Legs extends a built-in type": Legs("a"),
    }
    for cause, value in cases.items():
        with pytest.raises(Unsendable, match=f"the argument 'bad' of f cannot be sent: .*{cause}"):
            values.encode_arguments({"good": 1, "bad": value}, "f")


def test_a_name_in_a_value_imports_and_calls_nothing():
    for module, name in ("this", "s"), ("subprocess", "Popen"), ("os", "system"):
        payload = values._pack((values._MARKS[values.Kind.INSTANCE], module, name, "true"))
        with pytest.raises(Unsendable, match="is not known here"):
            values.decode(payload, Classes(annotated))
    assert "this" not in sys.modules


def test_arguments_that_make_no_sense_are_spelled_as_their_bytes():
    marks = [b"\x91\xc7\x00" + bytes([code]) for code in (21, 99)]
    for payload in b"\xc1", b"\x01", b"\x81\x90\x01", b"\x91" * 4000, b"\x81\x01", *marks:
        assert values.spell_arguments(payload) == repr(payload)


def test_a_digest_does_not_depend_on_the_hash_seed_and_never_changes():
    code = """
from byway.library.values import encode_arguments
words = set("pear apple fig plum lime".split())
value = [words, {word: frozenset({word, 1}) for word in words}]
payload, digest, _ = encode_arguments({"x": value}, "f")
print(digest, payload.hex())"""
    runs = [
        subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": seed}).split()
        for seed in "123"
    ]
    assert len({payload for _, payload in runs}) > 1
    assert {digest for digest, _ in runs} == {b"b59bd5d945b29e2a92091f1148b3ae63"}
