"""Violation codes and their severities."""

from typing import Literal, NamedTuple

Severity = Literal["high", "medium", "low", "info"]

SEVERITIES: dict[str, Severity] = {
    "SCRIPT_VIOLATION": "high",
    "TRANSLITERATION_VIOLATION": "high",
    "CANONICALIZATION_REQUIRED": "high",
    "DIALECT_DRIFT": "medium",
    "FREE_TEXT_OVERFLOW": "medium",
    "MORPH_CANONICALIZATION_FAILURE": "low",
    "MORPH_AMBIGUITY": "low",
    "BACKEND_DISAGREEMENT": "info",
    "SURFACE_CORRUPTION_POST_CALL": "high",
    "DIALECT_FLATTEN": "medium",
    "ROOT_DRIFT": "medium",
}


class Violation(NamedTuple):
    code: str
    severity: Severity
    message: str
    """Never contains the value."""
    refuses: bool = False
    """Whether the violation blocks the call, unless the mode is advisory."""


def build_violation(code: str, message: str, *, refuses: bool = False) -> Violation:
    return Violation(code, SEVERITIES[code], message, refuses)
