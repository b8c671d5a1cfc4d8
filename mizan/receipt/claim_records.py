"""The claims that are recorded in an answer's receipt or an attestation."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from mizan.receipt.document import Document

VERDICTS = ("verified", "unverified", "tampered")


def iter_receipt_claims(receipt: Document) -> Iterator[dict[str, Any]]:
    yield from receipt.get("claims", ())
    if receipt["claim"] is not None and receipt["verification"] in VERDICTS:
        tool, verdict = receipt["claim"]["tool"], receipt["verification"]
        yield {"kind": "result", "tool": tool, "verdict": verdict, "reason": "", "receipts": []}


def count_claims_by_verdict(receipt: Document) -> Mapping[str, int]:
    """Return the number of claims per verdict, including those that the receipt does not list."""
    return receipt.get("claim_counts") or Counter(
        claim["verdict"] for claim in iter_receipt_claims(receipt)
    )
