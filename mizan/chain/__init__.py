"""The hash chain of receipts: links, JSONL logs and their verification."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["GENESIS", "ReceiptLog", "Sink", "chain_sink", "jsonl_sink"]

if TYPE_CHECKING:
    from mizan.chain.links import GENESIS
    from mizan.chain.log import ReceiptLog
    from mizan.chain.sinks import Sink, chain_sink, jsonl_sink
else:
    __getattr__ = create_lazy_getattr(
        __name__, {"links": "GENESIS", "log": "ReceiptLog", "sinks": "Sink chain_sink jsonl_sink"}
    )
