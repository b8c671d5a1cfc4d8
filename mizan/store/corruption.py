"""Reads receipts tolerantly, so that one corrupt row does not hide the rest of the log."""

import orjson

from mizan.chain.links import Link
from mizan.core.errors import Malformed
from mizan.receipt.document import Document, build_unsigned_receipt
from mizan.receipt.reading import check_structure

KIND = "damaged"


def read_link_or_placeholder(link: Link) -> Document:
    return parse_or_placeholder(link.seq, link.receipt)


def parse_or_placeholder(seq: int, stored: bytes) -> Document:
    """Return the receipt in `stored`, or an unsigned placeholder if it is corrupt."""
    try:
        check_structure(receipt := orjson.loads(stored))
        receipt["position"]["seq"]
    except (Malformed, ValueError, KeyError):
        subject = dict.fromkeys(("tool", "agent_id", "run_id", "model"))
        receipt = build_unsigned_receipt(
            "call", "seen", subject, "blocked", "What the store holds is no receipt."
        )
        identity = {"receipt_id": f"damaged_{seq}", "position": {"seq": seq}}
        receipt |= identity | {"kind": KIND, "created_at": "", "signature": None}
    return dict(receipt)
