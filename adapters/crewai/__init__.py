"""Mizan for CrewAI. See docs/crewai.md."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = [
    "chain_sink",
    "install",
    "jsonl_sink",
    "protect",
    "receipt_tool",
    "receipts",
    "wrap_tool",
    "wrap_tools",
]

if TYPE_CHECKING:
    from mizan.chain.sinks import chain_sink, jsonl_sink

    from .crews import protect
    from .decorator import receipt_tool
    from .installation import install
    from .outputs import receipts
    from .tool_wrapping import wrap_tool, wrap_tools
else:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "mizan.chain.sinks": "chain_sink jsonl_sink",
            "crews": "protect",
            "decorator": "receipt_tool",
            "installation": "install",
            "outputs": "receipts",
            "tool_wrapping": "wrap_tool wrap_tools",
        },
        extra="crewai",
    )
