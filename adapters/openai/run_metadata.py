"""The data that is saved in a `RunState`: run id, receipts, last batch, holds and rewrites."""

import hashlib
import os
from typing import Any, NamedTuple

import orjson
from agents import RunContextWrapper, RunState, ToolApprovalItem

from mizan.engine.call import Slot
from mizan.engine.runs import get_current_run, get_fallback_run_id
from mizan.receipt.document import Document

from .internals import ApprovalRecord, get_approval_records, get_state_context

# The approvals table is the only part of a context that is shared by all of a run's calls, saved by
# RunState and hidden from the model. Mizan's record approves nothing, and no tool can have its key.
_RECORD_KEY = "mizan receipts"
_RUN_ID_KEY = "run_id"
_TURN_KEY = "turn"
_TOKENS_KEY = "tokens"
_UNTRACKED_RUN_KEY = "lost"
_BATCH_KEY = "batch"
_CALLS_KEY = "calls"
_HOLD_PREFIX = "hold "
_REWRITE_PREFIX = "rewrite "
_RECEIPT_PREFIX = "rcpt_"

Batch = list[tuple[str | None, tuple[str, ...]]]
"""The call id and tool names of each call in one response."""


class Hold(NamedTuple):
    """The approvals that a paused call waits for. It is stored as a list, in field order."""

    approval_ids: list[str]
    needs_sdk_approval: bool
    """Whether the application's `needs_approval` also requires an approval."""


class RunMetadata(list[Document]):
    """A view of the run's record. It serves as the receipt list, but implements only `append`."""

    def __init__(self, context: RunContextWrapper[Any], run_id: str | None = None) -> None:
        record = get_approval_records(context).get(_RECORD_KEY)
        self.is_new = record is None
        if record is None:
            record = get_approval_records(context).setdefault(_RECORD_KEY, ApprovalRecord())
            scope = get_current_run()
            explicit_id = scope.id if scope and scope.has_explicit_id else run_id
            record.rejection_messages[_RUN_ID_KEY] = explicit_id or get_fallback_run_id()
        self._entries: dict[str, str] = record.rejection_messages

    @property
    def run_id(self) -> str | None:
        return self._entries.get(_RUN_ID_KEY)

    @run_id.setter
    def run_id(self, value: str) -> None:
        self._entries[_RUN_ID_KEY] = value

    @property
    def turn(self) -> str | None:
        return self._entries.get(_TURN_KEY)

    @turn.setter
    def turn(self, value: str) -> None:
        self._entries[_TURN_KEY] = value

    def append(self, receipt: Document) -> None:
        self._entries[receipt["receipt_id"]] = orjson.dumps(receipt).decode()

    def mark_history_untracked(self) -> None:
        """Record that the run id was generated for a conversation that had earlier turns."""
        self._entries[_UNTRACKED_RUN_KEY] = self._entries[_RUN_ID_KEY]

    @property
    def has_untracked_history(self) -> bool:
        return (
            _UNTRACKED_RUN_KEY in self._entries and self._entries[_UNTRACKED_RUN_KEY] == self.run_id
        )

    def start_batch(self, calls: Batch) -> None:
        self._entries[_BATCH_KEY] = os.urandom(12).hex()
        self._entries[_CALLS_KEY] = orjson.dumps(calls).decode()

    def get_slot(self, *name: object) -> Slot | None:
        batch = self._entries.get(_BATCH_KEY)
        return None if batch is None else Slot(batch, ascii(name))

    def get_sibling_tools(self, tool: str, call_id: str | None) -> list[str]:
        calls = orjson.loads(self._entries.get(_CALLS_KEY, "[]"))
        for call in calls:
            if call[0] == call_id if call_id else tool in call[1]:
                calls.remove(call)
                break
        return [name for _, names in calls for name in names]

    def take_token_usage(self, input_tokens: int, output_tokens: int) -> tuple[int, int] | None:
        """Return the usage since the last call. The SDK's totals can span several answers."""
        previous = orjson.loads(self._entries.get(_TOKENS_KEY, "[0,0]"))
        self._entries[_TOKENS_KEY] = f"[{input_tokens},{output_tokens}]"
        if [input_tokens, output_tokens] <= previous:
            return None
        return input_tokens - previous[0], output_tokens - previous[1]

    def save_rewrite(self, text: str, output: str) -> None:
        if output != text:
            self._entries[_REWRITE_PREFIX + _hash_value(text)] = output

    def get_rewrite(self, text: str) -> str:
        return self._entries.get(_REWRITE_PREFIX + _hash_value(text), text)

    def get_hold(self, item: ToolApprovalItem) -> Hold | None:
        text = self._entries.get(_build_hold_key(item))
        return None if text is None else Hold(*orjson.loads(text))

    def save_hold(self, item: ToolApprovalItem, hold: Hold) -> None:
        self._entries[_build_hold_key(item)] = orjson.dumps(list(hold)).decode()

    def copy_holds(self, child: "RunMetadata") -> None:
        """Copy the holds of `child`, whose interruptions appear in its parent's result."""
        self._entries.update(
            {key: text for key, text in child._entries.items() if key.startswith(_HOLD_PREFIX)}
        )


def has_batch(context: RunContextWrapper[Any]) -> bool:
    record = get_approval_records(context).get(_RECORD_KEY)
    return record is not None and _BATCH_KEY in record.rejection_messages


def _build_hold_key(item: ToolApprovalItem) -> str:
    return _HOLD_PREFIX + _hash_value((item.agent.name, item.call_id, item.arguments))


def _hash_value(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _read_entries(source: Any) -> dict[str, str]:
    if isinstance(source, RunState):
        source = get_state_context(source)
    context = source if isinstance(source, RunContextWrapper) else source.context_wrapper
    record = get_approval_records(context).get(_RECORD_KEY)
    return {} if record is None else record.rejection_messages.copy()


def receipts(result: Any) -> list[Document]:
    """Return the receipts of a run, including those of its other agents and from before a pause.

    Args:
        result: A plain or streamed run result, a `RunState`, a `RunContextWrapper`, or the
            `run_data` of an SDK exception.

    Returns:
        The receipts, oldest first. The list is empty if the run made no guarded call.
    """
    entries = _read_entries(result)
    return [orjson.loads(text) for key, text in entries.items() if key.startswith(_RECEIPT_PREFIX)]


def approval_id(result: Any, interruption: ToolApprovalItem) -> str | None:
    """Return the id of the Mizan approval that an interruption waits for.

    Args:
        result: The paused run's result or `RunState`.
        interruption: One of its interruptions.

    Returns:
        The id, or None if only the tool's `needs_approval` paused the call. If there are several
        approvals, it is the first that was pending when the call last paused.
    """
    text = _read_entries(result).get(_build_hold_key(interruption))
    return None if text is None else Hold(*orjson.loads(text)).approval_ids[0]
