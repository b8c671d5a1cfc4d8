"""Key formats: key files, public key lists, PEM and hex."""

import base64
import json
from typing import Any

from mizan.core.errors import BadKey
from mizan.signing import ED25519, Ed25519Signer, PublicKey, Revocation, TreeHead, parse_hex_key


def serialize_key_file(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n"


def build_key_entry(key: PublicKey) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "algorithm": ED25519,
        "key_id": key.key_id,
        "public_key": key.key.hex(),
    }
    if key.since is not None:
        entry["since"] = key.since
    if key.is_external:
        entry["external"] = True
    if key.revoked is not None:
        trusted_head = key.revoked.trusted_head
        serialized_head = trusted_head and trusted_head._asdict() | {
            "root": trusted_head.root.hex()
        }
        entry["revoked"] = {"at": key.revoked.at, "kept": serialized_head}
    return entry


def parse_key_entry(entry: dict[str, Any]) -> PublicKey:
    key_id, since = (
        None if (value := entry.get(name)) is None else str(value) for name in ("key_id", "since")
    )
    key = PublicKey(
        parse_hex_key(entry.get("public_key"), "`public_key`"),
        key_id,
        since,
        None,
        entry.get("external") is True,
    )
    match entry.get("revoked"):
        case None:
            return key
        case {"at": str(at), "kept": None}:
            return key._replace(revoked=Revocation(at, None))
        case {"at": str(at), "kept": {"log_id": str(log_id), "size": int(size), "root": root}}:
            trusted_head = TreeHead(log_id, size, parse_hex_key(root, "`root`"))
            return key._replace(revoked=Revocation(at, trusted_head))
    raise BadKey("`revoked` must have `at` and `kept`, as `mizan keys revoke` writes it")


def serialize_public_keys(keys: list[PublicKey]) -> bytes:
    return serialize_key_file({"keys": list(map(build_key_entry, keys))})


def serialize_private_key(signer: Ed25519Signer) -> bytes:
    public = build_key_entry(PublicKey(bytes.fromhex(signer.public_key_hex()), signer.key_id))
    return serialize_key_file(public | {"private_key": signer.private_key_hex()})


def check_not_revoked(key: PublicKey) -> None:
    if key.revoked is not None:
        raise BadKey(
            f"signing key {key.key_id} has been revoked; run `mizan keys rotate`, or give another"
        )


def parse_signer(text: str) -> Ed25519Signer:
    """Parse a private key from a key file, PEM or hex."""
    text = text.strip()
    if "-----BEGIN" in text:
        if "PRIVATE KEY" not in text:
            raise BadKey("it is a public key, which cannot sign")
        return Ed25519Signer(_parse_pem(text).private_bytes_raw().hex())
    if not text.startswith(("{", "[")):
        return Ed25519Signer(text)
    entry = parse_object(text)
    signer = Ed25519Signer(entry.get("private_key", ""), entry.get("key_id"))
    if signer.public_key_hex() != str(entry.get("public_key")).lower():
        raise BadKey("its private and public keys do not belong together")
    return signer


def parse_public_keys(text: str) -> list[PublicKey]:
    """Parse public keys from `{"keys": [...]}`, a key file, PEM, verifier keys or hex."""
    text = text.strip()
    if "-----BEGIN" in text:
        key = _parse_pem(text)
        return [PublicKey((key.public_key() if "PRIVATE KEY" in text else key).public_bytes_raw())]
    if text.startswith("mizan/"):  # the verifier key format of signed notes
        return [PublicKey(_parse_verifier_key(line)) for line in text.split()]
    if not text.startswith("{"):
        return [PublicKey(parse_hex_key(text, "a public key that is neither JSON nor PEM"))]
    document = parse_object(text)
    entries = document.get("keys", [document])
    if (
        not isinstance(entries, list)
        or not entries
        or any(type(entry) is not dict for entry in entries)
    ):
        raise BadKey("`keys` must be a list of one or more keys")
    return list(map(parse_key_entry, entries))


def _parse_verifier_key(line: str) -> bytes:
    try:
        return parse_hex_key(base64.b64decode(line.split("+", 2)[-1])[1:].hex(), "a key")
    except ValueError:
        raise BadKey("a verifier key is damaged") from None


def parse_object(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadKey(f"not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise BadKey(f"not a JSON object, got {type(document).__name__}")
    return document


def _parse_pem(text: str) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import (
        Ed25519PrivateKey,
        Ed25519PublicKey,
    )

    try:
        if "PRIVATE KEY" in text:
            key: object = serialization.load_pem_private_key(text.encode(), None)
        else:
            key = serialization.load_pem_public_key(text.encode())
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise BadKey("the PEM key is damaged or encrypted") from None
    if not isinstance(key, Ed25519PublicKey | Ed25519PrivateKey):
        raise BadKey("the PEM key is not an Ed25519 key")
    return key
