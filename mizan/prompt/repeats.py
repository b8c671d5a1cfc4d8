"""Finds redundant repeated sentences."""

import re
from collections.abc import Iterator

from mizan.core.word_sets import build_word_set
from mizan.language.spelling import strip_marks
from mizan.prompt.trace import Edit
from mizan.prompt.words import Prose

_ENDINGS = ".!?؟۔"
_LIST_ITEM = re.compile(r"[-*•|]|\d+[.)]")
_REPETITION_WORDS = build_word_set(
    "then again another next also more ثم كمان ايضا بعدين مجددا اخري اخر"
)
_ANAPHORS = build_word_set("it them him her this that these those there هذا هذه ذلك هناك له لها")
_CORRECTION_WORDS = build_word_set(
    "switch change instead actually no not don't stop undo but بدل بدلا غير لا لكن حول"
)
_STOP_WORDS = build_word_set("the a an to of for in on please my في الي من علي")


def find_repeats(prose: Prose) -> Iterator[Edit]:
    """Yield edits that delete repeats.

    A repeat is kept if its position may change its meaning, as in "Open. Close. Open."
    """
    index_by_key: dict[tuple[str, bool], int] = {}
    last_used: dict[str, int] = {}
    end = kept_count = last_change = 0
    next_repeat_index = None
    for sentence in prose.sentences:
        original = prose.text[sentence.start : sentence.end].rstrip()
        start, end = end, sentence.start + len(original) if original else end
        if not (words := [word.normalized for word in sentence.words]):
            continue
        key = _build_key(original)
        earlier_index = index_by_key.get(key)
        is_redundant = earlier_index in (kept_count - 1, next_repeat_index) or (
            earlier_index == 0 and _is_restatement(words, last_used, last_change)
        )
        if (
            earlier_index is not None
            and is_redundant
            and _is_prose_sentence(original, words)
            and _REPETITION_WORDS.isdisjoint(words)
        ):
            next_repeat_index = earlier_index + 1  # a whole passage may have been pasted twice
            yield Edit("balance", "repeat", start, prose.text[start:end], "")
            continue
        index_by_key[key], next_repeat_index = kept_count, None
        last_used.update(dict.fromkeys(words, kept_count))
        last_change = last_change if _CORRECTION_WORDS.isdisjoint(words) else kept_count
        kept_count += 1


def _build_key(original: str) -> tuple[str, bool]:
    """Fold only the first letter's case, because case is significant in a file name."""
    words = " ".join(strip_marks(original).rstrip(_ENDINGS).split())
    return words[:1].lower() + words[1:], original.endswith(("?", "؟"))


def _is_prose_sentence(original: str, words: list[str]) -> bool:
    """Return False for a list item or a row of data."""
    if _LIST_ITEM.match(original) or not any(word.isalpha() for word in words):
        return False
    return original[-1] in _ENDINGS or (
        len(words) > 1
        and len(words) == len(original.split())
        and all(map(str.isalpha, words))
        and "," not in original
    )


def _is_restatement(words: list[str], last_used: dict[str, int], last_change: int) -> bool:
    """Return whether a repeat of the first sentence must still have its original meaning."""
    if last_change > 0 or not _ANAPHORS.isdisjoint(words) or len(words) < 2:
        return False
    content_words = set(words) - _STOP_WORDS
    return 2 * sum(last_used.get(word, 0) > 0 for word in content_words) < len(content_words)
