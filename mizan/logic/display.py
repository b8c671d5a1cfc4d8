"""Renders a proof as text."""

from collections.abc import Iterator
from typing import Any

from mizan.core.limits import FORMULA_SHOWN_CHARS
from mizan.logic.checker import check_proof
from mizan.logic.syntax import AND, FALSE, IMPLIES, OR, Proof

_PRECEDENCE = {"<=>": 1, IMPLIES: 2, OR: 3, AND: 4, "~": 5}
_MAX_INDENT_LEVEL = 20  # bounds the line length in a long chain


def render(proof: Proof) -> Iterator[str]:
    """Render `proof` as text.

    Args:
        proof: A proof, as returned by `prove`.

    Yields:
        One line for each premise, labelled Γ, then the tree from its root. A shared step is
            expanded only once.

    Raises:
        ValueError: `proof` does not pass `check_proof`. Raised when iteration starts.
    """
    if not check_proof(proof):
        raise ValueError("`proof` is not a valid proof: check_proof rejects it")
    texts, steps = _format_formulas(proof["formulas"]), proof["steps"]
    for premise in proof["premises"]:
        yield f"Γ: {' '.join(premise.split())}"
    context = ["Γ"] if proof["premises"] else []
    pending, rendered = [(len(steps) - 1, 0)], set()
    while pending:
        step_index, depth = pending.pop()
        step, prefix = steps[step_index], "  " * min(depth, _MAX_INDENT_LEVEL) + f"{step_index}."
        if step_index in rendered and step["from"]:
            yield f"{prefix} (shown above)"
            continue
        rendered.add(step_index)
        left = _truncate_text(
            ", ".join(context + [texts[f] for f in step["left"][:FORMULA_SHOWN_CHARS]])
        )
        justification = step["rule"]
        if justification.endswith(("-left", "cut")):
            justification += f" on {texts[step['on']]}"
        if step["from"]:
            justification += f", from {', '.join(map(str, step['from']))}"
        yield f"{prefix} {left}{' ' if left else ''}⊢ {texts[step['right']]}  [{justification}]"
        pending += [(child, depth + 1) for child in reversed(step["from"])]


def _truncate_text(text: str) -> str:
    return text if len(text) <= FORMULA_SHOWN_CHARS else text[: FORMULA_SHOWN_CHARS - 1] + "…"


def _format_formulas(formulas: list[list[Any]]) -> list[str]:
    texts: list[str] = []
    precedences: list[int] = []
    for op, *parts in formulas:
        if op == IMPLIES and formulas[parts[1]] == [FALSE]:
            op, parts = "~", parts[:1]
        elif op == AND and len(parts) == 2 and formulas[parts[0]][0] == IMPLIES:
            _, antecedent, consequent = formulas[parts[0]]
            if formulas[parts[1]] == [IMPLIES, consequent, antecedent]:
                op, parts = "<=>", [antecedent, consequent]
        precedence = _PRECEDENCE.get(op, 6)
        operands = [
            texts[part] if precedences[part] + (op == "~") > precedence else f"({texts[part]})"
            for part in parts
        ]
        texts.append(
            _truncate_text(f"~{operands[0]}" if op == "~" else f" {op} ".join(operands) or op)
        )
        precedences.append(precedence)
    return texts
