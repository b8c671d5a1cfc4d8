"""Signals the cancellation of an async kickoff to its agents, whose threads keep running."""

import functools
from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

Kickoff = Callable[..., Awaitable[Any]]

# One list per enclosing kickoff, shared with its threads. It is non-empty once cancelled.
_cancellation_flags: ContextVar[tuple[list[bool], ...]] = ContextVar(
    "mizan_crewai_kickoffs", default=()
)


def was_cancelled() -> bool:
    return any(_cancellation_flags.get())


def track_cancellation(kickoff: Kickoff) -> Kickoff:
    @functools.wraps(kickoff)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        outer_flags = _cancellation_flags.get()
        cancellation_flag: list[bool] = []
        _cancellation_flags.set((*outer_flags, cancellation_flag))
        try:
            return await kickoff(*args, **kwargs)
        except CancelledError:
            cancellation_flag.append(True)
            raise
        finally:
            _cancellation_flags.set(outer_flags)

    return wrapper
