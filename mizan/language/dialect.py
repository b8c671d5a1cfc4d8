"""Classifies the dialect of Arabic text."""

import math
import re
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from mizan.language.models import LinearModel
from mizan.language.spelling import ARABIC_WORD, fold_letters, strip_marks

MIN_DIALECT_CONFIDENCE = 0.75
"""A prediction with lower confidence never refuses a call."""

_ELONGATION = re.compile(r"(.)\1{2,}")


class Dialect(NamedTuple):
    """A dialect prediction."""

    label: str
    """`msa`, `gulf`, `egy`, `lev` or `maghrebi`; `unknown` if there is no Arabic word."""
    confidence: float
    """Approximately the fraction of such predictions that are correct."""


@cache
def _load_model() -> LinearModel:
    return LinearModel("dialect")


def extract_arabic_words(text: str) -> list[str]:
    return ARABIC_WORD.findall(_ELONGATION.sub(r"\1", fold_letters(strip_marks(text))))


def extract_bigrams(words: list[str]) -> set[str]:
    return set(map(" ".join, pairwise(words)))


def compute_length_scale(word_count: int) -> float:
    """Return the factor that scales down scores, because a text's words are not independent."""
    return 1 / math.sqrt(word_count + 4)


def detect_dialect(text: str) -> Dialect:
    """Predict the dialect of Arabic text.

    Args:
        text: The text to classify. Only its Arabic words are used.

    Returns:
        The most probable label and its confidence, or `unknown` with confidence 0 if `text` has no
            Arabic word.
    """
    if not (words := extract_arabic_words(text)):
        return Dialect("unknown", 0.0)
    model, distinct = _load_model(), set(words)
    total = sum(map(model.sum_word_weights, distinct)) + model.sum_weights(extract_bigrams(words))
    scale = compute_length_scale(len(distinct))
    biased = zip(model.unpack_scores(total), model.settings["bias"], strict=True)
    scores = [score * scale + bias for score, bias in biased]
    best = max(scores)
    confidence = 1 / sum(math.exp(score - best) for score in scores)
    return Dialect(model.labels[scores.index(best)], confidence)
