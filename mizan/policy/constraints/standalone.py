"""`constrain`: checks one value against one constraint, without a guard."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mizan.policy.constraints.findings import ConstraintFindings, build_constraint_stage, is_intact
from mizan.policy.constraints.pre_call import canonicalize
from mizan.policy.constraints.schemas import Node
from mizan.policy.constraints.spec import KEYWORD, Constraint, read_constraint
from mizan.policy.constraints.violations import Violation
from mizan.receipt.trail import StageRecord


@dataclass(frozen=True)
class ConstraintResult:
    """The outcome of `constrain`. Its truth value is `ok`."""

    ok: bool
    """False if a guard would refuse a first attempt with this value."""
    violations: tuple[Violation, ...]
    canonical: str | None
    """The form given by the constraint's `canonicalization`, or None if it cannot be derived."""
    hint: str
    """The correction hint that a guard would send to the model. Empty if `ok` is true."""

    def __bool__(self) -> bool:
        return self.ok


def constrain(
    value: str, spec: Mapping[str, Any] | Constraint, *, said: str = "", result: object = None
) -> tuple[StageRecord, ConstraintResult]:
    """Check one value against one `x-mtg` constraint, without a guard.

    Args:
        value: The text to check.
        spec: A Constraint, an `x-mtg` block, or a schema that contains one.
        said: The user's text. It affects only the hint.
        result: The tool's result. If not None, it is checked against the post-call contracts.

    Returns:
        The stage record and the ConstraintResult.

    Raises:
        TypeError: `value` is not a string.
        ConstraintError: `spec` is invalid, or `value` exceeds the length limit and the mode is not
            advisory.
    """
    if not isinstance(value, str):
        raise TypeError(f"`value` must be a string, got {type(value).__name__}")
    constraint = read_constraint(spec.get(KEYWORD, spec) if isinstance(spec, Mapping) else spec)
    findings = ConstraintFindings(
        [Node({}, (), members={"value": Node({}, (), (constraint,))})], {"value": value}
    )
    ok, (field,) = not findings.refused_fields, findings.constrained_fields
    fields = [field, *(() if result is None else findings.check_contracts(result))]
    violations = tuple(
        violation for checked_field in fields for violation in checked_field.violations
    )
    hint = "" if ok else findings.build_refusal_decision(said).detail
    outcome = ConstraintResult(ok, violations, canonicalize(value, constraint), hint)
    return StageRecord(
        **build_constraint_stage("constrain", fields, ok=ok and is_intact(fields[1:]))
    ), outcome
