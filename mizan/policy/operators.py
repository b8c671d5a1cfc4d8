"""Operators that fail where CEL's own would silently return false.

In CEL `"9000" == 9000`, `"a" in [["a"]]` and `NaN > 500` are all false, so a rule meant to
block would not match. These accept only operands of one type family, and only finite numbers.
Integers and floats mix freely, as they do in JSON, and division never truncates.
"""

import math
import operator
from collections.abc import Callable, Iterable
from decimal import Context, Decimal, localcontext
from itertools import product
from typing import Any

from cel_expr_python import cel

from mizan.policy.cel_tree import Node

_T = cel.Type
_Pairs = Iterable[tuple[cel.Type, cel.Type]]

_NUMERIC = (_T.INT, _T.UINT, _T.DOUBLE)
_SCALAR = (_T.STRING, _T.BYTES, _T.BOOL, _T.TIMESTAMP, _T.DURATION)
_ANY = (*_NUMERIC, *_SCALAR, _T.LIST, _T.MAP, _T.NULL)

_DECIMAL_CONTEXT = Context(prec=60)

_NUMBERS = list(product(_NUMERIC, _NUMERIC))
_ORDERED = _NUMBERS + [(cel_type, cel_type) for cel_type in _SCALAR]
_EQUATABLE = [
    *_ORDERED,
    (_T.LIST, _T.LIST),
    (_T.MAP, _T.MAP),
    # Two nulls are not comparable: a call with no user must not match one with no owner.
    *product(_ANY[:-1], [_T.NULL]),
    *product([_T.NULL], _ANY[:-1]),
]


def _require_finite(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare_finite(left: Any, right: Any) -> bool:
        if (type(left) is float and not math.isfinite(left)) or (
            type(right) is float and not math.isfinite(right)
        ):
            raise ValueError("a number is not finite")
        return compare(left, right)

    return compare_finite


def _get_type_family(value: object) -> type:
    return float if type(value) is int else type(value)


def _is_equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    if _get_type_family(left) is not _get_type_family(right):
        raise TypeError("the operands are of different types")
    if type(left) is list and len(left) == len(right):
        return all(map(_is_equal, left, right))
    if type(left) is dict and left.keys() == right.keys():
        return all(_is_equal(item, right[key]) for key, item in left.items())
    return bool(left == right)


def _contains(item: Any, members: Any) -> bool:
    family = _get_type_family(item)
    comparable = [member for member in members if _get_type_family(member) is family]
    if item is not None and not comparable and any(member is not None for member in members):
        raise TypeError("no member has the type of the item")
    if family in (list, dict):
        return any(_is_equal(item, member) for member in comparable)
    return item in comparable


def _use_decimals(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Wrap `apply` to use decimal arithmetic, so that 0.1 + 0.2 is 0.3."""

    def calculate(left: Any, right: Any) -> Any:
        if float not in (type(left), type(right)):
            return apply(left, right)
        with localcontext(_DECIMAL_CONTEXT):
            return float(apply(Decimal(repr(left)), Decimal(repr(right))))

    return calculate


_OPERATORS: dict[str, tuple[str, Callable[[Any, Any], Any], _Pairs]] = {
    "_==_": ("_eq_", _require_finite(_is_equal), _EQUATABLE),
    "_!=_": ("_ne_", _require_finite(lambda left, right: not _is_equal(left, right)), _EQUATABLE),
    "_<=_": ("_le_", _require_finite(operator.le), _ORDERED),
    "_>=_": ("_ge_", _require_finite(operator.ge), _ORDERED),
    "_<_": ("_lt", _require_finite(operator.lt), _ORDERED),
    "_>_": ("_gt", _require_finite(operator.gt), _ORDERED),
    "@in": ("_in", _require_finite(_contains), list(product(_ANY, [_T.LIST, _T.MAP]))),
    "_*_": ("mul", _use_decimals(operator.mul), _NUMBERS),
    "_/_": ("div", _use_decimals(operator.truediv), _NUMBERS),
    "_-_": ("sub", _use_decimals(operator.sub), _NUMBERS),
    "_+_": (
        "add",
        _use_decimals(operator.add),
        [*_NUMBERS, (_T.STRING, _T.STRING), (_T.LIST, _T.LIST)],
    ),
}

ORIGINAL_NAMES = {strict_name: name for name, (strict_name, _, _) in _OPERATORS.items()}
"""The CEL operator that each strict one replaces."""

DECLARATIONS = [
    cel.FunctionDecl(
        name,
        [
            cel.Overload(f"{name}{index}", _T.DYN, pair, impl=apply)
            for index, pair in enumerate(pairs)
        ],
    )
    for name, apply, pairs in _OPERATORS.values()
]


def _is_derived_from_now(node: Node) -> bool:
    """Return whether `node` is `now`, or a timestamp or duration that is computed from it."""
    is_sum = node.function in ("_+_", "_-_")
    return node.identifier == "now" or (is_sum and any(map(_is_derived_from_now, node.operands)))


def make_strict(node: Node, *, has_now: bool) -> None:
    """Replace the operator of `node` with its strict version, if there is one.

    `has_now` is false if the identifier `now` is a loop variable.
    """
    if node.function not in _OPERATORS or any(
        operand.function == "type" for operand in node.operands
    ):
        return
    if node.function in ("_==_", "_!=_") and any(operand.is_null for operand in node.operands):
        return
    if node.function in ("_+_", "_-_"):
        # `map` and `filter` grow their result by adding a list, which `add` would copy each time.
        # A Python function also cannot return a timestamp or duration to CEL.
        uses_time = any(part.function in ("timestamp", "duration") for part in node.walk())
        if uses_time or (has_now and _is_derived_from_now(node)) or node.operands[1].is_list:
            return
    node.rename(_OPERATORS[node.function][0])
