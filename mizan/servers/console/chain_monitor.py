"""Tracks whether the receipt chain verifies. A long log is rechecked in the background."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from mizan.core.errors import MizanError
from mizan.receipt.document import get_current_timestamp
from mizan.store.index import TILE_SIZE

_MAX_INLINE_RECEIPTS = 3 * TILE_SIZE
"""A log with at most this many receipts is verified during the request."""

_MIN_PAUSE_SECONDS = 30
# The maximum fraction of time spent on background verification.
_MAX_DUTY_CYCLE = 0.05


class ChainStatus(NamedTuple):
    status: Literal["verified", "failed", "checking"] = "checking"
    receipts: int = 0
    checked_at: str | None = None
    problem: str | None = None
    has_checkpoint: bool = False


class ChainMonitor:
    """`verify` raises on an invalid log. It must match `mizan verify-log` run with `options`."""

    def __init__(
        self, verify: Callable[[], object], options: Sequence[str], *, has_checkpoint: bool
    ) -> None:
        self._verify, self._options, self._has_checkpoint = verify, options, has_checkpoint
        self._process: subprocess.Popen[str] | None = None
        self.last_status, self._next_check_at = ChainStatus(), 0.0
        self._lock = threading.Lock()

    def get_status(self, receipt_count: int) -> ChainStatus:
        if receipt_count <= _MAX_INLINE_RECEIPTS:
            if self._lock.acquire(timeout=1):
                self._update_status(receipt_count)
        elif time.monotonic() >= self._next_check_at and self._lock.acquire(blocking=False):
            threading.Thread(target=self._update_status, args=(receipt_count,), daemon=True).start()
        return self.last_status

    def _update_status(self, receipt_count: int) -> None:
        try:
            checked_at, started = get_current_timestamp(), time.monotonic()
            problem = self._find_error(receipt_count)
            self.last_status = ChainStatus(
                "failed" if problem else "verified",
                receipt_count,
                checked_at,
                problem,
                self._has_checkpoint,
            )
            pause = max((time.monotonic() - started) / _MAX_DUTY_CYCLE, _MIN_PAUSE_SECONDS)
            self._next_check_at = (
                time.monotonic() + pause if receipt_count > _MAX_INLINE_RECEIPTS else 0
            )
        finally:
            self._lock.release()

    def _find_error(self, receipt_count: int) -> str | None:
        try:
            if receipt_count > _MAX_INLINE_RECEIPTS:
                return self._verify_in_subprocess()
            self._verify()
        except (MizanError, OSError) as error:
            return str(error)
        return None

    def _verify_in_subprocess(self) -> str | None:
        """Run `mizan verify-log` at low priority, so agents are not slowed. Return its error."""
        command = [sys.executable, "-P", "-m", "mizan", "verify-log", *self._options]
        self._process = process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0
        )
        os.setpriority(os.PRIO_PGRP, process.pid, 19)
        message = process.communicate()[1].strip().rpartition("\n")[2].removeprefix("mizan: ")
        return (message or "the check was stopped") if process.returncode else None

    def stop(self) -> None:
        if self._process is not None and self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM)
