"""Profiles an argument's observed values, and infers a schema that does not disclose them."""

import re
from typing import Any

_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_MIN_LENGTH_BOUND = 50
_MAX_CHOICES = 50
_MAX_LIST_DEPTH = 3
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Identifier-like names: a bound would refuse the next customer and leak the previous one.
_IDENTIFIER_NAMES = re.compile(
    r"ids?|uid|number|no|phone|account|card|zip|code|pin|ssn|year|time(stamp)?"
)


def round_up(value: float) -> int:
    """Return the smallest of 1, 2, 5, 10, 20, ... that is at least `value`."""
    scale = 1
    while 5 * scale < value:
        scale *= 10
    return next(step * scale for step in (1, 2, 5) if step * scale >= value)


class ArgumentProfile:
    def __init__(self, name: str, *, keep_values: bool = False) -> None:
        self.count = 0
        self._name = name
        self._types: set[str] = set()
        self._minimum = self._maximum = 0.0
        self._max_string_length = self._max_item_count = 0
        self._items: ArgumentProfile | None = None
        self._keep_values = keep_values
        self._choices: set[str | int] = set()

    def add(self, value: Any, depth: int = 0) -> None:
        """Record a JSON `value`. Object keys can be private, so they are not inspected."""
        self.count += 1
        self._types.add(_JSON_TYPES[type(value)])
        if self._keep_values and type(value) in (str, int) and len(self._choices) <= _MAX_CHOICES:
            self._choices.add(value)
        if type(value) in (int, float):
            self._minimum, self._maximum = min(self._minimum, value), max(self._maximum, value)
        elif isinstance(value, str):
            self._max_string_length = max(self._max_string_length, len(value))
        elif isinstance(value, list):
            self._max_item_count = max(self._max_item_count, len(value))
            for item in value if depth < _MAX_LIST_DEPTH else ():
                self._items = self._items or ArgumentProfile(
                    self._name, keep_values=self._keep_values
                )
                self._items.add(item, depth + 1)

    def build_schema(self, *, optional: bool = False) -> dict[str, Any]:
        types = self._types | ({"null"} if optional else set())
        type_names = sorted(
            types - ({"integer"} if "number" in types else set()), key="null".__eq__
        )
        result: dict[str, Any] = {"type": type_names[0] if len(type_names) == 1 else type_names}
        if 0 < len(self._choices) <= _MAX_CHOICES and types <= {"string", "integer", "null"}:
            return result | {
                "enum": [*sorted(self._choices, key=repr), *[None] * ("null" in types)]
            }
        is_identifier = any(
            _IDENTIFIER_NAMES.fullmatch(word.lower()) for word in _WORD.findall(self._name)[-1:]
        )
        if (
            types & {"integer", "number"}
            and not is_identifier
            and self._maximum - self._minimum < 1e15
        ):
            result["minimum"] = -round_up(-self._minimum) if self._minimum else 0
            result["maximum"] = round_up(self._maximum)
        if "string" in types:
            result["maxLength"] = round_up(max(2 * self._max_string_length, _MIN_LENGTH_BOUND))
        if "array" in types:
            result["maxItems"] = round_up(2 * self._max_item_count)
            if self._items is not None:
                result["items"] = self._items.build_schema()
        return result
