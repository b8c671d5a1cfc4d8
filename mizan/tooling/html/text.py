"""Escapes model and tool text as HTML, and reveals invisible and confusable characters."""

import json
import re
from typing import Any

from markupsafe import Markup, escape

from mizan.core.catalog.translation import translate_to_segments

# Characters that pass `str.isprintable` but have no visible glyph.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# Next to a right-to-left letter, the digit groups of an account number display in reverse order.
_DIGIT_GROUPS = re.compile(r"((?<!\d)\d++(?:[^\w\n]{1,3}+\d++)++)")
_WORD = re.compile(r"(\w+)")
_LATIN, _CONFUSABLE = re.compile("[a-zA-Z]"), re.compile("([\u0370-\u058f])")
_INLINE_CODE = re.compile(r"(?<=`)([\w.][\w. -]*)(?=`)", re.ASCII)
_MAX_HEX_DIGITS = 1000


class _NumberLiteral(str):
    """A JSON number with its source spelling preserved."""


def _render_char(char: str) -> str:
    if char.isprintable() and not _INVISIBLE.match(char):
        return char
    name = {"\n": "↵", "\t": "⇥"}.get(char, f"U+{ord(char):04X}")
    return f'<span class="unseen">{name}</span>' + "<br>" * (char == "\n")


def _escape_text(value: object) -> str:
    text = str(escape(str(value)))
    return (
        text
        if text.isprintable() and not _INVISIBLE.search(text)
        else "".join(map(_render_char, text))
    )


def _render_word(word: str) -> str:
    """Escape `word`, marking Greek, Cyrillic and Armenian letters if it also has Latin ones."""
    if not _LATIN.search(word):
        return _escape_text(word)
    return _CONFUSABLE.sub(
        lambda match: f'<span class="unseen">{match[0]} U+{ord(match[0]):04X}</span>',
        _escape_text(word),
    )


def _render_string(text: str) -> str:
    if text.isascii():
        return _escape_text(text)
    return "".join(
        f'<bdo dir="ltr">{_escape_text(part)}</bdo>'
        if index % 2
        else "".join(map(_render_word, _WORD.split(part)))
        for index, part in enumerate(_DIGIT_GROUPS.split(text))
    )


def render_isolated(value: object) -> Markup:
    """Escape `value` and isolate its text direction from the surrounding text."""
    return Markup(f"<bdi>{_escape_text(value)}</bdi>")


def render_message(message: object, language: str) -> Markup:
    """Translate and escape `message`, isolating the direction of each untranslated part."""
    segments = translate_to_segments(str(message), language)
    if not any(segment.is_translated for segment in segments):
        return render_isolated(message)
    html = "".join(
        _INLINE_CODE.sub(r"<bdi>\1</bdi>", _escape_text(text))
        if is_translated
        else render_isolated(text)
        for text, is_translated in segments
    )
    return Markup(f'<bdi dir="rtl">{html}</bdi>')


def render_multiline(text: str) -> Markup:
    """Escape `text`, leaving its line breaks unmarked."""
    return Markup("\n".join(map(_escape_text, text.split("\n"))))


def render_json(encoded: bytes) -> Markup:
    """Render JSON with each key and value isolated, so right-to-left text cannot reorder them."""
    return Markup(
        _render_value(json.loads(encoded, parse_float=_NumberLiteral, parse_int=_NumberLiteral))
    )


def _render_value(value: Any) -> str:
    if isinstance(value, dict) and value.get("$mizan") == "int" and len(value) == 2:
        digits = str(value.get("value"))
        if re.fullmatch(f"-?0x[0-9a-f]{{1,{_MAX_HEX_DIGITS}}}", digits):
            value = _NumberLiteral(int(digits, 16))
    if isinstance(value, dict) and value:
        rows = [
            f"<dt>{render_isolated(key)}</dt><dd>{_render_value(item)}</dd>"
            for key, item in value.items()
        ]
        return f'<dl class="data">{"".join(rows)}</dl>'
    if isinstance(value, list) and value:
        items = [f"<li>{_render_value(item)}</li>" for item in value]
        return f'<ol class="data">{"".join(items)}</ol>'
    if type(value) is str:
        return f'<bdi class="string">{_render_string(value)}</bdi>'
    literal = value if isinstance(value, _NumberLiteral) else json.dumps(value)
    return f'<code dir="ltr">{literal}</code>'
