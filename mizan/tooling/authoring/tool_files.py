"""Reads a file of tool definitions and lints its constraints."""

import re
from collections.abc import Iterator
from typing import Any

from mizan.core import limits
from mizan.core.errors import ConstraintError
from mizan.core.files import StrPath
from mizan.policy.constraints.declarations import declares_constraints, iter_tool_definitions
from mizan.policy.constraints.schemas import Graph
from mizan.policy.constraints.spec import Constraint
from mizan.tooling.authoring.json_files import read_json_values

_HERMES_TAGS = re.compile(r"\A\s*<tools>|</tools>\s*\Z")


def read_tools(path: StrPath) -> Any:
    """Read one JSON value, or a sequence of definitions as in a Hermes prompt."""
    values = read_json_values(path, limits.TOOL_FILE_BYTES, ConstraintError, _HERMES_TAGS)
    return values[0] if len(values) == 1 else values


def iter_tool_schemas(tools: Any) -> Iterator[tuple[str, Any]]:
    """Yield (name, schema) for each tool. A bare JSON Schema is one tool with no name."""
    if isinstance(tools, dict) and "name" not in tools and {"properties", "x-mtg"} & tools.keys():
        yield "", tools
    else:
        yield from ((name, tool[key]) for name, tool, key in iter_tool_definitions(tools))


def iter_constraints(schema: Any) -> Iterator[tuple[tuple[Any, ...], Constraint]]:
    for node in Graph(schema).constrained_nodes if declares_constraints(schema) else ():
        yield from ((node.schema_location, constraint) for constraint in node.constraints)


def get_constraint_warnings(constraint: Constraint) -> Iterator[str]:
    """Yield a warning for each key of `constraint` that is valid but has no effect."""
    is_arabic = constraint.script in ("any", "ar", "mixed")
    if constraint.dialect_expected == "any" and constraint.dialect_enforcement == "strict":
        yield "dialect_enforcement: strict checks nothing without dialect_expected"
    if constraint.dialect_expected != "any" and not is_arabic:
        yield f"dialect_expected is for Arabic, and the script is {constraint.script}"
    if constraint.canonical_form_required and constraint.canonicalization == "none":
        yield "canonical_form_required checks nothing without canonicalization"
    if not is_arabic and (
        constraint.has_morphology or constraint.canonicalization in ("lemma", "root_pattern")
    ):
        yield f"morphology is for Arabic, and the script is {constraint.script}"
