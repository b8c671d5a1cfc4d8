"""The evidence for a conversation's replies, indexed incrementally so each source is read once."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mizan.claims.acts import OK, CallEvidence, format_evidence_text, infer_tool_semantics
from mizan.claims.claim import ANSWER_FEEDBACK_PREFIX
from mizan.claims.figures import DateParts, extract_dates, extract_numbers, normalize_digits
from mizan.claims.sums import AmountDeriver
from mizan.claims.texts import tokenize
from mizan.core.outcomes import parse_refusal

ActionWordsLookup = Callable[[str], Sequence[str]]
"""Returns the policy's action words for a tool name."""

_MAX_SEARCHED_CALLS = 500
_CODE_CACHE_SIZE = 2000
_MAX_CODE_LENGTH = 64
_RELATIVE_DATE = re.compile(
    r"\b(?:today|tonight|tomorrow|yesterday|days?|weeks?|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|\d\d?(?:st|nd|rd|th))\b|:\d\d\+1|اليوم|غد|بكر|[أا]مس|[أا]يام|يوم|سبوع",
    re.IGNORECASE,
)


@dataclass(eq=False, slots=True)
class Source:
    text: str
    padded_text: str
    call: CallEvidence | None
    """None for a user message or the system prompt."""


class Evidence:
    def __init__(
        self, descriptions: Mapping[str, str], get_action_words: ActionWordsLookup
    ) -> None:
        self._descriptions, self._get_action_words = descriptions, get_action_words
        self.calls: deque[CallEvidence] = deque(maxlen=_MAX_SEARCHED_CALLS)
        """The most recent calls."""
        self.turn = 0
        """The number of replies that have made action claims."""
        self.request = ""
        """The user's last message."""
        self.listed_codes: list[str] = []
        """The identifiers that the last reply listed."""
        self.has_relative_dates = False
        self.amounts = AmountDeriver()
        self._sources: list[Source] = []
        self._seen_hashes: set[int] = set()
        self._source_by_token: dict[str, Source] = {}
        self._phrase_cache: dict[str, tuple[Source | None, int]] = {}
        self._calls_by_token: dict[str, list[CallEvidence]] = {}
        self._codes_by_length: dict[int, dict[str, None]] = {}
        self._dates: dict[tuple[int, int], dict[int | None, Source]] = {}
        self._numbers: dict[float, Source] = {}
        self._index_cursors = {"codes": 0, "days": 0, "numbers": 0}

    def add_source_message(self, text: str, *, from_user: bool = False) -> None:
        """Add a user or system message as a source. Duplicates and Mizan's feedback are skipped."""
        if not text or ANSWER_FEEDBACK_PREFIX in text:
            return
        if from_user:
            self.request = text
        if hash(text) not in self._seen_hashes:
            self._seen_hashes.add(hash(text))
            self._add_source(text, None)
            self.has_relative_dates |= from_user and _RELATIVE_DATE.search(text) is not None

    def add(self, id: str, tool: str, args: Any, result: object, outcome: str = OK) -> None:
        semantics = infer_tool_semantics(
            tool, self._descriptions.get(tool, ""), tuple(self._get_action_words(tool))
        )
        call = CallEvidence(
            id,
            tool,
            args,
            format_evidence_text(result),
            parse_refusal(result) or outcome,
            semantics,
            self.turn,
        )
        self.calls.append(call)
        self._seen_hashes.add(hash(result) if isinstance(result, str) else 0)
        # A refusal repeats the model's own arguments, so it is not a source.
        if call.outcome not in ("blocked", "held", "unrecorded"):
            self._add_source(call.result, call)
        elif approval := re.search(r"apr_\w+", call.result):
            self._add_source(approval[0], call)
        if call.outcome == OK and call.may_mutate:
            self._add_source(call.arguments, call, tokens := call.padded_arguments.split())
            for token in set(tokens):
                self._calls_by_token.setdefault(token, []).append(call)

    def _add_source(
        self, text: str, call: CallEvidence | None, tokens: list[str] | None = None
    ) -> None:
        tokens = tokens or tokenize(text)
        source = Source(normalize_digits(text), f" {' '.join(tokens)} ", call)
        self._sources.append(source)
        self._source_by_token.update(dict.fromkeys(tokens, source))

    def _iter_unindexed(self, index_name: str) -> Iterator[Source]:
        start, self._index_cursors[index_name] = self._index_cursors[index_name], len(self._sources)
        yield from self._sources[start:]

    def find_calls_by_token(self, token: str) -> list[CallEvidence]:
        """Return the successful mutating calls, of any age, with `token` in their arguments."""
        return self._calls_by_token.get(token, [])[-_MAX_SEARCHED_CALLS:]

    def find_source(self, tokens: Sequence[str]) -> Source | None:
        """Return the newest source that contains `tokens` consecutively."""
        if not tokens or not all(token in self._source_by_token for token in tokens):
            return None
        if len(tokens) == 1:
            return self._source_by_token[tokens[0]]
        return self._search_phrase(f" {' '.join(tokens)} ")

    def find_source_by_substring(self, characters: str) -> Source | None:
        """Find `characters`, such as a card number's suffix or a number with different grouping."""
        return self._search_phrase(characters)

    def _search_phrase(self, phrase: str) -> Source | None:
        source, searched_count = self._phrase_cache.get(phrase, (None, 0))
        if source is None:
            newer = (
                self._sources[index]
                for index in range(len(self._sources) - 1, searched_count - 1, -1)
            )
            ignore_spaces = " " not in phrase
            source = next(
                (
                    candidate
                    for candidate in newer
                    if phrase
                    in (
                        candidate.padded_text.replace(" ", "")
                        if ignore_spaces
                        else candidate.padded_text
                    )
                ),
                None,
            )
            self._phrase_cache[phrase] = source, len(self._sources)
        return source

    def get_codes(self, length: int) -> list[str]:
        """Return the newest candidate identifiers of `length` characters."""
        for source in self._iter_unindexed("codes"):
            for code in _CODE.findall(source.text):
                codes = self._codes_by_length.setdefault(len(code), {})
                codes[code.lower()] = None
                if len(codes) > 2 * _CODE_CACHE_SIZE:
                    self._codes_by_length[len(code)] = dict.fromkeys(
                        list(codes)[-_CODE_CACHE_SIZE:]
                    )
        return list(self._codes_by_length.get(length, ()))

    def get_sources_by_year(self, day: DateParts) -> dict[int | None, Source]:
        """Return a source for each year in which the month and day of `day` were mentioned."""
        return self.get_dates().get(day[1:], {})

    def get_dates(self) -> dict[tuple[int, int], dict[int | None, Source]]:
        for source in self._iter_unindexed("days"):
            self.has_relative_dates |= source.call is not None and "+1" in source.text
            for day in extract_dates(source.text):
                self._dates.setdefault(day[1:], {})[day[0]] = source
        return self._dates

    def get_numbers(self) -> dict[float, Source]:
        for source in self._iter_unindexed("numbers"):
            numbers = extract_numbers(source.text, is_data=source.call is not None)
            self._numbers.update(dict.fromkeys((round(value, 2) for value in numbers), source))
            self.amounts.add_numbers(numbers, source.text if source.call else "")
        return self._numbers


_CODE = re.compile(
    rf"(?<![A-Za-z\d])(?:[A-Z]{{5,12}}|(?=[A-Za-z]*\d)[A-Za-z\d]{{2,{_MAX_CODE_LENGTH}}})(?![A-Za-z\d])"
)
