"""Normalizes spelling variants."""

import re
import unicodedata

ARABIC_WORD = re.compile("[ء-غف-يٱ-ۓ]+")
"""Matches a word in text whose marks have been removed."""

_MARKS_AND_CONTROLS = re.compile(
    "[\u00ad\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u061c\u0640\u064b-\u065f"
    "\u0670\u06d6-\u06ed\u08d3-\u08ff\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]+"
)
_KEYBOARD_VARIANTS = {"ی": "ي", "ک": "ك", "ھ": "ه", "ہ": "ه", "ٱ": "ا"}
_CONFUSED_LETTERS = {"أ": "ا", "إ": "ا", "آ": "ا", "ى": "ي", "ة": "ه", "ۀ": "ه"}
_DIGITS = {chr(zero + n): str(n) for zero in (0x660, 0x6F0) for n in range(10)}


class _CharacterReplacer:
    """Many times faster than `str.translate`, because few characters need replacing."""

    def __init__(self, table: dict[str, str]) -> None:
        self._table = table
        self._find_all = re.compile(f"[{''.join(table)}]").findall

    def __call__(self, text: str) -> str:
        for char in set(self._find_all(text)):
            text = text.replace(char, self._table[char])
        return text


_replace_keyboard_variants = _CharacterReplacer(_KEYBOARD_VARIANTS)
convert_digits_to_ascii = _CharacterReplacer(_DIGITS)
fold_letters = _CharacterReplacer(_CONFUSED_LETTERS | _DIGITS)


def strip_marks(text: str) -> str:
    """Remove presentation forms, vowel marks, tatweel and invisible characters from `text`."""
    return _replace_keyboard_variants(
        _MARKS_AND_CONTROLS.sub("", unicodedata.normalize("NFKC", text))
    )


def fold_text(text: str) -> str:
    """Remove marks and fold case, digits and أ إ آ ى ة. For comparison, not for display."""
    return (text if text.isascii() else fold_letters(strip_marks(text))).casefold()


def normalize(text: str) -> str:
    """Normalize text for comparison. The result is not suitable for display.

    Args:
        text: Text in any script.

    Returns:
        `text` without marks, with case, digits and أ إ آ ى ة folded and whitespace collapsed.
    """
    return " ".join(fold_text(text).split())
