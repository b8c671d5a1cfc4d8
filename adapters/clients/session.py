"""State that outlives one exchange: open calls, and the keys that map conversations to runs."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from cachetools import FIFOCache

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.deduplication import ProvisionalAttempt
from mizan.middleware.stack import GuardBinding

logger = logging.getLogger("mizan")

SECONDS_PER_DAY = 24 * 3600
_CACHE_SIZE = 10_000


class ClientState:
    """The state of one protected client, patch or proxy."""

    def __init__(self, binding: GuardBinding) -> None:
        self.binding, self.guard = binding, binding.guard
        self._cache = FIFOCache[object, Any](_CACHE_SIZE)
        self._lock = threading.Lock()

    def _set_cached(self, key: object, value: object) -> None:
        with self._lock:
            self._cache[key] = value

    def _get_cached(self, key: object) -> str | None:
        with self._lock:
            return self._cache.get(key)

    def register_key(self, key: object) -> bool:
        """Add `key` to this process's cache, and return whether it was absent."""
        is_new = key not in self._cache
        self._set_cached(key, "")
        return is_new

    def put_value(
        self, key: object, value: str, ttl_seconds: float | None = limits.CONVERSATION_SECONDS
    ) -> None:
        """Write to the store and the cache, since another process may get the next request."""
        self.update_value(key, lambda _: value, ttl_seconds)

    def update_value(
        self,
        key: object,
        transform: Callable[[str | None], str],
        ttl_seconds: float | None = limits.CONVERSATION_SECONDS,
    ) -> str:
        try:
            value = self.guard.pipeline.key_values.update(key, transform, ttl_seconds)
        except (MizanError, OSError) as error:
            logger.warning(
                "Could not store the conversation's state for other processes: %s", error
            )
            value = transform(self._get_cached(key))
        self._set_cached(key, value)
        return value

    def get_value(
        self, key: object, *, is_immutable: bool = False, raise_on_error: bool = False
    ) -> str | None:
        """Return the value of `key` from the store, falling back to the cache.

        With `is_immutable`, the cache is read first. With `raise_on_error`, a store error is
        raised unless `key` is cached.
        """
        if is_immutable and (cached := self._get_cached(key)):
            return str(cached)
        try:
            return self.guard.pipeline.key_values.get(key) or self._get_cached(key)
        except (MizanError, OSError):
            if raise_on_error and key not in self._cache:
                raise
            return self._get_cached(key)

    def add_open_call(self, run_id: str, call_id: str, provisional: ProvisionalAttempt) -> None:
        self._set_cached((run_id, call_id, ProvisionalAttempt), provisional)

    def resume_open_call(
        self, run_id: str, call_id: str, *, stays_open: bool
    ) -> tuple[Attempt | None, bool]:
        """Return the call's attempt, and whether an adapter has superseded it."""
        key = run_id, call_id, ProvisionalAttempt
        with self._lock:
            provisional: ProvisionalAttempt | None = (
                self._cache.get(key) if stays_open else self._cache.pop(key, None)
            )
        try:
            if provisional is None:
                return self.guard.pipeline.leases.resume_call(run_id, call_id), False
            successor_run_id = self.guard.pipeline.deduplicator.get_successor_run_id(provisional)
        except (MizanError, OSError):
            return None if provisional is None else provisional.attempt, False
        if successor_run_id not in (None, run_id):
            self.put_value(("receipt run", run_id), successor_run_id)
        return provisional.attempt, successor_run_id is not None

    def get_receipt_run_id(self, run_id: str) -> str:
        """Return the run that has this conversation's receipts, which may be an adapter's."""
        return self.get_value(("receipt run", run_id)) or run_id

    def finalize_open_calls(self) -> None:
        """Record each open call as `unknown`, because the application has exited."""
        with self._lock:
            values = list(self._cache.values())
        for value in values:
            if (
                isinstance(value, ProvisionalAttempt)
                and self.guard.pipeline.deduplicator.get_successor_run_id(value) is None
            ):
                value.attempt.finish("The application never reported how it ended.", "unknown")
