"""Detects a `when` that is false for every call, by evaluating it on representative values.

A value that is only compared with constants has few equivalence classes, so one probe per class is
exhaustive. Any other argument is omitted. Reading it is then an error, and CEL returns false
despite an error only if that value could not affect the result.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

from cel_expr_python import cel

from mizan.policy.arguments import BadArgument
from mizan.policy.cel_tree import Node
from mizan.policy.conditions import Condition
from mizan.tooling.authoring.patterns import is_glob

_MAX_PROBES = 512
_PARSER = cel.NewEnv()
_NUMBER = re.compile(r"(?:\d*\.)?\d+(?:[eE][-+]?\d+)?")
_ORDERING_OPERATORS = ("_<_", "_<=_", "_>_", "_>=_")
_CONTEXT_VARIABLES = ("tool", "agent", "user")
_OMITTED = object()

Subject = tuple[str, str]
"""A variable and, for `args`, the argument's name."""


def is_always_false(condition: Condition, tools: Sequence[str]) -> bool:
    if condition.variables - {"args", "facts", *_CONTEXT_VARIABLES} or "vars" in condition.text:
        return False  # the probes do not cover the values of the other variables
    choices = _build_choices(condition, tools)
    if choices is None or math.prod(map(len, choices.values())) > _MAX_PROBES:
        return False
    for values in product(*choices.values()):
        bindings = [
            (*subject, value)
            for subject, value in zip(choices, values, strict=True)
            if value is not _OMITTED
        ]
        args = {name: value for variable, name, value in bindings if variable == "args"}
        context = {
            variable: value for variable, _, value in bindings if variable in _CONTEXT_VARIABLES
        }
        context["facts"] = [name for variable, name, _ in bindings if variable == "facts"]
        try:
            if condition.evaluate(args, context):
                return False
        except BadArgument:
            return False
    return True


def _build_choices(condition: Condition, tools: Sequence[str]) -> dict[Subject, list[Any]] | None:
    """Return probe values per subject, or None if one can be neither enumerated nor omitted."""
    serialized = _PARSER.compile(condition.text, disable_check=True).serialize()
    uses = _SubjectUses(Node.parse_root(bytearray(serialized)))
    if condition.facts is None or "0x" in condition.text.lower():
        return None
    choices: dict[Subject, list[Any]] = {
        ("facts", fact): [True, _OMITTED] for fact in condition.facts
    }
    for subject in {*uses.constants, *uses.presence_tested, *uses.other}:
        if subject[0] == "tool" and not any(map(is_glob, tools)):
            choices[subject] = list(tools)
        elif subject not in uses.other:
            choices[subject] = _build_probe_values(uses.constants.get(subject, []), condition.text)
            if subject in uses.presence_tested:
                choices[subject].append(_OMITTED)
        elif subject in uses.presence_tested or not subject[1]:
            return None
    return choices


def _build_probe_values(constants: list[Node], text: str) -> list[Any]:
    texts = [node.string for node in constants if node.string is not None]
    values: list[Any] = [None] if any(node.is_null for node in constants) else []
    if len(texts) + sum(node.is_null for node in constants) == len(constants):
        return [*values, *texts, "".join(texts) + "?"]
    # Node does not decode numbers, so every number in the text is tried, with either sign.
    numbers = [int(n) if n.isdecimal() else float(n) for n in _NUMBER.findall(text)]
    boundaries = sorted({0, *numbers, *(-n for n in numbers)})
    midpoints = [(low + high) / 2 for low, high in pairwise(boundaries)]
    return [*values, *texts, boundaries[-1] * 2 + 1, boundaries[0] * 2 - 1, *midpoints, *boundaries]


class _SubjectUses:
    def __init__(self, root: Node) -> None:
        self.constants: dict[Subject, list[Node]] = {}
        self.presence_tested: set[Subject] = set()
        self.other: set[Subject] = set()
        self._visit(root)

    def _visit(self, node: Node) -> None:
        if (subject := _get_subject(node)) is not None:
            (self.presence_tested if node.is_presence_test else self.other).add(subject)
        elif (comparison := _parse_comparison(node)) is not None:
            self.constants.setdefault(comparison[0], []).extend(comparison[1])
        else:
            for operand in node.operands:
                self._visit(operand)


def _get_subject(node: Node) -> Subject | None:
    if node.member and node.operands[0].identifier == "args":
        return "args", node.member
    return (node.identifier, "") if node.identifier in ("args", *_CONTEXT_VARIABLES) else None


def _parse_comparison(node: Node) -> tuple[Subject, list[Node]] | None:
    if node.function not in ("_==_", "_!=_", "@in", *_ORDERING_OPERATORS):
        return None
    left, right = node.operands
    if node.function == "@in":
        if not right.is_list:
            return None
        constants = right.operands
    else:
        left, right = (right, left) if _is_constant(left) else (left, right)
        constants = [right]
    subject = _get_subject(left)
    if subject in (None, ("args", "")) or left.is_presence_test:
        return None
    ordered_text = node.function in _ORDERING_OPERATORS and right.string is not None
    usable = all(map(_is_constant, constants)) and not ordered_text
    return (subject, constants) if subject and usable else None


def _is_constant(node: Node) -> bool:
    return not (node.operands or node.identifier or node.function or node.is_list)
