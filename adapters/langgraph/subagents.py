"""Warns of unguarded tools in an agent that a guarded tool's function refers to."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from mizan.engine.pipeline.marker import get_marker
from mizan.middleware.options import warn_not_gated

from .adapter import get_tool_bindings
from .arguments import get_tool_function
from .state import RECEIPTS_KEY, merge_receipts

_CACHE_SIZE = 1024


@lru_cache(_CACHE_SIZE)
def warn_of_unguarded_tools(tool_name: str, function: Callable[..., Any]) -> None:
    """Warn once per tool. Graphs are found by nonlocal name, as LangGraph finds subgraphs."""
    unguarded_names: dict[str, None] = {}
    with suppress(Exception):  # Reading the application's attributes must not fail the call.
        from langgraph.pregel._utils import get_function_nonlocals

        for value in get_function_nonlocals(function):
            if isinstance(value, Pregel):
                unguarded_names |= dict.fromkeys(_iter_unguarded_tools(value))
    for name in unguarded_names:
        warn_not_gated(
            name, f"it belongs to an agent inside `{tool_name}`, which needs its own guard."
        )


def _iter_unguarded_tools(graph: Pregel[Any]) -> Iterator[str]:
    has_receipts_key = getattr(graph.channels.get(RECEIPTS_KEY), "operator", None) is merge_receipts
    for node in (spec.bound for spec in graph.nodes.values()):
        if isinstance(node, Pregel):
            yield from _iter_unguarded_tools(node)
        elif isinstance(node, ToolNode) and not hasattr(node, "_binding"):
            if has_receipts_key and node._wrap_tool_call is not None:  # GuardMiddleware
                continue
            for name, tool in node.tools_by_name.items():
                if (
                    not get_tool_bindings(tool)
                    and get_marker(get_tool_function(tool, False)[0]) is None
                ):
                    yield name
