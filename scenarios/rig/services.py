"""The controls of the runtime services, kept in step with a host that may lag behind its worker."""

import contextlib
import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeVar, cast

import attrs

from headtail.events.errors import InputError
from headtail.scenarios.rig.driver import Driver

__tracebackhide__ = True

Control = TypeVar("Control")


def in_line(control: Control, driver: Driver) -> Control:
    return cast(Control, _InLine(control, driver))


@attrs.frozen
class _InLine:
    """A command or a `with` block takes its turn like any step. What has an answer cannot be put off."""

    _control: Any
    _driver: Driver

    def __getattr__(self, name: str) -> Any:
        method = getattr(type(self._control), name, None)
        if inspect.isgeneratorfunction(getattr(method, "__wrapped__", None)):
            return partial(self._block, getattr(self._control, name))
        if inspect.isfunction(method) and method.__annotations__.get("return", object) is None:
            return partial(self._command, getattr(self._control, name))
        self._driver.check_alive()
        if not self._driver.level:
            cause = f"'{name}' needs an answer now, but the host is still busy with earlier steps"
            raise InputError(cause, "Put `await host.ready()` before it")
        return getattr(self._control, name)

    def _command(self, method: Any, /, *arguments: Any, **keys: Any) -> None:
        self._driver.do(partial(method, *arguments, **keys))
        self._driver.check_alive()

    @contextlib.contextmanager
    def _block(self, method: Any, /, *arguments: Any, **keys: Any) -> Iterator[None]:
        manager = method(*arguments, **keys)
        self._command(manager.__enter__)
        failure: Exception | None = None
        try:
            yield
        except Exception:
            failure = RuntimeError()  # stands in for it, so that its traceback stays the user's
            raise
        finally:
            if not self._driver.host.stopped:
                self._driver.do(partial(manager.__exit__, failure and type(failure), failure, None))
