"""Signs receipts with their positions and appends them to the log."""

from typing import Any, NamedTuple

import orjson

from mizan.chain import links
from mizan.chain.links import GENESIS, Link
from mizan.core.errors import StoreError
from mizan.receipt.document import Document
from mizan.signing import Signer
from mizan.store.database import Connection, Database, Work
from mizan.store.filters import extract_columns
from mizan.store.group_commit import GroupCommitter
from mizan.store.truncation import HAS_HEAD, Head

SELECT_HEAD = "SELECT seq + 1, digest FROM receipts ORDER BY seq DESC LIMIT 1"
SELECT_LINK = "SELECT seq, prev, digest, CAST(document AS BLOB) FROM receipts"
DELETE_INTENT = "DELETE FROM intents WHERE id = ?"

_KEYS_VERSION = "coalesce((SELECT value FROM meta WHERE name = 'keys'), '')"
_INSERT = f"INSERT INTO receipts SELECT {', '.join('?' * 14)}"
_INSERT_IF_NEXT = f"{_INSERT} WHERE {_KEYS_VERSION} = ? AND {HAS_HEAD} ON CONFLICT DO NOTHING"
_HAS_INTENT = "SELECT 1 FROM intents WHERE id = ?"
_STATE = f"""SELECT {_KEYS_VERSION}, (SELECT value FROM meta WHERE name = 'log_id'), head.*,
    (SELECT CAST(document AS BLOB) FROM receipts WHERE id = ?)
    FROM (SELECT 1) AS one LEFT JOIN ({SELECT_HEAD}) AS head ON TRUE"""


class KeysChanged(StoreError):
    """A key was rotated or revoked since the writer loaded its own."""


class PendingReceipt(NamedTuple):
    unsigned: Document
    signer: Signer
    keys_version: str
    payload: bytes
    extra_work: Work[object] | None
    """Runs in the same transaction as the append."""
    only_if_intended: bool = False


class IntentNotFound(StoreError):
    """The call's intent was never committed, so there is nothing to revert."""


class Appender:
    """Appends idempotently, so a commit with an unknown outcome can be retried."""

    def __init__(self, database: Database) -> None:
        self.log_id = ""
        self._database = database
        self._is_only_writer = False
        self._committer = GroupCommitter[PendingReceipt, Document](database.lock)

    def append(self, item: PendingReceipt) -> Document:
        return self._committer.submit(item, self._append_all)

    def _sign_row(
        self, item: PendingReceipt, seq: int, prev: str
    ) -> tuple[Document, Link, list[Any]]:
        receipt = links.sign_with_position(item.unsigned, item.signer, self.log_id, seq, prev)
        link = links.make_link(seq, prev, receipt)
        row = [
            seq,
            *extract_columns(receipt),
            prev,
            link.digest,
            link.receipt.decode(),
            item.payload,
        ]
        return receipt, link, row

    def _append_all(self, items: list[PendingReceipt]) -> list[Document]:
        database = self._database
        # A sole writer knows the next position without a query. If another writer has taken that
        # position, the insert adds no row and the signature is discarded.
        if (
            self._is_only_writer
            and (head := database.head)
            and len(items) == 1
            and (item := items[0]).extra_work is None
            and not item.only_if_intended
        ):
            receipt, link, row = self._sign_row(item, *head)
            if database.write(_INSERT_IF_NEXT, [(*row, item.keys_version, *head)])[0]:
                database.head = Head(link.seq + 1, link.digest)
                return [receipt]
        self._is_only_writer = False
        receipts, initial_head, head = database.commit_if_intact(
            lambda db: self._append_in_transaction(db, items), repeatable=True
        )
        # A single statement does not take PostgreSQL's advisory lock.
        self._is_only_writer, database.head = (
            initial_head == database.head and not database.is_remote,
            head,
        )
        return receipts

    def _append_in_transaction(
        self, db: Connection, items: list[PendingReceipt]
    ) -> tuple[list[Document], Head, Head]:
        ids = [(item.unsigned["receipt_id"],) for item in items]
        cursors = [db.execute(_STATE, values) for values in ids]
        states = [rows.fetchone() for rows in cursors]
        keys_version, log_id, size, digest, _ = states[0]
        initial_head = head = Head(size or 0, digest or GENESIS)
        if log_id != self.log_id:
            raise StoreError(f"{self._database.name}: it was replaced while in use; restart")
        receipts: dict[str, Document] = {}
        for item, (receipt_id,), (*_, stored) in zip(items, ids, states, strict=True):
            if stored is not None:
                db.execute(DELETE_INTENT, (receipt_id,))
                receipts[receipt_id] = orjson.loads(stored)
            elif item.keys_version != keys_version:
                raise KeysChanged("the keys changed while a receipt was being written")
            elif item.only_if_intended and not db.execute(_HAS_INTENT, (receipt_id,)).fetchone():
                raise IntentNotFound(receipt_id)
            elif receipt_id not in receipts:
                receipts[receipt_id], link, row = self._sign_row(item, *head)
                head = Head(link.seq + 1, link.digest)
                db.execute(_INSERT, row)
                if item.extra_work is not None:
                    item.extra_work(db)
        return [receipts[receipt_id] for (receipt_id,) in ids], initial_head, head
