"""Runs the preflight stages on one request."""

from dataclasses import dataclass

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.prompt.context import PreflightContext
from mizan.prompt.contradictions import Conflict, find_conflicts
from mizan.prompt.dates import annotate_dates
from mizan.prompt.references import annotate_referents, fill_placeholders
from mizan.prompt.repeats import find_repeats
from mizan.prompt.trace import Edit, apply_edits, merge_edits
from mizan.prompt.words import Prose
from mizan.receipt.trail import Receipt, StageRecord

_MAX_REPORTED_CONFLICTS = 3


@dataclass(frozen=True)
class Preflight:
    """The result of `preflight`. It is truthy if the request has no conflicts."""

    input: str
    output: str
    """The rewritten request, for the model."""
    clean_output: str
    """The user's own words, without the repeats."""
    trace: tuple[Edit, ...]
    """The edits. `reverse(output, trace)` returns `input`."""
    conflicts: tuple[Conflict, ...]
    receipt: Receipt
    """An unsigned receipt, whose stages contain no text."""

    @property
    def ok(self) -> bool:
        """Whether the request has no conflicts."""
        return not self.conflicts

    @property
    def contradiction(self) -> str | None:
        """A clarifying question in the language of the conflicting words, or None."""
        return (
            " ".join(conflict.question for conflict in self.conflicts[:_MAX_REPORTED_CONFLICTS])
            or None
        )

    def __bool__(self) -> bool:
        return self.ok


def preflight(text: str, context: PreflightContext | None = None) -> Preflight:
    """Resolve a request's dates and references, remove its repeats and detect conflicts.

    Args:
        text: The user's request.
        context: The time, referents, defaults and exclusive phrases to use.

    Returns:
        The rewritten request, its edits and its conflicts. Repeats are kept if there is a conflict.

    Raises:
        TypeError: `text` is not a string.
        MizanError: `text` is longer than `limits.PROMPT_CHARS`.
    """
    if not isinstance(text, str):
        raise TypeError(f"`text` must be a string, got {type(text).__name__}")
    if len(text) > limits.PROMPT_CHARS:
        raise MizanError(
            f"the request is over preflight's limit of {limits.PROMPT_CHARS:,} characters"
        )
    context, prose = context or PreflightContext(), Prose(text)
    conflicts = tuple(find_conflicts(prose, context.contradiction_predicates))
    deletions = [] if conflicts else list(find_repeats(prose))
    trace = merge_edits(
        deletions,
        fill_placeholders(prose, context.defaults),
        annotate_referents(prose, context.referents),
        annotate_dates(prose, context),
    )
    output = apply_edits(text, trace)
    kinds: list[str] = [edit.kind for edit in trace if edit.stage == "restore"]
    counts = {kind: kinds.count(kind) for kind in sorted(set(kinds))}
    stages = (
        StageRecord("restore", "preflight", True, len(kinds), counts),
        StageRecord(
            "balance", "preflight", not conflicts, len(deletions), {"conflicts": len(conflicts)}
        ),
    )
    receipt = Receipt(text, output, stages)
    return Preflight(text, output, apply_edits(text, deletions), trace, conflicts, receipt)
