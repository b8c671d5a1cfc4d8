"""Translates Mizan's English messages for display, by matching them to the catalog's templates.

A text is a sequence of sentences, some from the catalog and some not. A field of a template can
itself be a catalog message. Among the possible parses, the one that matches the most template
text wins. Matching never backtracks, and its total work is limited by `_MAX_STEPS`.
"""

import pkgutil
import re
from functools import cache, lru_cache
from importlib import import_module
from string import Formatter
from typing import NamedTuple

from mizan.core import catalog

_MAX_TEXT_CHARS = 8000
_MAX_STEPS = 10_000
_MAX_DEPTH = 24
_MAX_TEMPLATE_SENTENCES = 6
_CACHE_SIZE = 1024
_SENTENCE_SEPARATOR = re.compile(r"(?<=[.?!]) ")
_QUOTES = ("`", '"')
_NUMBER_FIELDS = ("amount", "count")

MESSAGE_FIELDS = frozenset({"operation", "problem", "violation"})
"""Fields that must be catalog messages, so that an unknown wording is not half translated."""


class Segment(NamedTuple):
    text: str
    is_translated: bool
    """False for text that is copied from the input, such as an identifier."""


class _Match(NamedTuple):
    score: int
    """The number of input characters that are template text."""
    segments: tuple[Segment, ...]


class _StepLimitExceeded(Exception):
    pass


class _Template:
    def __init__(self, english: str, arabic: str) -> None:
        self.literals = [""]
        """The text before, between and after the fields."""
        self.fields: list[str] = []
        for literal, field, _, _ in Formatter().parse(english):
            self.literals[-1] += literal
            if field is not None:
                self.fields.append(field)
                self.literals.append("")
        self.arabic = [(literal, field) for literal, field, _, _ in Formatter().parse(arabic)]
        is_sentence = english[:1].isupper() or english.endswith((".", "?", "!"))
        word_count = len(re.findall("[A-Za-z]+", " ".join(self.literals)))
        self.is_distinctive = is_sentence and word_count > 1
        """Whether a match is unlikely to be a coincidence, whatever its fields contain."""

    def extract_values(self, text: str) -> list[str] | None:
        """Return the value of each field, given that `text` has the first and last literals."""
        start, end = len(self.literals[0]), len(text) - len(self.literals[-1])
        if not self.fields:
            return [] if start == len(text) else None
        values = []
        for literal in self.literals[1:-1]:
            if (index := text.find(literal, start, end)) < 0:
                return None
            values.append(text[start:index])
            start = index + len(literal)
        return [*values, text[start:end]] if start <= end else None

    def get_quote(self, field_index: int) -> str | None:
        """Return the quotation mark that encloses a field, if there is one."""
        quote = self.literals[field_index][-1:]
        is_closed = quote in self.literals[field_index + 1]
        is_opened = quote in _QUOTES and "".join(self.literals[: field_index + 1]).count(quote) % 2
        return quote if is_opened and is_closed else None


def load_catalog() -> dict[str, str]:
    """Import every catalog module, and return the Arabic template for each English one."""
    for module in pkgutil.iter_modules(catalog.__path__):
        import_module(f"{catalog.__name__}.{module.name}")
    return catalog.ARABIC_BY_ENGLISH


@cache
def _load_templates() -> dict[str, list[_Template]]:
    """Index the templates by first character. Those that start with a field are under ""."""
    templates: dict[str, list[_Template]] = {"": []}
    for english, arabic in load_catalog().items():
        template = _Template(english, arabic)
        templates.setdefault(template.literals[0][:1], []).append(template)
    return templates


class _Matcher:
    def __init__(self) -> None:
        self._templates = _load_templates()
        self._remaining_steps = _MAX_STEPS

    def match_sentences(self, text: str) -> tuple[Segment, ...]:
        sentences = _SENTENCE_SEPARATOR.split(text)
        count = len(sentences)
        # The best parse of `sentences[start:]`: its score, its first match and where that ends.
        best: dict[int, tuple[int, _Match | None, int]] = {count: (0, None, count)}
        for start in reversed(range(count)):
            best[start] = best[start + 1][0], None, start + 1
            for end in range(start + 1, min(start + _MAX_TEMPLATE_SENTENCES, count) + 1):
                match = self._match_message(" ".join(sentences[start:end]), 0, False)
                if match and (score := match.score + best[end][0]) > best[start][0]:
                    best[start] = score, match, end
        segments: list[Segment] = []
        start = 0
        while start < count:
            _, match, end = best[start]
            while match is None and end < count and best[end][1] is None:
                end += 1
            if start:
                segments.append(Segment(" ", True))
            segments += (
                match.segments if match else [Segment(" ".join(sentences[start:end]), False)]
            )
            start = end
        return tuple(segments)

    def _match_message(self, text: str, depth: int, allows_free_text: bool) -> _Match | None:
        self._count_step()
        if not text or depth > _MAX_DEPTH:
            return None
        matches = (
            self._match_template(template, text, depth, allows_free_text or template.is_distinctive)
            for template in (*self._templates.get(text[0], ()), *self._templates[""])
            if text.startswith(template.literals[0]) and text.endswith(template.literals[-1])
        )
        return max(filter(None, matches), key=lambda match: match.score, default=None)

    def _match_template(
        self, template: _Template, text: str, depth: int, allows_free_text: bool
    ) -> _Match | None:
        self._count_step()
        if (values := template.extract_values(text)) is None:
            return None
        score = sum(map(len, template.literals))
        segments_by_field: dict[str, tuple[Segment, ...]] = {}
        for index, (field, value) in enumerate(zip(template.fields, values, strict=True)):
            segments: tuple[Segment, ...] = (Segment(value, False),)
            if quote := template.get_quote(index):
                if quote in value:
                    return None
            elif field in _NUMBER_FIELDS:
                if not any(map(str.isdigit, value)) or " " in value:
                    return None
            elif nested := self._match_message(value, depth + 1, allows_free_text):
                score, segments = score + nested.score, nested.segments
            elif field in MESSAGE_FIELDS or not _is_field_value(value, allows_free_text):
                return None
            if segments_by_field.setdefault(field, segments) != segments:
                return None
        output: list[Segment] = []
        for literal, name in template.arabic:
            output += Segment(literal, True), *segments_by_field.get(name or "", ())
        return _Match(score, tuple(segment for segment in output if segment.text))

    def _count_step(self) -> None:
        self._remaining_steps -= 1
        if self._remaining_steps < 0:
            raise _StepLimitExceeded


def _is_field_value(value: str, allows_free_text: bool) -> bool:
    if allows_free_text:
        return _SENTENCE_SEPARATOR.search(value) is None
    # Only a number or an identifier, or "{quantity} per user" would match "Once per user".
    return " " not in value and not value.isalpha()


@lru_cache(_CACHE_SIZE)
def _translate_to_arabic(text: str) -> tuple[Segment, ...]:
    try:
        return _Matcher().match_sentences(text)
    except _StepLimitExceeded:
        return (Segment(text, False),)


def translate_to_segments(text: str, language: str) -> tuple[Segment, ...]:
    """Like `translate_message`, but keep translated and copied text in separate segments."""
    if language != "ar" or len(text) > _MAX_TEXT_CHARS:
        return (Segment(text, False),)
    return _translate_to_arabic(text)


def translate_message(text: str, language: str) -> str:
    """Translate the catalog's sentences in `text` to `language`, which is "en" or "ar".

    Other sentences, such as a rule's own `reason`, are unchanged. So is the whole of a text that
    exceeds the length or step limit.
    """
    return "".join(segment.text for segment in translate_to_segments(text, language))
