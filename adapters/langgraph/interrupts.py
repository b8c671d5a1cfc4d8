"""Builds the interrupt for held calls, and parses the votes in its resume value."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
from langgraph.types import Interrupt

from mizan.core.errors import ApprovalError
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.receipt.encoding import encode

_INTERRUPT_TYPE = "mizan.hold"


class ResumeVote(NamedTuple):
    approval_id: str
    approved: bool
    by: str | None
    reason: str


def describe_held_call(attempt: Attempt) -> dict[str, Any]:
    return {
        "approval_id": attempt.decision.approval_id,
        "tool": attempt.call.tool,
        "args": orjson.loads(encode(attempt.call.args)),
        "reason": attempt.decision.reason,
    }


def build_hold_interrupt(held_calls: Iterable[dict[str, Any]], task_id: str) -> Interrupt[Any]:
    """Return an interrupt with an id derived from `task_id`, in LangGraph's 32-hex-digit format.

    `interrupt()` is not used, because it matches resume values by position in a list that the
    application's own interrupts share.
    """
    held = sorted(held_calls, key=itemgetter("approval_id"))
    return Interrupt(
        {"type": _INTERRUPT_TYPE, "held": held}, sha256(task_id.encode()).hexdigest()[:32]
    )


def is_hold_interrupt(interrupt: Interrupt[Any]) -> bool:
    return isinstance(interrupt.value, dict) and interrupt.value.get("type") == _INTERRUPT_TYPE


def parse_resume_value(interrupt: Interrupt[Any], value: object) -> Iterator[ResumeVote]:
    if not isinstance(value, Mapping):
        return
    by, reason = str(value.get("by") or "").strip(), str(value.get("reason") or "")
    approved = _parse_approval_ids(value.get("approve"))
    rejected = _parse_approval_ids(value.get("reject"))
    if value.get("reject") is True:  # Ignoring this could let an approved call run.
        rejected = [held_call["approval_id"] for held_call in interrupt.value["held"]]
    for held_call in interrupt.value["held"]:
        if (approval_id := held_call["approval_id"]) in approved or approval_id in rejected:
            yield ResumeVote(approval_id, approval_id not in rejected, by or None, reason)


def _parse_approval_ids(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [item.strip() for item in items if isinstance(item, str)]


def record_resume_vote(guard: Guard, vote: ResumeVote) -> None:
    """Store `vote`. A store error propagates, since a lost rejection could let the call run."""
    with suppress(ApprovalError):  # The approval belongs to another guard.
        guard.approvals.record_vote(
            vote.approval_id, approved=vote.approved, by=vote.by, comment=vote.reason
        )
