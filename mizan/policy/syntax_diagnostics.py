"""Diagnoses characters that keyboard layouts, word processors and chat clients put in a file."""

import json
import re
import unicodedata

from mizan.policy.source import Location, describe_invisible_character

_PROSE_KEYS = ("reason", "name", "description", "title", "$comment", "examples")
# Limits and `once` are stored under the rule id, so correcting an id would reset them.
_VERBATIM_KEYS = (*_PROSE_KEYS, "id", "pattern")
_QUOTE_PAIRS = ("\u201c\u201d", "\u201d\u201d", "\u201e\u201c", "\u2018\u2019")
_ARABIC_SIGNS = set("\u0600\u0601\u0602\u0603\u0604\u0605\u06dd")
_CURLY_QUOTES = tuple("\u201c\u201d\u201e\u2018\u2019\xab\xbb")
_INVALID_TOOL_NAME = re.compile(r"^-|[;\u061b\u2010-\u2015\u2212]|\(\)$")
_QUOTING_HINT = "If this is intended, put it in straight quotes."
_JSON_HINTS = {
    ("//", "/*", "#"): "JSON has no comments.",
    ("```",): "Remove the Markdown fence.",
    (*_CURLY_QUOTES, "'"): 'JSON takes only straight double quotes: ".',
    ("True", "False", "None"): "JSON spells these true, false and null.",
    ("\u060c",): "That is an Arabic comma.",
}


def diagnose_plain_value(
    text: str, location: Location, *, is_folded: bool, in_flow_sequence: bool
) -> str | None:
    """Describe an unquoted scalar that is valid YAML but would never match, or return None."""
    if (key := _get_key(location)) in _VERBATIM_KEYS:
        return None
    # In `args` and `claims`, text can validly start with «Arabic quotes» or an ‘ayn.
    is_data = "args" in location or "claims" in location
    if text.startswith(_CURLY_QUOTES) and not (is_data and text[0] + text[-1] not in _QUOTE_PAIRS):
        return (
            f"{text[0]} is a curly quote, which YAML keeps as part of the text. Use straight ones."
        )
    if key == "tool" and is_folded:
        return "write several names as a list: start each line with '- '"
    if key == "tool" and (_INVALID_TOOL_NAME.search(text) or not _has_standard_forms(text)):
        return f"{text!a} does not look like a tool's name. {_QUOTING_HINT}"
    if key == "enum" and in_flow_sequence and "\u060c" in text:
        return f"an Arabic comma does not separate values; use ','. {_QUOTING_HINT}"
    # Outside `not`, a number parsed as a string only refuses calls, and may be intended.
    if key in ("enum", "const") and "not" in location and text.isdecimal() and not text.isascii():
        return f"{text} is text; write a number in digits 0-9. {_QUOTING_HINT}"
    return None


def _get_key(location: Location) -> str | None:
    return next((part for part in reversed(location) if isinstance(part, str)), None)


def _has_standard_forms(text: str) -> bool:
    """Return False for compatibility forms: full-width letters, or shaped Arabic from a PDF."""
    compatible, composed = unicodedata.normalize("NFKC", text), unicodedata.normalize("NFC", text)
    return compatible == composed or bool(describe_invisible_character(text))


def diagnose_hidden_character(
    text: str, location: Location, characters_by_line: list[set[str]]
) -> str | None:
    """Describe an invisible character in `text`, or return None.

    One that is absent from `characters_by_line` was written as an escape, so it is intended.
    """
    if {"rules", "limits", "vars"}.isdisjoint(location[:2]) or _get_key(location) in _VERBATIM_KEYS:
        return None
    chars = set(text) - {"\t", "\u200d"}  # U+200D joins emoji
    if "args" in location:
        chars = {char for char in chars - _ARABIC_SIGNS if unicodedata.category(char) != "Zs"}
    unescaped = {char for line in characters_by_line for char in chars & line}
    hint = "Remove it, or write it as an escape in double quotes."
    description = describe_invisible_character("".join(sorted(unescaped)))
    return description and f"{description} {hint}"


def diagnose_json_error(error: json.JSONDecodeError) -> str:
    """Return the message of `error`, with a hint if the cause is a common one."""
    excerpt = error.doc[error.pos : error.pos + 5]
    cause = next(
        (hint for prefixes, hint in _JSON_HINTS.items() if excerpt.startswith(prefixes)), None
    )
    if excerpt.startswith(("]", "}")) and error.doc[: error.pos].rstrip().endswith(","):
        cause = "JSON allows no comma after the last item."
    elif excerpt[:1].isdecimal() and not excerpt[:1].isascii():
        cause = "Write a number in digits 0-9."
    cause = cause or describe_invisible_character(excerpt[:1]) or ""
    return f"{error.msg.removesuffix(' at')}. {cause}".rstrip()
