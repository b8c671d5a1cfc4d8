"""Matches the concepts of concepts.toml in text, in one pass for all languages."""

import re
import tomllib
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from ahocorasick_rs import AhoCorasick

from mizan.language.spelling import normalize

_SUBSTRING_LANGUAGES = ("ar", "tr", "fa", "he", "zh")
_CLITICS = [f" {a}{b}" for a in ("", "و", "ف") for b in ("", "ال", "ب", "بال", "ل", "لل", "ت", "ي")]
_NOT_A_WORD = re.compile(r"[^\w']+|_+|'(?!\w)|(?<!\w)'")


def pad_words(text: str) -> str:
    """Return the normalized words of `text`, each surrounded by spaces."""
    return f" {' '.join(_NOT_A_WORD.sub(' ', normalize(text).replace('’', chr(39))).split())} "


def _expand_entry(entry: str, language: str) -> Iterator[str]:
    # Only the last word can end in a wildcard, so earlier ones expand to common endings.
    *heads, last = (word.split("|") for word in entry.split())
    endings = (
        "",
        "s",
        "e",
        "es",
        "en",
        "a",
        "as",
        "o",
        "i",
        "é",
        "ion",
        "ät",
        "ad",
        "à",
        "ой",
        "го",
        "их",
    )
    heads = [
        [
            w
            for variant in head
            for w in ([variant[:-1] + e for e in endings] if "*" in variant else [variant])
        ]
        for head in heads
    ]
    for words in product(*heads, last):
        inner = pad_words(" ".join(words))[1:-1]
        if language in _SUBSTRING_LANGUAGES:
            prefixes = _CLITICS if language == "ar" else ("",)
            yield from (prefix + inner + " " * entry.endswith(" ") for prefix in prefixes)
        else:
            yield f" {inner}" + " " * (not words[-1].endswith("*"))


def _load_entries() -> dict[str, list[tuple[str, str]]]:
    patterns: dict[str, list[tuple[str, str]]] = {}
    data = tomllib.loads(Path(__file__).with_name("concepts.toml").read_text(encoding="utf-8"))
    for concept, languages in data.items():
        for language, entries in languages.items():
            for entry in entries.split(", "):
                for spelling in _expand_entry(entry, language):
                    patterns.setdefault(spelling, []).append((concept, language))
    return patterns


_ENTRIES = _load_entries()
_CONCEPTS_BY_PATTERN = list(_ENTRIES.values())
_AUTOMATON = AhoCorasick(list(_ENTRIES))


def get_concept_spellings(*concepts: str) -> list[str]:
    return [
        spelling for spelling, matches in _ENTRIES.items() if any(c in concepts for c, _ in matches)
    ]


def find_concepts(words: str) -> tuple[dict[str, int], dict[str, str]]:
    """Return each concept's first offset and its language. `words` comes from `pad_words`."""
    positions: dict[str, int] = {}
    languages: dict[str, str] = {}
    for index, start, _ in _AUTOMATON.find_matches_as_indexes(words, overlapping=True):
        for concept, language in _CONCEPTS_BY_PATTERN[index]:
            if concept not in positions:
                positions[concept], languages[concept] = start, language
    return positions, languages
