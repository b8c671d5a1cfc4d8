"""Wraps a function of any kind in a guarded function of the same kind."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from types import FrameType
from typing import Any, NamedTuple, Protocol

from mizan.core import generators
from mizan.core.generators import StepScope, create_async_driver, drive_generator
from mizan.engine.pipeline.attempt import Attempt
from mizan.middleware import execution
from mizan.middleware.adapter import Adapter
from mizan.middleware.execution import aexecute_call, execute_call
from mizan.middleware.streams import StreamRecorder

Function = Callable[..., Any]

_EXECUTION_MODULES = (__name__, execution.__name__, generators.__name__)


class Invocation(NamedTuple):
    """One call of a decorated function."""

    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class FunctionInterceptor(Protocol):
    @property
    def adapter(self) -> Adapter[Invocation]: ...

    def begin_call(self, invocation: Invocation) -> Attempt | None:
        """Return None if an outer adapter has already decided the call, and records it."""

    async def abegin_call(self, invocation: Invocation) -> Attempt | None: ...


def is_execution_frame(frame: FrameType) -> bool:
    """Return whether `frame` belongs to a wrapper, or to the code that runs a call for one."""
    return frame.f_globals.get("__name__") in _EXECUTION_MODULES


def is_wrapper_frame(frame: FrameType) -> bool:
    """Return whether `frame` is that of a function that `wrap_function` returned."""
    return frame.f_code.co_name == "guarded" and is_execution_frame(frame)


def wrap_function(function: Function, interceptor: FunctionInterceptor) -> Function:
    body = function if inspect.isroutine(function) else type(function).__call__
    if inspect.isasyncgenfunction(function) or inspect.isasyncgenfunction(body):
        wrapper = _wrap_async_generator(function, interceptor)
    elif inspect.isgeneratorfunction(function) or inspect.isgeneratorfunction(body):
        wrapper = _wrap_generator(function, interceptor)
    elif inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(body):
        wrapper = _wrap_coroutine(function, interceptor)
    else:
        wrapper = _wrap_plain_function(function, interceptor)
    return functools.wraps(function)(wrapper)


def _wrap_plain_function(function: Function, interceptor: FunctionInterceptor) -> Function:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        attempt = interceptor.begin_call(invocation := Invocation(function, args, kwargs))
        if attempt is None:
            return function(*args, **kwargs)
        if not attempt.allowed:
            return interceptor.adapter.render_refusal(invocation, attempt)
        execute = functools.partial(function, *args, **kwargs)
        return execute_call(interceptor.adapter, invocation, attempt, execute)

    return guarded


def _wrap_coroutine(function: Function, interceptor: FunctionInterceptor) -> Function:
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        attempt = await interceptor.abegin_call(invocation := Invocation(function, args, kwargs))
        if attempt is None:
            return await function(*args, **kwargs)
        if not attempt.allowed:
            return interceptor.adapter.render_refusal(invocation, attempt)
        execute = functools.partial(function, *args, **kwargs)
        return await aexecute_call(interceptor.adapter, invocation, attempt, execute)

    return guarded


def _wrap_generator(function: Function, interceptor: FunctionInterceptor) -> Function:
    def guarded(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        attempt = interceptor.begin_call(invocation := Invocation(function, args, kwargs))
        if attempt is not None and not attempt.allowed:
            yield interceptor.adapter.render_refusal(invocation, attempt)
            return None
        start = functools.partial(function, *args, **kwargs)
        return (yield from drive_generator(start, StreamRecorder(attempt)))

    return guarded


def _wrap_async_generator(function: Function, interceptor: FunctionInterceptor) -> Function:
    async def guarded(*args: Any, **kwargs: Any) -> tuple[Function, StepScope]:
        attempt = await interceptor.abegin_call(invocation := Invocation(function, args, kwargs))
        if attempt is not None and not attempt.allowed:
            refusal = interceptor.adapter.render_refusal(invocation, attempt)
            return functools.partial(_yield_once, refusal), StepScope()
        return functools.partial(function, *args, **kwargs), StreamRecorder(attempt)

    return create_async_driver(guarded)


async def _yield_once(item: object) -> AsyncGenerator[object]:
    yield item
