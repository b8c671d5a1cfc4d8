"""The result of evaluating a policy: a decision, and the checks that need stored state."""

from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mizan.core.catalog import policy as messages
from mizan.core.decision import STRICTNESS, Decision
from mizan.policy.fields import format_duration

if TYPE_CHECKING:
    from mizan.policy.conditions import Condition
    from mizan.policy.constraints.schemas import Node

Per = Literal["run", "user", "agent", "all"]

DEFAULT_EXPIRY_SECONDS = 24 * 60 * 60.0


class HoldReason(NamedTuple):
    """One reason for a hold. An approval covers only the reasons that it was requested for."""

    name: str
    """Stored with approvals and compared later, so its wording must never change."""
    reason: str
    approvers: int = 1
    expires: float = DEFAULT_EXPIRY_SECONDS
    fact: str | None = None
    """A fact that the approval grants to the run."""


class Charge(NamedTuple):
    """The amount that a call counts against a limit."""

    rule_id: str
    measure: Literal["calls", "sum"]
    amount: Decimal
    maximum: Decimal
    per: str
    """A `Per`, or the text of an expression."""
    window: float | None
    subject: bytes | None = None
    """The value of that expression."""
    hold_reason: HoldReason | None = None
    """If it is None, a call that exceeds the limit is blocked."""

    def describe(self) -> str:
        """Describe the limit, as in "3 calls per user in 1h"."""
        if self.measure == "sum":
            quantity = messages.SUM.format(amount=f"{self.maximum:f}")
        elif self.maximum == 1:
            quantity = messages.ONE_CALL
        else:
            quantity = messages.CALL_COUNT.format(count=self.maximum)
        scope = self.per if self.subject is None else "expression"
        if self.window is None:
            return messages.LIMIT_BY_SCOPE[scope].format(quantity=quantity, expression=self.per)
        return messages.WINDOWED_LIMIT_BY_SCOPE[scope].format(
            quantity=quantity, expression=self.per, window=format_duration(self.window)
        )


class OnceCheck(NamedTuple):
    rule_id: str
    values: bytes
    folded_values: tuple[bytes, ...]
    """Two spellings of the values have at least one of these in common."""
    repeat: HoldReason
    """The reason for holding a repeat."""


class Grant(NamedTuple):
    fact: str
    condition: "Condition | None"
    """None if the fact can only ever be uncertain."""


class Repair(NamedTuple):
    """The call has `reconciled` constraints, which refuse only a first attempt."""

    refusal: Decision | None
    """None if the call satisfies the constraints."""
    turn: str = ""
    """Calls of one turn are all first attempts: the model has yet to see a hint."""


class PolicyResult(NamedTuple):
    decision: Decision
    hold_reasons: tuple[HoldReason, ...] = ()
    charges: tuple[Charge, ...] = ()
    once_checks: tuple[OnceCheck, ...] = ()
    grants: tuple[Grant, ...] = ()
    proofs: tuple[tuple[str, bytes], ...] = ()
    """A rule's id, and the proof of its `requires` as JSON."""
    constraint_nodes: tuple["Node", ...] = ()
    """The constraints of the rules that match."""
    repairs: tuple[Repair, ...] = ()
    missing_facts: tuple[str, ...] = ()
    """Facts that would complete a proof."""

    @classmethod
    def from_decision(cls, decision: Decision) -> "PolicyResult":
        if decision.action != "hold":
            return cls(decision)
        return cls(
            decision, (HoldReason(f"{decision.rule_id}: {decision.reason}", decision.reason),)
        )

    def join(self, other: "PolicyResult") -> "PolicyResult":
        """Merge both results. The stricter decision wins, or that of `self` on a tie."""
        is_other_stricter = STRICTNESS[other.decision.action] > STRICTNESS[self.decision.action]
        merged_fields: Any = [
            current if not added else tuple(dict.fromkeys(current + added))
            for current, added in zip(self[1:], other[1:], strict=True)
        ]
        decision = other.decision if is_other_stricter else self.decision
        if (self.decision if is_other_stricter else other.decision).stages:
            decision = decision._replace(stages=self.decision.stages + other.decision.stages)
        return PolicyResult(decision, *merged_fields)

    @property
    def requested_facts(self) -> frozenset[str]:
        return frozenset(hold_reason.fact for hold_reason in self.hold_reasons if hold_reason.fact)

    @property
    def needs_state(self) -> bool:
        return bool(
            self.hold_reasons or self.charges or self.once_checks or self.grants or self.repairs
        )
