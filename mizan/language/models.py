"""Loads the word lists and linear models in data/. The models are written by training/."""

import lzma
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any

import orjson

DATA_DIRECTORY = Path(__file__).with_name("data")
WEIGHT_UNIT = 1000

_LANE_BITS = 48
_HALF_LANE = 1 << (_LANE_BITS - 1)
_WORD_CACHE_SIZE = 20_000
_MAX_WORD_LENGTH = 40


def read_data_lines(name: str) -> list[str]:
    lines = (DATA_DIRECTORY / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def extract_word_features(word: str, max_ngram_size: int) -> list[str]:
    """Return `word` and its character n-grams, with `<` and `>` as boundary markers."""
    marked = f"<{word}>"
    ends = range(len(marked) + 1)
    ngrams = [
        marked[end - size : end] for size in range(2, max_ngram_size + 1) for end in ends[size:]
    ]
    return ngrams if len(marked) <= max_ngram_size else [*ngrams, marked]


class LinearModel:
    """Packs a feature's weights for all labels into one integer, so one `sum` adds them all."""

    def __init__(self, name: str) -> None:
        stored = orjson.loads(lzma.decompress((DATA_DIRECTORY / f"{name}.json.xz").read_bytes()))
        self.settings: dict[str, Any] = stored["settings"]
        self.labels: Sequence[str] = stored["labels"]
        self._shifts = range(0, _LANE_BITS * len(self.labels), _LANE_BITS)
        self._offset = sum(_HALF_LANE << shift for shift in self._shifts)
        packed = [0] * len(stored["features"])
        for shift, weights in zip(self._shifts, stored["weights"], strict=True):
            packed = [
                total + (weight << shift) for total, weight in zip(packed, weights, strict=True)
            ]
        self._weights = dict(zip(stored["features"], packed, strict=True))
        self._cached_word_weights = lru_cache(_WORD_CACHE_SIZE)(self._compute_word_weights)

    def sum_weights(self, features: Iterable[str]) -> int:
        return sum(map(self._weights.get, features, repeat(0)))

    def _compute_word_weights(self, word: str) -> int:
        return self.sum_weights(extract_word_features(word, self.settings["longest"]))

    def sum_word_weights(self, word: str) -> int:
        return self._cached_word_weights(word) if len(word) <= _MAX_WORD_LENGTH else 0

    def unpack_scores(self, total: int) -> list[float]:
        total += self._offset
        lanes = ((total >> shift) & (2 * _HALF_LANE - 1) for shift in self._shifts)
        return [(lane - _HALF_LANE) / WEIGHT_UNIT for lane in lanes]
