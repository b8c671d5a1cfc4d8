"""Reversible text edits."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple


class Edit(NamedTuple):
    """The replacement of `before` with `after` by one preflight stage."""

    stage: Literal["restore", "balance"]
    kind: Literal["date", "referent", "default", "repeat"]
    start: int
    """The offset of `before` in the input."""
    before: str
    after: str

    @property
    def end(self) -> int:
        """The offset just past `before` in the input."""
        return self.start + len(self.before)


def merge_edits(*groups: Iterable[Edit]) -> tuple[Edit, ...]:
    """Merge `groups` in offset order. Of overlapping edits, the earlier group's is kept."""
    merged: list[Edit] = []
    for group in groups:
        starts = [edit.start for edit in merged]
        added = [
            edit
            for edit in group
            if not (index := bisect_left(starts, edit.end)) or merged[index - 1].end <= edit.start
        ]
        merged = sorted(merged + added, key=lambda edit: edit.start)
    return tuple(merged)


def apply_edits(text: str, trace: Iterable[Edit]) -> str:
    parts: list[str] = []
    position = 0
    for edit in trace:
        parts += text[position : edit.start], edit.after
        position = edit.end
    return "".join(parts) + text[position:]


def reverse(output: str, trace: Iterable[Sequence[Any]]) -> str:
    """Undo the edits of a preflight.

    Args:
        output: The `output` of a `Preflight`.
        trace: Its `trace`, as edits or as the lists that a JSON round trip makes of them.

    Returns:
        The original input.

    Raises:
        ValueError: `output` does not contain an edit's text at the expected offset.
    """
    inverse_edits, shift = [], 0
    for edit in map(Edit._make, trace):
        if not output.startswith(edit.after, edit.start + shift):
            raise ValueError(f"`trace` does not match `output` at offset {edit.start + shift}")
        inverse_edits.append(
            edit._replace(start=edit.start + shift, before=edit.after, after=edit.before)
        )
        shift += len(edit.after) - len(edit.before)
    return apply_edits(output, inverse_edits)
