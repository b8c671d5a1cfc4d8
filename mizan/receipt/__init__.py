"""The signed document, `mizan.receipt/0`. docs/receipts.md specifies it."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["Receipt", "StageRecord"]

if TYPE_CHECKING:
    from mizan.receipt.trail import Receipt, StageRecord
else:
    __getattr__ = create_lazy_getattr(__name__, {"trail": "Receipt StageRecord"})
