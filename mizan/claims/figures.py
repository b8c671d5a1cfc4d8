"""Parses numbers and dates in English and Arabic formats."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime

from mizan.language.spelling import convert_digits_to_ascii, normalize

DateParts = tuple[int | None, int, int]
"""Year (None if omitted), month and day."""

NUMBER = r"\d{1,3}(?:[,.\u202f]\d{3})+(?:[.,]\d\d?)?(?!\d)|\d{1,15}(?:[.,]\d{1,2}(?!\d)|\.\d+)?"
_NUMBER = re.compile(NUMBER)
# Matching a character first and then looking behind it is several times faster.
_PLAIN_NUMBER = re.compile(
    r"\d(?<![A-Za-z_\d.].)(?<!\d[-:].)\d{0,11}(?:\.\d+)?(?![A-Za-z_\d]|[-:]\d)"
)
_GROUPED = re.compile(r",(?<=\d,)\d")
_MONTH_NAMES = (
    "january jan يناير كانون_الثاني جانفي",
    "february feb فبراير شباط فيفري",
    "march mar مارس آذار اذار",
    "april apr أبريل ابريل إبريل نيسان أفريل",
    "may مايو أيار ايار ماي",
    "june jun يونيو حزيران جوان",
    "july jul يوليو تموز جويلية",
    "august aug أغسطس اغسطس آب أوت",
    "september sept sep سبتمبر أيلول ايلول",
    "october oct أكتوبر اكتوبر تشرين_الأول تشرين_الاول",
    "november nov نوفمبر تشرين_الثاني",
    "december dec ديسمبر كانون_الأول كانون_الاول",
)
_SPELLINGS = {n.replace("_", " "): m for m, row in enumerate(_MONTH_NAMES, 1) for n in row.split()}
_MONTHS = {normalize(name): month for name, month in _SPELLINGS.items()}
_MONTH = "|".join(name.title() + f"|{name}" * name.isascii() for name in _SPELLINGS)
_ORDINAL = r"(?:st|nd|rd|th)?"
DATE = re.compile(
    r"(?<![\w/.-])(?:(?P<y>\d{4})[-/](?P<m>\d\d?)[-/](?P<d>\d\d?)(?!\d)"
    r"|(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<c>\d{4})(?!\d)"
    rf"|(?P<d1>\d\d?){_ORDINAL} (?:of |من )?(?:شهر )?(?P<m1>{_MONTH})\b"
    rf"(?:,? (?P<y1>\d{{4}})\b)?"
    rf"|(?=[A-Za-z])(?P<m2>{_MONTH})\.? (?P<d2>\d\d?){_ORDINAL}\b(?!:)"
    rf"(?:,? (?P<y2>\d{{4}})\b)?)"
)
_ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
_OTHER_DATE = re.compile(
    r"\d[/.]\d\d?[/.-]\d|\d-\d\d?-\d{4}|\d(?:st|nd|rd|th)| \d\d?\b[ ,.!?]|[^\0-\x7f]"
)
_EPOCH = re.compile(r"(1(?<!\w.)\d{9})(?:\d{3})?\b")


def normalize_digits(text: str) -> str:
    """Convert Arabic digits and separators in `text` to ASCII, preserving its length."""
    return (
        text
        if text.isascii()
        else convert_digits_to_ascii(text).replace("٫", ".").replace("٬", ",")
    )


def parse_number_candidates(number: str) -> set[float]:
    """Return each possible value of `number`.

    1.250 is 1.25 in English and in dinars, and 1250 in Europe.
    """
    *groups, last = re.split("[,.\u202f]", number)
    leading_digits = "".join(groups)
    if not groups:
        return {float(last)}
    as_fraction = {float(f"{leading_digits}.{last}")}
    if len(last) != 3:
        return as_fraction
    return {float(leading_digits + last)} | (
        as_fraction if number[-4] == "." or len(groups) == 1 else set()
    )


def extract_numbers(text: str, *, is_data: bool) -> list[float]:
    """Return the numbers in `text`. With `is_data`, digits in identifiers and times are skipped."""
    numbers = list(map(float, _PLAIN_NUMBER.findall(text)))
    if not is_data or _GROUPED.search(text):
        numbers += [
            value for number in _NUMBER.findall(text) for value in parse_number_candidates(number)
        ]
    return numbers


def parse_date_candidates(match: re.Match[str]) -> list[DateParts]:
    """Return the valid dates for `match`: two if the order of day and month is ambiguous."""
    if match["a"]:
        year, first, second = int(match["c"]), int(match["a"]), int(match["b"])
        days: list[DateParts] = [(year, first, second), (year, second, first)]
    elif match["y"]:
        days = [(int(match["y"]), int(match["m"]), int(match["d"]))]
    else:
        year_text, month = (
            match["y1"] or match["y2"],
            _MONTHS[normalize(match["m1"] or match["m2"])],
        )
        days = [(int(year_text) if year_text else None, month, int(match["d1"] or match["d2"]))]
    return [day for day in days if get_day_of_year(day) is not None]


def get_day_of_year(day: DateParts) -> int | None:
    """Return the 1-based position of `day` in a leap year, or None if it is invalid."""
    with suppress(ValueError):
        return date(2000, day[1], day[2]).timetuple().tm_yday
    return None


def extract_dates(text: str) -> Iterator[DateParts]:
    yield from ((int(y), int(m), int(d)) for y, m, d in set(_ISO_DATE.findall(text)))
    if _OTHER_DATE.search(text):
        yield from (day for match in DATE.finditer(text) for day in parse_date_candidates(match))
    for seconds in set(_EPOCH.findall(text)):
        timestamp = datetime.fromtimestamp(int(seconds), UTC)
        yield timestamp.year, timestamp.month, timestamp.day
