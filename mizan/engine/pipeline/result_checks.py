"""Runs the checks on a tool's result. The tool has run, so they can only withhold the result."""

import logging
from collections.abc import Callable, Iterator, Sequence

from mizan.core.decision import Decision, build_error_decision, run_check
from mizan.core.values import parse_result
from mizan.engine.call import Call
from mizan.receipt.document import ACTIONS, Document, build_stage_entry, truncate_name
from mizan.receipt.encoding import OversizedResult, encode

logger = logging.getLogger("mizan")

ResultCheck = Callable[[Call, object], Decision | None]


def check_result(
    checks: Sequence[ResultCheck], call: Call, result: object, unsigned: Document, *, shadow: bool
) -> Decision | None:
    """Add the checks' stage to `unsigned`, and return the first refusal, if there is one."""
    # Some frameworks pass a tool's mapping unchanged, and others as JSON text.
    if isinstance(result, str) and isinstance(parsed := parse_result(result), dict | list):
        result = parsed
    encoded_result = encode(result)
    decisions = (_run_result_check(check, call, result, encoded_result) for check in checks)
    refusal = next(filter(_is_refusal, decisions), None)
    detail = {} if refusal is None else {"rule_id": refusal.rule_id, "reason": refusal.reason}
    stage = build_stage_entry("verify", "result-checks", ok=refusal is None, **detail)
    unsigned["stages"] = [*unsigned["stages"], stage]
    if refusal is not None and shadow:
        unsigned["policy"].setdefault("would", ACTIONS["block"])
    elif refusal is not None:
        unsigned["withheld"] = detail
    return None if shadow else refusal


def _is_refusal(decision: Decision | None) -> bool:
    return decision is not None and not decision.allowed


def _run_result_check(
    check: ResultCheck, call: Call, result: object, encoded_result: bytes
) -> Decision | None:
    try:
        if isinstance(result, Iterator):
            raise TypeError(
                "the result is an iterator, which checking would consume; return a list"
            )
        if isinstance(result, OversizedResult):
            raise TypeError(f"the result is {result.size:,} bytes, which is too large to check")
        decision = run_check(check, call, result)
        if encode(result) != encoded_result:
            raise ValueError("a check changed the result, which is read-only")
        if decision is None:
            return None
        # Text that cannot be signed would prevent the receipt from ever being written.
        rule_id, reason = truncate_name(decision.rule_id), truncate_name(decision.reason) or ""
        return decision._replace(rule_id=rule_id, reason=reason)
    except Exception as error:
        logger.exception("A check failed on the result of %r", call.tool)
        return build_error_decision("check the result", error)
