"""Segments a word into clitics, inflection and a stem. Costs are approximate negative log-odds."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

NOUN, PERFECT, IMPERFECT, IMPERATIVE = "npic"


class Segmentation(NamedTuple):
    kind: str
    person: str
    """An imperfect verb's prefix."""
    stem: str
    ending: str
    pronoun: str
    cost: float

    @property
    def core(self) -> str:
        """The word without its clitics."""
        return self.person + self.stem + self.ending


def _parse_costs(pairs: str) -> dict[str, float]:
    """Parse space-separated `text:cost` pairs."""
    return {text: float(cost) for text, cost in (pair.split(":") for pair in pairs.split())}


def _combine_slots(*slots: str) -> dict[str, float]:
    combinations = product(*(_parse_costs(slot).items() for slot in slots))
    return {
        "".join(text for text, _ in combination): sum(cost for _, cost in combination)
        for combination in combinations
    }


_INITIAL_SLOTS = ":0 أ:2.4 ء:3", ":0 و:1.1 ف:1.7"
_DEFINITE = _combine_slots(*_INITIAL_SLOTS, "ال:-0.8 بال:-0.5 كال:0 لل:-0.5")
_PROCLITICS = {
    NOUN: _combine_slots(*_INITIAL_SLOTS, ":0 ب:1.2 ل:1.3 ك:2") | _DEFINITE,
    PERFECT: _combine_slots(*_INITIAL_SLOTS, ":0 ل:2.6"),
    IMPERFECT: _combine_slots(*_INITIAL_SLOTS, ":0 س:0.7 ل:1.1"),
    IMPERATIVE: _combine_slots(":0 و:1.1 ف:1.5"),
}
_PERSONS = {IMPERFECT: _parse_costs("ي:0.1 ت:0.7 ن:1.5 أ:1.5 ا:2")}
_ENDINGS = {
    NOUN: _parse_costs(
        ":0 ة:0 ات:0.2 ي:0.6 ية:0.4 يات:0.6 ين:0.7 ون:0.8 ان:1.2 ا:1.1 يا:1.3 يين:0.5 يون:0.6 "
        "تان:0.8 تين:0.7 يتان:1 يتين:1 يان:1.6 وي:2 وية:1.8 و:2.6 تا:2.2 تي:2 يي:2.6 يو:2.6"
    ),
    PERFECT: _parse_costs(":0 ت:0.5 وا:0.3 نا:1 ا:1.7 تا:1.6 تم:1.2 تما:1.2 تن:1.8 ن:2.2"),
    IMPERFECT: _parse_costs(":0 ون:0.2 وا:0.4 ان:1.1 ين:1.2 ن:2 ا:1.9 ي:2"),
    IMPERATIVE: _parse_costs(":0 ي:1 وا:0.5 ا:1.8 ن:2"),
}
_ENDINGS_BEFORE_PRONOUN = {
    NOUN: {"ت": "ة", "يت": "ية", "تي": "تين", "تا": "تان", "يتي": "يتين", "يتا": "يتان"},
    PERFECT: {"و": "وا", "تمو": "تم"},
    IMPERFECT: {"و": "وا"},
    IMPERATIVE: {"و": "وا"},
}
_SHARED_PRONOUNS = "ه:0.9 ها:0.6 هم:0.7 هما:0.7 هن:1.2 ك:1.4 كم:0.9 كما:0.9 كن:1.4 نا:1"
_NOUN_PRONOUNS = _parse_costs(f":0 ي:1.3 {_SHARED_PRONOUNS}")
_VERB_PRONOUNS = _parse_costs(f":0 ني:1 {_SHARED_PRONOUNS}")


def _build_suffixes(kind: str) -> dict[str, list[tuple[str, str, float]]]:
    suffixes: dict[str, list[tuple[str, str, float]]] = {}
    for pronoun, pronoun_cost in (_NOUN_PRONOUNS if kind == NOUN else _VERB_PRONOUNS).items():
        spellings = {ending: ending for ending in _ENDINGS[kind]}
        if pronoun:
            spellings = {s: e for s, e in spellings.items() if not s.endswith(("ة", "ين", "ان"))}
            spellings |= _ENDINGS_BEFORE_PRONOUN[kind]
        for spelling, ending in spellings.items():
            cost = pronoun_cost + _ENDINGS[kind][ending]
            suffixes.setdefault(spelling + pronoun, []).append((ending, pronoun, cost))
            if spelling.endswith("ة"):  # often typed as ه
                suffixes.setdefault(f"{spelling[:-1]}ه", []).append((ending, pronoun, cost + 1.3))
    return suffixes


_SUFFIXES = {kind: _build_suffixes(kind) for kind in _ENDINGS}
_MAX_PREFIX_LENGTH, _MAX_SUFFIX_LENGTH = 5, 7


def segment_word(word: str) -> Iterator[Segmentation]:
    for kind, person, rest, is_definite, prefix_cost in _iter_prefix_splits(word):
        for end in range(max(2, len(rest) - _MAX_SUFFIX_LENGTH), len(rest) + 1):
            for ending, pronoun, cost in _SUFFIXES[kind].get(rest[end:], ()):
                if not (pronoun and is_definite):
                    yield Segmentation(
                        kind, person, rest[:end], ending, pronoun, prefix_cost + cost
                    )


def _iter_prefix_splits(word: str) -> Iterator[tuple[str, str, str, bool, float]]:
    for start in range(min(_MAX_PREFIX_LENGTH + 1, len(word) - 1)):
        clitics, rest = word[:start], word[start:]
        for kind, costs in _PROCLITICS.items():
            if (cost := costs.get(clitics)) is None:
                continue
            if kind != IMPERFECT:
                yield kind, "", rest, clitics in _DEFINITE, cost
                if clitics.endswith("لل"):  # للجنة may be for اللجنة
                    yield kind, "", f"ل{rest}", True, cost + 1
            elif rest[0] in _PERSONS[kind]:
                yield kind, rest[0], rest[1:], False, cost + _PERSONS[kind][rest[0]]
