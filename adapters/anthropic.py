"""Mizan for the `anthropic` client."""

from .clients import patch_anthropic, protect

__all__ = ["patch_anthropic", "protect"]
