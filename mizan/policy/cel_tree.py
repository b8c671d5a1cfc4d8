"""Reads the syntax tree that CEL serializes, and renames its operators in place.

The tree is a `cel.expr.ParsedExpr` inside a protobuf `Any`. The field numbers below are those
of cel/expr/syntax.proto. Reading them directly avoids a dependency on protobuf.
"""

_CONSTANT, _IDENTIFIER, _SELECT, _CALL, _LIST, _STRUCT, _COMPREHENSION = 3, 4, 5, 6, 7, 8, 9
_OPERAND_FIELDS = {_SELECT: (1,), _CALL: (1, 3), _LIST: (1,), _COMPREHENSION: (2, 4, 5, 6, 7)}


def _read_varint(data: memoryview, offset: int) -> tuple[int, int]:
    if data[offset] < 0x80:
        return data[offset], offset + 1
    value = shift = 0
    while True:
        value |= (data[offset] & 0x7F) << shift
        offset, shift = offset + 1, shift + 7
        if data[offset - 1] < 0x80:
            return value, offset


def _parse_fields(message: memoryview) -> dict[int, list[memoryview]]:
    fields: dict[int, list[memoryview]] = {}
    offset = 0
    while offset < len(message):
        tag, offset = _read_varint(message, offset)
        if tag & 7 == 0:
            end = _read_varint(message, offset)[1]
        elif tag & 7 == 1:
            end = offset + 8
        else:
            size, offset = _read_varint(message, offset)
            end = offset + size
        fields.setdefault(tag >> 3, []).append(message[offset:end])
        offset = end
    return fields


class Node:
    def __init__(self, expression: memoryview) -> None:
        fields = _parse_fields(expression)
        self._kind = max(fields)
        self._body = _parse_fields(fields[self._kind][0])
        if self._kind == _STRUCT:
            entries = map(_parse_fields, self._body.get(2, ()))
            operands = [part for entry in entries for n in (3, 4) for part in entry.get(n, ())]
        else:
            field_numbers = _OPERAND_FIELDS.get(self._kind, ())
            operands = [part for n in field_numbers for part in self._body.get(n, ())]
        self.operands = [Node(operand) for operand in operands]
        self.identifier, self.function = (
            self._read_string(_IDENTIFIER, 1),
            self._read_string(_CALL, 2),
        )

    @classmethod
    def parse_root(cls, serialized: bytearray) -> "Node":
        return cls(_parse_fields(_parse_fields(memoryview(serialized))[2][0])[2][0])

    def _read_string(self, kind: int, field: int) -> str | None:
        if self._kind == kind and field in self._body:
            return bytes(self._body[field][0]).decode()
        return None

    @property
    def string(self) -> str | None:
        return self._read_string(_CONSTANT, 6)

    @property
    def member(self) -> str | None:
        """The name in `x.name` or `x["name"]`."""
        return self.operands[1].string if self.function == "_[_]" else self._read_string(_SELECT, 2)

    @property
    def is_presence_test(self) -> bool:
        return self._kind == _SELECT and 3 in self._body

    @property
    def is_null(self) -> bool:
        return self._kind == _CONSTANT and 1 in self._body

    @property
    def is_list(self) -> bool:
        return self._kind == _LIST

    @property
    def loop_variable(self) -> str | None:
        """The variable that a macro such as `all` or `map` binds."""
        return self._read_string(_COMPREHENSION, 1)

    def rename(self, function: str) -> None:
        """Rename the function in place. `function` must have the length of the old name."""
        self._body[2][0][:] = function.encode()
        self.function = function

    def walk(self) -> list["Node"]:
        """Return the nodes of this subtree in pre-order."""
        nodes, stack = [], [self]
        while stack:
            nodes.append(node := stack.pop())
            stack += node.operands[::-1]
        return nodes
