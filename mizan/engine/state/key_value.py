"""Small encrypted values that processes share, such as the run that a call id belongs to."""

import time
from base64 import b64decode, b64encode
from collections.abc import Callable

from mizan.engine.state.lookup_keys import derive_lookup_key
from mizan.store.database import Connection
from mizan.store.encrypted_store import EncryptedStore

# A stored value is this prefix, the expiry time in seconds, and the ciphertext. A value without the
# prefix is plaintext, and never expires.
_ENCRYPTED_PREFIX = "\x02"
_EXPIRY_DIGITS = 12
_NO_EXPIRY = 10**_EXPIRY_DIGITS - 1

_GET = "SELECT value FROM notes WHERE key = ?"
_PUT = "INSERT INTO notes VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
# Keys are hashes, so the rows that follow a key are a random sample. Each write deletes the expired
# rows of its sample, which bounds the table without a scan or an index.
_PRUNE = """DELETE FROM notes WHERE value > ? AND value < ?
    AND key IN (SELECT key FROM notes WHERE key > ? ORDER BY key LIMIT 8)"""


def _format_header(expires_at: float) -> str:
    return f"{_ENCRYPTED_PREFIX}{int(expires_at):0{_EXPIRY_DIGITS}}"


class KeyValueStore:
    """Names are stored as keyed hashes. Erasure skips values, so they must contain no payload."""

    def __init__(self, encrypted_store: EncryptedStore) -> None:
        self._encrypted_store = encrypted_store

    def put(self, name: object, value: str, ttl_seconds: float | None = None) -> None:
        """Store `value` under `name`. With no `ttl_seconds`, it never expires."""
        key = self._derive_key(name)
        self._encrypted_store.store.database.transaction(
            lambda db: self._write(db, key, value, ttl_seconds)
        )

    def update(
        self, name: object, transform: Callable[[str | None], str], ttl_seconds: float | None = None
    ) -> str:
        """Atomically replace the value with `transform(value)`, and return the new value."""
        key = self._derive_key(name)

        def update_row(db: Connection) -> str:
            row = db.execute(_GET, (key,)).fetchone()
            self._write(
                db, key, value := transform(row and self._decrypt_value(key, row[0])), ttl_seconds
            )
            return value

        return self._encrypted_store.store.database.transaction(update_row)

    def get(self, name: object) -> str | None:
        if not self._encrypted_store.exists():
            return None
        rows = self._encrypted_store.store.database.query(_GET, (key := self._derive_key(name),))
        return self._decrypt_value(key, rows[0][0]) if rows else None

    def _derive_key(self, name: object) -> bytes:
        return derive_lookup_key(self._encrypted_store.open().mac, ("note", name))

    def _write(self, db: Connection, key: bytes, value: str, ttl_seconds: float | None) -> None:
        now, plaintext = time.time(), value.encode(errors="surrogatepass")
        ciphertext = b64encode(
            self._encrypted_store.open().encrypt(plaintext, f"note {key.hex()}")
        ).decode()
        db.execute(
            _PUT,
            (
                key,
                _format_header(_NO_EXPIRY if ttl_seconds is None else now + ttl_seconds)
                + ciphertext,
            ),
        )
        db.execute(_PRUNE, (_ENCRYPTED_PREFIX, _format_header(now), key))

    def _decrypt_value(self, key: bytes, stored: str) -> str | None:
        if not stored.startswith(_ENCRYPTED_PREFIX):
            return stored
        if stored < _format_header(time.time()):
            return None
        ciphertext = b64decode(stored[len(_ENCRYPTED_PREFIX) + _EXPIRY_DIGITS :])
        return (
            self._encrypted_store.open()
            .decrypt(ciphertext, f"note {key.hex()}")
            .decode(errors="surrogatepass")
        )
