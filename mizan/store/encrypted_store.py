"""A home directory's store, together with the data key that decrypts it."""

from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from mizan.receipt.document import Document
from mizan.receipt.payload import Payload
from mizan.store.home import Home
from mizan.store.receipts import Store

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey


_live_stores: WeakSet["EncryptedStore"] = WeakSet()


def get_live_stores() -> list["EncryptedStore"]:
    """Return the stores of this process's guards, which hold the salts of their receipts."""
    return list(_live_stores)


class EncryptedStore:
    def __init__(self, home: Home, *, sync: bool = True) -> None:
        self.home = home
        self.store = Store(home.store, home.path, sync=sync)
        self.has_blocking_io = sync or self.store.database.is_remote
        self.checkpoint_directory: Path | None = None
        """Its latest checkpoint must be a prefix of the log before a recorder appends."""
        self._key: DataKey | None = None
        self._exists = self._is_open = False
        _live_stores.add(self)

    def exists(self) -> bool:
        self._exists = self._exists or self._is_open or self.store.exists()
        return self._exists

    def load_data_key(self) -> "DataKey":
        """Return the data key, without creating the key or the store."""
        if self._key is None:
            key = self.home.load_data_key(create=False)
            self.store.check_data_key(key.fingerprint)
            self._key = key
        return self._key

    def check_key_file(self) -> None:
        """Raise BadKey if the data key is loaded, and its file was deleted or replaced."""
        if self._key is not None:
            self._key.check_file()

    def read_payload(self, receipt: Document) -> Payload | None:
        """Return the payload, or None if it is absent or erased. Raise StoreError if corrupt."""
        encrypted = self.store.read_encrypted_payload(receipt["receipt_id"])
        return (
            None if encrypted is None else Payload.decrypt(encrypted, self.load_data_key(), receipt)
        )

    def open(self) -> "DataKey":
        """Create the home, key and store if missing. Concurrent callers get the same key."""
        if not self._is_open:
            database = self.store.database
            # A read-only copy can only be read, so it may belong to any user.
            if database.is_remote or not database.exists() or database.is_writable():
                self.home.create_if_writable()
            # A new key could not decrypt the store's existing data.
            key = self.home.load_data_key(create="data_key" not in self.store.read_meta())
            self.store.start_writing(key.fingerprint)
            self._key, self._is_open = key, True
        return self.load_data_key()
