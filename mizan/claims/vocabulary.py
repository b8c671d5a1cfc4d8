"""Loads vocabulary.toml and inflects its words as they appear in replies and tool names."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from mizan.language.spelling import normalize

_DATA = tomllib.loads(Path(__file__).with_name("vocabulary.toml").read_text(encoding="utf-8"))
_IRREGULAR = [pair.split(":") for pair in _DATA["english"]["irregular"].split()]
_WORD = re.compile(r"[^\W\d_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ARABIC_NOUN = re.compile("[وف]?(?:لل|[بلك]?ال)?(.{2,}?)(?:كم|ها|هم|نا|ك|ي)?")


def _iter_entries(key: str) -> Iterator[tuple[str, str]]:
    for action_type, entry in _DATA["deeds"].items():
        yield from (
            (normalize(word).replace("_", " "), action_type) for word in entry.get(key, "").split()
        )


def build_past_forms(verb: str) -> list[str]:
    """Return candidate past forms of `verb`. Those that are not real words are harmless."""
    head, space, particle = verb.partition(" ")
    forms = [past for base_form, past in _IRREGULAR if base_form == head] or [
        f"{head.removesuffix('e')}ed",
        f"{head}{head[-1]}ed",
        f"{head[:-1]}ied",
    ]
    return [form + space + particle for form in forms]


VERBS = dict(_iter_entries("verbs"))
PAST_FORMS = {past: verb for verb in VERBS for past in build_past_forms(verb)}
"""Maps each past form to its base form."""
NOUNS = dict(_iter_entries("nouns"))
ARABIC_ACTION_NOUNS, ARABIC_PAST_STEMS, ARABIC_COMPLETED_FORMS = (
    dict(_iter_entries(key)) for key in ("acts", "pasts", "done")
)
RELATED_ACTIONS = {
    action_type: frozenset(entry.get("also", "").split())
    for action_type, entry in _DATA["deeds"].items()
}
STATE_ACTIONS = frozenset(
    action_type for action_type, entry in _DATA["deeds"].items() if entry.get("state")
)

ENTITY_PARTS = {container: frozenset(parts.split()) for container, parts in _DATA["wholes"].items()}

_ENTITIES_BY_WORD: dict[str, set[str]] = {}
for _kind, _words in _DATA["things"].items():
    for _word in normalize(_words).split():
        _ENTITIES_BY_WORD.setdefault(_word, set()).add(_kind)


def split_words(text: str) -> list[str]:
    """Split prose, or an identifier such as `cancelOrder`, into normalized words."""
    return _WORD.findall(normalize(_CAMEL_CASE_BOUNDARY.sub(" ", text)))


@lru_cache(20_000)
def get_noun_stems(word: str) -> tuple[str, ...]:
    """Return `word` and its candidate stems, without plural endings or clitics."""
    if word.isascii():
        return word, word.removesuffix("s"), word.removesuffix("es")
    match = _ARABIC_NOUN.fullmatch(word)
    stem = match[1] if match else word
    forms = word, stem, stem.removeprefix("ب"), stem.removeprefix("ل"), word.removeprefix("و")
    return (*forms, *(re.sub("ا?ت$", "ه", form) for form in forms), stem.removesuffix("ات"))


def find_entities(words: Iterable[str]) -> set[str]:
    return {
        kind
        for word in words
        for form in get_noun_stems(word)
        for kind in _ENTITIES_BY_WORD.get(form, ())
    }


def get_noun_action(word: str) -> str | None:
    """Return the action type that a noun such as "cancellation" or الإلغاء names."""
    return next(
        filter(
            None,
            (NOUNS.get(form) or ARABIC_ACTION_NOUNS.get(form) for form in get_noun_stems(word)),
        ),
        None,
    )


def get_action_type(word: str) -> str | None:
    """Return the action type that `word` names, as a verb or a noun."""
    if not word.isascii():
        return (
            get_noun_action(word)
            or ARABIC_COMPLETED_FORMS.get(word)
            or _get_arabic_verb_action(word)
        )
    forms = (
        PAST_FORMS.get(word, word),
        *get_noun_stems(word),
        *((word[:-3], f"{word[:-3]}e") * word.endswith("ing")),
    )
    return next(filter(None, map(VERBS.get, forms)), None) or get_noun_action(word)


def _get_arabic_verb_action(word: str) -> str | None:
    stems = (word, word[1:], f"ا{word[1:]}", word.removesuffix("ت"), f"{word}ي")
    return next(filter(None, map(ARABIC_PAST_STEMS.get, stems)), None)
