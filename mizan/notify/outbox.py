"""A queue that sends notifications in a background thread, with retries. Posting never blocks."""

import atexit
import heapq
import itertools
import logging
import random
import threading
import time
from collections.abc import Callable
from weakref import WeakSet

from mizan.core import limits
from mizan.core.forks import ProcessLocal

logger = logging.getLogger("mizan")

RETRY_DELAYS = (1, 5, 30, 120, 600, 1800)

Send = Callable[[], str | None]
"""Returns an error message that contains no URL, or None on success."""

_outboxes: WeakSet["Outbox"] = WeakSet()


class Outbox(ProcessLocal):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._sequence = name, itertools.count()
        self._reset_state()
        _outboxes.add(self)

    def _reset_state(self) -> None:
        self._condition = threading.Condition()
        self._queue: list[tuple[float, int, int, Send]] = []
        self._thread: threading.Thread | None = None
        self._is_sending = self._is_full = False

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._reset_state()

    def post(self, send: Send, retry_count: int = 0, delay: float = 0) -> bool:
        """Schedule `send` to run in `delay` seconds. Return False if the queue is full."""
        with self._condition:
            was_full, self._is_full = self._is_full, len(self._queue) >= limits.QUEUED_NOTIFICATIONS
            if self._is_full:
                if not was_full:
                    logger.error("%s is behind, so notifications are being dropped", self._name)
                return False
            heapq.heappush(
                self._queue, (time.monotonic() + delay, next(self._sequence), retry_count, send)
            )
            self._condition.notify_all()
            if self._thread is None:
                thread = threading.Thread(target=self._run_worker, name="mizan-notify", daemon=True)
                thread.start()
                self._thread = thread
            return True

    def _wait_for_next_item(self) -> tuple[int, Send] | None:
        with self._condition:
            self._is_sending = False
            self._condition.notify_all()
            while self._queue and (remaining_seconds := self._queue[0][0] - time.monotonic()) > 0:
                self._condition.wait(remaining_seconds)
            if not self._queue:
                self._thread = None
                return None
            self._is_sending = True
            return heapq.heappop(self._queue)[2:]

    def _run_worker(self) -> None:
        while (item := self._wait_for_next_item()) is not None:
            retry_count, send = item
            try:
                failure = send()
            except Exception as error:
                failure = type(error).__name__  # the exception's message may contain a secret URL
            if failure is not None and retry_count < len(RETRY_DELAYS):
                logger.warning("%s failed, and will be tried again: %s", self._name, failure)
                self.post(
                    send, retry_count + 1, RETRY_DELAYS[retry_count] * random.uniform(0.8, 1.2)
                )
            elif failure is not None:
                logger.error("%s failed for the last time: %s", self._name, failure)

    def drain(self, deadline: float) -> None:
        """Wait for the notifications due before `deadline`, a `time.monotonic()` value."""

        def is_done() -> bool:
            return not self._is_sending and not (self._queue and self._queue[0][0] < deadline)

        with self._condition:
            self._condition.wait_for(is_done, deadline - time.monotonic())
            if unsent_count := len(self._queue) + self._is_sending:
                logger.error("%s did not get %d notifications", self._name, unsent_count)


@atexit.register
def _drain_at_exit() -> None:
    deadline = time.monotonic() + limits.NOTIFICATION_FLUSH_SECONDS
    for outbox in list(_outboxes):
        outbox.drain(deadline)
