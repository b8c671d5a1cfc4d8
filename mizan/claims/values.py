"""Verifies the identifiers, addresses, amounts and dates in a reply against their sources."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

from mizan.claims.claim import Kind, Verdict
from mizan.claims.evidence import Evidence, Source
from mizan.claims.figures import (
    DATE,
    NUMBER,
    get_day_of_year,
    parse_date_candidates,
    parse_number_candidates,
)
from mizan.claims.texts import tokenize
from mizan.core.catalog import claims as messages


class ValueClaim(NamedTuple):
    kind: Kind
    start: int
    end: int
    verdict: Verdict
    reason: str
    source: Source | None = None


AssertionPredicate = Callable[[int], bool]
"""Returns whether the sentence at an offset is an assertion."""

_CURRENCY = (
    r"USD|EUR|GBP|SAR|AED|EGP|KWD|QAR|BHD|OMR|JOD|MAD|CAD|AUD|JPY|INR|dollars?|euros?|pounds|riyals?|dirhams?"
    r"|ريال\w*|درهم\w*|دراهم|دينار\w*|دنانير|جنيه\w*|دولار\w*|يورو|لير[ةه]|ر\.س|د\.[إاك]|ج\.م"
)
_SCALES = {
    "k": 1e3,
    "thousand": 1e3,
    "ألف": 1e3,
    "الف": 1e3,
    "آلاف": 1e3,
    "m": 1e6,
    "million": 1e6,
    "مليون": 1e6,
    "billion": 1e9,
}
_SCALE = rf"(?: ?({'|'.join(_SCALES)}|K|M)\b)?"
_CODE_SUFFIX = r"\d++(?![kKmM]\b)[A-Za-z]"
_AMOUNT = re.compile(
    rf"(?:[$€£¥₹﷼]|\b(?=[A-Z])(?:{_CURRENCY})(?!{_CODE_SUFFIX}) ?)({NUMBER}){_SCALE}"
    rf"|(?<![\w.,])({NUMBER}){_SCALE}\** ?(?:[$€£﷼]|(?:{_CURRENCY})\b)"
)
_ADDRESS = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}@[A-Za-z\d-]+(?:\.[A-Za-z\d-]+)+|https?://[^\s<>\"'`)\]*]*[^\s<>\"'`)\]*.,;:!?؟،]"
    r"|\b\d{1,5} (?:[A-Z][a-z]+ ){1,3}(?=(?:Street|St|Avenue|Ave|Road|Rd|Drive|Dr|Lane|Ln"
    r"|Boulevard|Blvd|Way|Court)\b)"
)
_CODE = re.compile(
    r"(?<![A-Za-z\d])(?:\+?\d{1,4}(?: \d{2,4}){2,}(?!\d)|[A-Za-z\d]++(?:[-_.:/][A-Za-z\d]++)*+)"
)
_FILE = re.compile(
    r"(?<![\w./-])[\w./-]{1,200}\.(?:txt|py|[jt]sx?|json|ya?ml|md|csv|log|pdf|docx?|xlsx?|sh|html)\b"
)
_CODE_CANDIDATE = re.compile(r"\d|[A-Z]{5}")
_NON_CODE = re.compile(
    r"[\d.:/-]{1,3}|\d\d?:\d\d(?::\d\d)?(?:-\d\d?:\d\d)?(?:[ap]m)?|\d+\.\d+|\d{1,3}[-/]\d{1,3}|(?:19|20)\d\d(?:-\d+)?"
    r"|[\d.:]+-?(?:st|nd|rd|th|[ap]m|[kmgt]i?b|[kcm]?[mgl]|m?s|h|x|k|p|px|lbs?|(?-i:[A-Za-z][a-z]{2,}(?:-[a-z]+)*))|t\d\d:.*",
    re.IGNORECASE,
)
_CUE = re.compile(
    r"(?:\b(?:ids?|codes?|number|no|ref|reference|reservations?|booking|confirmation|order|ticket|invoice|tracking"
    r"|transaction|account|flight|case|pnr|commit|ending(?: in| with)?)\b(?: is| was)?|#"
    r"|رقم\w*|رمز|كود|معرف|مرجع\w*|المنتهية ب\w*"
    r"|(?:رقم|رمز|كود) \w+(?: هو)?|[*x•]{3})[\s:*#`(.ـ]*$",
    re.IGNORECASE,
)
_SUFFIX_CUE = re.compile(
    r"(?:ending(?: in| with)?|last (?:four|4)(?: digits)?|تنتهي ب\w*|المنتهي\w* ب\w*(?: \w+)?"
    r"|[*x•]{3})[\s:*ـ]*$",
    re.IGNORECASE,
)
_EXAMPLE = re.compile(
    r"(?:e\.g\.|for example|for instance|such as|like|format|مثل|مثال|مثلا)\W*(?:\w+\W+){0,2}$",
    re.IGNORECASE,
)
_COUNT = re.compile(
    r"(?<![\d$.,:-])\d\d?(?![\d:%]|[.,]\d)|\b(?:three|four|five|six|seven|eight|nine|ten)\b"
)
_COUNTS = dict(
    zip(
        ("three", "four", "five", "six", "seven", "eight", "nine", "ten"), range(3, 11), strict=True
    )
)
_RATE = re.compile(r"(\d{1,3}(?:\.\d+)?) ?[%٪]")
_VERSION = re.compile(r"v?\d+\.\d+\.\d+")
_DIGIT_OR_LETTER_RUN = re.compile(r"\d+|[^\W\d]+")
_RELATIVE_DATE_WINDOW_DAYS = 14
_FOUND_REASON = messages.VALUE_FOUND
_NOT_FOUND_REASON = messages.VALUE_MISSING


def _mask_spans(text: str, spans: list[tuple[int, int]]) -> str:
    parts, position = [], 0
    for start, end in spans:
        parts.append(text[position:start] + "\0" * (end - start))
        position = end
    return "".join(parts) + text[position:]


def verify_values(
    text: str, is_assertion: AssertionPredicate, evidence: Evidence
) -> tuple[list[ValueClaim], list[tuple[int, int]]]:
    """Return the value claims in `text`, and the spans of all candidate action objects."""
    claims: list[ValueClaim | None] = []
    addresses = list(_ADDRESS.finditer(text))
    claims += [_verify_address(match, is_assertion, evidence) for match in addresses]
    remaining = _mask_spans(text, [match.span() for match in addresses])
    amounts = list(_AMOUNT.finditer(remaining))
    claims += _verify_amounts(amounts, text, is_assertion, evidence)
    remaining = _mask_spans(remaining, [match.span() for match in amounts])
    dates = [match for match in DATE.finditer(remaining) if parse_date_candidates(match)]
    claims += [_verify_date(match, is_assertion, evidence) for match in dates]
    remaining = _mask_spans(remaining, [match.span() for match in dates])
    codes = [
        _verify_identifier(match, is_assertion, evidence)
        for match in _CODE.finditer(remaining)
        if _CODE_CANDIDATE.search(match[0])
    ]
    objects = [(claim.start, claim.end) for claim in codes if claim] + [
        address.span() for address in addresses if "@" in address[0]
    ]
    objects += (match.span() for match in _FILE.finditer(remaining))
    return [claim for claim in (*claims, *codes) if claim], sorted(set(objects))


def extract_amounts(text: str) -> list[set[float]]:
    return [
        parse_number_candidates(match[1] or match[3])
        for match in _AMOUNT.finditer(text)
        if not (match[2] or match[4])
    ]


def _verify_address(
    match: re.Match[str], is_assertion: AssertionPredicate, evidence: Evidence
) -> ValueClaim | None:
    tokens = [token for token in tokenize(match[0]) if token not in ("http", "https", "www")]
    end = match.start() + len(match[0].rstrip())
    if source := evidence.find_source(tokens):
        return ValueClaim("address", match.start(), end, "verified", _FOUND_REASON, source)
    if _EXAMPLE.search(match.string, max(match.start() - 40, 0), match.start()):
        return None
    if similar := _find_similar_source(tokens, evidence):
        return ValueClaim(
            "address", match.start(), end, "tampered", messages.VALUE_DIFFERS, similar
        )
    return (
        ValueClaim("address", match.start(), end, "unverified", _NOT_FOUND_REASON)
        if is_assertion(match.start())
        else None
    )


def _find_similar_source(tokens: list[str], evidence: Evidence) -> Source | None:
    """Find a source that contains `tokens` with one of them changed by one or two edits."""
    for index, token in enumerate(tokens[:8]):
        if len(token) < 2 or (len(tokens) == 1 and len(token) < 4):
            continue
        max_distance = 2 if len(token) >= 6 else 1
        known = [
            code
            for length_delta in (0, 1, -1)
            for code in evidence.get_codes(len(token) + length_delta)
        ]
        for code, _, _ in process.extract(
            token, known, scorer=OSA.distance, score_cutoff=max_distance, limit=5
        ):
            if source := evidence.find_source([*tokens[:index], code, *tokens[index + 1 :]]):
                return source
    return None


def _verify_identifier(
    match: re.Match[str], is_assertion: AssertionPredicate, evidence: Evidence
) -> ValueClaim | None:
    code, (start, end) = match[0], match.span()
    preceding_text = match.string[max(start - 40, 0) : start]
    has_cue = _CUE.search(preceding_text) is not None
    is_number = code.isdigit()
    if (_NON_CODE.fullmatch(code) and not (has_cue and is_number and len(code) > 2)) or len(
        code
    ) < 3:
        return None
    if is_number and (
        re.match(r"[,.]\d| ?%", match.string[end : end + 2])
        or re.search(r"\d[,.]$", preceding_text)
    ):
        return None
    tokens = tokenize(code)
    characters = "".join(tokens)
    source = (
        evidence.find_source(tokens)
        or evidence.find_source([characters])
        or evidence.find_source(_DIGIT_OR_LETTER_RUN.findall(characters))
        or (is_number and evidence.get_numbers().get(float(code[:300])))
        or (
            len(characters) >= 9
            and " " in code
            and evidence.find_source_by_substring(characters.lstrip("0"))
        )
        or (
            len(characters) >= 10
            and characters.isdigit()
            and evidence.find_source_by_substring(characters[-9:])
        )
        or (
            _SUFFIX_CUE.search(preceding_text)
            and evidence.find_source_by_substring(f"{characters} ")
        )
        or (
            re.fullmatch(r"[\da-f]{7,12}", code)
            and not is_number
            and evidence.find_source_by_substring(f" {code}")
        )
    )
    digits = sum(map(str.isdigit, code))
    is_definite_code = (
        has_cue
        or (digits >= 3 and not is_number)
        or (digits and code.isupper() and len(code) >= 5)
        or digits >= 6
    )
    if source:
        return (
            ValueClaim("identifier", start, end, "verified", _FOUND_REASON, source)
            if is_definite_code or code.isupper()
            else None
        )
    if (
        _EXAMPLE.search(preceding_text)
        and "would like" not in preceding_text
        and "'d like" not in preceding_text
        and "you like" not in preceding_text
    ):
        return None
    if (
        (is_definite_code or not is_number)
        and (is_definite_code or len(code) >= 5)
        and (similar := _find_similar_source(tokens, evidence))
    ):
        return ValueClaim("identifier", start, end, "tampered", messages.VALUE_DIFFERS, similar)
    if (
        _VERSION.fullmatch(code)
        and is_assertion(start)
        and (similar := evidence.find_source(tokens[:-1]))
    ):
        return ValueClaim("identifier", start, end, "tampered", messages.VALUE_DIFFERS, similar)
    has_same_shape = len(tokens) == 1 and any(
        known_code.isdigit() == is_number for known_code in evidence.get_codes(len(code))
    )
    if (
        is_definite_code
        and (is_assertion(start) or has_same_shape)
        and not _STANDARD_NAME.match(code)
    ):
        return ValueClaim("identifier", start, end, "unverified", _NOT_FOUND_REASON)
    return None


_STANDARD_NAME = re.compile(
    r"(?:sha|iso|rfc|utf|aes|rsa|http|tls|x86|[hx]\.?26|covid|gpt|pep|v\d|python|base|int|float)[-_.]?\d*",
    re.IGNORECASE,
)


def _verify_amounts(
    amounts: list[re.Match[str]], text: str, is_assertion: AssertionPredicate, evidence: Evidence
) -> Iterator[ValueClaim]:
    if not amounts:
        return
    known, pending = evidence.get_numbers(), []
    for match in amounts:
        scale = _SCALES.get((match[2] or match[4] or "").lower(), 1)
        number = match[1] or match[3]
        values = sorted(
            (round(value * scale, 2) for value in parse_number_candidates(number)), reverse=True
        )
        # Payment services count in cents.
        source = next(filter(None, map(known.get, (*values, round(values[0] * 100, 2)))), None)
        if source is None and (scale > 1 or number.isdigit()):
            source = _find_unrounded_source(values[0], scale / 20 if scale > 1 else 0.5, known)
        if source is None:
            pending.append((match, values[0]))
        else:
            evidence.amounts.add_stated_amount(values[0])
            if is_assertion(match.start()):
                yield ValueClaim("amount", *match.span(), "verified", _FOUND_REASON, source)
    if not pending:
        return
    counts = sorted({_COUNTS.get(n) or int(n) for n in _COUNT.findall(text)} - {0})[:8]
    rates = [float(rate) for rate in _RATE.findall(text)[:4]]
    for is_last_pass in (False, True):  # a total may come before its parts
        pending, attempted = [], pending
        for match, value in attempted:
            if evidence.amounts.can_derive(value, counts, rates):
                evidence.amounts.add_stated_amount(value)
                if is_assertion(match.start()):
                    yield ValueClaim("amount", *match.span(), "verified", messages.AMOUNT_DERIVED)
            elif not is_last_pass:
                pending.append((match, value))
            elif is_assertion(match.start()):
                yield ValueClaim("amount", *match.span(), "unverified", _NOT_FOUND_REASON)


def _find_unrounded_source(
    value: float, tolerance: float, known: dict[float, Source]
) -> Source | None:
    newest = zip(range(500), reversed(known), strict=False)
    return next((known[amount] for _, amount in newest if abs(amount - value) <= tolerance), None)


def _verify_date(
    match: re.Match[str], is_assertion: AssertionPredicate, evidence: Evidence
) -> ValueClaim | None:
    days = parse_date_candidates(match)
    if not is_assertion(match.start()):
        return None
    for day in days:
        years = evidence.get_sources_by_year(day)
        source = (
            years.get(day[0])
            or years.get(None)
            or (day[0] is None and next(iter(years.values()), None))
        )
        if source:
            return ValueClaim("date", *match.span(), "verified", _FOUND_REASON, source)
    known = [
        known_day
        for month_day in evidence.get_dates()
        if (known_day := get_day_of_year((None, *month_day)))
    ]
    if evidence.has_relative_dates and not years:
        # A date derived from "next Friday" appears in no source and cannot be verified.
        claimed_day = get_day_of_year(days[0]) or 0
        if not known or any(
            abs(claimed_day - known_day) <= _RELATIVE_DATE_WINDOW_DAYS for known_day in known
        ):
            return None
    return ValueClaim("date", *match.span(), "unverified", _NOT_FOUND_REASON)
