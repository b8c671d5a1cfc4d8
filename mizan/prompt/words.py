"""Splits a request into words and sentences, masking the parts that must not be edited."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from mizan.language.spelling import normalize
from mizan.prompt.trace import Edit

MASK_CHAR = "\ufffc"
_MARKS = "\u0300-\u036f\u0610-\u061a\u064b-\u065f\u0670\u06d6-\u06ed\u200c\u200d"
_WORD = re.compile(rf"[^\W_][\w{_MARKS}]*(?:(?:['’-]|(?<=\d)[.,:/٫٬](?=\d))[\w{_MARKS}]+)*")
_CODE = re.compile(r"```[\s\S]*?(?:```|\Z)|`[^`\n]*`|^(?: {4}|\t|>).*", re.MULTILINE)
_LITERAL = re.compile(
    r'"[^"\n]*"|“[^“”]*”|«[^«»]*»|‘[^‘’\n]*’|(?<!\w)\'[^\'\n]*\'(?!\w)|\[[^\[\]\n]*\]'
    r"|<[^<>\s]+>|\{[^{}\n]*\}"
    r"|(?<!\S)(?=\S*?(?:[A-Za-z][/\\=]|[/\\@#$][A-Za-z]|[A-Za-z0-9]\.[a-z]{2}))\S*[^\s.,!?؟،]"
)
_SENTENCE_END = re.compile(r"(?:(?<![.!?؟۔])[.!?؟۔]++[\"'”»)]*+(?=\s|\Z)|\n)\s*+")
_ABBREVIATION = re.compile(
    r"(?<!\S)(?:mrs?|ms|dr|st|no|vs|etc|e\.g|i\.e|[a-zء-ي])\Z", re.IGNORECASE
)
_PROCLITICS = re.compile("([وف]?)([بلك]?)(..+)")
_WHOLE_WORDS = frozenset(("وغد", "فهم", "وهم", "لهو", "بهو", "وهن", "فها", "باليوم", "كاليوم"))


class Word(NamedTuple):
    start: int
    end: int
    normalized: str
    after_break: bool
    """Whether anything other than spaces separates it from the previous word."""


class Sentence(NamedTuple):
    start: int
    end: int
    words: list[Word]


def _mask_match(match: re.Match[str]) -> str:
    return MASK_CHAR * len(match[0])


@lru_cache(20_000)
def _normalize_word_cached(word: str) -> str:
    return normalize(word).replace("’", "'").replace(" ", "") or MASK_CHAR


def normalize_word(word: str) -> str:
    return (
        _normalize_word_cached(word)
        if len(word) <= 40
        else _normalize_word_cached.__wrapped__(word)
    )


def split_phrase(text: str) -> tuple[str, ...]:
    return tuple(map(normalize_word, _WORD.findall(text)))


def iter_clitic_variants(word: str) -> Iterator[str]:
    """Yield `word`, then `word` without و or ف, and then without ب, ل or ك."""
    yield word
    if word[0] in "وفبلك" and word not in _WHOLE_WORDS and (match := _PROCLITICS.fullmatch(word)):
        conjunction, preposition, rest = match.groups()
        if conjunction and preposition:
            yield preposition + rest
        yield rest
        if preposition == rest[0] == "ل":
            yield f"ا{rest}"


class Prose:
    def __init__(self, text: str) -> None:
        self.text = text
        self.outside_code = _CODE.sub(_mask_match, text)
        self.masked_text = _LITERAL.sub(_mask_match, self.outside_code)
        """Also masks quotations, brackets, addresses and paths. Offsets match those of `text`."""
        self.words: list[Word] = []
        end = 0
        for match in _WORD.finditer(self.masked_text):
            between = self.masked_text[end : match.start()]
            is_break = between != " " and (not between.isspace() or "\n" in between)
            end = match.end()
            self.words.append(Word(match.start(), end, normalize_word(match[0]), is_break))

    @cached_property
    def sentences(self) -> list[Sentence]:
        ends = [
            match.end()
            for match in _SENTENCE_END.finditer(self.masked_text)
            if match[0][0] != "."
            or not _ABBREVIATION.search(self.masked_text, max(match.start() - 4, 0), match.start())
        ]
        sentences, start, index = [], 0, 0
        for end in dict.fromkeys((*ends, len(self.text))):
            first = index
            while index < len(self.words) and self.words[index].start < end:
                index += 1
            sentences.append(Sentence(start, end, self.words[first:index]))
            start = end
        return sentences

    def annotate_span(
        self, kind: Literal["date", "referent"], start: int, end: int, annotation: str
    ) -> Iterator[Edit]:
        """Yield an edit that appends `annotation`, unless an earlier preflight added one."""
        if not self.text.startswith(" [", end):
            words = self.text[start:end]
            yield Edit("restore", kind, start, words, f"{words} [{annotation}]")
