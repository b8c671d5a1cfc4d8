"""Verifies the signature, consistency, expiry and claim of a well-formed receipt."""

from collections.abc import Callable

from mizan.core.errors import (
    BadSignature,
    ClaimMismatch,
    Malformed,
    Revoked,
    Unsigned,
    VerificationError,
)
from mizan.receipt.document import Document, canonicalize, get_current_timestamp
from mizan.signing import TreeHead, TrustedKeys


def check_signature(
    document: Document, keys: TrustedKeys, is_included: Callable[[TreeHead], bool] = lambda _: False
) -> None:
    """Verify the signature.

    A revoked key passes only if `is_included` accepts its revocation head.
    """
    unsigned = document.copy()
    signature = unsigned.pop("signature")
    if signature["value"] is None:
        raise Unsigned("it is not signed")
    signed = canonicalize(unsigned)
    revoked = keys.check(signature["algorithm"], signed, signature["value"], signature["key_id"])
    if revoked is not None:
        trusted_head, position = revoked.trusted_head, document.get("position")
        if not (
            trusted_head and position and trusted_head.covers(position["log_id"], position["seq"])
        ):
            raise Revoked(f"its key, {signature['key_id']}, was revoked at {revoked.at}")
        if not is_included(trusted_head):
            raise BadSignature(
                "its key has been revoked, and nothing here shows that it was signed before then; "
                "check the whole log, or a new disclosure"
            )
    if document.get("key_id", signature["key_id"]) != signature["key_id"]:
        raise BadSignature("`signature.key_id` does not match the signed `key_id`")


def check_consistency(document: Document) -> None:
    if document["verification"] == "verified" and _claim_differs(document):
        raise Malformed("it says `verified`, but its claim and its execution differ")
    for entry in document.get("proofs", ()):
        from mizan.logic.checker import check_proof

        if not check_proof(entry["proof"]):
            raise Malformed(f"its proof for rule `{entry['rule_id']}` is not valid")


def check_unexpired(document: Document) -> None:
    if "expires_at" in document and str(document["expires_at"]) <= get_current_timestamp():
        raise VerificationError(f"it is authentic, and expired at {document['expires_at']}")


def check_claim(document: Document) -> None:
    if document["verification"] == "tampered" or _claim_differs(document):
        raise ClaimMismatch("it is authentic, and the agent's claim differs from what ran")


def _claim_differs(document: Document) -> bool:
    claim, execution = document["claim"], document["execution"]
    if claim is None or execution is None:
        return False
    return any(claim[key] != execution[key] for key in ("tool", "result_hash"))
