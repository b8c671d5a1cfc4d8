"""A compiled rule, and its evaluation against a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mizan.core.catalog import policy as messages
from mizan.core.decision import Action, Decision
from mizan.policy.arguments import BadArgument, read_argument
from mizan.policy.checks.settings import Settings
from mizan.policy.identifiers import encode_exact_form, encode_folded_forms
from mizan.policy.result import (
    DEFAULT_EXPIRY_SECONDS,
    Charge,
    Grant,
    HoldReason,
    OnceCheck,
    Per,
    PolicyResult,
)
from mizan.policy.source import Location

if TYPE_CHECKING:
    from mizan.policy.conditions import Amount, Condition, LimitSubject
    from mizan.policy.constraints.schemas import Node
    from mizan.policy.requirements import Requirement
    from mizan.policy.schemas import ArgumentSchema


class Limit(NamedTuple):
    amount: "Amount | None"
    """None if calls are counted."""
    maximum: Decimal
    per: "Per | LimitSubject"
    window: float | None
    on_exceeded: Action = "block"


@dataclass(slots=True, kw_only=True)
class Rule:
    id: str
    location: Location
    tools: Sequence[str]
    decision: Decision
    reason: str = ""
    """The rule's `reason` key."""
    when: "Condition | None" = None
    schemas: Sequence["ArgumentSchema"] = ()
    requires: "Requirement | None" = None
    limit: Limit | None = None
    once: Sequence[str] = ()
    grants: tuple[Grant, ...] = ()
    approvers: int = 1
    expires: float = DEFAULT_EXPIRY_SECONDS
    settings: Settings | None = None
    admits: bool = True
    """False for an entry of `limits`, which allows nothing."""
    _base_result: PolicyResult = field(init=False)

    def __post_init__(self) -> None:
        is_hold = self.decision.action == "hold"
        hold_reasons = (self._build_hold_reason("rule", self.decision.reason),) if is_hold else ()
        declared = tuple(
            filter(None, (schema.build_constraint_node(self.id) for schema in self.schemas))
        )
        self._base_result = PolicyResult(
            self.decision, hold_reasons, grants=self.grants, constraint_nodes=declared
        )

    @property
    def expressions(self) -> list["Condition | Amount | LimitSubject"]:
        expressions = (self.when, *self.limit_expressions, *(g.condition for g in self.grants))
        return [expression for expression in expressions if expression is not None]

    @property
    def limit_expressions(self) -> list["Amount | LimitSubject"]:
        parts = () if self.limit is None else (self.limit.amount, self.limit.per)
        return [part for part in parts if part is not None and not isinstance(part, str)]

    @property
    def reads_result(self) -> bool:
        return any(expression.reads_result for expression in self.expressions)

    @property
    def reads_caller(self) -> bool:
        is_limited_per_run = self.limit is not None and self.limit.per == "run"
        return is_limited_per_run or any(
            not expression.variables.isdisjoint(("user", "context"))
            for expression in self.expressions
        )

    @property
    def constraint_nodes(self) -> tuple["Node", ...]:
        return self._base_result.constraint_nodes

    @property
    def has_state(self) -> bool:
        """Whether it needs the store. Constraints do, to allow a retry and to check a result."""
        return bool(self.limit or self.grants or self.constraint_nodes)

    def evaluate(self, args: Mapping[str, Any], context: Mapping[str, Any]) -> PolicyResult | None:
        """Return the rule's result for the call, or None if `when` is false."""
        result = self._base_result
        try:
            if self.when is not None and not self.when.evaluate(args, context):
                return None
            for schema in self.schemas:
                schema.check(args)
            if self.limit is not None:
                result = result._replace(charges=self._build_charges(self.limit, args, context))
            if self.once:
                result = result._replace(once_checks=(self._build_once(args),))
        except BadArgument as problem:
            reason = messages.CALL_REJECTED.format(rule_id=self.id, problem=problem)
            return result._replace(decision=Decision("block", self.id, reason, problem.detail))
        if self.requires is None:
            return result
        return self._evaluate_requirement(self.requires, context["facts"]).join(result)

    def _build_hold_reason(self, kind: str, reason: str, fact: str | None = None) -> HoldReason:
        # The name includes the rule's text: a default id is an index, which another rule can take.
        rule_text = f"{self.when and self.when.text}: {self.reason}"
        return HoldReason(
            f"{kind} of {self.id}: {rule_text}", reason, self.approvers, self.expires, fact
        )

    def _build_charges(
        self, limit: Limit, args: Mapping[str, Any], context: Mapping[str, Any]
    ) -> tuple[Charge, ...]:
        per = limit.per
        subjects: tuple[bytes | None, ...] = (None,)
        if not isinstance(per, str):
            scope, subjects = per.text, per.evaluate(args, context)
        elif (scope := per) in ("user", "agent") and context[scope] is None:
            raise BadArgument(messages.NO_USER if scope == "user" else messages.NO_AGENT)
        amount = Decimal(1) if limit.amount is None else limit.amount.evaluate(args, context)
        # The engine completes the reason, which describes the limit.
        hold_reason = self._build_hold_reason("limit", "") if limit.on_exceeded == "hold" else None
        measure: Literal["calls", "sum"] = "calls" if limit.amount is None else "sum"
        return tuple(
            Charge(self.id, measure, amount, limit.maximum, scope, limit.window, each, hold_reason)
            for each in subjects
        )

    def _build_once(self, args: Mapping[str, Any]) -> OnceCheck:
        if missing := [name for name in self.once if name not in args]:
            raise BadArgument(messages.ARGUMENT_MISSING.format(name=missing[0]))
        values = {name: read_argument(name, args[name]) for name in self.once}
        reason = messages.POSSIBLE_REPEAT.format(rule_id=self.id)
        exact, folded = encode_exact_form(values), encode_folded_forms(values)
        return OnceCheck(self.id, exact, folded, self._build_hold_reason("repeat", reason))

    def _evaluate_requirement(
        self, requirement: "Requirement", facts: frozenset[str]
    ) -> PolicyResult:
        proof_result = requirement.evaluate(facts)
        if proof_result.proof is not None:
            return PolicyResult(self.decision, proofs=((self.id, proof_result.proof),))
        problem = messages.REQUIREMENT_UNMET.format(rule_id=self.id, problem=proof_result.problem)
        reason = f"{problem} {self.reason}".strip()
        hold_reasons = tuple(
            self._build_hold_reason(f"fact {fact}", reason, fact)
            for fact in proof_result.approvable
        )
        return PolicyResult(
            Decision("hold" if hold_reasons else "block", self.id, reason),
            hold_reasons,
            missing_facts=tuple(proof_result.missing_facts),
        )
