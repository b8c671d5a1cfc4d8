"""Traverses a call's arguments along a schema graph, to find each constrained text."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, NamedTuple

from mizan.core import limits
from mizan.core.values import coerce_to_text, get_fields
from mizan.policy.constraints.annotations import CLASS_KEYWORD
from mizan.policy.constraints.schemas import Node, get_schema_types
from mizan.policy.constraints.spec import Constraint
from mizan.policy.constraints.violations import Violation

Path = tuple[Any, ...]
Check = Callable[[str, Constraint], list[Violation]]

_SEQUENCE_TYPES = (list, tuple, Set, deque)
_JSON_TYPES = {"string": str, "boolean": bool, "null": type(None), "array": _SEQUENCE_TYPES}


class ConstrainedField(NamedTuple):
    path: Path
    name: str
    """The path in the schema's terms, without any key that the model chose."""
    text: str
    constraint: Constraint
    violations: list[Violation]

    @property
    def refuses(self) -> bool:
        return self.constraint.mode != "advisory" and any(
            violation.refuses for violation in self.violations
        )


def _iter_members(value: object) -> Any:
    if isinstance(value, _SEQUENCE_TYPES):
        return enumerate(value)
    return (get_fields(value) or {}).items()


def iter_text_values(value: object, path: Path) -> Iterator[tuple[Path, str]]:
    if (text := coerce_to_text(value)) is not None:
        yield path, text
    elif len(path) < limits.VALUE_DEPTH:
        for key, member in _iter_members(value):
            yield from iter_text_values(member, (*path, key))


class FieldCollector:
    def __init__(self, check: Check) -> None:
        self._check = check
        self._cache: dict[tuple[Node, Path], list[ConstrainedField]] = {}

    def collect(
        self, node: Node, value: object, path: Path = (), name: str = ""
    ) -> list[ConstrainedField]:
        # Memoized, since unions and references can reach one value by very many paths.
        if (cached := self._cache.get((node, path))) is not None:
            return cached
        self._cache[node, path] = []
        fields = [
            ConstrainedField(text_path, name, text, constraint, self._check(text, constraint))
            for constraint in node.constraints
            for text_path, text in iter_text_values(value, path)
        ]
        if node.members or node.items or node.additional_properties:
            is_list = isinstance(value, _SEQUENCE_TYPES)
            for key, member in _iter_members(value):
                is_declared = key in node.members
                child = (
                    node.members[key]
                    if is_declared
                    else node.items
                    if is_list
                    else node.additional_properties
                )
                if child is not None:
                    step = "[]" if is_list else f".{key}" if is_declared else ".*"
                    fields += self.collect(child, member, (*path, key), name + step)
        for part in node.all_of:
            fields += self.collect(part, value, path, name)
        for choice in node.alternatives:
            matching = [option for option in choice if _matches_schema(option, value)] or choice
            candidates = [self.collect(option, value, path, name) for option in matching]
            fields += min(
                candidates,
                key=lambda candidate: (sum(field.refuses for field in candidate), -len(candidate)),
            )
        self._cache[node, path] = fields
        return fields


def _matches_schema(node: Node, value: object, depth: int = 0) -> bool:
    """Match only enough to distinguish the members of a union. The tool does the validation."""
    schema, fields = node.schema, get_fields(value)
    if not _matches_enum(schema, value):
        return False
    # CrewAI passes models to a tool as plain mappings.
    if schema.get(CLASS_KEYWORD, object) not in type(value).__mro__ and not isinstance(
        value, Mapping
    ):
        return False
    if (types := get_schema_types(schema)) and not any(
        _matches_type(json_type, value, fields) for json_type in types
    ):
        return False
    if fields is not None:
        properties = schema.get("properties") or {}
        if not all(name in fields for name in schema.get("required") or ()):
            return False
        if not all(
            _matches_enum(properties[name], fields[name]) for name in properties if name in fields
        ):
            return False
        if schema.get("additionalProperties") is False and not fields.keys() <= properties.keys():
            return False
    return depth > 8 or all(_matches_schema(part, value, depth + 1) for part in node.all_of)


def _matches_enum(schema: Any, value: object) -> bool:
    if not isinstance(schema, Mapping):
        return bool(schema)
    return value in schema.get("enum", [schema.get("const", value)])


def _matches_type(json_type: Any, value: object, fields: object) -> bool:
    if json_type == "object":
        return fields is not None
    return isinstance(value, _JSON_TYPES.get(json_type, int | float))  # type: ignore[arg-type]
