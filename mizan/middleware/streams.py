"""Records the items that a generator tool yields, and ends its attempt when it stops."""

from hashlib import sha256
from typing import Any

from mizan.core import limits
from mizan.core.generators import StepScope
from mizan.core.threads import run_in_thread_shielded
from mizan.engine.pipeline.attempt import Attempt, classify_error, describe_error
from mizan.middleware.attempt_group import AttemptGroup
from mizan.receipt.encoding import Encoded, OversizedResult, encode

type OpenAttempt = Attempt | AttemptGroup


class StreamRecorder(StepScope):
    """Collects the yielded items. As a context manager, it covers one step of the generator."""

    def __init__(self, attempt: OpenAttempt | None) -> None:
        self._attempt = attempt
        self._items, self._size, self._digest = bytearray(b"["), 1, sha256()

    def __enter__(self) -> None:
        if self._attempt is not None:
            self._attempt.__enter__()

    def __exit__(self, *_: object) -> None:
        if self._attempt is not None:
            self._attempt.__exit__(None, None, None)

    def add_item(self, item: Any) -> None:
        if self._attempt is not None:
            # Encoded now, since the generator may yield the same object again, changed.
            self._append(b"," * (self._size > 1) + encode(item))

    def _append(self, encoded: bytes) -> None:
        self._size += len(encoded)
        self._items += encoded
        if self._size > limits.PAYLOAD_BYTES:
            self._digest.update(self._items)
            self._items.clear()

    async def aend(self, error: BaseException | None = None) -> None:
        await run_in_thread_shielded(
            bool(self._attempt and self._attempt.has_blocking_io), self.end, error
        )

    def end(self, error: BaseException | None = None, returned: object = None) -> None:
        if self._attempt is None:
            return
        self._append(b"]")
        is_oversized = self._size > limits.PAYLOAD_BYTES
        items: object = Encoded(self._items)
        self._items.clear()
        if is_oversized:
            items = OversizedResult(self._size, self._digest.hexdigest())
        if error is not None:
            self._attempt.record_failure(
                describe_error(error) | {"yielded": items}, classify_error(error)
            )
            return
        has_value = returned is not None and not is_oversized
        self._attempt.finish({"yielded": items, "returned": returned} if has_value else items)
        if (withheld := self._attempt.withheld) is not None:
            raise withheld.build_error()  # the items are already delivered, so only raising is left
