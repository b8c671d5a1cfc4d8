"""Checks the script of text and the safety of its bidirectional controls."""

import re
import unicodedata
from typing import Literal

Script = Literal["any", "ar", "latn", "he", "fa", "mixed"]

ARABIC = "\u0600-\u06ff\u0750-\u077f\u0870-\u08ff\ufb50-\ufdff\ufe70-\ufefc\U0001ee00-\U0001eeff"
_HEBREW = "\u0590-\u05ff\ufb1d-\ufb4f"
_LATIN = "A-Za-z\u00c0-\u02af\u1e00-\u1eff\u2c60-\u2c7f\ua720-\ua7ff\ufb00-\ufb06\uff21-\uff5a"
_SIGNS = "\u00aa\u00b5\u00ba\u02b0-\u02ff\u2139"
"""Unicode classifies these as letters, but any language uses them as symbols."""
_LETTERS = {
    "ar": ARABIC,
    "fa": ARABIC,
    "he": _HEBREW,
    "latn": _LATIN,
    "mixed": ARABIC + _HEBREW + _LATIN,
}
_SCRIPT_LETTER = {
    script: re.compile(rf"[{letters}](?<=[^\W\d])") for script, letters in _LETTERS.items()
}
_FOREIGN_LETTER = {
    name: re.compile(rf"[^\W\d_{letters}{_SIGNS}]") for name, letters in _LETTERS.items()
}

_ASCII_RUN = re.compile(r"[!-+\--~]+")
_TIMESTAMP = re.compile(r"(?<=\d{4}-\d\d-\d\d)T\d\d:\d\d(?::\d\d(?:\.\d+)?)?Z?")
_IDENTIFIER = re.compile(
    r"://|[a-z0-9][@_][a-z0-9]|[a-z0-9]\.[a-z]{2}"  # an address, a key or a file
    r"|\A\W*\d(?:nd|rd|th|[ap]m|k[mgb]|[mg]b)\b"  # a quantity
    r"|[014]|\d\d|\d[-.:/]|(?<![a-z])[b-df-hj-np-tv-xz]{1,4}\d(?![a-z])",  # digits spell no sound
    re.IGNORECASE,
)
_SHORT_NAME = re.compile(
    r"\W*(?:[A-Z]{1,4}|[A-Z]*\d[A-Z\d]*|(?![AE]l-?[A-Z])[A-Za-z][a-z]*(?:[A-Z][a-z]+|[A-Z]{2,3})"
    r"|Wi-Fi|[kcm]?[gml]|[kKMGT][Bb]|kWh?)\W*"
)

_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")
_CONTROLS_AND_BREAKS = re.compile(f"{_CONTROLS.pattern}|[\n\r\u2029]")
_FLAG = re.compile("\U0001f3f4[\U000e0030-\U000e0039\U000e0061-\U000e007a]{3,6}\U000e007f")
_CLOSING_CONTROLS = dict.fromkeys("\u202a\u202b", "\u202c") | dict.fromkeys(
    "\u2066\u2067\u2068", "\u2069"
)


def has_letters(text: str, script: Script) -> bool:
    return _SCRIPT_LETTER[script].search(text) is not None


def is_identifier(token: str) -> bool:
    """Return whether `token` has no translation, like `mp3`, `SV1020` or an e-mail address."""
    return _IDENTIFIER.search(token) is not None


def in_script(text: str, script: Script) -> bool:
    """Check that the letters of a text belong to a script.

    Identifiers, acronyms and names like `iPhone` are accepted if the text also has letters of the
    script. Arabic and Persian share a script, so each passes as the other.

    Args:
        text: The text to check. Characters other than letters are ignored.
        script: `ar`, `fa`, `he`, `latn`, `mixed` (any of those) or `any`.

    Returns:
        Whether `text` has no letter of another script and no U+FFFD. Always True for `any`.
    """
    if script != "any" and "\ufffd" in text:  # replaces letters lost in decoding
        return False
    if script == "any" or not (foreign := _FOREIGN_LETTER[script]).search(text):
        return True
    text = _TIMESTAMP.sub("", text)
    if has_letters(text, script):
        text = _ASCII_RUN.sub(lambda match: "" if _is_untranslatable(match[0]) else match[0], text)
    # The regular expression also matches ½ and ², which are not letters.
    return not any(unicodedata.category(char[0])[0] == "L" for char in foreign.finditer(text))


def _is_untranslatable(token: str) -> bool:
    return is_identifier(token) or _SHORT_NAME.fullmatch(token) is not None


def has_safe_direction(text: str) -> bool:
    """Check the bidirectional controls in a text.

    Args:
        text: The text to check.

    Returns:
        False if `text` has an override, a control left open on its line, or hidden TAG text.
    """
    if text.isascii() or not _CONTROLS.search(text):
        return True
    expected_closers: list[str] = []
    for control in _CONTROLS_AND_BREAKS.findall(_FLAG.sub("", text)):
        if control in _CLOSING_CONTROLS:
            expected_closers.append(_CLOSING_CONTROLS[control])
        elif expected_closers[-1:] == [control]:
            expected_closers.pop()
        # An unmatched closer has no effect.
        elif expected_closers or control not in "\n\r\u2029\u202c\u2069":
            return False
    return not expected_closers
