"""Checks one value against one constraint, before the call."""

import re
from collections.abc import Iterator

from mizan.core.catalog import constraints as messages
from mizan.language.arabizi import is_arabizi
from mizan.language.dialect import MIN_DIALECT_CONFIDENCE, detect_dialect
from mizan.language.morphology import analyses, get_dictionary_root
from mizan.language.names import is_arabic_name, is_name
from mizan.language.scripts import has_letters, has_safe_direction, in_script
from mizan.language.spelling import ARABIC_WORD, normalize, strip_marks
from mizan.policy.constraints.spec import Constraint
from mizan.policy.constraints.violations import Violation, build_violation

_NO_FORM_MESSAGES = {
    "normalized": messages.NO_NORMALIZED_FORM,
    "lemma": messages.NO_LEMMA,
    "root_pattern": messages.NO_ROOT_PATTERN,
}
_DIALECT_NEUTRAL_SLOTS = ("named_entity", "temporal", "numeric", "identifier")
_WORD = re.compile(r"[^\W_]+")
_AMBIGUITY_MARGIN = 0.15


def check_before_call(text: str, constraint: Constraint) -> list[Violation]:
    violations = []
    if not has_safe_direction(text):
        violations.append(
            build_violation("SCRIPT_VIOLATION", messages.HIDDEN_CHARACTERS, refuses=True)
        )
    elif not in_script(text, constraint.script):
        message = messages.WRONG_SCRIPT[constraint.script]
        violations.append(build_violation("SCRIPT_VIOLATION", message, refuses=True))
    if not constraint.transliteration_allowed and _is_transliterated(text, constraint):
        message = messages.TRANSLITERATED
        violations.append(build_violation("TRANSLITERATION_VIOLATION", message, refuses=True))
    if constraint.dialect_expected != "any":
        violations += _check_dialect(text, constraint)
    if constraint.canonical_form_required and canonicalize(text, constraint) is None:
        message = _NO_FORM_MESSAGES[constraint.canonicalization]
        violations.append(build_violation("CANONICALIZATION_REQUIRED", message, refuses=True))
    if constraint.has_morphology:
        violations += dict.fromkeys(_check_morphology(text))
    return violations


def _is_transliterated(text: str, constraint: Constraint) -> bool:
    if not has_letters(text, "latn"):
        return False
    if constraint.script in ("ar", "fa") and in_script(text, constraint.script):
        return False  # its Latin letters are identifiers and brands
    # If the constraint requires Latin script, "Riyadh" is simply the city's English name.
    if constraint.script == "latn":
        return not (text.istitle() or is_arabic_name(text)) and is_arabizi(text)
    return is_arabic_name(text) or is_arabizi(text)


def _check_dialect(text: str, constraint: Constraint) -> Iterator[Violation]:
    label, confidence = detect_dialect(text)
    is_confident = confidence >= MIN_DIALECT_CONFIDENCE
    if label in ("unknown", constraint.dialect_expected):
        return
    if is_confident or constraint.slot_type not in _DIALECT_NEUTRAL_SLOTS:
        message = messages.WRONG_DIALECT[constraint.dialect_expected]
        refuses = is_confident and constraint.dialect_enforcement == "strict"
        yield build_violation("DIALECT_DRIFT", message, refuses=refuses)


def canonicalize(text: str, constraint: Constraint) -> str | None:
    """Return the canonical form of `text`, or None if it cannot be derived."""
    kind = constraint.canonicalization
    if kind in ("none", "normalized"):
        return text if kind == "none" else normalize(text) or None
    forms, has_word = [], False
    for word in _WORD.findall(strip_marks(text)):
        if word.isdecimal():
            forms.append(normalize(word))
            continue
        best = next(iter(analyses(word)), None) if ARABIC_WORD.fullmatch(word) else None
        if best is None or not best.is_known:
            return None
        is_derived = kind == "root_pattern" and best.root is not None
        forms.append(f"{best.root}:{best.pattern or best.lemma}" if is_derived else best.lemma)
        has_word |= is_derived or kind == "lemma"
    return " ".join(forms) if has_word else None


def _check_morphology(text: str) -> Iterator[Violation]:
    words = _WORD.findall(strip_marks(text))
    common_words = [word for word in words if ARABIC_WORD.fullmatch(word) and not is_name(word)]
    if 2 * len(common_words) < len(words):
        yield build_violation("FREE_TEXT_OVERFLOW", messages.MOSTLY_NAMES)
    analyses_by_word = {
        word: word_analyses
        for word in common_words
        if (word_analyses := analyses(word)) and word_analyses[0].is_known
    }
    if not analyses_by_word:
        yield build_violation("MORPH_CANONICALIZATION_FAILURE", messages.NO_ANALYSIS)
    for word, (best, *others) in analyses_by_word.items():
        if others and best.score - others[0].score <= _AMBIGUITY_MARGIN:
            yield build_violation("MORPH_AMBIGUITY", messages.AMBIGUOUS_ROOT)
        if get_dictionary_root(word) not in (None, best.root):
            yield build_violation("BACKEND_DISAGREEMENT", messages.ANALYSERS_DISAGREE)
