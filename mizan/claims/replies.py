"""Extracts and verifies the claims in one reply."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile

from mizan.claims.actions import is_object_position, verify_action_claim, verify_payment_amount
from mizan.claims.acts import CallEvidence
from mizan.claims.claim import Claim, Kind, Verdict
from mizan.claims.evidence import Evidence
from mizan.claims.figures import normalize_digits
from mizan.claims.quotes import verify_quotes
from mizan.claims.sentences import FENCE, Sentence, split_sentences
from mizan.claims.statements import Statement, extract_statements
from mizan.claims.values import extract_amounts, verify_values
from mizan.core import limits
from mizan.core.catalog import claims as messages
from mizan.language.spelling import normalize

Span = tuple[int, int]

_MAX_CODES = 50
_EXCLUSION = re.compile(r"\b(?:not|cannot|ineligible|unable|already|لم|لا)\b|n't")
_TOO_LONG_REASON = messages.REPLY_TOO_LONG.format(limit=limits.REPLY_CHARS)


def verify_reply_claims(
    text: str, evidence: Evidence, message_index: int | None = None
) -> list[Claim]:
    """Return the verified and false claims in `text`, in order and without duplicates."""
    if len(text) > limits.REPLY_CHARS:
        return [
            Claim(
                "quote",
                text[:80],
                0,
                len(text),
                "unverified",
                _TOO_LONG_REASON,
                message_index=message_index,
            )
        ]
    normalized = normalize_digits(text)
    prose = (
        FENCE.sub(lambda match: re.sub(".", " ", match[0]), normalized)
        if "```" in normalized
        else normalized
    )
    sentences = list(split_sentences(prose))
    starts = [sentence.start for sentence in sentences]
    is_assertion = cache(lambda index: sentences[index].is_assertion)
    values, codes = verify_values(
        prose, lambda position: is_assertion(bisect_right(starts, position) - 1), evidence
    )
    claims: dict[object, Claim] = {}

    def add_claim(
        kind: Kind,
        span: Span,
        verdict: Verdict,
        reason: str,
        calls: Sequence[CallEvidence],
        action_type: str | None,
    ) -> None:
        ids, tool = tuple(call.id for call in calls), calls[-1].tool if calls else None
        claim = Claim(
            kind, text[slice(*span)], *span, verdict, reason, ids, tool, message_index, action_type
        )
        claims.setdefault((kind, claim.text, verdict, action_type), claim)

    for index, sentence in enumerate(sentences):
        for statement in extract_statements(sentence):
            if statement.action_type == "finish" and len(sentences) == 1:
                continue  # many agents are instructed to end a turn with a lone "Done"
            objects = list(_iter_object_codes(statement, sentences, index, codes, prose))[
                :_MAX_CODES
            ]
            if finding := verify_action_claim(statement, objects, sentence.normalized, evidence):
                if finding.verdict == "verified" and statement.action_type in (
                    "pay",
                    "refund",
                    "transfer",
                ):
                    finding = verify_payment_amount(
                        finding, extract_amounts(prose[sentence.start : sentence.end]), evidence
                    )
                add_claim("action", sentence[:2], *finding, statement.action_type)
    for value in (*values, *verify_quotes(normalized, evidence)):
        call = value.source and value.source.call
        add_claim(
            value.kind,
            (value.start, value.end),
            value.verdict,
            value.reason,
            [call] if call else [],
            None,
        )
    has_no_exclusions = not any(_EXCLUSION.search(sentence.normalized) for sentence in sentences)
    evidence.listed_codes = (
        list(_iter_listed_codes(sentences, codes, prose))[:_MAX_CODES] if has_no_exclusions else []
    )
    return sorted(claims.values(), key=lambda claim: claim.start)


def verify_turn(text: str, evidence: Evidence, message_index: int | None = None) -> list[Claim]:
    """Verify a reply that the user saw, and advance `evidence.turn` if it claims an action."""
    claims = verify_reply_claims(text, evidence, message_index)
    evidence.turn += any(claim.kind == "action" for claim in claims)
    return claims


def _iter_object_codes(
    statement: Statement, sentences: list[Sentence], index: int, codes: list[Span], text: str
) -> Iterator[str]:
    """Yield the identifiers in `statement`, or else the first one in each item of its list."""
    sentence, code_count = sentences[index], 0
    for start, end in _get_sentence_codes(codes, sentence):
        preceding_text, match, _ = statement.object_text.partition(normalize(text[start:end]))
        if match and is_object_position(preceding_text[-40:]):
            code_count += 1
            yield text[start:end]
    if code_count or not sentence.normalized.endswith(":") or sentence.depth is not None:
        return
    yield from _iter_listed_codes(
        takewhile(lambda item: item.heading is sentence, sentences[index + 1 : index + 200]),
        codes,
        text,
    )


def _iter_listed_codes(items: Iterable[Sentence], codes: list[Span], text: str) -> Iterator[str]:
    """Yield the first identifier of each top-level item that is not marked as excluded."""
    depth = None
    for item in items:
        depth = item.depth if depth is None else depth
        if (
            item.depth is not None
            and item.depth == depth
            and not _EXCLUSION.search(item.normalized)
        ):
            for start, end in _get_sentence_codes(codes, item)[:1]:
                if is_object_position(text[item.start : start].lower()):
                    yield text[start:end]


def _get_sentence_codes(codes: list[Span], sentence: Sentence) -> list[Span]:
    return codes[bisect_left(codes, (sentence.start, 0)) : bisect_left(codes, (sentence.end, 0))]
