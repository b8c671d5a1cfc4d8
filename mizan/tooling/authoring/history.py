"""Reconstructs calls from stored receipts and payloads."""

import heapq
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from mizan.core.errors import BadKey, StoreError
from mizan.engine.call import Call, ClaimStats
from mizan.engine.recording.builder import restore_call_fields
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document
from mizan.receipt.payload import Payload
from mizan.store.filters import Filter
from mizan.store.receipts import Store

OpenPayload = Callable[[Document], Payload | None]

_STRING_TYPE_PREFIXES = ("pathlib.", "ipaddress.", "pydantic.networks.")


class UnusableReceipt(Exception):
    """A receipt's call cannot be restored. The message completes the phrase "N calls ..."."""


class RecordedCall(NamedTuple):
    call: Call
    facts: list[str]
    """The facts that the application supplied."""
    output: bytes
    had_problem: bool
    """Whether the adapter refused the call before any rule was evaluated."""

    @property
    def result(self) -> Any:
        return _decode_value(self.output) if self.output else None


class _OpaqueObject:
    """Placeholder for a non-data object. Like the original, a policy cannot read it."""

    def __init__(self, state: object) -> None:
        self.state = state


def restore_call(receipt: Document, open_payload: OpenPayload) -> RecordedCall:
    try:
        payload = open_payload(receipt)
    except (StoreError, BadKey):
        raise UnusableReceipt("whose payload is damaged") from None
    if payload is None or not payload.input:
        raise UnusableReceipt("whose arguments were not kept")
    args = _decode_value(payload.input)
    if not isinstance(args, dict):
        raise UnusableReceipt("whose arguments have no names")
    context, subject = _decode_value(payload.context or b"{}"), receipt["subject"]
    call = Call(
        subject["tool"] or "",
        args,
        agent=subject["agent_id"],
        run_id=subject["run_id"],
        user=context.get("user"),
        siblings=context.get("siblings", ()),
        claim_stats=ClaimStats(**receipt["standing"]) if "standing" in receipt else None,
        **restore_call_fields(context),
    )
    run_facts = [fact["name"] for fact in receipt.get("facts", ()) if fact["origin"] == "run"]
    facts = [*context.get("facts", ()), *run_facts]
    return RecordedCall(call, facts, payload.output, "problem" in context)


def _decode_value(encoded: bytes) -> Any:
    value = decode(encoded)
    return _restore_objects(value) if b'"$mizan"' in encoded else value


def _restore_objects(value: Any) -> Any:
    if isinstance(value, list):
        return [_restore_objects(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"$mizan": "object", "value": [str(type_name), str(text)]} if type_name.startswith(
            _STRING_TYPE_PREFIXES
        ):
            return text
        case {"$mizan": "set", "value": list(members)}:
            return _restore_objects(members)
        case {"$mizan": str(), "value": _}:
            return _OpaqueObject(value)
    return {key: _restore_objects(item) for key, item in value.items()}


def get_start_time(receipt: Document) -> float:
    return datetime.fromisoformat(receipt["created_at"]).timestamp()


class Timeline:
    """Iterates over (seq, receipt) for the stored calls, in decision order.

    The log is in completion order. Only the positions of out-of-order calls are held in memory.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._end = store, store.count_receipts()
        self._out_of_order: dict[int, str] = {}
        self.used_approval_ids: set[str] = set()
        """The ids of the approvals whose call was then allowed."""
        latest = ""
        for seq, receipt in self._read_calls():
            if receipt["created_at"] < latest:
                self._out_of_order[seq] = receipt["created_at"]
            latest = max(latest, receipt["created_at"])
            if "approval" in receipt and receipt["decision"]["action"] == "allowed":
                self.used_approval_ids.add(receipt["approval"]["id"])

    def _read_calls(self, seq: int | None = None) -> Iterator[tuple[int, Document]]:
        for link in self._store.iter_links(Filter(kind="call", seq=seq), end=self._end):
            yield link.seq, self._store.parse_document(link)

    def __iter__(self) -> Iterator[tuple[int, Document]]:
        order = sorted(self._out_of_order, key=self._out_of_order.__getitem__)
        out_of_order = (entry for seq in order for entry in self._read_calls(seq))
        others = (entry for entry in self._read_calls() if entry[0] not in self._out_of_order)
        return heapq.merge(others, out_of_order, key=lambda entry: entry[1]["created_at"])
