"""Preserves tools' constraints, and hides them and poisoned tools from the model."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from crewai import Crew
from crewai.mcp.tool_resolver import MCPToolResolver

from mizan.core.errors import MizanError
from mizan.middleware.adapter import Adapter
from mizan.middleware.interceptor import Interceptor
from mizan.policy.constraints.declarations import declares_constraints, read_constraints
from mizan.policy.constraints.schemas import strip_constraints

from .scopes import get_active_stack
from .tools import build_tool_spec

_MCP_SCHEMA_ATTRIBUTE = "__mizan_listed__"


def get_tool_schemas(tool: Any) -> tuple[object, ...]:
    # A tool restored from a checkpoint has a copy of its class's schema without the constraints.
    instance_schema, class_schema = (
        tool.args_schema,
        type(tool).__pydantic_fields__["args_schema"].default,
    )
    return getattr(
        instance_schema, _MCP_SCHEMA_ATTRIBUTE, instance_schema
    ), class_schema if isinstance(class_schema, type) else None


def hide_constraints(tools: Iterable[Any]) -> None:
    """Remove `x-mtg` from schemas. CrewAI uses strict mode, which may reject unknown keywords."""
    for tool in tools:
        model = getattr(tool, "args_schema", None)
        if (
            read_constraints(model)
            and (stripped_model := _build_stripped_model(model)) is not model
        ):
            tool.args_schema = stripped_model


@cache
def _build_stripped_model(model: Any) -> Any:
    if not declares_constraints(model.model_json_schema()):
        return model

    def build_json_schema(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return strip_constraints(model.model_json_schema(*args, **kwargs))

    members = {"__module__": model.__module__, "model_json_schema": classmethod(build_json_schema)}
    return type(model.__name__, (model,), members)


@cache
def _patch_mcp_schema_converter() -> None:
    """Store an MCP tool's original schema on the Pydantic model that CrewAI converts it to."""
    convert = MCPToolResolver._json_schema_to_pydantic

    def convert_schema(name: str, schema: dict[str, Any]) -> type | None:
        model = convert(name, schema)
        if declares_constraints(schema):
            if model is None:
                raise MizanError(
                    f"CrewAI could not convert the schema of `{name}`, which has constraints"
                )
            setattr(model, _MCP_SCHEMA_ATTRIBUTE, schema)
        return model

    MCPToolResolver._json_schema_to_pydantic = staticmethod(convert_schema)  # type: ignore[method-assign,assignment]


class _TruthyList(list[Any]):
    """True even if empty, because CrewAI replaces an empty list with all of the agent's tools."""

    def __bool__(self) -> bool:
        return True


@cache
def _patch_tool_preparation() -> None:
    """Filter out poisoned tools in the method that collects a task's tools, MCP tools included."""
    original_method = Crew._prepare_tools

    def filter_poisoned_tools(*args: Any, **kwargs: Any) -> Any:
        interceptor = Interceptor.from_stack(Adapter[None](), get_active_stack())
        tools = original_method(*args, **kwargs)
        allowed_tools = _TruthyList(
            tool for tool in tools if not interceptor.is_withheld(build_tool_spec(tool))
        )
        return tools if len(allowed_tools) == len(tools) else allowed_tools

    Crew._prepare_tools = filter_poisoned_tools  # type: ignore[method-assign]


def prepare_tools(*owners: Any) -> None:
    """Patch CrewAI, and hide the constraints of these agents' and tasks' tools before they run."""
    _patch_mcp_schema_converter()
    _patch_tool_preparation()
    for owner in owners:
        hide_constraints(getattr(owner, "tools", None) or ())
