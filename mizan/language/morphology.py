"""Derives a word's lemma, root and pattern from its spelling alone.

Combines two analysers: simplemma's dictionary of forms, and Mizan's affixes and patterns.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

from mizan.language.affixes import IMPERFECT, NOUN, Segmentation, segment_word
from mizan.language.names import is_name
from mizan.language.roots import UNLISTED_ROOT_COST, Derivation, iter_derivations
from mizan.language.spelling import ARABIC_WORD, strip_marks

_MAX_WORD_LENGTH = 20
_DICTIONARY_BONUS = 0.8
_LEMMA_ROOT_BONUS = 1.2
_VERBAL_NOUNS = ("تفعيل", "افتعال", "انفعال", "استفعال")
_PERFECT_PREFIX = {"انفعل": "ا", "افتعل": "ا", "استفعل": "ا"}


class Analysis(NamedTuple):
    """One morphological analysis of a word."""

    lemma: str
    root: str | None = None
    """A hamza is written ا. None if no pattern matches, as for most foreign words."""
    pattern: str | None = None
    """The stem's pattern without vowel marks, such as `مفعول`. None for an irregular word."""
    score: float = 0.0
    """This root's share of the probability of all the word's analyses."""
    is_known: bool = False
    """Whether the word or its root is listed. Otherwise its letters only match a pattern."""


class _Candidate(NamedTuple):
    cost: float
    segmentation: Segmentation
    derivation: Derivation


@cache
def _load_dictionary() -> Callable[[str], str | None]:
    from simplemma.strategies import DictionaryLookupStrategy

    return partial(DictionaryLookupStrategy().get_lemma, lang="ar")


def analyze(word: str) -> Analysis:
    """Return the most probable analysis of a word.

    Args:
        word: One Arabic word, with or without vowel marks.

    Returns:
        The first of `analyses(word)`. If there is none, as for anything but one Arabic word, an
            analysis with `word` as its lemma and no root.
    """
    return next(iter(analyses(word)), None) or Analysis(strip_marks(word).strip())


def analyses(word: str) -> tuple[Analysis, ...]:
    """Return the candidate analyses of a word.

    Args:
        word: One Arabic word, with or without vowel marks.

    Returns:
        Up to four analyses, one per root, most probable first. Empty unless `word` has exactly one
            Arabic word, of at most 20 letters.
    """
    words = ARABIC_WORD.findall(strip_marks(word))
    return _rank_analyses(words[0]) if len(words) == 1 and len(words[0]) <= _MAX_WORD_LENGTH else ()


def get_pronoun_suffix(word: str) -> str:
    """Return the pronoun suffix of `word`, or an empty string."""
    unmarked, get_lemma = strip_marks(word), _load_dictionary()
    if (
        len(unmarked) > _MAX_WORD_LENGTH or is_name(unmarked) or get_lemma(unmarked) == unmarked
    ):  # أبها, درهم
        return ""
    candidates = _build_candidates(unmarked)
    if not candidates or (best := min(candidates)).derivation.cost >= UNLISTED_ROOT_COST:
        return ""
    # ة is often typed as ه.
    is_feminine = (
        best.segmentation.kind == NOUN
        and best.segmentation.pronoun == "ه"
        and get_lemma(f"{best.segmentation.core}ة")
    )
    return "" if is_feminine or unmarked.endswith("لله") else best.segmentation.pronoun


def get_dictionary_root(word: str) -> str | None:
    """Return the root of the dictionary lemma of `word`, even if its letters suggest another."""
    lemma = _load_dictionary()(word)
    candidates = [] if lemma is None else _build_candidates(lemma)
    return min(candidates).derivation.root if candidates else None


@lru_cache(20_000)
def _rank_analyses(word: str) -> tuple[Analysis, ...]:
    best: dict[str, _Candidate] = {}
    dictionary_lemma = _load_dictionary()(word)
    expected_root = None if dictionary_lemma == word else get_dictionary_root(word)
    for cost, segmentation, derivation in _build_candidates(word):
        cost -= _LEMMA_ROOT_BONUS * (derivation.root == expected_root)
        if derivation.root not in best or cost < best[derivation.root].cost:
            best[derivation.root] = _Candidate(cost, segmentation, derivation)
    ranked = sorted(best.values())
    total = sum(math.exp(-2 * candidate.cost) for candidate in ranked)
    return tuple(
        Analysis(
            _derive_lemma(word, dictionary_lemma, segmentation, derivation),
            derivation.root,
            derivation.pattern or None,
            math.exp(-2 * cost) / total,
            derivation.cost < UNLISTED_ROOT_COST
            or _load_dictionary()(segmentation.core) is not None,
        )
        for cost, segmentation, derivation in ranked[:4]
    ) or ((Analysis(dictionary_lemma, is_known=True),) if dictionary_lemma else ())


def _build_candidates(word: str) -> list[_Candidate]:
    candidates = []
    for segmentation in segment_word(word):
        if possible := list(iter_derivations(segmentation)):
            cost = segmentation.cost - _DICTIONARY_BONUS * (
                _load_dictionary()(segmentation.core) is not None
            )
            candidates += [
                _Candidate(cost + derived.cost, segmentation, derived) for derived in possible
            ]
    return candidates


def _derive_lemma(
    word: str, dictionary_lemma: str | None, segmentation: Segmentation, derivation: Derivation
) -> str:
    get_lemma = _load_dictionary()
    if derivation.cost >= UNLISTED_ROOT_COST:
        indefinite = word.removeprefix("ال") if len(word) > 5 else word
        return dictionary_lemma or get_lemma(segmentation.core) or indefinite
    if segmentation.kind == NOUN:
        return _derive_singular(
            segmentation,
            derivation,
            dictionary_lemma or get_lemma(segmentation.core) or get_lemma(f"ال{segmentation.core}"),
        )
    # The dictionary lists many conjugated verbs as their own lemmas.
    is_conjugated = segmentation.core == word and (
        segmentation.person == "ي" or segmentation.ending in ("ون", "وا")
    )
    if dictionary_lemma is not None and not (dictionary_lemma == word and is_conjugated):
        return dictionary_lemma
    if segmentation.kind == IMPERFECT:
        return _derive_perfect(segmentation, derivation)
    return get_lemma(f"{segmentation.stem}ت") or get_lemma(segmentation.stem) or segmentation.stem


def _derive_singular(
    segmentation: Segmentation, derivation: Derivation, dictionary_lemma: str | None
) -> str:
    if dictionary_lemma is not None:
        # The dictionary maps some participles and verbal nouns to their verbs.
        lacks_prefix = derivation.pattern[:1] == "م" and "م" not in dictionary_lemma[:3]
        lacks_vowel = derivation.pattern in _VERBAL_NOUNS and len(dictionary_lemma) < len(
            segmentation.stem
        )
        if not (lacks_prefix or lacks_vowel):
            return dictionary_lemma
    stem = segmentation.stem + (
        "ي" if segmentation.ending[:2] in ("ي", "ية", "يي", "يو", "يا") else ""
    )
    return f"{stem}ة" if segmentation.ending.startswith(("ة", "ت")) else stem


def _derive_perfect(segmentation: Segmentation, derivation: Derivation) -> str:
    get_lemma, stem = _load_dictionary(), segmentation.stem
    for form in (f"ي{stem}", f"ت{stem}", f"ن{stem}"):
        lemma = get_lemma(form)
        if lemma not in (None, form) and get_dictionary_root(form) == derivation.root:
            return lemma or form
    if stem[-1] in "يو":
        stem = stem[:-1] + ("ى" if stem[-1] == "ي" else "ا")
    elif derivation.root[1] in "وي" and derivation.pattern in ("فعل", "استفعل"):
        stem = f"{stem[:-2] or stem[0]}ا{stem[-1]}"
    elif len(stem) == 2 and derivation.root[0] == "و":
        stem = derivation.root
    stem = _PERFECT_PREFIX.get(derivation.pattern, "") + stem.replace("ؤ", "أ")
    # يرسل may come from رسل or from أرسل.
    attested = (
        lemma for lemma in (stem, f"أ{stem}") if get_lemma(f"{lemma.rstrip('ى')}ت") == lemma
    )
    return next(attested, stem)
