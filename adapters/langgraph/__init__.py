"""The adapter for LangGraph and LangChain. See docs/langgraph.md."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = [
    "AnswerNode",
    "GuardMiddleware",
    "GuardNode",
    "GuardedState",
    "PreflightMiddleware",
    "PreflightNode",
    "chain_sink",
    "jsonl_sink",
    "receipt_tool",
    "receipts",
    "wrap_tool",
    "wrap_tools",
]

if TYPE_CHECKING:
    from mizan.chain.sinks import chain_sink, jsonl_sink

    from .answers import AnswerNode
    from .decorator import receipt_tool
    from .middleware import GuardMiddleware
    from .node import GuardNode
    from .preflight import PreflightMiddleware, PreflightNode
    from .state import GuardedState, receipts
    from .tools import wrap_tool, wrap_tools
else:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "mizan.chain.sinks": "chain_sink jsonl_sink",
            "answers": "AnswerNode",
            "decorator": "receipt_tool",
            "middleware": "GuardMiddleware",
            "node": "GuardNode",
            "preflight": "PreflightMiddleware PreflightNode",
            "state": "GuardedState receipts",
            "tools": "wrap_tool wrap_tools",
        },
        extra="langgraph",
    )
