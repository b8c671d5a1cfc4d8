"""The data key, which encrypts payloads and derives pseudonyms and salts."""

import os
from collections.abc import Callable, Sequence
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mizan.core.errors import BadKey, StoreError
from mizan.core.file_names import DATA_KEY
from mizan.signing import Mac

_VERSION_BYTES = 2
_HEADER_BYTES = _VERSION_BYTES + 12


class ChangeMonitor(Protocol):
    def run_if_changed(self, action: Callable[[], object], /) -> None: ...


class DataKey:
    """All versions of the key, oldest first.

    The newest version encrypts. Lookup keys and the fingerprint derive from the first, so they are
    stable when a version is added.
    """

    def __init__(
        self, load: Callable[[], Sequence[bytes]], monitor: ChangeMonitor | None = None
    ) -> None:
        self._load, self._monitor = load, monitor
        self._versions: Sequence[bytes] = []
        self.reload()
        first_mac = Mac(self._versions[0])
        self.mac = Mac(first_mac(b"mizan lookups"))
        self.fingerprint = first_mac(b"mizan fingerprint")[:16].hex()

    def reload(self) -> None:
        """Load any versions that have been added."""
        versions = self._load_compatible_versions()
        self._ciphers = [AESGCM(Mac(key)(b"mizan encryption")) for key in versions]
        self._versions = versions

    def check_file(self) -> None:
        """Raise BadKey if the key's file was deleted, or lacks a version that is in use."""
        if self._monitor is not None:
            self._monitor.run_if_changed(self._load_compatible_versions)

    def _load_compatible_versions(self) -> Sequence[bytes]:
        current, versions = list(self._versions), self._load()
        if list(versions[: len(current)]) != current:
            raise BadKey(
                f"the data key was replaced while in use; restore {DATA_KEY} from a backup, since "
                "a version may only be added"
            )
        return versions

    def encrypt(self, plaintext: bytes, label: str) -> bytes:
        """Encrypt `plaintext` with `label` as associated data, which binds it to its row."""
        nonce = os.urandom(_HEADER_BYTES - _VERSION_BYTES)
        ciphers = self._ciphers
        encrypted = ciphers[-1].encrypt(nonce, plaintext, label.encode())
        return len(ciphers).to_bytes(_VERSION_BYTES) + nonce + encrypted

    def decrypt(self, encrypted: bytes, label: str) -> bytes:
        version = int.from_bytes(encrypted[:_VERSION_BYTES])
        if version > len(self._ciphers):
            self.reload()
        if not 0 < version <= len(self._ciphers):
            raise BadKey(f"the {label} needs version {version} of the data key")
        nonce, ciphertext = encrypted[_VERSION_BYTES:_HEADER_BYTES], encrypted[_HEADER_BYTES:]
        try:
            return self._ciphers[version - 1].decrypt(nonce, ciphertext, label.encode())
        except (InvalidTag, ValueError):
            raise StoreError(f"the {label} was altered or damaged") from None
