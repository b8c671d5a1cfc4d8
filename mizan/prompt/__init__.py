"""Preflight: resolves a request's implicit references, removes repeats and detects conflicts."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["Conflict", "Edit", "Preflight", "PreflightContext", "preflight", "reverse"]

if TYPE_CHECKING:
    from mizan.prompt.context import PreflightContext
    from mizan.prompt.contradictions import Conflict
    from mizan.prompt.rewriting import Preflight, preflight
    from mizan.prompt.trace import Edit, reverse
else:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "context": "PreflightContext",
            "contradictions": "Conflict",
            "rewriting": "Preflight preflight",
            "trace": "Edit reverse",
        },
    )
