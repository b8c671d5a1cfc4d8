"""Builds the hint that tells the model how to correct a refused value."""

from mizan.core.catalog import constraints as messages
from mizan.language.names import get_arabic_spellings
from mizan.language.sounds import find_arabic_spelling
from mizan.policy.constraints.fields import ConstrainedField

_MAX_QUOTED_CHARS = 80


def build_hint(field: ConstrainedField, user_text: str) -> str:
    first = next(violation for violation in field.violations if violation.refuses)
    script, text = field.constraint.script, field.text
    if first.code == "DIALECT_DRIFT":
        return messages.DIALECT_HINT
    if first.code == "CANONICALIZATION_REQUIRED":
        return messages.CANONICAL_FORM_HINT
    if first.message == messages.HIDDEN_CHARACTERS:
        return messages.HIDDEN_CHARACTERS_HINT
    if script in ("latn", "he") or (script == "mixed" and first.code == "SCRIPT_VIOLATION"):
        return messages.SCRIPT_HINT[script]
    if len(text) <= _MAX_QUOTED_CHARS:
        user_spelling, known_spellings = (
            find_arabic_spelling(user_text, text),
            get_arabic_spellings(text),
        )
        if user_spelling and known_spellings:
            return messages.USER_SPELLING_HINT.format(text=text, spelling=user_spelling)
        if user_spelling:
            return messages.LIKELY_SPELLING_HINT.format(text=text, spelling=user_spelling)
        if known_spellings and script != "fa":
            return messages.KNOWN_SPELLING_HINT.format(text=text, spelling=known_spellings[0])
    return messages.DEFAULT_HINT
