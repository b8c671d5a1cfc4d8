"""Detects mutually exclusive instructions in a request."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from mizan.core.catalog import ARABIC_BY_ENGLISH
from mizan.core.catalog.prompt import CONTRADICTION_QUESTION
from mizan.core.word_sets import build_word_set
from mizan.language.scripts import has_letters
from mizan.prompt.words import MASK_CHAR, Prose, Word, iter_clitic_variants, split_phrase

_NEGATIONS = build_word_set(
    "not no never don't dont doesn't didn't won't can't cannot shouldn't mustn't without nor "
    "instead rather لا لن لم ما مش مو مب بدون دون عدم بلاش ليس بدل بدلا"
)
_NEGATION_EXCEPTIONS = build_word_set(
    "forget hesitate fail only just problem تنس تنسي تنسا تتردد بس فقط"
)
_CONJUNCTIONS = build_word_set("and but then so ثم لكن ولكن بل و بعدين وبعدين")
_CONDITIONALS = build_word_set("if unless otherwise else whether اذا لو والا ام")
_POLITE = build_word_set("possible please سمحت سمحتي ممكن امكن تكرمت")
_DISJUNCTIONS = frozenset(("or", "او"))
_FILLERS = build_word_set("please wait do always ever actually just now رجاء دائما ابدا ارجوك")
_NEGATION_WINDOW = 5
_SUFFIX = re.compile("(?:ي|وا|و)?(?:ه|ها|هم|هما|هن|ك|كم|نا|ني)?(?:لي|له|لها|لنا|لهم)?")
_CONJOINED_VERB = re.compile("وَ?(?:[أإ]|ا[^ل]|الغ[يه]?$|لا$)")
_CIRCUMFIX_NEGATION = re.compile("و?ما?([تين]..+?)(?:ي|و|ه|ها|هو|هم)?ش")
_QUESTION = re.compile("[?؟]")
_POLITE_REQUEST = re.compile("(?:can|could|would|will) you|please|ممكن|تقدر|هل (?:يمكنك|تستطيع)")
_QUOTED_CHARS = 100

Span = tuple[int, int]


class Conflict(NamedTuple):
    """Two mutually exclusive parts of a request, with their offsets in `spans`."""

    first: str
    second: str
    """`first` and `second` are as the user wrote them."""
    spans: tuple[Span, Span]

    @property
    def question(self) -> str:
        """A clarifying question for the user, in Arabic if `first` has Arabic letters."""
        first, second = self.first[:_QUOTED_CHARS], self.second[:_QUOTED_CHARS]
        template = CONTRADICTION_QUESTION
        if has_letters(first, "ar"):
            template = ARABIC_BY_ENGLISH[template]
        return template.format(first=first, second=second)


class _Clause(NamedTuple):
    words: list[Word]
    sentence: int
    has_choice: bool


def find_conflicts(prose: Prose, predicates: Sequence[tuple[str, str]]) -> Iterator[Conflict]:
    clauses = list(_iter_clauses(prose))
    span_pairs = list(_find_negated_pairs(prose, clauses))
    for pair in predicates:
        firsts, seconds = (
            list(_find_requested_spans(split_phrase(predicate), clauses)) for predicate in pair
        )
        pairs = ((a, b) for a in firsts[:20] for b in seconds[:20] if _are_exclusive(prose, a, b))
        span_pairs += [(a[1], b[1]) for a, b in islice(pairs, 1)]
    for spans in dict.fromkeys(tuple(sorted(pair)) for pair in span_pairs):
        first, second = spans
        yield Conflict(prose.text[slice(*first)], prose.text[slice(*second)], (first, second))


def _is_in_word_set(word: Word, vocabulary: frozenset[str]) -> bool:
    return word.normalized in vocabulary or (
        word.normalized[0] in "وف" and word.normalized[1:] in vocabulary
    )


def _iter_clauses(prose: Prose) -> Iterator[_Clause]:
    """Yield the clauses of the sentences that make an unconditional request."""
    for sentence_index, (start, end, words) in enumerate(prose.sentences):
        opening = " ".join(word.normalized for word in words[:3])
        if _QUESTION.search(prose.masked_text, start, end) and not _POLITE_REQUEST.match(opening):
            continue
        conditions = (n for n, word in enumerate(words) if _is_in_word_set(word, _CONDITIONALS))
        if any(_POLITE.isdisjoint(w.normalized for w in words[n + 1 : n + 2]) for n in conditions):
            continue
        has_choice = any(word.normalized in _DISJUNCTIONS for word in words)
        clause: list[Word] = []
        for word in words:
            is_joined = _CONJOINED_VERB.match(prose.text, word.start, word.end)
            if clause and (word.after_break or word.normalized in _CONJUNCTIONS or is_joined):
                yield _Clause(clause, sentence_index, has_choice)
                clause = []
            clause += [] if word.normalized in _CONJUNCTIONS else [word]
        if clause:
            yield _Clause(clause, sentence_index, has_choice)


def _is_negated(words: list[Word], index: int) -> bool:
    window = range(max(index - _NEGATION_WINDOW, 0), index)
    negations = (n for n in window if _is_in_word_set(words[n], _NEGATIONS))
    return sum(words[n + 1].normalized not in _NEGATION_EXCEPTIONS for n in negations) % 2 == 1


def _find_requested_spans(
    expected: tuple[str, ...], clauses: list[_Clause]
) -> Iterator[tuple[_Clause, Span]]:
    for clause in clauses if expected else ():
        words = clause.words
        for index in range(len(words) - len(expected) + 1):
            candidates = words[index : index + len(expected)]
            if all(map(_is_inflection, candidates, expected)) and not _is_negated(words, index):
                yield clause, (candidates[0].start, candidates[-1].end)


def _is_inflection(word: Word, expected: str) -> bool:
    if expected.isascii() or expected[1:-1] not in word.normalized:
        return word.normalized == expected
    stems = {expected, expected.removesuffix("ي")}
    if expected[0] == "ا" and len(expected) > 3:  # أن تحجز also requests احجز
        stems |= {person + stem[1:] for stem in stems for person in "تن"}
    if expected[-1] == "ه":
        stems.add(f"{expected[:-1]}ت")
    return any(
        indefinite.startswith(stem) and _SUFFIX.fullmatch(indefinite, len(stem))
        for form in iter_clitic_variants(word.normalized)
        for indefinite in (form, form.removeprefix("ال"))
        for stem in stems
    )


def _are_exclusive(prose: Prose, left: tuple[_Clause, Span], right: tuple[_Clause, Span]) -> bool:
    (clause, first), (other_clause, second) = sorted(
        (left, right), key=lambda candidate: candidate[1]
    )
    if first[1] > second[0] or (clause.sentence == other_clause.sentence and clause.has_choice):
        return False
    # In "cancel the order" and إلغاء الحجز the second word is only the object of the first.
    between = prose.text[first[1] : min(second[0] + 2, first[1] + 12)].lower()
    is_object = re.fullmatch(r" (?:ال|(?:the|my|this|that|our) ..)", between)
    return not (clause is other_clause and is_object)


def _find_negated_pairs(prose: Prose, clauses: list[_Clause]) -> Iterator[tuple[Span, Span]]:
    """Yield the spans of clauses that have the same words, once negated and once not."""
    spans_by_scope: dict[int | None, dict[tuple[tuple[str, ...], bool], Span]] = {}
    clauses = [
        clause for clause in clauses if not _FILLERS.issuperset(w.normalized for w in clause.words)
    ]
    counts = Counter(clause.sentence for clause in clauses)
    for words, sentence_index, has_choice in clauses:
        # Two sentences may differ only in what they quote.
        if (
            has_choice
            or MASK_CHAR in prose.masked_text[max(words[0].start - 3, 0) : words[-1].end + 3]
        ):
            continue
        # In "For Ali, add it. For Sara, do not add it", the other clause sets each one's scope.
        spans = spans_by_scope.setdefault(
            None if counts[sentence_index] == 1 else sentence_index, {}
        )
        rest = [word.normalized for word in words if word.normalized not in _FILLERS]
        if rest and rest[0][0] == "و" and rest[0][1:2] in ("ا", "ل"):
            rest[0] = rest[0][1:]
        is_negated = bool(rest) and rest[0] in ("not", "never", "don't", "dont", "لا", "ما", "بلاش")
        rest = rest[is_negated:]
        if rest and (circumfix := _CIRCUMFIX_NEGATION.fullmatch(rest[0])):
            rest[0], is_negated = circumfix[1], True
        if not rest or (len(rest) < 2 and len(words) < len(prose.sentences[sentence_index].words)):
            continue
        key = (rest[0][1:] if rest[0][0] in "ات" else rest[0], *rest[1:])
        span = words[0].start, words[-1].end
        if (key, is_negated) not in spans and (key, not is_negated) in spans:
            yield spans[key, not is_negated], span
        spans.setdefault((key, is_negated), span)
