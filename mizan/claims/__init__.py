"""Verifies an agent's claims against its tool calls, in English and Arabic, without a model."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["Claim", "audit_transcript"]

if TYPE_CHECKING:
    from mizan.claims.audit import audit_transcript
    from mizan.claims.claim import Claim
else:
    __getattr__ = create_lazy_getattr(__name__, {"audit": "audit_transcript", "claim": "Claim"})
