"""Detects Arabizi, which is Arabic written in Latin letters, such as `abi a7jez`."""

import re
import unicodedata
from functools import cache

from mizan.language.models import LinearModel
from mizan.language.scripts import is_identifier

_WORD = re.compile(r"[^\W_]+(?:['’][^\W_]+)*")
_LATIN_WORD = re.compile(r"[\d']*[a-z\u00df-\u024f][a-z\u00df-\u024f\d']*")
_CODE = re.compile(r"[a-z]{2}[A-Z][a-z]|[=<>{}\\]|\w/\w+/")
_LONE_CODE = re.compile(r"[a-z]+\d|\w{1,3}|[a-f]*\d[a-f]*\d[a-f\d]*")
"""A token such as llama3 or a7, which cannot be classified without surrounding words."""
_ELONGATION = re.compile(r"(.)\1{2,}")


@cache
def _load_model() -> LinearModel:
    return LinearModel("arabizi")


def extract_latin_words(text: str) -> list[str]:
    """Return the Latin words in `text` in lower case, excluding identifiers."""
    tokens = unicodedata.normalize("NFKC", text).split()
    prose = " ".join(
        token
        for token in tokens
        if token.isalpha() or not (is_identifier(token) or _CODE.search(token))
    )
    words = _WORD.findall(_ELONGATION.sub(r"\1\1", prose.lower()))
    return list(filter(_LATIN_WORD.fullmatch, (word.replace("’", "'") for word in words)))


def aggregate_word_scores(scores: list[float]) -> list[float]:
    """Build text-level features.

    Arabizi is often half French or English, so a few high-scoring words must be able to decide.
    """
    strong = sum(min(score, 6) - 2 for score in scores if score > 2)
    negative = sum(max(score, -4) for score in scores if score < 0)
    weak = sum(min(score, 2) for score in scores if score > 0)
    return [feature / len(scores) ** 0.5 for feature in (strong, weak, negative)]


def is_arabizi(text: str) -> bool:
    """Detect Arabic written in Latin letters.

    Args:
        text: The text to classify. Identifiers and code in it are ignored.

    Returns:
        Whether the model classifies `text` as Arabizi. False if it has no Latin words.
    """
    words = extract_latin_words(text)
    if not words or (len(words) == 1 and _LONE_CODE.fullmatch(words[0])):
        return False
    model = _load_model()
    settings = model.settings
    # Ghana and Kafka resemble Arabic, so a single word without digits must be in the model's
    # vocabulary.
    if len(words) == 1 and words[0].isalpha() and model.sum_weights([f"<{words[0]}>"]) <= 0:
        return False
    scores = [
        model.unpack_scores(model.sum_word_weights(word))[0] + settings["bias"] for word in words
    ]
    weighted = zip(aggregate_word_scores(scores), settings["evidence"], strict=True)
    return bool(sum(feature * weight for feature, weight in weighted) > settings["threshold"])
