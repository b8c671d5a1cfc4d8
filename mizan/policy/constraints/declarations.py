"""Reads a tool's constraints from a schema, annotations or a tool definition."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import orjson

from mizan.core.errors import ConstraintError
from mizan.policy.constraints.annotations import build_schema
from mizan.policy.constraints.schemas import Graph, Node, strip_constraints

_CACHE_SIZE = 4096
_KEYWORD_PATTERN = re.compile(rb'(?:mtg|MTG|Mtg) *":')
SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def read_constraints(source: Any) -> Node | None:
    """Return the constraint graph of a JSON Schema, class, function or Node, or None."""
    if source is None or type(source) is Node:
        return source
    if isinstance(source, Mapping):
        text = _serialize(source)
        return _read_json_constraints(text) if _KEYWORD_PATTERN.search(text) else None
    source = getattr(source, "__func__", source)  # bound methods are recreated on each access
    try:
        return _read_annotation_constraints(source)
    except TypeError:  # not hashable
        return _read_annotation_constraints.__wrapped__(source)


def read_constraints_at_definition(function: Any) -> Node | None:
    """Read `function` at definition time: local names still resolve, but later ones do not yet."""
    return _read_annotation_constraints.__wrapped__(function)


def declares_constraints(schema: Mapping[str, Any]) -> bool:
    """Return whether `schema` appears to contain `x-mtg`, even misspelled."""
    return _KEYWORD_PATTERN.search(_serialize(schema)) is not None


def _serialize(data: Any) -> bytes:
    try:
        return orjson.dumps(data, default=_convert_to_json, option=orjson.OPT_NON_STR_KEYS)
    except TypeError:  # orjson cannot serialize an integer such as 2**64
        return json.dumps(data, default=_convert_to_json).encode()


def _copy_as_json(tools: Any) -> Any:
    return json.loads(_serialize(tools))


def _convert_to_json(value: object) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True, exclude_none=True)
    return dict(value) if isinstance(value, Mapping) else str(value)


@lru_cache(_CACHE_SIZE)
def _read_json_constraints(text: bytes) -> Node | None:
    return Graph(json.loads(text)).root


@lru_cache(_CACHE_SIZE)
def _read_annotation_constraints(source: Any) -> Node | None:
    return Graph(build_schema(source)).root


def iter_tool_definitions(tools: Any) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each tool's name, the mapping that contains its schema, and the schema's key.

    `tools` is one tool, a list, `{"tools": [...]}` or an MCP response. A tool may be in either of
    OpenAI's formats (also used by Hermes), Anthropic's or MCP's.
    """
    for key in ("result", "tools"):
        if isinstance(tools, Mapping) and "name" not in tools:
            tools = tools.get(key, tools)
    for index, entry in enumerate(tools if isinstance(tools, list | tuple) else [tools]):
        tool = entry.get("function", entry) if isinstance(entry, Mapping) else None
        if not isinstance(tool, dict) or not isinstance(tool.get("name", tool.get("type")), str):
            raise ConstraintError(f"tool {index + 1} must be a mapping with a string `name`")
        key = next((key for key in SCHEMA_KEYS if isinstance(tool.get(key), Mapping)), "")
        if key and "name" in tool and not declares_constraints({**tool, key: {}}):
            yield tool["name"], tool, key
        elif declares_constraints(tool):
            expected = ", ".join(SCHEMA_KEYS)
            raise ConstraintError(
                f"tool {index + 1} needs a name, and its x-mtg inside one of: {expected}"
            )


def for_provider(listed: Any) -> Any:
    """Copy tool definitions without `x-mtg`, which a provider's strict mode may reject.

    Args:
        listed: One tool definition, a list of them, `{"tools": [...]}` or an MCP response.

    Returns:
        A deep copy of `listed` as JSON data, with `x-mtg` removed from every schema.

    Raises:
        ConstraintError: An entry is not a tool definition, or has `x-mtg` outside the schema of a
            named tool.
    """
    copy = _copy_as_json(listed)
    for _, tool, key in iter_tool_definitions(copy):
        tool[key] = strip_constraints(tool[key])
    return copy


def get_tool_descriptions(tools: Any) -> dict[str, str]:
    return {
        name: str(tool.get("description") or "")
        for name, tool, _ in iter_tool_definitions(_copy_as_json(tools))
    }


def read_constraints_by_tool(tools: Any) -> dict[str, tuple[Node, ...]]:
    """Key by case-folded name, so that a name in different case has the same constraints."""
    nodes_by_tool: dict[str, tuple[Node, ...]] = {}
    for name, tool, key in iter_tool_definitions(_copy_as_json(tools)):
        try:
            if (node := read_constraints(tool[key])) is not None:
                nodes_by_tool[name.casefold()] = (*nodes_by_tool.get(name.casefold(), ()), node)
        except ConstraintError as error:
            raise error.with_parent(name) from None
    return nodes_by_tool
