"""Builds disclosures, which prove that a receipt is included in a store's log."""

from mizan.chain import checkpoint, disclosure, merkle
from mizan.core.errors import MizanError
from mizan.engine.audit.checkpoints import compute_current_head
from mizan.receipt.document import Document, canonicalize
from mizan.receipt.payload import Payload
from mizan.receipt.verification import check_signature
from mizan.signing import TreeHead, TrustedKeys
from mizan.store.receipts import Store


def _build_inclusion_proof(store: Store, receipt: Document, head: TreeHead) -> list[bytes]:
    subtrees = store.index.build_subtree_lookup(head.size)
    return merkle.prove_inclusion(subtrees, receipt["position"]["seq"], head.size)


def verify_stored_receipt(store: Store, receipt: Document, keys: TrustedKeys) -> list[bytes] | None:
    """Verify the signature. For a revoked key, return the proof that `receipt` predates that."""
    proof = None

    def is_included_in_head(head: TreeHead) -> bool:
        nonlocal proof
        proof, leaf = (
            _build_inclusion_proof(store, receipt, head),
            merkle.hash_leaf(canonicalize(receipt)),
        )
        return merkle.is_included(leaf, receipt["position"]["seq"], head.size, proof, head.root)

    check_signature(receipt, keys, is_included_in_head)
    return proof


def disclose(
    store: Store, receipt: Document, payload: Payload | None, note: str, keys: TrustedKeys
) -> bytes:
    compute_current_head(store, head := checkpoint.parse_unverified_head(note))
    if receipt["position"]["seq"] >= head.size:
        raise MizanError(f"{receipt['receipt_id']} was recorded after that checkpoint")
    revocation_proof = verify_stored_receipt(store, receipt, keys)
    serialized = disclosure.serialize_disclosure(
        receipt, payload, note, _build_inclusion_proof(store, receipt, head), revocation_proof
    )
    disclosure.verify_disclosure(disclosure.parse_disclosure(serialized), keys)
    return serialized
