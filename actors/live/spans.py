"""`span`: a name for a stretch of the program. Every line of it runs inside the user's loops."""

import functools
from collections.abc import Callable
from time import monotonic_ns
from typing import Any, TypeVar, cast, overload

from headtail.actors.live import tape

F = TypeVar("F", bound=Callable[..., Any])

_MANY_SPANS = 2047  # a mask: the recorder is told of every 2,048th
_append = tape.entries.append
_this_thread = tape.this_thread
_span_numbers = tape.span_numbers


class Span:
    """A context manager, plain or async, and a decorator. One may be entered many times at once."""

    __slots__ = ("_name", "_open")
    _name: str
    _open: list[tape.Mark]

    def __enter__(self) -> None:
        if not tape.recording:
            if tape.on_first_span is None:
                return
            tape.on_first_span()
            if not tape.recording:
                return
        number = next(_span_numbers)
        if not number & _MANY_SPANS:
            tape.on_many_spans()
        loop = tape.running_loop()
        lane = _this_thread.lane if loop is None else tape.task_lane(loop)
        began = monotonic_ns(), lane, number, self._name
        self._open.append(began)
        _append(began)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if opened := self._open:
            began = opened.pop(0) if len(opened) == 1 else self._own()
            if tape.recording:
                _append((monotonic_ns(), began[1], began[2], None))

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        return cast(F, functools.wraps(function)(_wrapper(self._name, function)))

    def _own(self) -> tape.Mark:
        """Of several entries, the innermost by this thread or task."""
        loop = tape.running_loop()
        lane = _this_thread.lane if loop is None else tape.task_lane(loop)
        opened = self._open[::-1]
        began = next((mark for mark in opened if mark[1] == lane), opened[0])
        self._open.remove(began)
        return began


@overload
def span(name: str) -> Span: ...
@overload
def span(name: F) -> F: ...
def span(name: Any) -> Any:
    """Marks a block or a function: `with span("load")`, `@span("load")`, or `@span` for the function's name."""
    if type(name) is not str:
        if callable(name):
            return span(getattr(name, "__qualname__", type(name).__name__))(name)
        name = f"{name}"
    made = Span()
    made._name = name
    made._open = []
    return made


def _wrapper(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Of the same kind as `function`, so that the span covers its work and not just its creation."""
    import inspect

    def plain(*args: Any, **kwargs: Any) -> Any:
        with span(name):
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with span(name):
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with span(name):
            return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        with span(name):
            inner = function(*args, **kwargs)
            step = inner.asend(None)
            while True:  # `yield from`, which async generators lack
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    if inspect.iscoroutinefunction(function):
        return coroutine
    if inspect.isasyncgenfunction(function):
        return async_generator
    return generator if inspect.isgeneratorfunction(function) else plain
