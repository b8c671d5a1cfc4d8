"""Mizan for plain `openai` and `anthropic` clients, in this process or through a proxy."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["patch_anthropic", "patch_openai", "protect"]

if TYPE_CHECKING:
    from .patching import patch_anthropic, patch_openai, protect
else:
    __getattr__ = create_lazy_getattr(
        __name__, {"patching": "patch_anthropic patch_openai protect"}
    )
