"""The public keys that a home directory trusts, and rotation and revocation of its keys.

Keys are registered in the directory and, for other hosts, in the store. The data key authenticates
each stored key, so write access to the store is not enough to add one.
"""

import logging
import os
from contextlib import suppress

import orjson

from mizan.core.errors import BadKey, MizanError, StoreError
from mizan.receipt.document import get_current_timestamp
from mizan.signing import (
    Ed25519Signer,
    HmacSigner,
    PublicKey,
    Revocation,
    Signer,
    TrustedKeys,
    merge_public_keys,
)
from mizan.store import key_files
from mizan.store.database import Connection
from mizan.store.encrypted_store import EncryptedStore

logger = logging.getLogger("mizan")

_SAVE_KEY = """INSERT INTO public_keys VALUES (?, ?)
    ON CONFLICT (public_key) DO UPDATE SET sealed = excluded.sealed"""
_SET_KEYS_VERSION = """INSERT INTO meta VALUES ('keys', ?)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


class Keyring:
    def __init__(self, encrypted_store: EncryptedStore) -> None:
        self._encrypted_store = encrypted_store
        self._home, self._store = encrypted_store.home, encrypted_store.store

    def list_keys(self) -> list[PublicKey]:
        """Return all registered keys, or only the directory's if the data key is unavailable."""
        keys = self._home.read_public_keys()
        if self._encrypted_store.exists():
            with suppress(BadKey):
                keys += self._read_stored_keys("TRUE")
        return merge_public_keys(keys)

    def build_trusted_keys(self, secret: str | None, signer: Signer | None = None) -> TrustedKeys:
        """Return `secret`, the registered keys and the key of `signer`, registered or not."""
        keys = self.list_keys()
        if signer is not None and hasattr(signer, "public_key_hex"):
            keys.append(PublicKey(bytes.fromhex(signer.public_key_hex())))
        return TrustedKeys(signer if isinstance(signer, HmacSigner) else secret, keys)

    def _get_label(self) -> str:
        return f"public key of {self._store.read_meta().get('log_id')}"

    def _read_stored_keys(self, where: str, *values: str) -> list[PublicKey]:
        key, label, keys = self._encrypted_store.load_data_key(), self._get_label(), []
        sql = f"SELECT CAST(sealed AS BLOB) FROM public_keys WHERE {where}"
        for (encrypted,) in self._store.database.query(sql, values):
            try:
                keys.append(key_files.parse_key_entry(orjson.loads(key.decrypt(encrypted, label))))
            except MizanError as error:
                logger.warning("A key in the store is not trusted: %s", error)
        return keys

    def _save_key(self, db: Connection, key: PublicKey, label: str) -> None:
        encrypted = self._encrypted_store.open().encrypt(
            orjson.dumps(key_files.build_key_entry(key)), label
        )
        db.execute(_SAVE_KEY, (key.key.hex(), encrypted))

    def register_signer(self, signer: Signer, *, is_given: bool = False) -> None:
        """Register the key of `signer` in the home and the store. Raise BadKey if it is revoked."""
        if (public_key := self._home.register_signer(signer, is_given=is_given)) is None:
            return
        self._encrypted_store.open()
        label = self._get_label()
        stored = self._read_stored_keys("public_key = ?", public_key.key.hex())
        key_files.check_not_revoked(merge_public_keys([public_key, *stored])[0])
        if not stored:
            self._store.database.transaction(lambda db: self._save_key(db, public_key, label))

    def rotate_signing_key(self) -> Ed25519Signer:
        """Replace the signing key and destroy the old one. Running guards switch immediately."""
        # Open first, so that a failure changes nothing.
        has_store = self._encrypted_store.exists() and self._encrypted_store.open()
        signer = self._home.replace_signer()
        if has_store:
            self.register_signer(signer)
            self._store.database.transaction(_bump_keys_version)
        return signer

    def rotate_data_key(self) -> int:
        """Add a version of the data key, and return its number."""
        if self._store.database.is_remote:
            raise StoreError(
                "every host of a fleet needs a new data key before any uses it, so add it "
                "yourself: see the page on keys"
            )
        has_store = self._encrypted_store.exists() and self._encrypted_store.open()
        version = self._home.add_data_key()
        if has_store:
            self._store.database.transaction(_bump_keys_version)
        return version

    def find_key(self, name: str) -> PublicKey:
        name = name.strip()
        matches = [
            key for key in self.list_keys() if key.key_id == name or key.key.hex() == name.lower()
        ]
        if len(matches) != 1:
            problem = f"{len(matches)} keys are" if matches else "no key is"
            raise MizanError(f"{problem} called {name}; give an id or key from `mizan keys list`")
        return matches[0]

    def check_position(self, seq: int | None) -> None:
        if seq and seq > (
            size := self._store.count_receipts() if self._encrypted_store.exists() else 0
        ):
            raise MizanError(f"the log has only {size:,} receipts")

    def revoke(self, key: PublicKey, first_untrusted: int | None = None) -> PublicKey:
        """Revoke `key`. Its receipts before seq `first_untrusted`, or before now, stay valid."""
        if not self._encrypted_store.exists():
            return self._home.save_public_key(
                key._replace(revoked=Revocation(get_current_timestamp(), None))
            )
        self._encrypted_store.open()
        store, label = self._store, self._get_label()
        self.check_position(first_untrusted)
        # Revoke first, so that no guard signs with the key after the head is read.
        self._publish_key(key._replace(revoked=Revocation(get_current_timestamp(), None)), label)
        size = store.count_receipts() if first_untrusted is None else first_untrusted
        revoked = merge_public_keys(
            [
                key,
                key._replace(
                    revoked=Revocation(get_current_timestamp(), store.compute_tree_head(size))
                ),
            ]
        )
        self._publish_key(revoked[0], label)
        return self._home.save_public_key(revoked[0])

    def _publish_key(self, key: PublicKey, label: str) -> None:
        def save_and_notify(db: Connection) -> None:
            self._save_key(db, key, label)
            _bump_keys_version(db)

        self._store.database.transaction(save_and_notify)


def _bump_keys_version(db: Connection) -> None:
    db.execute(_SET_KEYS_VERSION, (os.urandom(8).hex(),))
