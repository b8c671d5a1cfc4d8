"""The `mizan` command line."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["_cli", "main"]

if TYPE_CHECKING:
    from mizan.cli.entry_point import _cli, main
else:
    __getattr__ = create_lazy_getattr(__name__, {"entry_point": "_cli main"})
