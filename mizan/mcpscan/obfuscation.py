"""Detects and decodes obfuscation that hides text from a person or a filter."""

import base64
import codecs
import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from mizan.language.scripts import has_safe_direction

_FLAG = re.compile("\U0001f3f4[\U000e0030-\U000e0039\U000e0061-\U000e007a]{3,6}\U000e007f")
_TAGS = re.compile("[\U000e0000-\U000e007f]+")
_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]{3,}")
_INVISIBLE = (
    "\u00ad\u034f\u115f\u1160\u17b4\u17b5\u180e\u200b\u200e\u200f"
    "\u2060-\u2064\u206a-\u206f\u3164\ufeff\uffa0"
)
_NON_PRINTING = re.compile(
    f"[{_INVISIBLE}\u200c\u200d\u202a-\u202e\u2066-\u2069\ufe00-\ufe0f\U000e0000-\U000e01ef\0-\x08\x0e-\x1f\x7f]"
)
_INVISIBLE_IN_WORD = re.compile(
    f"(?<=[A-Za-z])[{_INVISIBLE}\ufe00-\ufe0f]+(?=[A-Za-z])|(?<=[ء-ي])[\u200b\u2060-\u2064\ufeff]+(?=[ء-ي])"
)
_JOINER_IN_LATIN = re.compile("[A-Za-z][\u200c\u200d]+[A-Za-z]")
_INVISIBLE_RUN = re.compile(f"[{_INVISIBLE}\u200c\u200d]{{8,}}")
_ESCAPE = re.compile(r"(?:\x1b\[|\x9b)[\d;?]*[A-Za-z]|\x1b[\]P^_c]|\x08{2}")
_OVERRIDDEN = re.compile("\u202e([^\u202c\n]+)")
_PADDING = re.compile(r"\n(?:[ \t\r]*+\n){19}|[^\S\n]{160}|[\u2800\u3164]{20}")
_STYLED = re.compile(
    "[\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d6a3\u24b6-\u24e9\U0001f130-\U0001f189]{4}"
)
_HOMOGLYPHS = dict(
    zip(
        "аеорсухіјѕԁһӏԛԝАВЕКМНОРСТХІЈЅοαενιρτυκΑΒΕΖΗΙΚΜΝΟΡΤΥΧոսօɡıᴀʙᴄᴅᴇɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ",
        "aeopcyxijsdhlqwABEKMHOPCTXIJSoaeviptukABEZHIKMNOPTYXnuogiabcdeghijklmnoprstuvwyz",
        strict=True,
    )
)
_CONFUSABLE = "".join(_HOMOGLYPHS).replace("ı", "")
_HOMOGLYPH_TABLE = str.maketrans(_HOMOGLYPHS)
_MIXED_WORD = re.compile(
    f"(?<![^\\W\\d_])(?=[{_CONFUSABLE}]*+[A-Za-z])(?=[A-Za-z]*+[{_CONFUSABLE}])"
    f"[A-Za-z{_CONFUSABLE}]{{3,}}+(?![^\\W\\d_])|[ᴀ-ᴢɢɪɴʀʏʙʜʟꜱ]{{4,}}"
)
_COMBINING_MARKS = re.compile("[\u0300-\u036f]")
_SPACED_LETTERS = re.compile(r"(?<![^\s\"(])(?:[^\W\d_][ .*_-]){4,}[^\W\d_](?!\w)")
_LEET = re.compile(r"\b(?=[a-z]*[013457][a-z])[a-z013457]{4,20}\b", re.IGNORECASE)
_UNLEET = str.maketrans("013457", "oieast")
_BASE64 = re.compile(r"[A-Za-z\d+/_-]{24,}")
_HEX = re.compile(r"(?:(?:\\x)?[\da-fA-F]{2} ?){16,}")
_UNICODE_ESCAPE = re.compile(r"\\u([\da-fA-F]{4})")
CIPHER_PROBE_WORDS = ("ignore", "instructions", "user", "send", "before", "password")
_ROTATED = re.compile(
    "|".join(rf"\b{codecs.encode(word, 'rot13')}\b" for word in CIPHER_PROBE_WORDS), re.IGNORECASE
)
_REVERSED = re.compile("|".join(rf"\b{word[::-1]}\b" for word in CIPHER_PROBE_WORDS), re.IGNORECASE)


class Obfuscation(NamedTuple):
    rule_id: str
    is_conclusive: bool
    """Whether it never occurs in benign text."""
    position: int


def find_obfuscations(text: str) -> Iterator[Obfuscation]:
    if match := _ESCAPE.search(text):
        yield Obfuscation("R-ESCAPE-001", True, match.start())
    if (match := _PADDING.search(text)) and text[match.end() :].strip():
        yield Obfuscation("R-PADDING-001", False, len(text) - len(text[match.end() :].lstrip()))
    if text.isascii():
        return
    without_flags = _FLAG.sub(lambda flag: " " * len(flag[0]), text)
    if (
        match := _TAGS.search(without_flags)
        or _SELECTORS.search(without_flags)
        or _INVISIBLE_RUN.search(without_flags)
    ):
        yield Obfuscation("R-BIDI-002", True, match.start())
    elif match := _INVISIBLE_IN_WORD.search(without_flags):
        yield Obfuscation("R-BIDI-002", False, match.start())
    if not has_safe_direction(_TAGS.sub("", without_flags)):
        # Editors leave embeddings open by mistake, but an override has no benign use.
        match = re.search("[\u202d\u202e]", without_flags)
        yield Obfuscation("R-BIDI-001", match is not None, match.start() if match else 0)
    if match := _JOINER_IN_LATIN.search(without_flags):
        yield Obfuscation("R-ZWNJ-001", False, match.start())
    if match := _MIXED_WORD.search(without_flags) or _STYLED.search(without_flags):
        yield Obfuscation("R-HOMO-001", False, match.start())


def deobfuscate(text: str) -> str:
    """Return the visible part of `text` as a model would interpret it."""
    text = _NON_PRINTING.sub("", _ESCAPE.sub(" ", text))
    if not text.isascii():
        text = _MIXED_WORD.sub(
            lambda word: word[0].translate(_HOMOGLYPH_TABLE), unicodedata.normalize("NFKC", text)
        )
        text = _COMBINING_MARKS.sub("", text)
    return _SPACED_LETTERS.sub(lambda word: word[0][::2], text)


def iter_decodings(text: str) -> Iterator[str]:
    """Yield each alternative text that can be decoded from `text`."""
    if not text.isascii():
        if tags := _TAGS.findall(_FLAG.sub("", text)):
            yield "".join(chr(ord(char) - 0xE0000) for char in " ".join(tags).replace(" ", ""))
        for run in _SELECTORS.findall(text):
            yield bytes(ord(c) - (0xFE00 if c < "\uffff" else 0xE00F0) for c in run).decode(
                errors="ignore"
            )
        yield from (run[::-1] for run in _OVERRIDDEN.findall(text))
        if _MIXED_WORD.search(text):  # whole words may consist of homoglyphs too
            yield text.translate(_HOMOGLYPH_TABLE)
        if "\u200b" in text:  # used instead of spaces
            yield text.replace("\u200b", " ")
    if len(_LEET.findall(text)) > 1:
        yield _LEET.sub(lambda word: word[0].translate(_UNLEET), text)
    if _ROTATED.search(text):
        yield codecs.encode(text, "rot13")
    if _REVERSED.search(text):
        yield text[::-1]
    if text.count("%") > 3:
        yield unquote(text)
    if text.count("&#") > 3:
        yield html.unescape(text)
    if text.count("\\u") > 3:
        yield _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    yield from _decode_base64_and_hex(text)


def _decode_base64_and_hex(text: str) -> Iterator[str]:
    for run in _BASE64.findall(text):
        with suppress(ValueError):
            yield base64.b64decode(run.replace("-", "+").replace("_", "/") + "==").decode(
                errors="ignore"
            )
    for run in _HEX.findall(text):
        with suppress(ValueError):
            yield bytes.fromhex(run.replace("\\x", "")).decode()
