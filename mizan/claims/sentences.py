"""Splits a reply into sentences, and distinguishes assertions from hypotheticals."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mizan.language.spelling import normalize

FENCE = re.compile(r"```[^\n`]*\n?([\s\S]*?)(?:```|\Z)")
_SENTENCE = re.compile(
    r"\S(?:[^.!?؟\n]++|(?<=\d)(?<!\w\w)\.(?= )|(?<=\b[A-Z])\.|(?<=\b[MD][rs])\.|(?<=e\.g)\."
    r"|[.!?]++(?![\s*]|\Z))*+[.!?؟]*+\**+"
)
_MARKUP = re.compile(r"[*`#✅✔☑]+")
_LIST_ITEM = re.compile(r"(?:[-*•+]|\d{1,3}[.)])\s")
_HYPOTHETICAL = re.compile(
    r"\b(?:if|unless|would|will|could|might|shall|should|can|may(?! \d)|let's|let me|going to"
    r"|once|estimated?"
    r"|approximately|about|around|typically|usually|for example|e\.g|such as)\b|'ll\b|'d\b"
    r"|(?<!\S)[وف]?(?:اذا|لو|هل|سوف|سي\S{2,}|ست[^هي ]\S+|سا[قرحلب]\S{2,}|سن[^هو ]\S{2,}"
    r"|يمكن\S*|راح|رح|مثلا|مثل|تقريبا|حوالي)(?!\S)"
)


class Sentence(NamedTuple):
    start: int
    end: int
    normalized: str
    """The normalized text, without markup."""
    is_question: bool
    depth: int | None
    """The indentation of the enclosing list item, or None outside a list."""
    heading: "Sentence | None"
    """The sentence that introduces the enclosing list."""

    @property
    def is_assertion(self) -> bool:
        """Whether the sentence states a fact, rather than a question or a hypothetical."""
        if self.is_question or _HYPOTHETICAL.search(self.normalized):
            return False
        return self.heading is None or self.heading.is_assertion


def split_sentences(text: str) -> Iterator[Sentence]:
    """Yield the sentences of `text`, whose code blocks must already be masked."""
    heading, line_offset = None, 0
    for line in text.split("\n"):
        indent = len(line) - len(line.lstrip())
        item = _LIST_ITEM.match(line, indent)
        for match in _SENTENCE.finditer(line, item.end() if item else indent):
            normalized = normalize(_MARKUP.sub("", match[0])).replace("’", "'")
            span = line_offset + match.start(), line_offset + match.start() + len(match[0].rstrip())
            is_question = normalized.endswith(("?", "؟"))
            sentence = Sentence(
                *span, normalized, is_question, indent if item else None, item and heading
            )
            if not item:
                heading = sentence if normalized.endswith(":") else None
            yield sentence
        line_offset += len(line) + 1
