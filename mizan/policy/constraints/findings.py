"""Evaluates all constraints of one call, and builds its refusal and receipt stage."""

from collections.abc import Iterable, Mapping
from typing import Any

from mizan.core import limits
from mizan.core.catalog import constraints as messages
from mizan.core.decision import Decision
from mizan.core.errors import ConstraintError
from mizan.policy.constraints.fields import ConstrainedField, FieldCollector
from mizan.policy.constraints.pre_call import check_before_call
from mizan.policy.constraints.schemas import Node
from mizan.policy.constraints.spec import KEYWORD, Constraint
from mizan.policy.constraints.violations import Violation

_MAX_REPORTED_FIELDS = 5


class ConstraintFindings:
    def __init__(self, nodes: Iterable[Node], args: Mapping[str, Any]) -> None:
        self._checked: dict[tuple[str, Constraint], list[Violation]] = {}
        self._budget = limits.CONSTRAINED_CHARS
        self.is_partial = False
        collector = FieldCollector(self._check)
        # A function and its generated schema declare the same constraints, so deduplicate them.
        self._roots = {node: collector.collect(node, args) for node in nodes}
        unique_fields = {
            (field.path, field.constraint): field
            for fields in self._roots.values()
            for field in fields
        }
        self.constrained_fields = list(unique_fields.values())
        self.refused_fields = [field for field in self.constrained_fields if field.refuses]
        self.contract_fields = [
            field for field in self.constrained_fields if field.constraint.contracts
        ]

    def _check(self, text: str, constraint: Constraint) -> list[Violation]:
        if (violations := self._checked.get((text, constraint))) is None:
            self._budget -= len(text)
            if self._budget < 0:
                if constraint.mode == "advisory":
                    self.is_partial = True
                    return []
                limit = limits.CONSTRAINED_CHARS
                raise ConstraintError(messages.TEXT_TOO_LONG.format(limit=limit))
            violations = self._checked[text, constraint] = check_before_call(text, constraint)
        return violations

    def build_refusal_decision(self, user_text: str) -> Decision:
        """Return the blocking decision. `user_text` affects only the hint, never the action."""
        from mizan.policy.constraints.hints import build_hint

        reported = self.refused_fields[:_MAX_REPORTED_FIELDS]
        problems = dict.fromkeys(
            messages.ARGUMENT_VIOLATION.format(
                name=_format_name(field), violation=violation.message, code=violation.code
            )
            for field in reported
            for violation in field.violations
            if violation.refuses
        )
        hints = dict.fromkeys(build_hint(field, user_text) for field in reported)
        refusing_roots = (
            node for node, fields in self._roots.items() if any(field.refuses for field in fields)
        )
        rule_id = str((*next(refusing_roots).schema_location, KEYWORD)[0])
        return Decision("block", rule_id, " ".join(problems), " ".join(hints))

    def check_contracts(self, result: object) -> list[ConstrainedField]:
        """Return the fields with a post-call contract, each with its violations in `result`."""
        from mizan.policy.constraints.post_call import ResultText, check_after_call

        texts_by_key: dict[object, ResultText] = {}
        checked_fields = []
        for field in self.contract_fields:
            key = next((step for step in reversed(field.path) if isinstance(step, str)), None)
            result_text = texts_by_key.get(key) or texts_by_key.setdefault(
                key, ResultText(result, key)
            )
            violations = check_after_call(field.text, field.constraint, result_text)
            checked_fields.append(field._replace(violations=violations))
        return checked_fields


def is_intact(result_fields: Iterable[ConstrainedField]) -> bool:
    return all(
        violation.severity != "high" for field in result_fields for violation in field.violations
    )


def build_constraint_stage(
    name: str, fields: Iterable[ConstrainedField], *, ok: bool
) -> dict[str, Any]:
    keys = ("argument", "code", "severity", "mode")
    rows = dict.fromkeys(
        (_format_name(field), violation.code, violation.severity, field.constraint.mode)
        for field in fields
        for violation in field.violations
    )
    detail = {"violations": [dict(zip(keys, row, strict=True)) for row in rows]}
    return {"stage": name, "tool": KEYWORD, "ok": ok, "changes": 0, "detail": detail}


def _format_name(field: ConstrainedField) -> str:
    return field.name.removeprefix(".")[: limits.NAME_CHARS] or "*"
