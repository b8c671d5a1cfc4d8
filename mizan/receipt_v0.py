"""The Python API to verify or attest a single receipt."""

from collections.abc import Mapping
from typing import Any, Final

from mizan.core.errors import BadSignature, Malformed, NoKey, Unsigned
from mizan.engine.audit.attestation import attest
from mizan.receipt.document import SCHEMA_VERSION
from mizan.receipt.reading import copy_and_validate
from mizan.receipt.verification import check_consistency, check_signature
from mizan.signing import TrustedKeys
from mizan.store.key_files import parse_public_keys

__all__ = [
    "INVALID",
    "NO_SECRET",
    "OK",
    "SCHEMA_VERSION",
    "TAMPERED",
    "UNSIGNED",
    "attest",
    "verify",
]

OK: Final = "ok"
INVALID: Final = "invalid"
TAMPERED: Final = "tampered"
UNSIGNED: Final = "unsigned"
NO_SECRET: Final = "no_secret"


class Status(str):
    """One of the five statuses above. Only "ok" is truthy, so `if verify(...)` is safe."""

    def __bool__(self) -> bool:
        return self == OK


def verify(
    document: Mapping[str, Any], secret: str | None = None, *, public_key: str | None = None
) -> Status:
    """Verify the structure and signature of a receipt.

    Args:
        document: The receipt.
        secret: The HMAC secret, for a receipt that is signed with HMAC.
        public_key: The Ed25519 public key, as hex, PEM or the text of a key file.

    Returns:
        OK, INVALID, TAMPERED, UNSIGNED or NO_SECRET. Only OK is truthy.

    Raises:
        BadKey: `public_key` cannot be parsed.
    """
    keys = TrustedKeys(secret, parse_public_keys(public_key) if public_key else ())
    try:
        copy = copy_and_validate(document)
        check_signature(copy, keys)
        check_consistency(copy)
    except Malformed:
        return Status(INVALID)
    except BadSignature:
        return Status(TAMPERED)
    except Unsigned:
        return Status(UNSIGNED)
    except NoKey:
        return Status(NO_SECRET)
    return Status(OK)
