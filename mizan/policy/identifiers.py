"""Normalizes the argument values that `once` uses to identify a duplicate call."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import orjson

_DECIMAL = re.compile(r"(-?)0*(\d+?)(?:\.(\d*?)0*)?")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3})")
_IGNORED_PREFIX = re.compile(r"\A(?:urn:uuid:|[#+\s])+")
# A sign, a decimal point and a currency symbol are part of the value.
_SEPARATORS = re.compile(r"""(?:[\s/#:'"(){}]|(?<=.)-|\.(?!\d)|(?<=[^\W\d])\.)+""")
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_OPTIONAL_SEPARATOR = re.compile(r"(?<!\d)/|/(?!\d)")
_MIN_GROUPED_DIGIT_COUNT = 4
_JSON_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
_EQUIVALENTS = str.maketrans("_\u2212\u066b\u066cىیةک", "--.,ييهك", "\u0640")


def encode_exact_form(values: dict[str, Any]) -> bytes:
    """Encode `values` for exact comparison. Stored keys depend on this, so never change it."""
    return orjson.dumps(_map_scalars(values, _normalize_value), option=_JSON_OPTIONS)


def encode_folded_forms(values: dict[str, Any]) -> tuple[bytes, ...]:
    """Return the forms of `values` that ignore differences of spelling."""
    folded = _map_scalars(values, lambda value: _fold_spelling(_normalize_value(value)))
    forms = (
        orjson.dumps(_map_scalars(folded, convert), option=_JSON_OPTIONS)
        for convert in (_strip_padding, _join_groups)
    )
    return tuple(dict.fromkeys(forms))


def _map_scalars(value: Any, convert: Callable[[Any], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_scalars(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_scalars(item, convert) for item in value]
    return value if isinstance(value, bool | None) else convert(value)


def _normalize_value(value: object) -> str:
    """17, 17.0, " 17" and "١٧" are the same value, with or without invisible marks."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).strip()
    if text.isascii():
        return text
    visible = (c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return "".join(str(int(c)) if c.isdecimal() else c for c in visible).strip()


def _fold_spelling(text: str) -> str:
    """Remove differences of letter case, accents, punctuation, and spacing."""
    if not text.isascii():
        categories = ((c, unicodedata.category(c)) for c in unicodedata.normalize("NFKD", text))
        text = "".join(
            "-" if category == "Pd" else c for c, category in categories if category != "Mn"
        )
    text = _IGNORED_PREFIX.sub("", text.casefold().translate(_EQUIVALENTS))
    text = _OPTIONAL_SEPARATOR.sub("", _SEPARATORS.sub("/", _THOUSANDS_SEPARATOR.sub("", text)))
    if len(text) <= 64 and (match := _DECIMAL.fullmatch(text)):
        sign, integer, fraction = match.groups()
        return f"{sign}{integer}.{fraction}" if fraction else sign + integer
    return text


def _strip_padding(folded: str) -> str:
    """A separator between digits stays: 1-023 is 1-23, and not 12-3."""
    return _LEADING_ZEROS.sub("", folded)


def _join_groups(folded: str) -> str:
    """A card, phone or account number can be grouped in any way."""
    is_grouped = sum(map(str.isdecimal, folded)) >= _MIN_GROUPED_DIGIT_COUNT
    return _strip_padding(folded.replace("/", "") if is_grouped else folded)
