"""The result of one diagnostic check."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    area: str
    state: Literal["ok", "warning", "failed", "fixed"]
    message: str
    fix: Callable[[], object] | None = None
    """A repair that loses no data and changes no policy decision."""
