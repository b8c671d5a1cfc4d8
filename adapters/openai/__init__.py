"""Mizan for the OpenAI Agents SDK and the `openai` client. Only agents need the SDK installed."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["approval_id", "chain_sink", "jsonl_sink", "protect", "receipt_tool", "receipts"]

if TYPE_CHECKING:
    from mizan.chain.sinks import chain_sink, jsonl_sink

    from .decorator import receipt_tool
    from .dispatch import protect
    from .run_metadata import approval_id, receipts
else:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "mizan.chain.sinks": "chain_sink jsonl_sink",
            "decorator": "receipt_tool",
            "dispatch": "protect",
            "run_metadata": "approval_id receipts",
        },
        extra="openai",
    )
