"""Resolves pronouns and placeholders."""

import re
from collections.abc import Iterator, Mapping

from mizan.language.morphology import get_pronoun_suffix
from mizan.language.spelling import normalize
from mizan.prompt.trace import Edit
from mizan.prompt.words import Prose, Word, iter_clitic_variants, split_phrase

_PLACEHOLDER = re.compile(
    r"\{\{ ?([\w.-]{1,64}) ?\}\}|\$?\{([\w.-]{1,64})\}|<([\w.-]{1,64})>"
    r"|(?<![\w@/])@(\w{1,64})\b(?!\.\w)"
)
_CLOSING_TAG = re.compile(r"</([\w.-]{1,64})>")
_PRONOUN_SUFFIXES = {"هو": "ه", "هي": "ها"} | {
    pronoun: pronoun for pronoun in ("ه", "ها", "هما", "هم", "هن")
}
_INTERROGATIVES = ("ما", "وما", "كم", "ايش", "وش", "شو")
_PREPOSITION = re.compile("[وف]?(?:ل|ب|من|عن|علي|الي|في|معا?|عند|لدي|ايا|ويا)(هما|ها|هم|هن|ه)")


def fill_placeholders(prose: Prose, defaults: Mapping[str, object]) -> Iterator[Edit]:
    if not defaults:
        return
    values = {normalize(str(name)).strip("<>{}@$ "): value for name, value in defaults.items()}
    closed_tags = set(_CLOSING_TAG.findall(prose.text))
    for match in _PLACEHOLDER.finditer(prose.outside_code):
        name = match[match.lastindex or 0]
        is_tag = match[0][0] == "<" and name in closed_tags
        value = defaults.get(name, values.get(normalize(name)))
        if value is not None and not is_tag:
            yield Edit("restore", "default", match.start(), match[0], str(value))


def annotate_referents(prose: Prose, referents: Mapping[str, object]) -> Iterator[Edit]:
    by_first_word: dict[str, list[tuple[tuple[str, ...], str]]] = {}
    by_suffix = {}
    for name, value in referents.items():
        if (words := split_phrase(str(name))) and value is not None:
            by_first_word.setdefault(words[0], []).append((words[1:], str(value)))
            if len(words) == 1 and words[0] in _PRONOUN_SUFFIXES:
                by_suffix[_PRONOUN_SUFFIXES[words[0]]] = str(value)
    for choices in by_first_word.values():
        choices.sort(key=lambda choice: -len(choice[0]))
    consumed_end = 0
    for index, word in enumerate(prose.words if by_first_word else ()):
        is_copula = (
            index
            and word.normalized in _PRONOUN_SUFFIXES
            and prose.words[index - 1].normalized in _INTERROGATIVES
        )
        if word.start < consumed_end or is_copula:
            continue
        choices = [
            choice
            for form in iter_clitic_variants(word.normalized)
            for choice in by_first_word.get(form, ())
        ]
        if by_suffix and (pronoun := _get_attached_pronoun(prose, word)) in by_suffix:
            choices.append(((), by_suffix[pronoun]))
        for rest, value in choices:
            following = prose.words[index + 1 : index + 1 + len(rest)]
            if rest == tuple(
                next_word.normalized for next_word in following if not next_word.after_break
            ):
                consumed_end = following[-1].end if following else word.end
                if not _is_acronym(prose.text[word.start : consumed_end], referents):
                    yield from prose.annotate_span("referent", word.start, consumed_end, value)
                break


def _is_acronym(words: str, referents: Mapping[str, object]) -> bool:
    return words in ("IT", "US") and words not in referents


def _get_attached_pronoun(prose: Prose, word: Word) -> str:
    original = prose.text[word.start : word.end]
    if "ه" not in word.normalized[-3:] or "ة" in original:
        return ""
    match = _PREPOSITION.fullmatch(word.normalized)
    return match[1] if match else get_pronoun_suffix(original)
