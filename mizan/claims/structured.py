"""Verifies structured claims, which name a tool, arguments and a result, by exact comparison."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from mizan.claims.claim import Claim
from mizan.core.catalog import claims as messages
from mizan.core.errors import TranscriptError
from mizan.core.values import parse_result

_CLAIM_KEYS = ("tool", "name", "arguments", "args", "result", "run_id")


class ReceiptedCall(NamedTuple):
    receipt_id: str
    run_id: str | None
    call_id: str | None
    tool: str
    args: Any
    result: Any
    outcome: str


def is_json_equal(left: Any, right: Any) -> bool:
    """Compare as JSON data: 20 equals 20.0, and true does not equal 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            is_json_equal(left[key], right[key]) for key in left
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(is_json_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def has_arguments(call: ReceiptedCall, claimed_args: Any) -> bool:
    """Return whether `call` has all `claimed_args`. It may have others, such as defaults."""
    if not (isinstance(claimed_args, dict) and isinstance(call.args, dict)):
        return is_json_equal(claimed_args, call.args)
    return all(
        name in call.args and is_json_equal(claimed_args[name], call.args[name])
        for name in claimed_args
    )


class ReceiptedCallIndex:
    """Recorded calls by tool name. Each call can support only one claim."""

    def __init__(self, calls: Iterable[ReceiptedCall]) -> None:
        self._by_tool: dict[str, deque[ReceiptedCall]] = {}
        for call in calls:
            self._by_tool.setdefault(call.tool, deque()).append(call)

    def get_calls_by_tool(self, tool: str) -> deque[ReceiptedCall]:
        return self._by_tool.get(tool, deque())

    def consume_call(self, call: ReceiptedCall) -> ReceiptedCall:
        self._by_tool[call.tool].remove(call)
        return call


def parse_claim_tool(claim: object, number: int) -> str:
    """Validate the keys of `claim` and return its tool name. `number` identifies it in errors."""
    if not isinstance(claim, Mapping) or not isinstance(
        tool := claim.get("tool", claim.get("name")), str
    ):
        raise TranscriptError(
            f"claim {number} must be an object with a string `tool`, "
            "and optionally `arguments` and `result`"
        )
    # A misspelled `result` would go unchecked.
    if unknown := [key for key in claim if key not in _CLAIM_KEYS]:
        raise TranscriptError(
            f"claim {number} has the unknown key {unknown[0]!r}; use tool, arguments, result "
            "or run_id"
        )
    return tool


def verify_structured_claim(
    claim: Mapping[str, Any], number: int, calls: ReceiptedCallIndex
) -> Claim:
    """Verify `claim` against `calls`, and consume the call that supports it."""
    tool = parse_claim_tool(claim, number)
    args = parse_result(claim.get("arguments", claim.get("args", {})))
    run_calls = [
        call
        for call in calls.get_calls_by_tool(tool)
        if claim.get("run_id", call.run_id) == call.run_id
    ]
    matching = (call for call in run_calls if has_arguments(call, args))

    def build_claim(verdict: Any, reason: str, *evidence_calls: ReceiptedCall) -> Claim:
        ids = tuple(call.receipt_id for call in evidence_calls)
        return Claim("result", tool, 0, 0, verdict, reason, ids, tool, number)

    last = None
    for last in matching:
        results = (last.result, parse_result(last.result))
        if last.outcome == "ok" and (
            "result" not in claim
            or any(is_json_equal(claim["result"], result) for result in results)
        ):
            return build_claim("verified", messages.RECEIPT_MATCHES, calls.consume_call(last))
    if last is None:
        if run_calls:
            return build_claim("tampered", messages.ARGUMENTS_DIFFER, run_calls[-1])
        return build_claim("unverified", messages.RECEIPT_MISSING)
    if last.outcome == "ok":
        return build_claim("tampered", messages.RESULT_DIFFERS, last)
    verdict = "unverified" if last.outcome == "unknown" else "tampered"
    return build_claim(verdict, messages.CALL_OUTCOME.format(outcome=last.outcome), last)
