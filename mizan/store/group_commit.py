"""Threads that wait for one connection share a commit."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mizan.core.errors import StoreError, Unavailable
from mizan.core.forks import ProcessLocal

# Other processes wait while a batch is written.
_MAX_BATCH_SIZE = 128


class _Job:
    __slots__ = ("error", "is_done", "is_started", "item", "result")

    def __init__(self, item: Any) -> None:
        self.item, self.is_started, self.is_done = item, False, False
        self.result: Any = None
        self.error: Exception | None = None


class GroupCommitter[Item, Result](ProcessLocal):
    """The thread that acquires the lock runs all queued items. A single item is not delayed."""

    def __init__(self, lock: AbstractContextManager[Any]) -> None:
        super().__init__()
        self._lock = lock
        self._queue: deque[_Job] = deque()

    def submit(self, item: Item, run: Callable[[list[Item]], list[Result]]) -> Result:
        """Run `item` in a batch, and return its result.

        All callers pass the same `run`. Storing it would keep its owner's connection open.
        """
        job = _Job(item)
        self._queue.append(job)
        try:
            with self._lock:
                while not job.is_done:
                    self._run_next_batch(run)
        finally:
            job.is_done = True  # after an interrupt, no other thread may run the job
        if job.error is not None:
            raise job.error
        result: Result = job.result
        return result

    def _run_next_batch(self, run: Callable[[list[Item]], list[Result]]) -> None:
        # Jobs are dequeued only when done, so that an interrupt loses none.
        batch = [self._queue[index] for index in range(min(len(self._queue), _MAX_BATCH_SIZE))]
        jobs = [job for job in batch if not job.is_done]
        if any(job.is_started for job in jobs):  # re-entered by an interrupt of this thread
            raise StoreError("a write is already in progress")
        try:
            for job in jobs:
                job.is_started = True
            if jobs:
                self._run_jobs(jobs, run)
        finally:
            for job in jobs:
                if not job.is_done:
                    job.error, job.is_done = StoreError("the write was interrupted"), True
            while self._queue and self._queue[0].is_done:
                self._queue.popleft()

    def _run_jobs(self, jobs: list[_Job], run: Callable[[list[Item]], list[Result]]) -> None:
        try:
            for job, result in zip(jobs, run([job.item for job in jobs]), strict=True):
                job.result, job.is_done = result, True
        except Exception as error:
            for job in jobs:
                if len(jobs) == 1 or isinstance(error, Unavailable):
                    job.error, job.is_done = error, True
                else:
                    self._run_jobs([job], run)  # one item's error must not fail the others

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._queue.clear()
