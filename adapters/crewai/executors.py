"""Detects executor behavior that CrewAI does not report to hooks, such as caching."""

import json
from typing import Any

from crewai.hooks.tool_hooks import ToolCallHookContext
from crewai.tools.base_tool import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool

from . import tools


def can_refuse_at_body(tool: BaseTool, context: ToolCallHookContext) -> bool:
    """Return whether the call must reach the body, and its result goes only to the model."""
    tool_class = type(tool)
    return (
        _get_cache(context) is None
        and tool.max_usage_count is None
        and tool.result_schema is None
        and not tool.result_as_answer
        and not tools.overrides_run(tool)
        and tool_class.format_output_for_agent is BaseTool.format_output_for_agent
        and type(context.tool) is CrewStructuredTool
    )


def allow_repeated_call(context: ToolCallHookContext) -> None:
    """Reset ReAct's check for repeated calls, which would reject a retry after approval."""
    if (handler := getattr(context.agent, "tools_handler", None)) is not None:
        handler.last_used_tool = None


def _get_cache(context: ToolCallHookContext) -> Any:
    return getattr(getattr(context.agent, "tools_handler", None), "cache", None)


def is_shadowed(tool: object, context: ToolCallHookContext) -> bool:
    """Detect a duplicate name, for which ReAct passes the last tool to hooks but runs the first."""
    agent: Any = context.agent
    executor = getattr(agent, "agent_executor", None)
    for candidates in (getattr(executor, "original_tools", None), getattr(agent, "tools", None)):
        matches = [
            other
            for other in candidates or ()
            if tools.normalize_tool_name(other.name) == context.tool_name
        ]
        if any(other is tool for other in matches):
            return matches[0] is not tool
    return False


def is_cached(context: ToolCallHookContext) -> bool:
    """Detect a cache hit. CrewAI sets no flag, but returns the cached object itself."""
    if (cache := _get_cache(context)) is None or context.raw_tool_result is None:
        return False
    key = json.dumps(context.tool_input, default=repr) if context.tool_input else ""
    return cache.read(tool=context.tool_name, input=key) is context.raw_tool_result
