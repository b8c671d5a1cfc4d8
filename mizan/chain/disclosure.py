"""One receipt with its payload and inclusion proof, verifiable with only a public key."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from mizan.chain import checkpoint, merkle
from mizan.chain.checkpoint import from_base64, to_base64
from mizan.core import limits
from mizan.core.errors import BrokenChain, Malformed
from mizan.receipt.document import SALT_BYTES, Document, canonicalize, compute_salted_hash
from mizan.receipt.payload import Payload
from mizan.receipt.reading import check_structure, parse_json
from mizan.receipt.verification import check_signature
from mizan.signing import TreeHead, TrustedKeys

FORMAT = "mizan.disclosure/0"

_FIELDS = {"disclosure", "receipt", "salt", "input", "output", "checkpoint", "inclusion"}
_IDENTIFYING_KEY = re.compile(rb'"(?:disclosure|checkpoint)"\s*:\s*"\s*mizan[./]')
_AT_REVOCATION = "inclusion_at_revocation"


class VerifiedDisclosure(NamedTuple):
    receipt: Document
    input: str | None
    output: str | None
    head: TreeHead


def serialize_disclosure(
    receipt: Document,
    payload: Payload | None,
    note: str,
    inclusion: list[bytes],
    at_revocation: list[bytes] | None,
) -> bytes:
    """Serialize a disclosure.

    `payload.context` is omitted: no hash covers it, and it names the user.
    """
    disclosure = {
        "disclosure": FORMAT,
        "receipt": receipt,
        "salt": payload.salt.hex() if payload and (payload.input or payload.output) else None,
        "input": (payload.input.decode() or None) if payload else None,
        "output": (payload.output.decode() or None) if payload else None,
        "checkpoint": note,
        "inclusion": list(map(to_base64, inclusion)),
    }
    if at_revocation is not None:
        disclosure[_AT_REVOCATION] = list(map(to_base64, at_revocation))
    return json.dumps(disclosure, indent=2, ensure_ascii=False).encode() + b"\n"


def is_disclosure(prefix: bytes) -> bool:
    """Return whether `prefix`, a file's first bytes, begins a disclosure, even with sorted keys."""
    return _IDENTIFYING_KEY.search(prefix) is not None


def parse_disclosure(data: bytes) -> dict[str, Any]:
    return parse_json(data, limits.DISCLOSURE_BYTES)


def verify_disclosure(disclosure: dict[str, Any], keys: TrustedKeys) -> VerifiedDisclosure:
    if disclosure.get("disclosure") != FORMAT:
        raise Malformed(f"not a disclosure of the format {FORMAT}")
    # An unknown field is unauthenticated, so it must not appear to be verified.
    if disclosure.keys() - {_AT_REVOCATION} != _FIELDS:
        raise Malformed(
            f"a disclosure must have exactly these fields: {', '.join(sorted(_FIELDS))}"
        )
    receipt, note = disclosure["receipt"], disclosure["checkpoint"]
    check_structure(receipt)
    if "position" not in receipt or not isinstance(note, str):
        raise Malformed("`checkpoint` must be a string, and `receipt` must have a `position`")
    check_signature(
        receipt, keys, _build_inclusion_check(receipt, disclosure.get(_AT_REVOCATION, []))
    )
    if disclosure["input"] is disclosure["output"] is None and disclosure["salt"] is not None:
        raise Malformed("`salt` must be null when `input` and `output` are both null")
    head = checkpoint.verify_checkpoint_note(note, keys)
    if not _build_inclusion_check(receipt, disclosure["inclusion"])(head):
        raise BrokenChain("the proof does not lead from the receipt to the checkpoint")
    input_text, output_text = (_verify_side(disclosure, side) for side in ("input", "output"))
    return VerifiedDisclosure(receipt, input_text, output_text, head)


def _build_inclusion_check(receipt: Document, proof: object) -> Callable[[TreeHead], bool]:
    if not isinstance(proof, list):
        raise Malformed(f"an inclusion proof must be a list of hashes, got {type(proof).__name__}")
    leaf, position = merkle.hash_leaf(canonicalize(receipt)), receipt["position"]
    hashes = list(map(from_base64, proof))
    return lambda head: (
        head.log_id == position["log_id"]
        and merkle.is_included(leaf, position["seq"], head.size, hashes, head.root)
    )


def _verify_side(disclosure: dict[str, Any], side: Any) -> str | None:
    if (text := disclosure[side]) is None:
        return None
    try:
        salt = bytes.fromhex(disclosure["salt"])
    except (TypeError, ValueError):
        salt = b""
    if len(salt) != SALT_BYTES or not isinstance(text, str):
        raise Malformed(f"`{side}` must be a string, and `salt` {2 * SALT_BYTES} hex digits")
    if (
        compute_salted_hash(salt, side.encode(), text.encode())
        != disclosure["receipt"][side]["hash"]
    ):
        raise Malformed(f"its {side} is not what the receipt was signed for: it was altered")
    return text
