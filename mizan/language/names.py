"""Well-known place names, personal names and day words, in Arabic and Latin letters."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from mizan.language.models import read_data_lines
from mizan.language.spelling import normalize

_ARTICLE = re.compile(r"\b(?:[ae]l|a[rdsnzt]|ash)[- ]")
_NOT_A_LETTER = re.compile(r"[^a-z ]")
_DOUBLED = re.compile(r"([^aeiou])\1")
_ABD_PREFIX = re.compile("abd(?:[uea]l|$)")
_NAME_PARTICLES = ("bin", "ibn", "bint", "abu", "um", "al", "el")
_PLACE_TYPES = ("city", "airport", "international", "province", "region", "governorate")
_MAX_NAME_LENGTH = 80


class _Names(NamedTuple):
    arabic: dict[str, list[str]]
    """Arabic spellings by the key of the Latin spelling."""
    native: set[str]
    """The keys of names of Arabic origin."""
    proper: set[str]


def _build_key(latin: str) -> str:
    normalized = _ARTICLE.sub("", unicodedata.normalize("NFKD", latin).lower()).replace("-", " ")
    return " ".join(_DOUBLED.sub(r"\1", _NOT_A_LETTER.sub("", normalized)).split())


@cache
def _load_names() -> _Names:
    names = _Names({}, set(), set())
    for line in read_data_lines("names.txt"):
        kind, _, entries = line.partition(": ")
        for arabic, _, latin in (entry.partition("=") for entry in entries.split("; ")):
            for key in map(_build_key, latin.split(",")):
                names.arabic.setdefault(key, []).extend(arabic.split(","))
                if kind == "arabic":
                    names.native.add(key)
            if kind != "word":
                names.proper.update(map(normalize, arabic.split(",")))
    return names


def get_arabic_spellings(latin: str) -> list[str]:
    """Return the Arabic spellings of the name `latin`, most common first."""
    return _load_names().arabic.get(_build_key(latin), []) if len(latin) <= _MAX_NAME_LENGTH else []


def is_arabic_name(latin: str) -> bool:
    """Return whether all of `latin` is a romanized Arabic name, like `Riyadh` or `Omar Hassan`."""
    if len(latin) > _MAX_NAME_LENGTH:
        return False
    native, key = _load_names().native, _build_key(latin.partition(",")[0])
    words = [word for word in key.split() if word not in _NAME_PARTICLES + _PLACE_TYPES]
    known = [word in native or bool(_ABD_PREFIX.match(word)) for word in words]
    has_particle = _ARTICLE.search(latin.lower()) is not None or not set(
        _NAME_PARTICLES
    ).isdisjoint(key.split())
    return key in native or (bool(known) and (all(known) or (known[0] and has_particle)))


def is_name(arabic: str) -> bool:
    return normalize(arabic) in _load_names().proper
