"""Waits for an approval by polling the store, for frameworks that cannot pause a call."""

import time
from collections.abc import Callable, Iterator, Sequence

from mizan.core.errors import MizanError
from mizan.core.threads import run_in_thread
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.runner import Pipeline

_POLL_SECONDS = 0.05


def check_wait(seconds: object) -> None:
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if seconds is not None and not (is_number and 0 <= seconds < float("inf")):  # type: ignore[operator]
        raise TypeError(f"wait= takes a number of seconds, got {seconds!r}")


def wait_for_approval(
    guard: Guard, attempt: Attempt, timeout: float, mirrors: Sequence[Pipeline] = ()
) -> Attempt:
    """Return a new attempt once a held one is approved or rejected, or the held one on timeout."""
    deadline = time.monotonic() + timeout
    # The call is held again if an equal call has spent the approval first.
    while wait_for_vote(guard, attempt, deadline):
        attempt = guard.pipeline.begin(attempt.call, mirrors)
    return attempt


async def await_approval(
    guard: Guard, attempt: Attempt, timeout: float, mirrors: Sequence[Pipeline] = ()
) -> Attempt:
    """Like `wait_for_approval`, without blocking the event loop."""
    import asyncio  # slow to import, and already loaded if this is running

    for interval in _iter_poll_intervals(time.monotonic() + timeout):
        if not _is_held(attempt):
            break
        await asyncio.sleep(interval)
        if await run_in_thread(guard.pipeline.has_blocking_io, _is_decided, guard, attempt):
            attempt = await guard.pipeline.abegin(attempt.call, mirrors)
    return attempt


def wait_for_vote(
    guard: Guard, attempt: Attempt, deadline: float, is_cancelled: Callable[[], bool] = bool
) -> bool:
    """Return whether `attempt` is held and its approval is decided by the monotonic `deadline`."""
    for interval in _iter_poll_intervals(deadline) if _is_held(attempt) else ():
        time.sleep(interval)
        if _is_decided(guard, attempt) or is_cancelled():
            return not is_cancelled()
    return False


def _is_held(attempt: Attempt) -> bool:
    return attempt.decision.action == "hold" and attempt.decision.approval_id is not None


def _is_decided(guard: Guard, attempt: Attempt) -> bool:
    try:
        return not guard.approvals.is_pending(str(attempt.decision.approval_id))
    except MizanError:
        return True  # the next decision reports the store's error


def _iter_poll_intervals(deadline: float) -> Iterator[float]:
    while (remaining := deadline - time.monotonic()) > 0:
        yield min(remaining, _POLL_SECONDS)
