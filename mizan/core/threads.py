"""Runs blocking I/O in worker threads, so that it does not block the caller's event loop."""

import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import copy_context
from os import register_at_fork
from typing import TYPE_CHECKING, Any

from mizan.core.forks import ProcessLocal

if TYPE_CHECKING:
    from asyncio import Task
    from concurrent.futures import Future, ThreadPoolExecutor


# Workers mostly wait for a group commit. The loop's default executor may be full of slow tools.
_MAX_THREAD_COUNT = 32
_DRAIN_TIMEOUT_SECONDS = 2


class _WorkerPool(ProcessLocal):
    def __init__(self) -> None:
        super().__init__()
        self.after_fork(in_child=True)

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._threads: ThreadPoolExecutor | None = None
            self._busy_thread_ids: set[int] = set()
            self._condition = threading.Condition()
        self._is_forking = False
        with self._condition:
            self._condition.notify_all()

    def drain_before_fork(self) -> None:
        """Wait for running tasks: a child would deadlock on an inherited import lock."""
        with self._condition:
            self._is_forking = True
            self._condition.wait_for(
                lambda: self._busy_thread_ids <= {threading.get_ident()}, _DRAIN_TIMEOUT_SECONDS
            )

    def _run[T](self, future: "Future[T]", function: Callable[..., T], *args: Any) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not self._is_forking)
            self._busy_thread_ids.add(threading.get_ident())
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._condition:
                self._busy_thread_ids.discard(threading.get_ident())
                if self._is_forking:
                    self._condition.notify_all()

    def submit[T](self, function: Callable[..., T], args: tuple[Any, ...]) -> "Future[T] | None":
        """Return None if no asyncio loop is running, or if no thread can start, as at exit."""
        if "asyncio" not in sys.modules or sys.modules["asyncio"]._get_running_loop() is None:
            return None
        from concurrent.futures import Future, ThreadPoolExecutor

        self._threads = self._threads or ThreadPoolExecutor(_MAX_THREAD_COUNT, "mizan")
        future = Future[T]()
        try:
            self._threads.submit(copy_context().run, self._run, future, function, *args)
        except RuntimeError:
            # The task was queued despite the error, and must not run twice.
            return None if future.cancel() else future
        return future


_pool = _WorkerPool()
_submit = _pool.submit
# Registered after the hooks of `forks`, so it runs before they acquire any lock.
register_at_fork(before=_pool.drain_before_fork)


async def run_in_thread[T](
    has_blocking_io: bool,
    function: Callable[..., T],
    *args: Any,
    undo: Callable[[T], object] | None = None,
) -> T:
    """Call `function`, in a worker thread if `has_blocking_io`. Use it before a tool runs.

    If the caller is cancelled while it runs, its result is passed to `undo`.
    """
    if not has_blocking_io or (future := _submit(function, args)) is None:
        return function(*args)
    import asyncio

    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if undo is not None and not future.cancelled():
            _submit(lambda: undo(future.result()), ())
        raise


async def run_in_thread_shielded[T](
    has_blocking_io: bool, function: Callable[..., T], *args: Any
) -> T:
    """Like `run_in_thread`, but defer cancellation until the task's next `await`.

    Use it after a tool has run: a timeout would lose the result, and the agent would retry.
    """
    if not has_blocking_io or (future := _submit(function, args)) is None:
        return function(*args)
    import asyncio

    awaitable, is_cancelled = asyncio.wrap_future(future), False
    # Without a shield, anyio cancels again on every iteration of the loop.
    anyio, task = sys.modules.get("anyio"), asyncio.current_task()
    with anyio.CancelScope(shield=True) if anyio and task else nullcontext():
        while not awaitable.done():
            try:
                await asyncio.wait([awaitable])
            except asyncio.CancelledError:
                is_cancelled = True
    if is_cancelled:
        awaitable.get_loop().call_soon(_cancel_again, task)
    return awaitable.result()


def _cancel_again(task: "Task[Any] | None") -> None:
    # A timeout whose block has already exited has withdrawn its cancellation request.
    if task is not None and not task.done() and task.cancelling():
        task.uncancel()
        task.cancel()
