"""Locates the store for a command, and reads receipts from it."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import click

from mizan.cli.receipt_files import parse_receipt
from mizan.core.errors import StoreError
from mizan.core.files import StrPath
from mizan.engine.audit.disclosure import verify_stored_receipt
from mizan.engine.discovery import find_home, find_policy
from mizan.receipt.document import Document
from mizan.receipt.payload import Payload
from mizan.signing import TrustedKeys
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.erasure import find_erasure_id
from mizan.store.filters import Filter
from mizan.store.home import Home
from mizan.store.keyring import Keyring
from mizan.store.receipts import Store

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey

SECRET_VARIABLE = "MIZAN_RECEIPT_SECRET"

home_option = click.option(
    "--home", metavar="DIR", help="The home directory. [default: MIZAN_HOME, or the nearest .mizan]"
)


class Archive:
    """A Mizan home directory, opened for reading."""

    def __init__(self, home: str | None, store: StrPath | None = None) -> None:
        working_directory = Path.cwd()
        self.home = Home(
            find_home(
                home, None if home else find_policy(None, working_directory), working_directory
            ),
            store,
        )
        self.encrypted_store = EncryptedStore(self.home)

    @classmethod
    def open_for_subcommand(cls, home: str | None) -> Self:
        """Open `home`, or else the `--home` that was passed before the subcommand."""
        parent = click.get_current_context().parent
        return cls(home or (parent.params.get("home") if parent else None))

    @cached_property
    def store(self) -> Store:
        if not self.encrypted_store.exists():
            raise StoreError(
                f"there is no store at {self.encrypted_store.store.name}; make a guarded call "
                "first, or pass its directory with --home"
            )
        return self.encrypted_store.store

    def load_trusted_keys(self, secret: str | None) -> TrustedKeys:
        return Keyring(self.encrypted_store).build_trusted_keys(secret)

    @cached_property
    def default_keys(self) -> TrustedKeys:
        return self.load_trusted_keys(os.environ.get(SECRET_VARIABLE))

    def verify_signature(self, receipt: Document, keys: TrustedKeys | None = None) -> bool:
        """Verify a stored receipt's signature. Return whether its key was revoked afterwards."""
        return (
            verify_stored_receipt(self.store, receipt, self.default_keys if keys is None else keys)
            is not None
        )

    def explain_missing_payload(self, receipt_id: str) -> str:
        erasure = find_erasure_id(self.store, receipt_id)
        return f"erased, by {erasure}" if erasure else "missing, with no record of an erasure"

    def load_receipt(self, reference: str) -> Document:
        """Return the receipt that `reference` identifies: an id, a sequence number or `last`."""
        if reference == "last":
            receipt_filter = Filter(seq=self.store.count_receipts() - 1)
        elif reference.isdecimal() and len(reference) < 19:
            receipt_filter = Filter(seq=int(reference))
        else:
            receipt_filter = Filter(id=reference)
        for link in self.store.iter_links(receipt_filter):
            return parse_receipt(link.receipt)
        raise StoreError(f"the store has no receipt {reference}; `mizan log` lists them")

    def load_payload(self, receipt: Document) -> Payload | None:
        """Return the decrypted payload, verified against the hashes in `receipt`."""
        return self.encrypted_store.read_payload(receipt)

    def load_data_key(self) -> "DataKey":
        return self.encrypted_store.load_data_key()

    def read_verified_receipts(
        self, receipt_filter: Filter, predicate: Callable[[Document], bool]
    ) -> Iterator[Document]:
        """Yield the receipts that match both filters, verifying each signature."""
        for receipt in filter(
            predicate, map(self.store.parse_document, self.store.iter_links(receipt_filter))
        ):
            self.verify_signature(receipt)
            yield receipt


def is_stored_receipt_reference(reference: str) -> bool:
    is_id = reference.isdecimal() or reference == "last" or re.fullmatch(r"rcpt_\w+", reference)
    return bool(is_id) and not Path(reference).exists()
