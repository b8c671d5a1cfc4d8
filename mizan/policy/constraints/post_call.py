"""Checks one argument value against the tool's result."""

from collections.abc import Iterator
from functools import cached_property

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from mizan.core import limits
from mizan.core.catalog import constraints as messages
from mizan.language.dialect import detect_dialect
from mizan.language.morphology import analyses
from mizan.language.scripts import Script, has_letters, in_script
from mizan.language.spelling import ARABIC_WORD, normalize, strip_marks
from mizan.policy.constraints.fields import iter_text_values
from mizan.policy.constraints.spec import Constraint
from mizan.policy.constraints.violations import Violation, build_violation

_SCRIPTS: tuple[Script, ...] = ("ar", "he", "latn")
_MIN_DIALECT_CONFIDENCE = 0.5
_MAX_ALIGNED_CHARS = 1000


class ResultText:
    """The text in which `result` may repeat an argument: its fields called `name`, or all of it."""

    def __init__(self, result: object, name: object) -> None:
        texts = list(iter_text_values(result, ()))
        self.fields = [text for path, text in texts if name in path]
        self.texts = self.fields or [text for _, text in texts]
        self.joined = "\n".join(self.texts)

    @cached_property
    def normalized(self) -> str:
        return normalize(self.joined)

    @cached_property
    def roots(self) -> set[str]:
        words = set(ARABIC_WORD.findall(strip_marks(self.joined[: limits.CONSTRAINED_CHARS])))
        return {analysis.root for word in words for analysis in analyses(word) if analysis.root}


def check_after_call(text: str, constraint: Constraint, result_text: ResultText) -> list[Violation]:
    return (
        list(_iter_violations(text, constraint, result_text))
        if result_text.texts and text.strip()
        else []
    )


def _iter_violations(
    text: str, constraint: Constraint, result_text: ResultText
) -> Iterator[Violation]:
    contracts, normalized = constraint.contracts, normalize(text)
    if "no_surface_corruption" in contracts and not _is_repeated(normalized, result_text):
        yield build_violation("SURFACE_CORRUPTION_POST_CALL", messages.RESULT_CHANGED)
    elif "script_match" in contracts and not _is_script_preserved(text, constraint, result_text):
        yield build_violation("SURFACE_CORRUPTION_POST_CALL", messages.RESULT_SCRIPT_CHANGED)
    if normalized in result_text.normalized:
        return
    if "dialect_preserve" in contracts:
        label, confidence = detect_dialect(text)
        was_dialect = label != "msa" and confidence >= _MIN_DIALECT_CONFIDENCE
        if (
            was_dialect
            and detect_dialect(result_text.joined[: limits.CONSTRAINED_CHARS]).label == "msa"
        ):
            yield build_violation("DIALECT_FLATTEN", messages.RESULT_DIALECT_CHANGED)
    if "root_preserve" in contracts:
        words = {word for word in ARABIC_WORD.findall(strip_marks(text)) if len(word) > 2}
        roots = ({analysis.root for analysis in analyses(word) if analysis.root} for word in words)
        if any(candidates and candidates.isdisjoint(result_text.roots) for candidates in roots):
            yield build_violation("ROOT_DRIFT", messages.RESULT_ROOT_CHANGED)


def _is_script_preserved(text: str, constraint: Constraint, result_text: ResultText) -> bool:
    input_script = next((script for script in _SCRIPTS if has_letters(text, script)), None)
    if input_script is not None and not has_letters(result_text.joined, input_script):
        return False
    script_matches = (in_script(field, constraint.script) for field in result_text.fields)
    return not result_text.fields or not in_script(text, constraint.script) or any(script_matches)


def _is_repeated(normalized: str, result_text: ResultText) -> bool:
    max_distance = max(2, len(normalized) // 20)

    def is_within_distance(other: str) -> bool:
        return Levenshtein.distance(normalized, other, score_cutoff=max_distance) <= max_distance

    if result_text.fields:
        return any(is_within_distance(normalize(field)) for field in result_text.fields)
    if normalized in (text := result_text.normalized) or is_within_distance(text):
        return True
    if len(normalized) > _MAX_ALIGNED_CHARS or len(text) > limits.CONSTRAINED_CHARS:
        # Alignment would be too slow, so require only that most sampled chunks are present.
        chunks = {normalized[start : start + 20] for start in range(0, len(normalized), 20)}
        sample = sorted(chunks)[:: len(chunks) // 64 + 1]
        return 2 * sum(chunk in text for chunk in sample) > len(sample)
    alignment = fuzz.partial_ratio_alignment(normalized, text)
    start, end = (alignment.dest_start, alignment.dest_end) if alignment else (0, 0)
    shifts = (0, max_distance // 2, -max_distance // 2)
    return any(
        is_within_distance(text[max(start + start_shift, 0) : end + end_shift])
        for start_shift in shifts
        for end_shift in shifts
    )
