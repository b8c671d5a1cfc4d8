"""Infers from a tool's name how to interpret its results."""

import re
from functools import lru_cache
from typing import NamedTuple

from mizan.core.word_sets import build_word_set

RUNNING_STATUSES = build_word_set("running in_progress processing")

_NAME_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])")
_LOOKUP_VERBS = build_word_set(
    "get list read search find lookup look fetch query show view describe retrieve load browse "
    "grep glob cat tail head inspect count summarize summarise translate"
)
_LOOKUP_NOUNS = build_word_set("status state details info history log logs")
_PREDICATE_VERBS = build_word_set("is has can should check exists contains detect")
_CHANGE_WORDS = build_word_set(
    "and or set update change write edit create add delete clear send funds sale"
)
_START_VERBS = build_word_set("start restart resume launch")
_IRREGULAR_PARTICIPLES = {"send": "sent", "pay": "paid", "write": "written", "buy": "bought"}


class ToolTraits(NamedTuple):
    is_lookup: bool
    is_predicate: bool
    expected_statuses: frozenset[str]
    """Statuses that mean success for this tool, as `rejected` does for `reject_claim`."""
    participles: frozenset[str]
    """Boolean fields that report whether the tool acted, as `refunded` does for `refund`."""


@lru_cache(4096)
def get_traits(tool: str) -> ToolTraits:
    words = [word.lower() for word in _NAME_WORD.findall(tool[-200:].rpartition("__")[2])]
    has_lookup_verb = not _LOOKUP_VERBS.isdisjoint(words[:2] + words[-1:])
    is_lookup = has_lookup_verb or not _LOOKUP_NOUNS.isdisjoint(words[-1:])
    is_lookup = is_lookup and _CHANGE_WORDS.isdisjoint(words) and words[:1] != ["post"]
    participles = frozenset(form for word in words for form in _build_participles(word))
    expected = participles if _START_VERBS.isdisjoint(words) else participles | RUNNING_STATUSES
    is_predicate = is_lookup or not _PREDICATE_VERBS.isdisjoint(words)
    # `get_or_create` succeeds whichever of its verbs applied.
    return ToolTraits(
        is_lookup, is_predicate, expected, frozenset() if "or" in words else participles
    )


def _build_participles(verb: str) -> tuple[str, ...]:
    if verb in _IRREGULAR_PARTICIPLES:
        return (_IRREGULAR_PARTICIPLES[verb],)
    return f"{verb}d", f"{verb}ed", f"{verb}{verb[-1]}ed", f"{verb.removesuffix('y')}ied"
