"""ToolGate: classifies each call into one case, and escalates every case that is not listed."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mizan.core.catalog import engine as messages
from mizan.core.decision import Decision, build_error_decision
from mizan.engine.call import Call
from mizan.receipt.trail import StageRecord

OTHER = "__other__"

_STAGE = "classify", "toolgate"


@dataclass(frozen=True)
class Dimension:
    """One component of a case id.

    Attributes:
        name: The component's name in a case id.
        values: Every value that `evaluate` can return.
        evaluate: Maps `{"tool_name", "args"}` to one of `values`.
    """

    name: str
    values: Sequence[str]
    evaluate: Callable[[Mapping[str, Any]], str]


def equals_constraint(name: str, key: str, values: Iterable[object]) -> Dimension:
    """Create a gate constraint that classifies a call by the value of one field.

    Args:
        name: The constraint's name in a case id.
        key: `tool_name`, an argument's name, or a path such as `args.a.b`.
        values: The values to distinguish. Any other is classified as `__other__`.

    Returns:
        A constraint for `ToolGate`.

    Raises:
        TypeError: `values` is a string.
        ValueError: Two values have the same string form, or one is `__other__`.
    """
    if isinstance(values, str):
        raise TypeError("`values` must be a list, got a string")
    value_list = list(values)
    values_by_text = {str(value): value for value in value_list}
    if any(value != values_by_text[str(value)] for value in value_list) or OTHER in values_by_text:
        raise ValueError(
            f"`values` of {name!r} must have distinct string forms, other than {OTHER!r}"
        )

    def evaluate(call: Mapping[str, Any]) -> str:
        value = _get_call_value(call, key)
        # Compare the string form and then the value, so that neither True nor "1" matches 1.
        text = str(value) if isinstance(value, str | int | float | None) else OTHER
        return text if text in values_by_text and values_by_text[text] == value else OTHER

    return Dimension(name, (*values_by_text, OTHER), evaluate)


def _get_call_value(call: Mapping[str, Any], key: str) -> object:
    for mapping in (call, call.get("args") or {}):
        if key in mapping and not key.startswith("args."):
            return mapping[key]
    value: Any = call
    for part in key.split("."):
        value = value.get(part, ...) if isinstance(value, Mapping) else ...
    return value


def predicate_constraint(name: str, fn: Callable[[Mapping[str, Any]], object]) -> Dimension:
    """Create a gate constraint that classifies a call as `True` or `False`.

    Args:
        name: The constraint's name in a case id.
        fn: A synchronous predicate of `{"tool_name", "args"}`.

    Returns:
        A constraint for `ToolGate`.

    Raises:
        TypeError: `fn` is a coroutine function.
    """
    if inspect.iscoroutinefunction(fn):
        raise TypeError("`fn` must be synchronous: an unawaited coroutine is always true")
    return Dimension(name, ("True", "False"), lambda call: str(bool(fn(call))))


@dataclass(frozen=True)
class GateResult:
    """The result of `ToolGate.check`. It is truthy if `allowed`.

    Attributes:
        allowed: Whether the call's case is listed.
        case_id: The call's case, or an empty string if a constraint raised.
        reason: A sentence that explains the result. It can contain argument values.
        record: The stage record for a receipt.
        error: The exception that a constraint raised, or None.
    """

    allowed: bool
    case_id: str
    reason: str
    record: StageRecord
    error: Exception | None = None

    def __bool__(self) -> bool:
        return self.allowed


class ToolGate:
    """Allows the listed cases, and escalates every other.

    Call `check` directly, or pass the gate to `Guard(checks=[...])`, where an escalation is a hold.

    Args:
        constraints: The components of a case id, in order.
        allowed_case_ids: The cases to allow, such as `tool=pay|small=True`.

    Raises:
        ValueError: `constraints` is empty, repeats a name or contains a separator, or a case id
            cannot occur.
    """

    def __init__(self, constraints: Iterable[Dimension], allowed_case_ids: Iterable[str]) -> None:
        self._constraints = list(constraints)
        self._allowed_case_ids = frozenset(allowed_case_ids)
        values = {constraint.name: frozenset(constraint.values) for constraint in self._constraints}
        if not values or len(values) != len(self._constraints):
            raise ValueError("`constraints` must be non-empty, and have unique names")
        for name in values:
            if "=" in name or any("|" in text for text in (name, *values[name])):
                raise ValueError(f"constraint {name!r} contains a case id separator: = or |")
        # Validate each id by its parts, since there can be too many cases to enumerate.
        for case_id in self._allowed_case_ids:
            parts = [part.partition("=") for part in case_id.split("|")]
            if [name for name, _, _ in parts] != list(values):
                expected_form = "|".join(f"{name}=…" for name in values)
                raise ValueError(f"case id {case_id!r} must have the form {expected_form}")
            for name, _, value in parts:
                if value not in values[name]:
                    valid_values = ", ".join(sorted(values[name])[:20])
                    raise ValueError(
                        f"case id {case_id!r} cannot occur: {name} is one of {valid_values}"
                    )

    def check(self, call: Mapping[str, Any]) -> GateResult:
        """Classify a call. An exception in a constraint is returned in the result's `error`.

        Args:
            call: A mapping with the keys `tool_name` and `args`.

        Returns:
            The call's case id, and whether it is allowed.
        """
        parts = []
        for constraint in self._constraints:
            try:
                parts.append(f"{constraint.name}={constraint.evaluate(call)}")
            except Exception as error:
                reason = messages.GATE_CONSTRAINT_FAILED.format(
                    name=constraint.name, error_type=type(error).__name__
                )
                return GateResult(False, "", reason, StageRecord(*_STAGE, ok=False), error)
        case_id = "|".join(parts)
        allowed = case_id in self._allowed_case_ids
        template = messages.CASE_ALLOWED if allowed else messages.CASE_ESCALATED
        record = StageRecord(*_STAGE, ok=allowed, detail={"case_id": case_id})
        return GateResult(allowed, case_id, template.format(case_id=case_id), record)

    def __call__(self, call: Call) -> Decision:
        result = self.check({"tool_name": call.tool, "args": call.args})
        # A case id can contain an argument value, so it goes in the detail and is not signed.
        stages = (StageRecord(*_STAGE, ok=result.allowed).to_dict(),)
        if result.error is not None:
            return build_error_decision("check this call", result.error)._replace(stages=stages)
        if result.allowed:
            return Decision("allow", None, messages.GATE_ALLOWED, stages=stages)
        return Decision("hold", None, messages.GATE_HELD, result.reason, stages=stages)
