"""Access to the private attributes of CrewAI's crews, tasks and tools.

Check this module when upgrading CrewAI. Other private names are in `batches` (executor frames),
`mcp` (MCP clients), and the overrides and patches in `crews` and `schemas`.
"""

import threading
from collections.abc import Callable
from typing import Any


def get_kickoff_event_id(crew: Any) -> str | None:
    return getattr(crew, "_kickoff_event_id", None)


def get_original_tool(structured_tool: Any) -> Any:
    """Return the `BaseTool` that a `CrewStructuredTool` was built from, or None."""
    return getattr(structured_tool, "_original_tool", None)


def reset_usage_lock(tool: Any) -> None:
    tool._usage_lock = threading.Lock()


def get_last_guardrail_retry_count(task: Any) -> int:
    retry_count: int = task._guardrail_retry_counts.get(len(task._guardrails) - 1, 0)
    return retry_count


def set_last_guardrail(task: Any, guardrail: Callable[[Any], tuple[bool, Any]]) -> None:
    """Make `guardrail` run last, and remove earlier guardrails from the same module."""
    module = guardrail.__module__
    others = [other for other in task._guardrails if getattr(other, "__module__", None) != module]
    if task._guardrail is not None:  # it would run after the list, and may request a new answer
        others.append(task._guardrail)
        task._guardrail = None
    task._guardrails = [*others, guardrail]
