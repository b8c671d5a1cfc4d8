"""Resolves relative dates and Hijri dates, in English and Arabic."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from mizan.prompt import date_words
from mizan.prompt.calendars import Calendar
from mizan.prompt.context import PreflightContext
from mizan.prompt.trace import Edit
from mizan.prompt.words import Prose

DateResolver = Callable[[re.Match[str], Calendar], str | None]


def _build_alternation(words: Iterable[str]) -> str:
    return "|".join(sorted(words, key=len, reverse=True))


_COUNT = rf"(?P<count>\d{{1,4}}|{_build_alternation(date_words.NUMBERS)})"
_UNIT = f"(?P<unit>{_build_alternation(date_words.UNITS)})"
_SPAN = f"(?:{_COUNT} )?{_UNIT}"
_WEEKDAY = f"(?P<weekday>{_build_alternation(date_words.WEEKDAYS)})"
_DIRECTION = f"(?P<side>{_build_alternation(date_words.DIRECTIONS)})"
_PERIOD = "(?P<unit>week|month|year|الاسبوع|الشهر|السنه|العام)"
_HIJRI_MONTH = f"(?:شهر )?(?P<month>{_build_alternation(date_words.HIJRI_MONTHS)})"
_HIJRI_YEAR = rf"(?: (?:\| )?(?:عام |سنه )?(?P<year>1[345]\d\d)(?: ?ه| ah)?| {_DIRECTION})?"
_FROM_NOW = "(?: من (?:الان|اليوم|الحين|دلوقتي|هلق)| from (?:now|today))"
# "Two days after the flight" is not relative to now.
_NOT_FROM_AN_EVENT = (
    "(?! (?:\\d+|من|علي|ونصف|ونص|وربع|وثلث|و\\d+|الا|عمل|و|from|of|after|before|and|or|او)(?: |$))"
)

_LATER_YEAR = re.compile(r" (?:1[345]|19|20)\d\dه?(?= |$)")

_resolvers: list[tuple[re.Pattern[str], DateResolver]] = []


def _register_resolver(*patterns: str) -> Callable[[DateResolver], DateResolver]:
    """Register a resolver for `patterns`.

    They match normalized words, with `|` for punctuation. Earlier resolvers take precedence.
    """

    def register(resolver: DateResolver) -> DateResolver:
        _resolvers.extend((re.compile(f"(?:{pattern})(?= |$)"), resolver) for pattern in patterns)
        return resolver

    return register


def _has_prefix(prefix: re.Pattern[str], match: re.Match[str]) -> bool:
    return prefix.search(match.string, max(match.start() - 50, 0), match.start()) is not None


def _parse_count(match: re.Match[str]) -> int:
    count_text = match["count"] or "1"
    return (date_words.NUMBERS.get(count_text) or int(count_text)) * date_words.UNITS[
        match["unit"]
    ][1]


@_register_resolver(
    rf"(?P<day>\d\d?|{_build_alternation(date_words.FIRST)})(?:st|nd|rd|th)? (?:of |من )?"
    f"{_HIJRI_MONTH}{_HIJRI_YEAR}",
    rf"(?=[a-z]){_HIJRI_MONTH} (?P<day>\d\d?)(?:st|nd|rd|th)?{_HIJRI_YEAR}",
)
def _resolve_hijri(match: re.Match[str], calendar: Calendar) -> str | None:
    day = 1 if match["day"] in date_words.FIRST else int(match["day"])
    return _resolve_hijri_year(match, calendar, date_words.HIJRI_MONTHS[match["month"]], day)


@_register_resolver(f"(?P<feast>{_build_alternation(date_words.FEASTS)}){_HIJRI_YEAR}")
def _resolve_feast(match: re.Match[str], calendar: Calendar) -> str | None:
    if _has_prefix(date_words.DAY_PREFIX, match):  # such as its second day
        return None
    return _resolve_hijri_year(match, calendar, *date_words.FEASTS[match["feast"]])


def _resolve_hijri_year(
    match: re.Match[str], calendar: Calendar, month: int, day: int
) -> str | None:
    if match["year"]:
        return calendar.format_hijri(int(match["year"]), month, day)
    if _LATER_YEAR.search(match.string, match.end(), match.end() + 40):
        return None  # a Gregorian year, or the one at the end of a range
    return calendar.format_nearest_hijri(month, day, date_words.DIRECTIONS.get(match["side"]))


@_register_resolver(
    r"(?P<year>1[345]\d\d)[/-](?P<month>\d\d?)[/-](?P<day>\d\d?)(?: ?ه| ah)?",
    r"(?P<day>\d\d?)[/-](?P<month>\d\d?)[/-](?P<year>1[345]\d\d)(?: ?ه| ah)?",
)
def _resolve_numeric_hijri(match: re.Match[str], calendar: Calendar) -> str | None:
    return calendar.format_hijri(int(match["year"]), int(match["month"]), int(match["day"]))


@_register_resolver(f"{_COUNT} {_UNIT} (?:from|after) (?P<day>tomorrow|yesterday)")
def _resolve_day_offset(match: re.Match[str], calendar: Calendar) -> str | None:
    unit, size = date_words.UNITS[match["unit"]][0], _parse_count(match)
    return (
        calendar.format_offset("day", size + date_words.DAYS[match["day"]])
        if unit == "day"
        else None
    )


@_register_resolver(
    f"(?:in )?{_COUNT} {_UNIT}{_FROM_NOW}",
    f"(?<!times )(?<!once )(?<!twice )in {_COUNT} {_UNIT}{_NOT_FROM_AN_EVENT}",
    f"(?:بعد|عقب|كمان) {_SPAN}(?:{_FROM_NOW}|{_NOT_FROM_AN_EVENT})",
)
def _resolve_future(match: re.Match[str], calendar: Calendar) -> str | None:
    is_a_duration = match[0].startswith("in ") and _has_prefix(date_words.PAST_TENSE, match)
    return None if is_a_duration else _resolve_offset(match, calendar, 1)


@_register_resolver(
    f"{_COUNT} {_UNIT} ago", f"(?:قبل|منذ) {_SPAN}(?:{_FROM_NOW}|{_NOT_FROM_AN_EVENT})"
)
def _resolve_past(match: re.Match[str], calendar: Calendar) -> str | None:
    is_reminder = match[0].startswith("قبل") and _has_prefix(date_words.REMINDER_CUE, match)
    return None if is_reminder else _resolve_offset(match, calendar, -1)


def _resolve_offset(match: re.Match[str], calendar: Calendar, sign: int) -> str | None:
    if _is_named_period(match) or (
        match.start("count") == match.start() and _has_prefix(date_words.COUNT_PREFIX, match)
    ):
        return None
    return calendar.format_offset(date_words.UNITS[match["unit"]][0], sign * _parse_count(match))


def _is_named_period(match: re.Match[str]) -> bool:
    """Detect phrases without a count, such as بعد شهر رمضان, قبل يوم الخميس and بعد أيام."""
    if match["count"] or match["unit"].endswith("ين") or " من " in match[0]:
        return False
    return match["unit"] in date_words.PLURALS or bool(
        date_words.NAMED_PERIOD.match(match.string, match.end())
    )


@_register_resolver(
    f"(?<!the )(?<!my )(?<!our ){_DIRECTION} (?:{_WEEKDAY}|{_PERIOD})(?! (?:of|in|after|before) )",
    f"(?:{_WEEKDAY}|{_PERIOD}) {_DIRECTION}",
)
def _resolve_adjacent_period(match: re.Match[str], calendar: Calendar) -> str | None:
    direction = date_words.DIRECTIONS[match["side"]]
    if match["side"].isascii() and not match[0].startswith(match["side"]):
        return None
    if match["unit"] == "العام" and _has_prefix(date_words.DEFINITE_NOUN, match):  # المدير العام
        return None
    if match["weekday"]:
        return calendar.format_weekday(date_words.WEEKDAYS[match["weekday"]], direction)
    return calendar.format_period(date_words.PERIODS[match["unit"]], direction)


@_register_resolver(f"(?P<day>{_build_alternation(date_words.DAYS)})(?:'s)?")
def _resolve_day(match: re.Match[str], calendar: Calendar) -> str | None:
    if match["day"] in date_words.NOUN_HOMONYMS and (
        _has_prefix(date_words.NOUN_PREFIX, match)
        or date_words.NOUN_SUFFIX.match(match.string, match.end())
    ):
        return None
    return calendar.format_offset("day", date_words.DAYS[match["day"]])


@_register_resolver(
    f"(?:on|by|for|until|يوم|نهار) {_WEEKDAY}", f"(?=الخميس|السبت|الثلاثاء|الاربعاء){_WEEKDAY}"
)
def _resolve_weekday(match: re.Match[str], calendar: Calendar) -> str | None:
    if date_words.QUALIFIED.match(match.string, match.end()) or _has_prefix(
        date_words.RECURRENCE, match
    ):
        return None
    return calendar.format_weekday(date_words.WEEKDAYS[match["weekday"]], None)


def annotate_dates(prose: Prose, context: PreflightContext) -> Iterator[Edit]:
    words = prose.words
    parts = [
        f"| {word.normalized} " if word.after_break else f"{word.normalized} " for word in words
    ]
    line, ends = "".join(parts), list(accumulate(map(len, parts)))
    calendar, consumed_end = Calendar(context), 0
    for index, word in enumerate(words):
        start = ends[index] - len(word.normalized) - 1
        if start < consumed_end or not (offsets := date_words.find_date_offsets(word.normalized)):
            continue
        for match, resolver in _iter_matches(line, start, offsets):
            try:
                annotation = resolver(match, calendar)
            except (ValueError, OverflowError):  # no such day, or past the calendar's range
                annotation, consumed_end = None, match.end()
            if annotation is not None:
                consumed_end = match.end()
                yield from prose.annotate_span(
                    "date", word.start, words[bisect_right(ends, consumed_end)].end, annotation
                )
            if consumed_end == match.end():
                break


def _iter_matches(
    line: str, start: int, offsets: list[int]
) -> Iterator[tuple[re.Match[str], DateResolver]]:
    for pattern, resolver in _resolvers:
        for offset in offsets:
            if match := pattern.match(line, start + offset):
                yield match, resolver
