"""Explains why a CEL expression failed, naming the field and the expected and actual types.

CEL's own error has no location, and can quote values. So after a failure, the subexpressions are
evaluated separately, to find the innermost one that fails although its operands do not.

The description is signed. Field paths therefore come only from the expression's text, and `[*]`
stands for any key or index that depends on the call.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

from cel_expr_python import cel

from mizan.core.catalog import conditions as messages
from mizan.core.catalog.policy import ARGUMENT_MISSING
from mizan.policy.cel_tree import Node
from mizan.policy.operators import ORIGINAL_NAMES

_MAX_ITERATIONS = 200
"""The total number of list items to try. Past it, the failure gets a generic description."""
_MAX_CONVERTED_CHARS = 1_000_000
"""CEL converts a loop body's variables again for each item, so large ones reduce that number."""

_TYPE_URL = b"type.googleapis.com/cel.expr.ParsedExpr"
# Field numbers of cel/expr/syntax.proto. Constants (3) and selections (5) have scalar fields.
_COMPREHENSION = 9
_VARINT_FIELDS = {3: (1, 2, 3, 4), 5: (3,)}
_DOUBLE_FIELD = (3, 5)
_TYPE_NAMES: dict[type, str] = {
    bool: messages.BOOLEAN,
    str: messages.STRING,
    int: messages.NUMBER,
    float: messages.NUMBER,
    list: messages.LIST,
    dict: messages.OBJECT,
    type(None): messages.NULL,
    datetime: messages.TIMESTAMP,
    timedelta: messages.DURATION,
}
_LOGICAL = {"_&&_", "_||_", "!_", "_?_:_"}
_ORDERING = {"_<_", "_<=_", "_>_", "_>=_"}
_ARITHMETIC = {"_+_", "_-_", "_*_", "_/_", "_%_", "-_"}
_CONVERSIONS = {"int", "uint", "double", "bool", "string", "timestamp", "duration"}
_STRING_FUNCTIONS = {
    *("contains", "startsWith", "endsWith", "matches"),
    *("lowerAscii", "upperAscii", "trim", "split", "replace"),
}
_FAILED = object()


class _Operand(NamedTuple):
    value: Any
    field: str | None
    """The path of the value, if the operand is a variable or a member of one."""
    source: str | None
    """The first field that the value is computed from."""


class _Scope(NamedTuple):
    data: Mapping[str, Any]
    fields: Mapping[str, str | None]
    """The path that each loop variable stands for."""


def describe_type(value: object) -> str:
    return _TYPE_NAMES.get(type(value), messages.OTHER_TYPE)


class FailureDiagnoser:
    def __init__(self, serialized: bytes, create_runtime: Callable[..., cel.Env]) -> None:
        """`create_runtime` takes the names of the loop variables to declare."""
        self._root = Node.parse_root(bytearray(serialized))
        self._create_runtime = create_runtime
        self._programs: dict[Node, tuple[cel.Expression, set[str | None]]] = {}

    def describe_failure(self, data: Mapping[str, Any], expected_type: type) -> str | None:
        """Return why the expression gives no `expected_type` for `data`, or None if unknown."""
        scope = _Scope(data, {})
        try:
            root = self._evaluate_operand(self._root, scope)
            if root.value is _FAILED:
                return self._diagnose(self._root, scope, _MAX_ITERATIONS)
        except RuntimeError:  # CEL's iteration or size limit
            return None
        return _check_types([root], _TYPE_NAMES[expected_type])

    def _evaluate(self, node: Node, scope: _Scope) -> Any:
        if node not in self._programs:
            program = self._create_runtime(*scope.fields).deserialize(_serialize_node(node))
            self._programs[node] = program, {part.identifier for part in node.walk()}
        program, names = self._programs[node]
        result = program.eval(data={key: item for key, item in scope.data.items() if key in names})
        return _FAILED if result.type() == cel.Type.ERROR else result.plain_value()

    def _evaluate_operand(self, node: Node, scope: _Scope) -> _Operand:
        fields = (self._get_field(part, scope) for part in node.walk())
        source = next(filter(None, fields), None)
        return _Operand(self._evaluate(node, scope), self._get_field(node, scope), source)

    def _get_field(self, node: Node, scope: _Scope) -> str | None:
        if (name := node.identifier) is not None:
            return scope.fields.get(name, name if name in scope.data else None)
        if node.is_presence_test or (node.member is None and node.function != "_[_]"):
            return None
        if (parent := self._get_field(node.operands[0], scope)) is None:
            return None
        if (member := node.member) is not None:
            is_plain = member.isascii() and member.isidentifier()
            return f"{parent}.{member}" if is_plain else f"{parent}[{member!r}]"
        index = node.operands[1]
        is_literal = not index.operands and index.identifier is None
        return f"{parent}[{self._evaluate(index, scope) if is_literal else '*'}]"

    def _diagnose(self, node: Node, scope: _Scope, iterations: int) -> str | None:
        """Describe the failure of `node`, trying at most `iterations` list items."""
        if (loop_variables := _get_loop_variables(node)) is not None:
            return self._diagnose_loop(node, scope, iterations, *loop_variables)
        children = node.operands
        if node.function == "_?_:_":
            condition = self._evaluate(children[0], scope)
            if type(condition) is bool:
                return self._diagnose(children[1 if condition else 2], scope, iterations)
            children = children[:1]
        operands = []
        for child in children:
            operands.append(self._evaluate_operand(child, scope))
            if operands[-1].value is _FAILED:
                return self._diagnose(child, scope, iterations)
        if node.member is not None or node.function == "_[_]":
            return _describe_lookup(node, self._get_field(node, scope), operands)
        function = node.function or ""
        return _describe_call(ORIGINAL_NAMES.get(function, function), operands)

    def _diagnose_loop(
        self, node: Node, scope: _Scope, iterations: int, variable: str, accumulator: str
    ) -> str | None:
        range_node, initial_node, _, step_node, _ = node.operands
        items = self._evaluate_operand(range_node, scope)
        if items.value is _FAILED:
            return self._diagnose(range_node, scope, iterations)
        if not isinstance(items.value, list | dict):
            return _check_types([items], messages.COLLECTION, (list, dict))
        fields = {**scope.fields, variable: items.field and f"{items.field}[*]", accumulator: None}
        data = {**scope.data, accumulator: self._evaluate(initial_node, scope)}
        names = {part.identifier for part in step_node.walk()}
        shared_chars = len(repr([value for name, value in scope.data.items() if name in names]))
        item_count = min(iterations, 1 + _MAX_CONVERTED_CHARS // shared_chars)
        for index, item in enumerate(islice(items.value, item_count)):
            item_scope = _Scope(data | {variable: item}, fields)
            if self._evaluate(step_node, item_scope) is _FAILED:
                return self._diagnose(step_node, item_scope, iterations - index - 1)
        return None


def _describe_lookup(node: Node, field: str | None, operands: Sequence[_Operand]) -> str | None:
    container = operands[0]
    if node.member is not None:
        problem = _check_types([container], messages.OBJECT)
    elif isinstance(container.value, list):
        problem = _check_types(operands[1:], messages.NUMBER)
    else:
        problem = _check_types([container], messages.COLLECTION, (list, dict))
    if problem or field is None:
        return problem
    if container.field == "args" and node.member is not None:
        return ARGUMENT_MISSING.format(name=node.member)
    return messages.FIELD_MISSING.format(field=field)


def _describe_call(function: str, operands: Sequence[_Operand]) -> str | None:
    for value, _, source in operands:
        if source and type(value) is float and not math.isfinite(value):
            return messages.NOT_FINITE.format(field=source)
    if function in _LOGICAL:
        return _check_types(operands, messages.BOOLEAN)
    if function in _STRING_FUNCTIONS:
        return _check_types(operands[:2], messages.STRING)
    if function == "size":
        return _check_types(operands, messages.SIZED, (str, list, dict))
    if function in _CONVERSIONS and (field := operands[0].field):
        actual = describe_type(operands[0].value)
        return messages.CONVERSION_FAILED.format(field=field, function=function, actual=actual)
    if function in ("_==_", "_!=_"):
        return _describe_inequality(*operands)
    if function == "@in":
        return _describe_membership(*operands)
    if function in _ORDERING:
        problem = _check_types(operands, _infer_type(operands, (str, bool, datetime, timedelta)))
        return problem or _describe_computed_operand(operands)
    if function in _ARITHMETIC:
        expected = _infer_type(operands, (str, list) if function == "_+_" else ())
        source = operands[0].source or operands[-1].source
        if source and all(describe_type(operand.value) == messages.NUMBER for operand in operands):
            return messages.ARITHMETIC_FAILED.format(field=source)
        return _check_types(operands, expected)
    return None


def _describe_computed_operand(operands: Sequence[_Operand]) -> str | None:
    """For a comparison such as `args.a + args.b > 1`, in which the sum is not a number."""
    if any(describe_type(operand.value) == messages.NUMBER for operand in operands):
        computed = (operand._replace(field=operand.source) for operand in operands)
        return _check_types(list(computed), messages.NUMBER)
    return None


def _infer_type(operands: Sequence[_Operand], other_types: tuple[type, ...]) -> str:
    """Return the type that all `operands` should have: a number, or one of `other_types`."""
    # A literal or a computed operand shows what the rule's author expects.
    values = [operand.value for operand in operands if operand.field is None]
    values = values or [operand.value for operand in operands]
    if any(type(value) in (int, float) for value in values):
        return messages.NUMBER
    names = (describe_type(value) for value in values if type(value) in other_types)
    return next(names, messages.NUMBER)


def _describe_inequality(left: _Operand, right: _Operand) -> str | None:
    if left.field is None:
        left, right = right, left
    if left.field is None:
        return None
    if left.value is None and right.value is None:
        return messages.BOTH_NULL.format(field=left.field)
    return _compare_types(left.field, left.value, right.value)


def _compare_types(field: str, actual: Any, expected: Any) -> str | None:
    """Describe the first position at which the types of `actual` and `expected` differ."""
    if actual is None or expected is None:
        return None
    if describe_type(actual) != describe_type(expected):
        return _format_wrong_type(field, describe_type(expected), actual)
    pairs: Any = ()
    if isinstance(actual, list):
        pairs = zip(actual, expected, strict=False)
    elif isinstance(actual, dict):
        pairs = ((item, expected.get(key)) for key, item in actual.items())
    return next(filter(None, (_compare_types(f"{field}[*]", *pair) for pair in pairs)), None)


def _describe_membership(item: _Operand, container: _Operand) -> str | None:
    if not isinstance(container.value, list | dict):
        return _check_types([container], messages.COLLECTION, (list, dict))
    members = [member for member in container.value if member is not None]
    same_type = (member for member in members if type(member) is type(item.value))
    member = next(same_type, members[0] if members else None)
    if item.field is not None:
        return _compare_types(item.field, item.value, member)
    return container.field and _compare_types(f"{container.field}[*]", member, item.value)


def _check_types(
    operands: Sequence[_Operand], expected: str, types: tuple[type, ...] = ()
) -> str | None:
    """Describe the first field that is neither of the `expected` type nor of one of `types`."""
    for value, field, _ in operands:
        if field is not None and describe_type(value) != expected and type(value) not in types:
            return _format_wrong_type(field, expected, value)
    return None


def _format_wrong_type(field: str, expected: str, value: object) -> str:
    return messages.WRONG_TYPE.format(field=field, expected=expected, actual=describe_type(value))


def _get_loop_variables(node: Node) -> tuple[str, str] | None:
    """Return the `iter_var` and `accu_var` of a comprehension, or None for any other node."""
    if node._kind != _COMPREHENSION:
        return None
    return bytes(node._body[1][0]).decode(), bytes(node._body[3][0]).decode()


def _serialize_node(node: Node) -> bytes:
    """Encode `node` as a `ParsedExpr` inside a protobuf `Any`."""
    varint_fields = _VARINT_FIELDS.get(node._kind, ())
    body = b""
    for number, values in node._body.items():
        for value in values:
            if number in varint_fields:
                body += bytes([number << 3]) + value
            elif (node._kind, number) == _DOUBLE_FIELD:
                body += bytes([number << 3 | 1]) + value
            else:
                body += _encode_field(number, bytes(value))
    parsed_expression = _encode_field(2, _encode_field(node._kind, body))
    return _encode_field(1, _TYPE_URL) + _encode_field(2, parsed_expression)


def _encode_field(number: int, payload: bytes) -> bytes:
    header, size = bytearray([number << 3 | 2]), len(payload)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes((*header, size)) + payload
