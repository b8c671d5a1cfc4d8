"""Reads the names, body, arguments and results of CrewAI tools."""

from functools import lru_cache
from typing import Any

from crewai.tools.base_tool import BaseTool, Tool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from mizan.middleware.tools import ToolSpec
from mizan.receipt.document import Outcome

normalize_tool_name = lru_cache(maxsize=4096)(sanitize_tool_name)


def is_instance(value: object, cls: type) -> bool:
    """A faster `isinstance`, which bypasses Pydantic's metaclass."""
    return cls in type(value).__mro__


def get_tool_names(tool: BaseTool) -> tuple[str, ...]:
    """Return the name that receipts use, followed by the aliases that a rule may match."""
    names = [normalize_tool_name(tool.name), tool.name]
    if hasattr(type(tool), "original_tool_name"):
        # An MCP tool's name starts with its server's command line, and may end in a hash.
        name_on_server = tool.original_tool_name  # type: ignore[attr-defined]
        names[:0] = name_on_server, normalize_tool_name(name_on_server)
    return tuple(dict.fromkeys(names))


def normalize_role(role: str | None) -> str | None:
    """YAML's `role: >` and `role: |` leave line breaks, which no rule on `agent` would match."""
    return role and " ".join(role.split())


def build_tool_spec(tool: Any) -> ToolSpec:
    return ToolSpec(get_tool_names(tool)[0], tool.description, tool.args_schema)


def get_tool_body(tool: BaseTool) -> Any:
    return tool.func if is_instance(tool, Tool) else tool._run  # type: ignore[attr-defined]


def overrides_run(tool: BaseTool) -> bool:
    return type(tool).run not in (BaseTool.run, Tool.run) or "run" in vars(tool)


def validate_arguments(tool: BaseTool, raw_args: dict[str, Any]) -> dict[str, Any]:
    """Validate `raw_args` in the same way as `BaseTool.run`."""
    schema = tool.args_schema
    if schema is None or not schema.model_fields:
        return dict(raw_args)
    return schema.model_validate(raw_args).model_dump()


def classify_tool_result(result: object) -> Outcome:
    return "error" if is_instance(result, ToolFailure) else "ok"


def build_refusal(message: str) -> ToolFailure:
    """CrewAI never caches or retries a `ToolFailure`, or makes it the final answer."""
    return ToolFailure(message=message)
