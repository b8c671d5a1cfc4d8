"""Verifies a proof step by step. It shares only the syntax module with the prover.

A step is the sequent `premises, left ⊢ right`. Its `left` must be exactly what the rule and the
child steps require. So every field is determined, and reading a step's children costs no more than
reading the step, which keeps verification near linear however often a step is shared.
"""

from collections.abc import Collection, Sequence
from typing import Any

from mizan.logic.syntax import (
    AND,
    FALSE,
    IMPLIES,
    OR,
    PROOF_FORMAT,
    TRUE,
    FormulaTable,
    Node,
    is_fact_name,
)

_FIELDS = {"format", "goal", "premises", "formulas", "steps"}
_STEP_FIELDS = {"rule", "on", "from", "left", "right"}
_HYPOTHESIS_RULES = ("axiom", "false-left", "and-left", "or-left", "implies-left")


def check_proof(proof: object) -> bool:
    """Verify that `proof` derives its own `goal` from its own `premises`.

    Args:
        proof: Any JSON value. Malformed data raises no exception.

    Returns:
        True if `proof` is a valid derivation.
    """
    try:
        _validate_proof(proof)
    except ValueError:
        return False
    return True


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _is_typed_list(value: object, item_type: type) -> bool:
    # Exact types, because True == 1 == 1.0.
    return type(value) is list and all(type(item) is item_type for item in value)


def _validate_proof(proof: Any) -> None:
    _require(type(proof) is dict and proof.keys() == _FIELDS and proof["format"] == PROOF_FORMAT)
    _require(type(proof["goal"]) is str and _is_typed_list(proof["premises"], str))
    _require(_is_typed_list(proof["formulas"], list) and _is_typed_list(proof["steps"], dict))

    table = FormulaTable()
    premise_ids = [table.read(text)[-1] for text in proof["premises"]]
    premises, goal = set(premise_ids), table.read(proof["goal"])[-1]
    _require(premise_ids == sorted(premises))
    _require(all(_is_typed_list(formula[1:], int) for formula in proof["formulas"]))
    unused_formulas = _add_lemmas(table, proof["formulas"][len(table.nodes) :])
    nodes, steps = table.nodes, proof["steps"]
    _require(proof["formulas"] == [[op, *parts] for op, parts in nodes])
    members = [frozenset(parts) for _, parts in nodes]

    unused_premises = set(premises)
    unused_steps: set[int] = set()
    for step_index, step in enumerate(steps):
        _require(step.keys() == _STEP_FIELDS)
        principal, right, children = step["on"], step["right"], step["from"]
        _require(
            all(
                type(formula_id) is int and 0 <= formula_id < len(nodes)
                for formula_id in (principal, right)
            )
        )
        _require(_is_typed_list(step["left"], int) and _is_typed_list(children, int))
        _require(all(0 <= child < step_index for child in children))

        child_conclusions = [steps[child]["right"] for child in children]
        assumed = _check_rule(
            step["rule"], principal, nodes[principal], members[principal], right, child_conclusions
        )
        # A child may be repeated. Later occurrences read only the hypotheses discharged so far.
        left: set[int] = set()
        discharged: dict[int, list[int]] = {}
        for child, assumptions in zip(children, assumed, strict=True):
            hypotheses = discharged.get(child, steps[child]["left"])
            left.update(formula_id for formula_id in hypotheses if formula_id not in assumptions)
            discharged[child] = [
                formula_id for formula_id in hypotheses if formula_id in assumptions
            ]
            # `and-left` yields one conjunct, as in Gentzen's LJ
            _require(len(discharged[child]) <= 1)
        if step["rule"] in _HYPOTHESIS_RULES:
            left.add(principal)
            unused_premises.discard(principal)
        _require(
            step["left"] == sorted(formula_id for formula_id in left if formula_id not in premises)
        )
        unused_steps.difference_update(children)
        unused_steps.add(step_index)
        unused_formulas -= {principal, right}

    _require(len(unused_steps) == 1 and not unused_premises and not unused_formulas)
    _require(steps[-1]["right"] == goal and not steps[-1]["left"])


def _add_lemmas(table: FormulaTable, formulas: list[list[Any]]) -> set[int]:
    """Add the formulas outside the premises and goal. Return the ids of the outermost ones."""
    root_ids: set[int] = set()
    for op, *parts in formulas:  # unpacking an empty list also raises ValueError
        if parts:
            _require((op in (AND, OR) and len(parts) >= 2) or (op == IMPLIES and len(parts) == 2))
        else:
            _require(op in (TRUE, FALSE) or is_fact_name(op))
        _require(all(0 <= part < len(table.nodes) for part in parts))
        root_ids.difference_update(parts)
        root_ids.add(table.add((op, tuple(parts))))
    return root_ids


def _check_rule(
    rule: object,
    principal: int,
    node: Node,
    members: frozenset[int],
    right: int,
    child_conclusions: list[int],
) -> Sequence[Collection[int]]:
    """Validate a step against `rule`, and return the extra assumptions of each child."""
    op, parts = node
    match rule:
        case "axiom" if principal == right and not child_conclusions:
            return []
        case "true-right" if op == TRUE and principal == right and not child_conclusions:
            return []
        case "false-left" if op == FALSE and principal != right and not child_conclusions:
            return []
        case "and-right" if op == AND and principal == right and tuple(child_conclusions) == parts:
            return [()] * len(parts)
        case "and-left" if op == AND and child_conclusions == [right]:
            return [members]
        case "or-right" if (
            op == OR
            and principal == right
            and len(child_conclusions) == 1
            and child_conclusions[0] in members
        ):
            return [()]
        case "or-left" if op == OR and child_conclusions == [right] * len(parts):
            return [(part,) for part in parts]
        case "implies-right" if (
            op == IMPLIES and principal == right and child_conclusions == [parts[1]]
        ):
            return [(parts[0],)]
        case "implies-left" if op == IMPLIES and child_conclusions == [parts[0], right]:
            return [(), (parts[1],)]
        case "cut" if child_conclusions == [principal, right]:
            return [(), (principal,)]
    raise ValueError
