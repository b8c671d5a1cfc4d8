"""One line of a log: a receipt, its position, and a digest over it and all earlier receipts."""

import os
import re
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from mizan.core import limits
from mizan.core.errors import BrokenChain, Malformed
from mizan.receipt.document import Document, canonicalize, sign_receipt
from mizan.receipt.reading import parse_json
from mizan.signing import Signer

GENESIS = "0" * 64
LINE_START = b'{"seq":'

_DIGEST = re.compile(r"[0-9a-f]{64}")
_KEYS = {"seq", "prev", "digest", "receipt"}


class Link(NamedTuple):
    seq: int
    prev: str
    digest: str
    receipt: bytes
    """In canonical form, with its signature."""

    def to_line(self) -> bytes:
        prefix = f'{{"seq":{self.seq},"prev":"{self.prev}","digest":"{self.digest}","receipt":'
        return b"".join((prefix.encode(), self.receipt, b"}\n"))


def generate_log_id() -> str:
    return f"log_{os.urandom(12).hex()}"


def compute_link_digest(prev: str, receipt: bytes) -> str:
    return sha256(bytes.fromhex(prev) + receipt).hexdigest()


def make_link(seq: int, prev: str, document: Document) -> Link:
    receipt = canonicalize(document)
    return Link(seq, prev, compute_link_digest(prev, receipt), receipt)


def sign_with_position(
    unsigned: Document, signer: Signer, log_id: str, seq: int, prev: str
) -> Document:
    return sign_receipt(
        {**unsigned, "position": {"log_id": log_id, "seq": seq, "prev": prev}}, signer
    )


def parse_link(line: bytes) -> tuple[Link, Document]:
    """Parse `line`.

    Strict parsing is skipped if it is canonical, since it can then hide nothing.
    """
    if len(line) <= limits.RECEIPT_BYTES:
        try:
            link, document = _validate_link(orjson.loads(line))
            if link.to_line() == line:
                return link, document
        except (ValueError, TypeError):
            pass
    return _validate_link(parse_json(line))


def _validate_link(parsed: Any) -> tuple[Link, Document]:
    if type(parsed) is not dict or parsed.keys() != _KEYS:
        if "schema_version" in parsed:
            raise Malformed("a receipt with no chain around it; `mizan verify` checks those")
        raise Malformed("not a log line: expected exactly `seq`, `prev`, `digest` and `receipt`")
    seq, prev, digest, document = parsed["seq"], parsed["prev"], parsed["digest"], parsed["receipt"]
    if type(seq) is not int or type(document) is not dict:
        raise Malformed(
            f"`seq` must be an integer and `receipt` an object, got {type(seq).__name__} and "
            f"{type(document).__name__}"
        )
    if type(prev) is not str or type(digest) is not str or not _DIGEST.fullmatch(prev):
        raise Malformed("`prev` and `digest` must be 64 lower-case hex digits")
    return Link(seq, prev, digest, canonicalize(document)), document


def check_digest(link: Link) -> None:
    if compute_link_digest(link.prev, link.receipt) != link.digest:
        raise BrokenChain("its digest does not match its content: the line was altered")


def matches_position(document: Document, seq: int, prev: str) -> bool:
    """Return whether `document` has no signed position, or one that matches `seq` and `prev`."""
    position = document.get("position")
    return position is None or (position["seq"] == seq and position["prev"] == prev)
