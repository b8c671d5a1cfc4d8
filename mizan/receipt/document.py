"""Builds and signs receipts."""

import os
import time
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal

import orjson

from mizan.core import limits
from mizan.core.values import escape_surrogates
from mizan.signing import Mac, Signer

Document = dict[str, Any]
Kind = Literal["call", "answer", "preflight", "scan", "attestation", "certificate", "erasure"]
Observation = Literal["gated", "seen", "reported", "imported"]
Outcome = Literal["ok", "error", "cancelled", "unknown"]

SCHEMA_VERSION = "mizan.receipt/0"
ACTIONS = {"allow": "allowed", "block": "blocked", "hold": "escalated"}
RANDOM_SALT = "sha256-random-salt"
DERIVED_SALT = "sha256-derived-salt"
SALT_BYTES = 32

_ALWAYS_INDEXABLE_CHARS = 500


def canonicalize(document: Document) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SORT_KEYS)


@lru_cache(1)
def _format_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def format_timestamp(microseconds: int) -> str:
    return f"{_format_second(microseconds // 1_000_000)}.{microseconds % 1_000_000:06}Z"


def get_current_timestamp() -> str:
    return format_timestamp(time.time_ns() // 1000)


def generate_receipt_id() -> str:
    # The time prefix makes inserts into the store's id index sequential.
    return f"rcpt_{time.time_ns() // 1_000_000:011x}{os.urandom(8).hex()}"


def build_unsigned_receipt(
    kind: Kind,
    observation: Observation,
    subject: dict[str, str | None],
    action: str,
    reason: str,
) -> Document:
    """Return a receipt with no execution, hashes or signature yet."""
    return {
        "schema_version": SCHEMA_VERSION,
        "receipt_id": generate_receipt_id(),
        "created_at": get_current_timestamp(),
        "kind": kind,
        "observation": observation,
        "subject": subject,
        "decision": {"action": action, "reason": reason},
        "execution": None,
        "claim": None,
        "verification": "not_applicable",
        "stages": [],
    }


def build_stage_entry(name: str, tool: str, *, ok: bool, **detail: Any) -> Document:
    """Return an entry of `stages` for a step that makes no changes."""
    return {"stage": name, "tool": tool, "ok": ok, "changes": 0, "detail": detail}


def generate_salt() -> bytes:
    return os.urandom(SALT_BYTES)


def derive_salt(mac: Mac, receipt_id: str) -> bytes:
    # No JSON document has this prefix, so a salt never equals a signature.
    return mac(f"salt:{receipt_id}".encode())


def derive_pseudonym(mac: Mac, user: str) -> str:
    return f"usr_{mac(f'user:{user}'.encode(errors='surrogatepass'))[:16].hex()}"


def compute_salted_hash(salt: bytes, side: Literal[b"input", b"output"], encoded: bytes) -> str:
    """Hash `encoded`. Including `side` hides whether a tool's output equals its input."""
    digest = sha256(salt + side)
    digest.update(encoded)
    return f"sha256:{digest.hexdigest()}"


def sign_receipt(unsigned: Document, signer: Signer) -> Document:
    # The signature block is outside the signed bytes, so the key's id is signed as a field too.
    key_id = signer.key_id
    signed = {**unsigned, "key_id": key_id}
    value = signer.sign(canonicalize(signed))
    signed["signature"] = {"algorithm": signer.algorithm, "key_id": key_id, "value": value}
    return signed


def get_call_outcome(receipt: Document) -> str:
    """Return the outcome, or `blocked` or `held` if nothing ran. A cached result is `ok`."""
    if execution := receipt["execution"]:
        return str(execution["observed_status"])
    if receipt.get("cached"):
        return "ok"
    return "held" if receipt["decision"]["action"] == "escalated" else "blocked"


def truncate_name(value: object) -> str | None:
    """Return `value`, which a model may have chosen, as bounded text that can be signed."""
    if value is None:
        return None
    if type(value) is str and value.isascii() and len(value) < _ALWAYS_INDEXABLE_CHARS:
        return value
    text = escape_surrogates(str(value))
    if len(text) <= limits.NAME_CHARS and _is_indexable(text):
        return text
    prefix, digest = text[: limits.NAME_CHARS - 65], f"…{sha256(text.encode()).hexdigest()}"
    return (prefix if _is_indexable(prefix + digest) else prefix[: limits.NAME_CHARS // 2]) + digest


def _is_indexable(name: str) -> bool:
    """Return whether `name` fits a PostgreSQL index entry, where a NUL takes two bytes."""
    return len(name) < _ALWAYS_INDEXABLE_CHARS or len(orjson.dumps(name)) <= limits.NAME_BYTES
