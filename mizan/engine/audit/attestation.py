"""Verifies a structured claim about one receipt by exact comparison, and signs the verdict."""

import hashlib
import hmac
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mizan.core.errors import BadSignature, MizanError, NoKey
from mizan.core.files import StrPath
from mizan.engine.discovery import find_home, find_policy
from mizan.receipt import document
from mizan.receipt.document import Document
from mizan.receipt.encoding import encode
from mizan.receipt.reading import copy_and_validate
from mizan.receipt.trail import get_signer_mac
from mizan.receipt.verification import check_signature
from mizan.signing import HMAC, Signer, TrustedKeys, choose_signer
from mizan.store.encrypted_store import EncryptedStore, get_live_stores
from mizan.store.home import Home

_COPIED_FIELDS = (
    "input",
    "output",
    "execution",
    "stages",
    "user",
    "hash_scheme",
    "call_id",
    "policy",
)


def attest(
    doc: Mapping[str, Any],
    *,
    claimed_tool: str,
    claimed_result: object,
    secret: str | None = None,
    key_id: str | None = None,
    signer: Signer | None = None,
    home: StrPath | None = None,
) -> Document:
    """Sign a receipt that refers to `doc`, and states whether a claim matches what ran.

    `doc` must verify under the signing key, which is the home directory's unless one is given.

    Args:
        doc: The receipt that the claim is about.
        claimed_tool: The tool that is claimed to have run.
        claimed_result: The result that it is claimed to have returned.
        secret: The HMAC secret that signed `doc`.
        key_id: The id of `secret`. Defaults to the key id in `doc`.
        signer: The signer of `doc`, instead of `secret`.
        home: The home directory that recorded `doc`.

    Returns:
        The attestation, whose `verification` is `verified`, `unverified` or `tampered`.

    Raises:
        Malformed: `doc` is not a receipt.
        NoKey: The signing key or the receipt's salt cannot be found.
        BadSignature: `doc` does not verify under the key.
    """
    original = copy_and_validate(doc)
    attested_id = str(original.get("attests", original["receipt_id"]))
    candidates = list(_iter_encrypted_stores(home))
    encrypted_store = next(
        (
            candidate
            for candidate in candidates
            if candidate.exists() and candidate.store.read_encrypted_payload(attested_id)
        ),
        None,
    )
    key_id = key_id or (original["signature"]["key_id"] if secret else None)
    signer = choose_signer(signer, secret, key_id)
    signing_store = encrypted_store or next(
        (candidate for candidate in candidates if _has_signed(candidate.home, original)), None
    )
    if signer is None and signing_store is not None:
        check_signature(original, TrustedKeys(None, signing_store.home.read_public_keys()))
        signer = signing_store.home.load_signer()
    elif signer is None:
        raise NoKey(
            "no key found: pass the secret= or signer= that signed the receipt, or its home="
        )
    else:
        _verify_signer(signer, original)
    salt = (
        None
        if "hash_scheme" not in original
        else _find_salt(original, attested_id, signer, encrypted_store, signing_store)
    )
    claim = {"tool": claimed_tool, "result_hash": _hash_result(claimed_result, salt)}
    attestation = document.build_unsigned_receipt(
        "attestation", "reported", original["subject"], **original["decision"]
    )
    attestation |= {name: original[name] for name in _COPIED_FIELDS if name in original}
    attestation |= {
        "attests": attested_id,
        "claim": claim,
        "verification": _get_verdict(claim, original),
    }
    return document.sign_receipt(attestation, signer)


def _iter_encrypted_stores(home: StrPath | None) -> Iterator[EncryptedStore]:
    if home is None:
        yield from (
            encrypted_store
            for encrypted_store in get_live_stores()
            if encrypted_store.home.path.exists()
        )
    working_directory = Path.cwd()
    yield EncryptedStore(
        Home(
            find_home(
                home, None if home else find_policy(None, working_directory), working_directory
            )
        )
    )


def _has_signed(home: Home, original: Document) -> bool:
    try:
        check_signature(original, TrustedKeys(None, home.read_public_keys()))
    except MizanError:
        return False
    return True


def _verify_signer(signer: Signer, original: Document) -> None:
    """Sign `original` again and compare, since both algorithms are deterministic."""
    body = {name: value for name, value in original.items() if name != "signature"}
    if not hmac.compare_digest(
        signer.sign(document.canonicalize(body)), original["signature"]["value"] or ""
    ):
        raise BadSignature("the receipt was not signed with this key, or has been changed")


def _find_salt(
    original: Document,
    attested_id: str,
    signer: Signer,
    encrypted_store: EncryptedStore | None,
    signing_store: EncryptedStore | None,
) -> bytes:
    if payload := encrypted_store and encrypted_store.read_payload(
        original | {"receipt_id": attested_id}
    ):
        return payload.salt
    # A sink derives the salt from the secret or the data key, and a trail from the signing key.
    mac = get_signer_mac(signer)
    if signer.algorithm != HMAC and "policy" in original:
        mac = None if signing_store is None else signing_store.home.load_data_key(create=False).mac
    if mac is None or original["hash_scheme"] != document.DERIVED_SALT:
        raise NoKey("the receipt's salt was not found: pass the home= that recorded it")
    return document.derive_salt(mac, attested_id)


def _hash_result(result: object, salt: bytes | None) -> str:
    if salt is not None:
        return document.compute_salted_hash(salt, b"output", encode(result))
    text = json.dumps(result, sort_keys=True, ensure_ascii=False, default=repr)  # as 0.1.25 does
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _get_verdict(claim: Mapping[str, str], original: Document) -> str:
    execution = original["execution"]
    if execution is None:
        return "unverified" if original["decision"]["action"] == "allowed" else "tampered"
    if execution["observed_status"] == "unknown" and execution["tool"] == claim["tool"]:
        return "unverified"
    return "verified" if all(execution[name] == claim[name] for name in claim) else "tampered"
