"""Determines whether a WHERE clause filters rows or is always true."""

import re
from typing import NamedTuple

from sqlglot import exp

_KEY = re.compile(r"(?:\w*_)?(?:id|uuid|pk)|rowid|ctid|oid", re.IGNORECASE)


class Target(NamedTuple):
    """A table that a statement modifies."""

    table: str
    names: set[str]
    """The names and aliases by which the statement refers to the table."""
    unrelated: set[str]
    """The statement's other tables, whose columns do not filter the target's rows."""


def filters_rows(condition: exp.Expr | None, target: Target) -> bool:
    return condition is not None and _evaluate_condition(condition, target) is not True


def _evaluate_condition(node: exp.Expr, target: Target) -> bool | None:
    """Return True if `node` may be true for every row, False if for none, and otherwise None."""
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(node, exp.And | exp.Or):
        parts = list(node.flatten())
        values = {_evaluate_condition(part, target) for part in parts}
        dominant_value = isinstance(node, exp.Or)
        if dominant_value in values or (dominant_value and _has_complementary_terms(parts)):
            return dominant_value
        return None if None in values else not dominant_value
    if isinstance(node, exp.Not):
        if isinstance(node.this, exp.Is) and _is_key_null_test(node.this):
            return True
        if not node.find(exp.Column) or (
            _get_outer_columns(node) and not _references_target(node, target)
        ):
            return True
        inner = _evaluate_condition(node.this, target)
        return None if inner is None else not inner
    if not _references_target(node, target):
        return not _is_constant_false(node)
    return True if _is_tautology(node, target) else None


def _get_outer_columns(node: exp.Expr) -> list[exp.Column]:
    outer = node.walk(prune=lambda part: isinstance(part, exp.Select))
    return [part for part in outer if isinstance(part, exp.Column)]


def _references_target(node: exp.Expr, target: Target) -> bool:
    """A subquery counts only if it references the `target` table."""
    if any(column.table.lower() not in target.unrelated for column in _get_outer_columns(node)):
        return True
    tables = {column.table.lower() for column in node.find_all(exp.Column)} - {""}
    return not tables.isdisjoint(target.names)


def _is_constant_false(node: exp.Expr) -> bool:
    if isinstance(node, exp.EQ | exp.NEQ):
        left, right = node.this, node.expression
        if isinstance(left, exp.Literal) and isinstance(right, exp.Literal):
            are_integers = left.is_int and right.is_int
            return are_integers and (int(left.this) == int(right.this)) == isinstance(node, exp.NEQ)
    return node in (exp.false(), exp.null(), exp.Literal.number(0))


def _is_key(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and _KEY.fullmatch(node.name) is not None


def _is_key_null_test(node: exp.Is) -> bool:
    # Only the primary key: `manager_id IS NOT NULL` does filter rows.
    is_primary_key = _is_key(node.this) and "_" not in node.this.name
    return is_primary_key and isinstance(node.expression, exp.Null)


def _parse_number(node: exp.Expr) -> float | None:
    try:
        return float(node.to_py()) if node.is_number else None
    except ValueError:
        return None


def _is_tautology(node: exp.Expr, target: Target) -> bool:
    left, right = node.this, node.args.get("expression")
    if isinstance(node, exp.Column):
        return _is_key(node)
    if isinstance(node, exp.Is):
        return bool(node.args.get("negate")) and _is_key_null_test(node)
    if isinstance(node, exp.In):
        query = node.args.get("query")
        inner = query.unnest() if query else None
        if not isinstance(inner, exp.Select) or any(map(inner.args.get, _FILTERING_CLAUSES)):
            return False
        if not inner.expressions:
            return False
        tables = [table.name.lower() for table in inner.find_all(exp.Table)]
        same_column = inner.expressions[0].name.lower() == left.name.lower()
        return same_column and tables == [target.table]
    if not isinstance(right, exp.Expr):
        return False
    if isinstance(node, exp.Like | exp.ILike):
        return right.is_string and right.name != "" and right.name.strip("%") == ""
    if isinstance(node, exp.EQ | exp.GTE | exp.LTE | exp.NullSafeEQ) and _is_same_expression(
        left, right
    ):
        return True
    if isinstance(node, exp.LT | exp.LTE | exp.NEQ) and _is_key(right):
        left, right, is_inclusive = right, left, isinstance(node, exp.LTE)
    elif isinstance(node, exp.GT | exp.GTE | exp.NEQ) and _is_key(left):
        is_inclusive = isinstance(node, exp.GTE)
    else:
        return False
    bound = _parse_number(right)
    return bound is not None and bound <= is_inclusive  # keys start at 1


_FILTERING_CLAUSES = ("where", "limit", "having", "joins", "qualify", "group")


def _is_same_expression(left: exp.Expr, right: exp.Expr) -> bool:
    return left.sql().lower() == right.sql().lower()


def _has_complementary_terms(parts: list[exp.Expr]) -> bool:
    """Detect terms such as `a IS NULL OR a IS NOT NULL`, or `a = 1 OR a <> 1`."""
    opposite: dict[type, type] = {exp.NEQ: exp.EQ, exp.LTE: exp.GT, exp.GTE: exp.LT}
    seen: dict[tuple[object, ...], bool] = {}
    for part in parts:
        predicate = part.this.unnest() if isinstance(part, exp.Not) else part
        negations = (
            predicate is not part,
            type(predicate) in opposite,
            bool(predicate.args.get("negate")),
        )
        sides = (side.sql().lower() for side in predicate.iter_expressions())
        key, negated = (
            (opposite.get(type(predicate), type(predicate)), *sides),
            sum(negations) % 2 == 1,
        )
        if seen.setdefault(key, negated) != negated:
            return True
    return False
