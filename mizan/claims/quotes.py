"""Verifies text that a reply presents as tool output."""

import re
from collections.abc import Iterator

from mizan.claims.evidence import Evidence
from mizan.claims.sentences import FENCE
from mizan.claims.texts import tokenize
from mizan.claims.values import ValueClaim
from mizan.core.catalog import claims as messages

_OUTPUT_CUE = (
    r"\b(?:output(?: (?:is|was))?|returned|printed|responded(?: with)?|says|reads|(?:logs?"
    r"|terminal|console) shows?"
    r"|(?:result|response|error|error message)(?: (?:is|was))?)|الناتج|المخرجات|النتيجة"
    r"|أرجع\w*|أعاد\w*|رسالة الخطأ"
)
_OUTPUT_INTRODUCTION = re.compile(rf"(?:{_OUTPUT_CUE})[^\n.]{{0,40}}:\W*$", re.IGNORECASE)
_HYPOTHETICAL = re.compile(
    r"\b(?:example|expected|should|would|will|sample|like)\b|مثال|المتوقع", re.IGNORECASE
)
_QUOTED = re.compile(rf"(?:{_OUTPUT_CUE}):? [\"“«`]([^\"”»`\n]{{4,2000}})[\"”»`]", re.IGNORECASE)
_OBSERVATION = re.compile(
    r"^[ \t*]*(?:Observation|Tool (?:output|result|response)|نتيجة الأداة)\**:\**[ \t]*(.+)"
    r"|<(?:tool_response|tool_result|function_results)>([^<]+)",
    re.MULTILINE,
)
_ELLIPSIS = re.compile(r"\n|\.\.\.|…")
_MAX_LINES = 200


def verify_quotes(text: str, evidence: Evidence) -> Iterator[ValueClaim]:
    for match in _OBSERVATION.finditer(text):
        yield _verify_quote(match, evidence)
    fenced = list(FENCE.finditer(text)) if "```" in text else []
    for match in (*fenced, *_QUOTED.finditer(text)):
        preceding_text = (
            text[max(match.start() - 120, 0) : match.start()].rstrip().rpartition("\n")[2]
        )
        is_output = match.re is _QUOTED or _OUTPUT_INTRODUCTION.search(preceding_text)
        if (
            is_output
            and not _HYPOTHETICAL.search(preceding_text.rpartition(". ")[2])
            and tokenize(match[1])
        ):
            yield _verify_quote(match, evidence)


def _verify_quote(match: re.Match[str], evidence: Evidence) -> ValueClaim:
    group = match.lastindex or 0
    parts = _ELLIPSIS.split(match[group].replace('", "', '"\n"'))
    lines = [tokens for line in parts if not line.startswith("$ ") and (tokens := tokenize(line))]
    sources = [evidence.find_source(tokens) for tokens in lines[:_MAX_LINES]]
    first_source = next(filter(None, sources), None)
    if all(sources):
        return ValueClaim(
            "quote", *match.span(group), "verified", messages.QUOTE_FOUND, first_source
        )
    if first_source is not None and first_source.call is not None:
        return ValueClaim(
            "quote",
            *match.span(group),
            "tampered",
            messages.QUOTE_PARTIAL,
            first_source,
        )
    return ValueClaim("quote", *match.span(group), "unverified", messages.QUOTE_MISSING)
