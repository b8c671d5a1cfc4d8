"""Enforces one HMAC secret per log.

A verifier accepts one, so a second breaks the log permanently.
"""

import hmac
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from mizan.core.errors import BadKey
from mizan.receipt.document import Document, canonicalize
from mizan.signing import HMAC, HmacSigner, Signer

HMAC_MARKER = f'"signature":{{"algorithm":"{HMAC}"'
"""A substring of the canonical form of every receipt that is signed with HMAC."""


class SignedMessage(NamedTuple):
    """A message that the log's secret has signed."""

    message: bytes
    signature: str


def find_signed_message(receipts: Iterable[Document]) -> SignedMessage | None:
    """Return the signed bytes of the first of `receipts` that has an HMAC signature."""
    for receipt in receipts:
        match receipt:
            case {"signature": {"algorithm": algorithm, "value": str(value)}, **unsigned}:
                if algorithm == HMAC:
                    return SignedMessage(canonicalize(unsigned), value)
    return None


def parse_object(data: bytes) -> Document:
    """Parse `data`, or return {} if it is corrupt: `verify-log` reports corruption."""
    try:
        parsed = orjson.loads(data)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def check_secret(signer: Signer, expected: SignedMessage | None, log_name: object) -> None:
    """Raise BadKey unless the HMAC `signer` has the secret that signed `expected`."""
    if expected is None:
        return
    if hmac.compare_digest(signer.sign(expected.message).encode(), expected.signature.encode()):
        return
    is_similar = isinstance(signer, HmacSigner) and signer.differs_by_blanks(*expected)
    detail = ", which differs from this one by a blank or a line break" if is_similar else ""
    raise BadKey(
        f"{log_name} is signed with another HMAC secret{detail}. A log with two secrets cannot "
        "be verified: use its secret, or start a new log for this one"
    )
