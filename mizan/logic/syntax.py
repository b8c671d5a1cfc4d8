"""Formulas and their parser: the only code that the prover and the checker share.

A formula is a flat table in which a node refers to earlier nodes. So no traversal is recursive, and
`<=>`, which references each side twice, does not double its size.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mizan.core.limits import FORMULA_CHARS, FORMULA_DEPTH

Node = tuple[str, tuple[int, ...]]  # (connective, operand ids), or (name or constant, ())
Proof = dict[str, Any]

PROOF_FORMAT = "mizan.lj.v1"
AND, OR, IMPLIES, TRUE, FALSE = "&", "|", "=>", "true", "false"

_TOKEN = re.compile(r"[^\s~&|()<=>!-]+|<=>|=>|&&|\|\||[~&|()]|[<=>-]+|!|\Z")
_PRECEDENCE = {"(": 0, ")": 0, "": 0, "<=>": 1, IMPLIES: 2, OR: 3, AND: 4, "~": 5}
_REPLACEMENTS = {
    alias: replacement
    for replacement, aliases in {
        AND: "&& and ∧ ^ ,",
        OR: "|| or ∨",
        "~": "! not ¬",
        IMPLIES: "-> --> → ⇒",
        "<=>": "<-> == = ↔ ⇔",
        TRUE: "true ⊤",  # `True` or `FALSE` would otherwise silently parse as a fact name
        FALSE: "false ⊥",
    }.items()
    for alias in aliases.split()
}


@dataclass(frozen=True, slots=True)
class Formula:
    """A parsed formula.

    Attributes:
        nodes: Each distinct subformula once, operands first. The last node is the root.
    """

    nodes: tuple[Node, ...]


def parse(text: str) -> Formula:
    """Parse a formula.

    Args:
        text: The source text, such as `"a & b => c"`.

    Returns:
        The parsed formula.

    Raises:
        TypeError: `text` is not a string.
        ValueError: `text` has a syntax error, or exceeds the length or nesting limit.
    """
    table = FormulaTable()
    table.read(text)
    return Formula(tuple(table.nodes))


def atoms(formula: Formula) -> frozenset[str]:
    """Collect the fact names in a formula.

    Args:
        formula: A result of `parse`.

    Returns:
        The names, without the constants `true` and `false`.
    """
    return frozenset(op for op, parts in formula.nodes if not parts) - {TRUE, FALSE}


def is_fact_name(text: object) -> bool:
    """Check whether a value can name a fact.

    Args:
        text: Any value.

    Returns:
        True if `text` is an identifier, in any script, other than a reserved word such as `true` or
            `and` in any letter case.
    """
    if not isinstance(text, str) or text.lower() in _REPLACEMENTS:
        return False
    # Persian spells words with the zero-width non-joiner, and Indic scripts with the joiner.
    return (
        text.isidentifier()
        or (text[:1] + text[1:].replace("\u200c", "").replace("\u200d", "")).isidentifier()
    )


class FormulaTable:
    """Assigns ids to the subformulas of several texts. Equal subformulas share an id."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.ids: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        formula_id = self.ids.setdefault(node, len(self.nodes))
        if formula_id == len(self.nodes):
            self.nodes.append(node)
        return formula_id

    def read(self, text: str, check_deadline: Callable[[], None] = lambda: None) -> list[int]:
        """Parse `text` and return its subformula ids in post-order.

        `check_deadline` is called periodically, and may raise.
        """
        if not isinstance(text, str):
            raise TypeError(f"a formula must be a string, got {type(text).__name__}")
        if len(text) > FORMULA_CHARS:
            raise ValueError(f"the formula is longer than {FORMULA_CHARS} characters")
        add = self.add
        order: list[int] = []
        operands: list[int] = []
        # Operators awaiting an operand: (token, index of first operand, depth, position).
        pending = [("", 0, 0, 0)]
        expects_operand = True
        for count, match in enumerate(_TOKEN.finditer(text)):
            if not count & 1023:
                check_deadline()
            token = match[0]
            if expects_operand:
                if token not in ("(", "~"):
                    if not (is_fact_name(token) or token in (TRUE, FALSE)):
                        raise _build_token_error(match, "a fact name, '~' or '('")
                    operands.append(add((token, ())))
                    order.append(operands[-1])
                    expects_operand = False
                    continue
                first_operand = len(operands)
            else:
                precedence = _PRECEDENCE.get(token)
                if precedence is None or token in ("(", "~"):
                    raise _build_token_error(match, "'&', '|', '=>' or '<=>'")
                while _PRECEDENCE[pending[-1][0]] > precedence:
                    op, first_operand, _, _ = pending.pop()
                    parts = tuple(operands[first_operand:])
                    if op == "~":
                        order.append(add((FALSE, ())))
                        op, parts = IMPLIES, (*parts, order[-1])
                    elif op == "<=>":
                        op, parts = AND, (add((IMPLIES, parts)), add((IMPLIES, parts[::-1])))
                        order += parts
                    order.append(add((op, parts)))
                    operands[first_operand:] = order[-1:]
                if not precedence:
                    op, _, _, open_position = pending.pop()
                    if op and not token:
                        raise _build_syntax_error(open_position, "this '(' is never closed")
                    if token and not op:
                        raise _build_syntax_error(match.start(), "this ')' closes nothing")
                    continue
                expects_operand = True
                if token == pending[-1][0] and token != IMPLIES:
                    if token == "<=>":  # it is not associative in this logic
                        raise _build_syntax_error(
                            match.start(), "a chain of '<=>' needs parentheses"
                        )
                    continue
                first_operand = len(operands) - 1
            depth = pending[-1][2] + (token in ("(", "~", IMPLIES))
            if depth > FORMULA_DEPTH:
                raise _build_syntax_error(match.start(), f"nested more than {FORMULA_DEPTH} deep")
            pending.append((token, first_operand, depth, match.start()))
        return order


def _build_syntax_error(position: int, message: str) -> ValueError:
    return ValueError(f"at character {position + 1}: {message}")


def _build_token_error(match: re.Match[str], expected: str) -> ValueError:
    token, position = match[0], match.start()
    if not token:
        return _build_syntax_error(position, f"expected {expected}, but the formula ends")
    if token.lower() not in _REPLACEMENTS and token not in _PRECEDENCE and not is_fact_name(token):
        invalid_character = token[0]
        if is_fact_name(invalid_character):
            invalid_character = next(c for c in dict.fromkeys(token) if not is_fact_name(f"_{c}"))
        position += token.index(invalid_character)
        if invalid_character not in _REPLACEMENTS:
            return _build_syntax_error(
                position,
                f"unexpected {invalid_character!r}: a fact name is letters, digits and '_', "
                "and starts with a letter or '_'",
            )
        token = invalid_character
    if _REPLACEMENTS.get(token.lower(), token) != token:
        return _build_syntax_error(
            position, f"write {_REPLACEMENTS[token.lower()]!r} in place of {token!r}"
        )
    return _build_syntax_error(position, f"expected {expected}, not {token[:40]!r}")
