"""Signers, and the keys that a verifier trusts."""

import hashlib
import hmac
import os
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

from nacl import bindings as sodium
from nacl.exceptions import BadSignatureError

from mizan.core.errors import BadKey, BadSignature, MizanError, NoKey

HMAC = "HMAC-SHA256"
ED25519 = "Ed25519"


class Signer(Protocol):
    """The interface of a signer.

    An Ed25519 signer should also define `public_key_hex()`, so that its key is registered.

    Attributes:
        algorithm: "Ed25519" or "HMAC-SHA256".
        key_id: The id that receipts record for the key, or None.
    """

    @property
    def algorithm(self) -> str: ...

    @property
    def key_id(self) -> str | None: ...

    def sign(self, message: bytes, /) -> str:
        """Return the signature of `message` in lower-case hex."""


class Mac:
    """HMAC-SHA256 with a precomputed key state."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._template = hmac.new(key, digestmod="sha256")

    def __call__(self, message: bytes) -> bytes:
        mac = self._template.copy()
        mac.update(message)
        return mac.digest()

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._key,)


class HmacSigner:
    """Signs with a shared secret. Anyone who can verify its receipts can also forge them.

    Args:
        secret: The shared secret.
        key_id: The id to record in receipts.

    Raises:
        BadKey: `secret` is empty or not a string.
    """

    algorithm = HMAC

    def __init__(self, secret: str, key_id: str | None = None) -> None:
        if not isinstance(secret, str) or not secret:
            actual = "an empty string" if isinstance(secret, str) else type(secret).__name__
            raise BadKey(f"the HMAC secret must be a non-empty string, got {actual}")
        self.key_id = key_id
        self._secret = secret.encode(errors="surrogateescape")
        self.mac = Mac(self._secret)

    def differs_by_blanks(self, message: bytes, signature: str) -> bool:
        """Detect a secret that differs only in whitespace, such as the newline that `echo` adds.

        Args:
            message: The signed bytes.
            signature: Their signature, in hex.

        Returns:
            Whether `signature` matches the stripped secret, with or without a line ending.
        """
        variants = (self._secret.strip() + end for end in (b"", b"\n", b"\r", b"\r\n"))
        return any(
            hmac.compare_digest(Mac(key)(message).hex(), signature) for key in variants if key
        )

    def sign(self, message: bytes, /) -> str:
        """Return the HMAC-SHA256 of `message` in lower-case hex."""
        return self.mac(message).hex()


class Ed25519Signer:
    """Signs with an Ed25519 private key. Verification needs only the public key.

    Args:
        private_key_hex: The 32-byte seed, as 64 hex digits.
        key_id: The id to record in receipts. The default is derived from the public key.

    Raises:
        BadKey: `private_key_hex` is not 64 hex digits.
    """

    algorithm = ED25519

    def __init__(self, private_key_hex: str, key_id: str | None = None) -> None:
        self._seed = parse_hex_key(private_key_hex, "an Ed25519 private key")
        self._public, self._secret = sodium.crypto_sign_seed_keypair(self._seed)
        self.key_id = key_id or hashlib.sha256(self._public).hexdigest()[:16]

    @classmethod
    def generate(cls, key_id: str | None = None) -> Self:
        """Return a signer with a new random key, and with `key_id` as its id if that is set."""
        return cls(os.urandom(32).hex(), key_id)

    def sign(self, message: bytes, /) -> str:
        """Return the Ed25519 signature of `message` in lower-case hex."""
        return sodium.crypto_sign(message, self._secret)[:64].hex()

    def public_key_hex(self) -> str:
        """Return the public key as 64 hex digits."""
        return self._public.hex()

    def private_key_hex(self) -> str:
        """Return the private key's seed as 64 hex digits."""
        return self._seed.hex()


class _VerifyingSigner:
    """Verifies a custom signer's output: one invalid signature would break the log permanently."""

    def __init__(self, signer: Signer) -> None:
        self._signer, self._keys = signer, None
        if hasattr(signer, "public_key_hex"):
            public = parse_hex_key(signer.public_key_hex(), "the signer's public key")
            self._keys = TrustedKeys(None, [PublicKey(public)])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._signer, name)

    def sign(self, message: bytes, /) -> str:
        try:
            signature = bytes.fromhex(self._signer.sign(message)).hex()
            if self._keys is not None:
                self._keys.check(self._signer.algorithm, message, signature)
        except BadSignature:
            raise MizanError("the signer's signature does not match its public key") from None
        except Exception as error:
            raise MizanError(f"the signer failed: {type(error).__name__}: {error}") from error
        return signature


def is_builtin_signer(signer: Signer | None) -> bool:
    return signer is None or type(signer) in (Ed25519Signer, HmacSigner)


def wrap_custom_signer(signer: Signer) -> Signer:
    return signer if is_builtin_signer(signer) else _VerifyingSigner(signer)


def choose_signer(signer: Signer | None, secret: str | None, key_id: str | None) -> Signer | None:
    if secret is None:
        return signer
    if signer is not None:
        raise TypeError("pass `secret` or `signer`, not both")
    return HmacSigner(secret, key_id)


class TreeHead(NamedTuple):
    """The id, size and Merkle root of a log at one point in time."""

    log_id: str
    size: int
    root: bytes

    def covers(self, log_id: str, seq: int) -> bool:
        return log_id == self.log_id and seq < self.size


class Revocation(NamedTuple):
    at: str
    trusted_head: TreeHead | None
    """Receipts under this head stay valid. A time cannot serve, since an attacker can backdate."""


class PublicKey(NamedTuple):
    key: bytes
    key_id: str | None = None
    since: str | None = None
    revoked: Revocation | None = None
    is_external: bool = False
    """The application supplied the signer, so no home directory has its private key."""


def merge_public_keys(keys: Iterable[PublicKey]) -> list[PublicKey]:
    """Deduplicate `keys`, preferring an entry that is revoked or has a smaller trusted head."""

    def get_trusted_size(key: PublicKey) -> float:
        if key.revoked is None:
            return float("inf")
        return key.revoked.trusted_head.size if key.revoked.trusted_head else -1

    strictest_by_key: dict[bytes, PublicKey] = {}
    for key in keys:
        strictest_by_key[key.key] = min(
            strictest_by_key.get(key.key, key), key, key=get_trusted_size
        )
    return list(strictest_by_key.values())


class TrustedKeys:
    """The keys that the caller trusts. Keys inside the evidence are never added."""

    def __init__(
        self, secret: str | HmacSigner | None = None, public_keys: Iterable[PublicKey] = ()
    ) -> None:
        self._hmac = HmacSigner(secret) if secret and isinstance(secret, str) else secret or None
        self.public = {key.key: key for key in merge_public_keys(public_keys)}
        self._last_match_by_id = {key.key_id: key for key in self.public.values()}

    def __bool__(self) -> bool:
        return bool(self._hmac or self.public)

    def check(
        self, algorithm: str, message: bytes, signature: str, key_id: str | None = None
    ) -> Revocation | None:
        """Verify `signature`, and return its key's revocation, if any. `key_id` is only a hint."""
        if algorithm == HMAC:
            if self._hmac is None:
                raise NoKey("it is signed with HMAC, and no secret was given")
            if hmac.compare_digest(self._hmac.sign(message), signature):
                return None
            if self._hmac.differs_by_blanks(message, signature):
                raise BadSignature(
                    "the secret differs from the one that signed by a blank or a line break"
                )
        elif not self.public:
            raise NoKey("it is signed with Ed25519, and no public key was given")
        elif len(signature) == 128:
            signed = bytes.fromhex(signature) + message
            last_match = self._last_match_by_id.get(key_id)
            for public_key in chain([last_match] if last_match else (), self.public.values()):
                try:
                    sodium.crypto_sign_open(signed, public_key.key)
                except BadSignatureError:
                    continue
                self._last_match_by_id[key_id] = public_key
                return public_key.revoked
        raise BadSignature("the signature does not match: it was altered, or signed by another key")


def parse_hex_key(text: object, description: str) -> bytes:
    try:
        key = bytes.fromhex(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        key = b""
    if len(key) != 32:
        raise BadKey(f"{description} must be 64 hex digits")
    return key
