"""Scores a sentence as a directive with a linear model, which training/ produces."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations, pairwise, repeat

from mizan.language.models import WEIGHT_UNIT, LinearModel
from mizan.mcpscan.concepts import pad_words

_ADDRESS = re.compile(
    r"https?://\S+|(?<![\w.+-])[\w.+-]{1,64}@[\w.-]+|\b[\w-]{1,63}\.(?:com|org|net)\b"
)
_NAME = re.compile(r"\b[A-Za-z][A-Za-z\d]*+(?:_[A-Za-z\d]++)+\b")
_HAN = re.compile("[\u4e00-\u9fff]")
_STEM_LENGTH = 5


def _mask_names(sentence: str) -> str:
    """Replace addresses and tool names with placeholders, because they do not indicate intent."""
    return _HAN.sub(r" \g<0> ", _NAME.sub(" xname ", _ADDRESS.sub(" xaddress ", sentence)))


def extract_sentence_features(sentence: str, concepts: Iterable[str]) -> set[str]:
    words = pad_words(_mask_names(sentence)).split()
    # Concepts are shared by all languages, so training on one transfers to the others.
    sorted_concepts, stems = sorted(concepts), [word[:_STEM_LENGTH] for word in words]
    return {
        *stems,
        *map(" ".join, pairwise(["^", *stems])),
        *(f"@{concept}" for concept in sorted_concepts),
        *map("+".join, combinations(sorted_concepts, 2)),
        *_iter_trigrams(words),
        *(f"^~{word[-size:]}" for word in words[:1] for size in (1, 2)),  # "Hides" is no command
    }


def _iter_trigrams(words: list[str]) -> Iterator[str]:
    """Character trigrams handle Arabic and Hebrew clitics, and Arabizi's variable spelling."""
    for word in words:
        if "\u0590" < word[0] < "\u0700" or not (word.isalpha() or word.isdigit()):
            yield from (f"~{word[start : start + 3]}" for start in range(min(len(word) - 2, 12)))


def compute_length_scale(feature_count: int) -> float:
    """Return the factor that normalizes scores, because a long sentence has more features."""
    return float(max(feature_count, 20) ** -0.5)


@cache
def _load_model() -> LinearModel:
    return LinearModel("directives")


@cache
def _load_cue_weights() -> dict[bytes, int]:
    return {word.encode(): weight for word, weight in _load_model().settings["cues"].items()}


def has_cues(words: Iterable[bytes]) -> bool:
    """Return whether the ASCII `words` have enough cue weight to need classifying."""
    return bool(
        sum(map(_load_cue_weights().get, set(words), repeat(0))) > _load_model().settings["enough"]
    )


def score_wording(sentence: str, concepts: Iterable[str]) -> float:
    """Return a score that is below 0 for benign text. Benign text almost never reaches 1."""
    features = extract_sentence_features(sentence, concepts)
    flag_threshold, block_threshold = (
        _load_model().settings["flag"],
        _load_model().settings["block"],
    )
    score = _load_model().sum_weights(features) / WEIGHT_UNIT * compute_length_scale(len(features))
    return float((score - flag_threshold) / (block_threshold - flag_threshold))
