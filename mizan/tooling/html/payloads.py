"""Extracts the sections of a payload that a page displays."""

from itertools import pairwise
from typing import Any, NamedTuple

from mizan.receipt.claim_records import VERDICTS
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document
from mizan.receipt.payload import Payload


class PayloadSection(NamedTuple):
    label: str
    encoded: bytes
    is_whole: bool


DAMAGED = [PayloadSection("damaged", b"", False)]


def get_payload_sections(
    receipt: Document, payload: Payload | None, max_bytes: int
) -> list[PayloadSection]:
    """Return the labelled input and output of `payload`, each truncated to `max_bytes`."""
    kind = receipt.get("kind")
    if kind == "erasure":
        return []
    if payload is None:
        return [PayloadSection("payload", b"", False)]
    output_label = "result" if receipt["decision"]["action"] == "allowed" else "told"
    sections = {
        "request" if kind == "preflight" else "arguments": payload.input,
        output_label: payload.output,
    }
    if kind == "answer":
        sections = {"answer": payload.input}
    return [
        PayloadSection(label, data[:max_bytes], 0 < len(data) <= max_bytes)
        for label, data in sections.items()
    ]


class MarkedAnswer(NamedTuple):
    pieces: list[tuple[str, str | None]]
    """The text split at claim boundaries, each span with the worst verdict that covers it."""
    claims: list[dict[str, Any]]


def annotate_answer(receipt: Document, payload: Payload | None) -> MarkedAnswer:
    """Return the answer in `payload`, annotated with the claims of `receipt`."""
    if payload is None or not payload.input:
        return MarkedAnswer([], [claim | {"text": None} for claim in receipt["claims"]])
    text = str(decode(payload.input))
    stored_claims = decode(payload.output)["claims"]
    claims = [
        signed | stored for signed, stored in zip(receipt["claims"], stored_claims, strict=True)
    ]
    boundaries = sorted(
        {0, len(text), *(claim[edge] for claim in claims for edge in ("start", "end"))}
    )
    pieces = []
    for start, end in pairwise(boundaries):
        verdicts = [c["verdict"] for c in claims if c["start"] <= start and end <= c["end"]]
        pieces.append((text[start:end], max(verdicts, key=VERDICTS.index, default=None)))
    return MarkedAnswer(pieces, claims)
