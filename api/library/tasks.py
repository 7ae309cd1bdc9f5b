"""`@byway.task`: a function that can also be called on another machine."""

from __future__ import annotations

import enum
import functools
import inspect
import os
from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from byway.library import values
from byway.library.classes import Classes
from byway.library.code import locate
from byway.library.context import current
from byway.library.errors import Unsendable
from byway.library.handles import Handle
from byway.library.joins import join
from byway.library.options import Order, TaskOptions, read_options
from byway.library.scopes import Run
from byway.protocol.text import clip

if TYPE_CHECKING:
    from byway.client.connection import Map

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
A = TypeVar("A")
A_contra = TypeVar("A_contra", contravariant=True)
B = TypeVar("B")
B_contra = TypeVar("B_contra", contravariant=True)

MAP_WINDOW = 2048  # Calls of one `map` that are under way. It reads further items as those end.
SHOWN_CHARS_MAX = 40  # Of each argument, in a task's name.


class TakesOne(Protocol[A_contra, T_co]):
    def delegate(self, a: A_contra, /) -> Handle[T_co]: ...


class TakesTwo(Protocol[A_contra, B_contra, T_co]):
    def delegate(self, a: A_contra, b: B_contra, /) -> Handle[T_co]: ...


class Remote(Generic[P, T_co]):
    """What plain and `async` tasks have in common."""

    def __init__(self, function: Callable[P, Any], options: Map) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"byway.task takes a function, and options by name; not {function!r}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is a generator; have it return a list instead")
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function: Callable[P, Any] = function
        self.signature = inspect.signature(function)
        if "." in function.__qualname__ and [*self.signature.parameters][:1] in (["self"], ["cls"]):
            name = function.__qualname__
            raise TypeError(f"{name} is a method; make it a function that takes the object")
        self.classes = Classes(inspect.unwrap(function))
        self.given = options

    def __repr__(self) -> str:
        return f"<byway.task {self.function.__qualname__}>"

    def __reduce__(self) -> str:
        """By name, as any function, so that a process pool can call it."""
        return self.function.__qualname__

    def options(self, **options: Unpack[TaskOptions]) -> Self:
        """The same task with these options on top."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), given=self.given | read_options(options, TaskOptions))
        return other

    def delegate(self, *args: P.args, **kwargs: P.kwargs) -> Handle[T_co]:
        """Start it on a node that suits it, and return at once."""
        return self._start(self._order(), args, kwargs)

    @overload
    def map(self: TakesOne[A, T], items: Iterable[A], /) -> list[T]: ...
    @overload
    def map(self: TakesTwo[A, B, T], items: Iterable[A], more: Iterable[B], /) -> list[T]: ...
    def map(self: Any, *columns: Iterable[Any]) -> list[Any]:
        """A task for each item, as one run. All end first, and then the first failure is raised."""
        if "key" in self.given:
            raise ValueError("map makes many tasks, so they cannot share a key")
        owner: Any = {"owner": self.given["owner"]} if "owner" in self.given else {}
        with Run(f"{self.function.__name__}.map", owner, joins=True):
            order, handles = self._order(), []
            order.owner = ""
            for args in zip(*columns, strict=True):
                handles.append(self._start(order, args, {}))
                if len(handles) > MAP_WINDOW:
                    handles[-1 - MAP_WINDOW]._call.ended.wait()
            return list(join(*handles))

    def _order(self) -> Order:
        options = {key: value for key, value in self.given.items() if key not in ("python", "loop")}
        return Order(options, [b"python"])

    def _start(
        self, order: Order, args: tuple[Any, ...], kwargs: dict[str, Any], more: Map | None = None
    ) -> Handle[T_co]:
        context, name = current(), self.function.__qualname__
        module, code = locate(self.function)
        arguments, payload, digest, modules = self._encode(args, kwargs)
        for other, holder in modules.items():
            if not code.has(other):
                raise Unsendable(f"{holder} cannot be sent: {module} does not import {other}")
        context.send_code(code)
        function = {"module": module, "name": name, "digest": digest, "code": code.tree}
        function["python"] = self.given.get("python", b"")
        function["loop"] = self.given.get("loop", "")
        shown = f"{name}({', '.join(map(_shown, arguments.values()))})".encode(errors="replace")
        spec = {**order.spec, **(more or {}), "argv": [shown], "function": function}
        spec["stdin"] = context.store(payload)
        work = f"{name}/{digest}/{spec.get('key', '')}/{spec.get('on', '')}"
        return Handle(order, spec, work, lambda read: values.decode(read("value"), self.classes))

    def _encode(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, object], bytes, str, dict[str, str]]:
        name = self.function.__qualname__
        try:
            arguments = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            unknown = kwargs.keys() - self.signature.parameters.keys()
            options = sorted(unknown & TaskOptions.__annotations__.keys())
            fix = f"; write {name}.options({options[0]}=...).delegate(...)" if options else ""
            raise TypeError(f"{name}(): {error}{fix}") from None
        return arguments, *values.encode_arguments(arguments, name)


def _shown(value: object) -> str:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str | os.PathLike):
        return clip(repr(os.fspath(value)[: 2 * SHOWN_CHARS_MAX]), SHOWN_CHARS_MAX)
    if value is None or (isinstance(value, int | float) and not abs(value) > 1e30):
        return str(value)
    return f"<{type(value).__name__}>"


class Task(Remote[P, T_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co:
        """Here and now, like any function."""
        result: T_co = self.function(*args, **kwargs)
        return result


class AsyncTask(Remote[P, T_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T_co]:
        coroutine: Coroutine[Any, Any, T_co] = self.function(*args, **kwargs)
        return coroutine


class _Decorator(Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> AsyncTask[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Task[P, T]: ...


@overload
def task(  # type: ignore[overload-overlap]
    function: Callable[P, Coroutine[Any, Any, T]], /, **options: Unpack[TaskOptions]
) -> AsyncTask[P, T]: ...
@overload
def task(function: Callable[P, T], /, **options: Unpack[TaskOptions]) -> Task[P, T]: ...
@overload
def task(**options: Unpack[TaskOptions]) -> _Decorator: ...
def task(function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Make a function a task. It takes any option of `delegate`, and `python=PATH`."""
    given = read_options(options, TaskOptions)

    def decorate(function: Callable[..., Any]) -> Any:
        return (AsyncTask if inspect.iscoroutinefunction(function) else Task)(function, given)

    return decorate if function is None else decorate(function)
