"""Sets of words, written compactly."""


def build_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())
