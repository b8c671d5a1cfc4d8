"""Distinguishes rows that Hermes copied from new rows with identical content.

Compaction, branching and retries rewrite messages under new row ids, with no reference to the
original, and truncate long arguments.
"""

import json
import re
import sys
from hashlib import sha256

# Short ids are not unique: Hermes derives `call_` plus twelve hex digits from the arguments, and
# some providers use a counter.
_UNIQUE_ID = re.compile(r"[A-Za-z\d]{16}")
_BULK_GAP_US = 10
_ARGUMENT_CHARS = 150


class CopyDetector:
    """Assigns deduplication keys to the rows of one session tree, given in insertion order."""

    def __init__(self) -> None:
        self._latest: dict[bytes, tuple[str, int | None]] = {}
        self._diverged_sessions: set[str] = set()
        """Sessions that have had an original row, and so are past their copied prefix."""
        self._run_id, self._last_us, self._newest_us = "", -1, -1
        self._is_rewritten = False

    def start_row(self, run_id: str, at_us: int) -> None:
        # Rows written in bulk keep their old timestamps or get new ones a microsecond apart.
        self._is_rewritten = at_us <= self._newest_us or at_us - self._last_us < _BULK_GAP_US
        self._run_id, self._last_us = run_id, at_us
        self._newest_us = max(self._newest_us, at_us)

    def add_prompt(self, prompt: str) -> None:
        self._get_key(("prompt", prompt))

    def get_answer_key(self, text: str) -> tuple[object, ...]:
        return self._get_key(text)

    def get_call_key(self, call_id: str, tool: str, args: object) -> tuple[object, ...]:
        if _UNIQUE_ID.search(call_id):
            self._get_key(call_id)
            return call_id, tool
        return self._get_key(
            (call_id, tool, json.dumps(args, ensure_ascii=False)[:_ARGUMENT_CHARS])
        )

    def _get_key(self, content: object) -> tuple[object, ...]:
        digest, run_id = sha256(ascii(content).encode()).digest()[:16], self._run_id
        may_be_copy = self._is_rewritten or run_id not in self._diverged_sessions
        if not (may_be_copy and digest in self._latest):
            self._diverged_sessions.add(run_id)
            # A retry deletes the rows and may change their timestamps, so the key of a first
            # occurrence omits the timestamp. A repeat is keyed by its timestamp, because a counter
            # would restart after a retry.
            self._latest[digest] = (
                sys.intern(run_id),
                self._last_us if digest in self._latest else None,
            )
        return digest.hex(), *self._latest[digest]
