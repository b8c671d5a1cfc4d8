"""Builds the graph of a JSON Schema's constraints, for traversing a call's arguments."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from mizan.core.errors import ConstraintError
from mizan.policy.constraints.spec import KEYS, KEYWORD, Constraint, read_constraint

Location = tuple[Any, ...]

SCHEMA_MAP_KEYWORDS = frozenset(("properties", "patternProperties", "dependentSchemas", "$defs"))
SCHEMA_LIST_KEYWORDS = frozenset(("allOf", "anyOf", "oneOf", "prefixItems"))
SINGLE_SCHEMA_KEYWORDS = frozenset(
    [
        "items",
        "contains",
        "additionalProperties",
        "propertyNames",
        "not",
        "if",
        "then",
        "else",
        "unevaluatedItems",
        "unevaluatedProperties",
    ]
)
_DEFINITIONS = ("$defs", "definitions")
_KNOWN_KEYWORDS = (
    SCHEMA_MAP_KEYWORDS
    | SCHEMA_LIST_KEYWORDS
    | SINGLE_SCHEMA_KEYWORDS
    | {*_DEFINITIONS, KEYWORD, "default", "examples", "const", "enum"}
)
_TEXT_BEARING_TYPES = {"string", "array", "object"}


@dataclass(eq=False, slots=True)
class Node:
    """One subschema. After pruning, its edges lead only towards constraints."""

    schema: Mapping[str, Any]
    schema_location: Location
    """The path from the root. For a root built from a policy rule, it is the rule's id."""
    constraints: tuple[Constraint, ...] = ()
    members: dict[str | int, "Node | None"] = field(default_factory=dict)
    """Properties by name, and a tuple's items by position."""
    additional_properties: "Node | None" = None
    """The schema of the properties that are not in `members`."""
    items: "Node | None" = None
    all_of: list["Node"] = field(default_factory=list)
    """Schemas that all apply to the same value."""
    alternatives: list[list["Node"]] = field(default_factory=list)
    """One list per `anyOf` or `oneOf`. One schema of each list applies."""

    def iter_children(self) -> Iterator["Node"]:
        yield from filter(
            None, (*self.members.values(), self.additional_properties, self.items, *self.all_of)
        )
        yield from (node for choice in self.alternatives for node in choice)


def iter_subschemas(schema: Mapping[str, Any]) -> Iterator[tuple[Location, Mapping[str, Any]]]:
    for keyword, value in schema.items():
        candidates: Any = ()
        if (keyword in SCHEMA_MAP_KEYWORDS or keyword in _DEFINITIONS) and isinstance(
            value, Mapping
        ):
            candidates = (((keyword, name), part) for name, part in value.items())
        elif (keyword in SCHEMA_LIST_KEYWORDS or keyword == "items") and isinstance(
            value, list | tuple
        ):
            candidates = (((keyword, index), part) for index, part in enumerate(value))
        elif keyword in SINGLE_SCHEMA_KEYWORDS:
            candidates = [((keyword,), value)]
        yield from ((step, part) for step, part in candidates if isinstance(part, Mapping))


def strip_constraints(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy without `x-mtg`: a provider's strict mode may reject unknown keywords."""
    copy = {key: value for key, value in schema.items() if key != KEYWORD}
    for (keyword, *subkeys), part in iter_subschemas(schema):
        container = copy
        if subkeys:
            if copy[keyword] is schema[keyword]:
                original = schema[keyword]
                copy[keyword] = dict(original) if isinstance(original, Mapping) else list(original)
            container, keyword = copy[keyword], subkeys[0]
        container[keyword] = strip_constraints(part)
    return copy


class Graph:
    """`root` is None if the schema has no constraint. An invalid one raises ConstraintError."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._root_schema = schema
        self._nodes: dict[int, Node] = {}
        self._unenforceable: list[Node] = []
        """Nodes under keywords such as `not` and `if`, which do not describe the value."""
        try:
            root = self._build_node(schema, ())
        except RecursionError:
            raise ConstraintError("the schema nests too deeply") from None
        self.constrained_nodes = [node for node in self._nodes.values() if node.constraints]
        ancestors = self._find_constraint_ancestors()
        for node in self._unenforceable:
            if node in ancestors:
                raise ConstraintError(
                    f"{KEYWORD} cannot be enforced in this place", node.schema_location
                )
        for node in ancestors:
            _prune_node(node, ancestors)
        self.root = root if root in ancestors else None

    def _build_node(self, schema: Mapping[str, Any], location: Location) -> Node:
        if (cached := self._nodes.get(id(schema))) is not None:
            return cached
        node = self._nodes[id(schema)] = Node(
            schema, location, _read_schema_constraints(schema, location)
        )
        _reject_misplaced_blocks(schema, location)
        choices: dict[str | int, list[Node]] = {}
        for step, part in iter_subschemas(schema):
            keyword, child = step[0], self._build_node(part, location + step)
            if keyword in ("properties", "prefixItems", "items") and len(step) == 2:
                node.members[step[1]] = child
            elif keyword == "items":
                node.items = child
            elif keyword == "additionalProperties":
                node.additional_properties = child
            elif keyword == "allOf":
                node.all_of.append(child)
            elif keyword in ("anyOf", "oneOf"):
                choices.setdefault(keyword, []).append(child)
            elif keyword not in _DEFINITIONS:
                self._unenforceable.append(child)
        node.alternatives = list(choices.values())
        if (target := self._resolve_reference(schema.get("$ref"))) is not None:
            node.all_of.append(self._build_node(*target))
        return node

    def _resolve_reference(self, reference: object) -> tuple[Mapping[str, Any], Location] | None:
        if not isinstance(reference, str):
            return None
        target: Any = self._root_schema
        base, *steps = unquote(reference).split("/")
        path = tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)
        try:
            for step in path:
                target = target[int(step) if isinstance(target, list) else step]
        except (LookupError, ValueError, TypeError):
            base = ""
        if base != "#":  # the unresolved target might contain a constraint
            raise ConstraintError(f"cannot follow {reference!r}: use a pointer such as #/$defs/a")
        return (target, path) if isinstance(target, Mapping) else None

    def _find_constraint_ancestors(self) -> set[Node]:
        parents: dict[Node, list[Node]] = {}
        for node in self._nodes.values():
            for child in node.iter_children():
                parents.setdefault(child, []).append(node)
        ancestors, stack = set(self.constrained_nodes), list(self.constrained_nodes)
        while stack:
            unvisited = set(parents.get(stack.pop(), ())) - ancestors
            ancestors |= unvisited
            stack += unvisited
        return ancestors


def get_schema_types(schema: Mapping[str, Any]) -> list[Any]:
    declared = schema.get("type", [])
    # YAML parses an unquoted null as None.
    return [
        "null" if name is None else name
        for name in (declared if isinstance(declared, list) else [declared])
    ]


def _read_schema_constraints(
    schema: Mapping[str, Any], location: Location
) -> tuple[Constraint, ...]:
    for key in schema:
        if key != KEYWORD and str(key).strip().lower() in (KEYWORD, "x_mtg", "xmtg", "mtg"):
            raise ConstraintError(f"unknown keyword. Did you mean {KEYWORD!r}?", (*location, key))
    if KEYWORD not in schema:
        return ()
    if (types := get_schema_types(schema)) and _TEXT_BEARING_TYPES.isdisjoint(map(str, types)):
        raise ConstraintError(
            "applies only to text, so it would check nothing", (*location, KEYWORD)
        )
    try:
        return (read_constraint(schema[KEYWORD]),)
    except ConstraintError as error:
        raise error.with_parent(*location, KEYWORD) from None


def _reject_misplaced_blocks(schema: Mapping[str, Any], location: Location) -> None:
    """Reject an `x-mtg` block that is not on a schema, where it would be silently ignored."""
    properties = schema.get("properties")
    keyword_property = properties.get(KEYWORD) if isinstance(properties, Mapping) else None
    misplaced = ["properties"] * (
        isinstance(keyword_property, Mapping) and not KEYS.isdisjoint(keyword_property)
    )
    misplaced += [key for key in schema if key not in _KNOWN_KEYWORDS and _has_block(schema[key])]
    if misplaced:
        problem = f"{KEYWORD} belongs on an argument's own schema, inside `properties`"
        raise ConstraintError(problem, (*location, misplaced[0]))


def _has_block(value: object) -> bool:
    if isinstance(value, dict):
        return KEYWORD in value or any(map(_has_block, value.values()))
    return isinstance(value, list) and any(map(_has_block, value))


def _prune_node(node: Node, ancestors: set[Node]) -> None:
    # An unconstrained property stays in `members`, so that `additional_properties` does not apply
    # to it.
    node.members = {
        name: member if member in ancestors else None
        for name, member in node.members.items()
        if member in ancestors or node.additional_properties in ancestors or node.items in ancestors
    }
    node.additional_properties = (
        node.additional_properties if node.additional_properties in ancestors else None
    )
    node.items = node.items if node.items in ancestors else None
    node.alternatives = [choice for choice in node.alternatives if not ancestors.isdisjoint(choice)]
