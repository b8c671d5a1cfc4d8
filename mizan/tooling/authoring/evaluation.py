"""Violation rates over recorded calls. docs/constraints.md gives the file format."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.strict_json import reject_duplicate_keys
from mizan.language.scripts import has_letters, in_script
from mizan.policy import syntax_diagnostics
from mizan.policy.constraints.fields import iter_text_values
from mizan.policy.constraints.findings import ConstraintFindings
from mizan.policy.constraints.schemas import Node
from mizan.policy.constraints.spec import Constraint

ConstraintLookup = Callable[[str], tuple[Node, ...]]

_CALL_LIST_KEYS = ("actual_calls", "calls", "tool_calls")
_ARABIC_CONSTRAINT = Node({}, (), (Constraint(script="ar", transliteration_allowed=False),))


@dataclass
class ViolationStats:
    calls: int = 0
    checked: int = 0
    """Calls with a constrained argument. Rates are over these."""
    violating: int = 0
    refused: int = 0
    """Calls that `enforced` mode would refuse."""
    codes: Counter[str] = field(default_factory=Counter)

    @property
    def rate(self) -> float | None:
        return self.violating / self.checked if self.checked else None

    def add(self, findings: ConstraintFindings) -> None:
        violations = [
            violation
            for constrained_field in findings.constrained_fields
            for violation in constrained_field.violations
        ]
        self.calls += 1
        self.checked += bool(findings.constrained_fields)
        self.violating += any(violation.severity in ("high", "medium") for violation in violations)
        self.refused += any(violation.refuses for violation in violations)
        self.codes.update({violation.code for violation in violations})


@dataclass
class Evaluation:
    total: ViolationStats = field(default_factory=ViolationStats)
    by_model: dict[str, ViolationStats] = field(default_factory=dict)
    by_dialect: dict[str, ViolationStats] = field(default_factory=dict)
    unreadable: int = 0
    """Calls whose arguments are not a JSON object."""


def evaluate_constraints(path: Path, get_constraints: ConstraintLookup | None) -> Evaluation:
    """Count violations. Without `get_constraints`, infer Arabic ones from `expected_calls`."""
    result = Evaluation()
    with path.open("rb") as file:
        for line_number, line in enumerate(
            iter(partial(file.readline, limits.PAYLOAD_BYTES), b""), 1
        ):
            try:
                if len(line) == limits.PAYLOAD_BYTES:
                    raise ValueError(f"longer than the limit of {limits.PAYLOAD_BYTES:,} bytes")
                if text := line.decode("utf-8-sig").strip():
                    _add_row(
                        result,
                        json.loads(text, object_pairs_hook=reject_duplicate_keys),
                        get_constraints,
                    )
            except UnicodeDecodeError:
                raise MizanError(f"{path}: not UTF-8 text; save it with that encoding") from None
            except json.JSONDecodeError as error:
                cause = syntax_diagnostics.diagnose_json_error(error)
                problem = f"not one JSON object on a line: {cause}"
                raise MizanError(f"{path}:{line_number}: {problem}") from None
            except (ValueError, RecursionError) as error:
                raise MizanError(f"{path}:{line_number}: {error}") from None
    return result


def _add_row(result: Evaluation, row: Any, get_constraints: ConstraintLookup | None) -> None:
    if not isinstance(row, dict):
        raise ValueError(f"each line must be a JSON object, got {type(row).__name__}")
    calls = next((row[key] or [] for key in _CALL_LIST_KEYS if key in row), [row])
    model, dialect = (str(row.get(key) or "unknown").strip() for key in ("model", "dialect"))
    expected = list(_parse_calls(row.get("expected_calls") or []))
    groups = (
        result.total,
        result.by_model.setdefault(model, ViolationStats()),
        result.by_dialect.setdefault(dialect.lower(), ViolationStats()),
    )
    for name, args in _parse_calls(calls):
        if args is None:
            result.unreadable += 1
            continue
        findings = ConstraintFindings(
            get_constraints(name) if get_constraints else _infer_constraints(name, expected), args
        )
        for stats in groups:
            stats.add(findings)


def _parse_calls(calls: object) -> Iterator[tuple[str, Mapping[str, Any] | None]]:
    for call in calls if isinstance(calls, list) else [calls]:
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            call = call["function"]
        fields = call if isinstance(call, dict) else {}
        if fields.get("type") in ("text", "thinking"):  # Anthropic's non-call content blocks
            continue
        name = next((fields[key] for key in ("function", "name", "tool") if key in fields), None)
        if not isinstance(name, str):
            keys = " or ".join(_CALL_LIST_KEYS)
            raise ValueError(f"needs a call with a `name`, or a list in {keys}")
        args: Any = next(
            (fields[key] for key in ("arguments", "args", "input") if key in fields), {}
        )
        try:
            args = json.loads(args) if isinstance(args, str) else args
        except ValueError:
            args = None
        yield name, args if isinstance(args, dict) else None


def _infer_constraints(
    tool: str, expected: list[tuple[str, Mapping[str, Any] | None]]
) -> list[Node]:
    is_arabic_by_name: dict[str | int, bool] = {}
    for args in (args for name, args in expected if name == tool and args):
        for path, text in iter_text_values(args, ()):
            is_arabic = has_letters(text, "ar") and in_script(text, "ar")
            is_arabic_by_name[path[0]] = is_arabic_by_name.get(path[0], True) and is_arabic
    return [
        Node(
            {},
            (),
            members={
                name: _ARABIC_CONSTRAINT for name in is_arabic_by_name if is_arabic_by_name[name]
            },
        )
    ]
