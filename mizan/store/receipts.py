"""Queries and writes for receipts and intents. Payloads are only handled encrypted."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from mizan.chain import checkpoint, links, merkle
from mizan.chain.links import Link
from mizan.core.errors import BadKey, BrokenChain, MizanError, StoreError
from mizan.receipt.document import Document
from mizan.signing import TreeHead
from mizan.store import truncation
from mizan.store.appending import SELECT_HEAD, SELECT_LINK, Appender, PendingReceipt
from mizan.store.approvals import NO_OPEN_APPROVAL, ToolAtTime
from mizan.store.database import Connection, Database, Values
from mizan.store.filters import MATCH_ALL, Filter
from mizan.store.group_commit import GroupCommitter
from mizan.store.index import TILE_SIZE, Index
from mizan.store.owners import Owners
from mizan.store.sqlite import Sqlite
from mizan.store.truncation import EMPTY_HEAD, Head

logger = logging.getLogger("mizan")

ERASED_PREFIX = b"\0\0"
"""The prefix of an erased payload. Other payloads start with their key version."""

_PAGE_SIZE = 500
_LEASE_PREFIX = "until "
_MAX_TILES_PER_APPEND = 4
_INSERT_INTENT = "INSERT INTO intents (id, owner, sealed)"
# A conflict means that an earlier attempt was committed, which counts as a success.
_INSERT_INTENT_IF_NO_APPROVAL = f"""{_INSERT_INTENT} SELECT ?, ?, ?
    WHERE {NO_OPEN_APPROVAL} AND {truncation.IS_INTACT}
    ON CONFLICT (id) DO UPDATE SET owner = excluded.owner"""


class Intent(NamedTuple):
    receipt_id: str
    sealed: bytes
    lease: float | None
    """The lease in seconds. With None, this process owns the intent."""
    tag: str = ""
    """The lookup key of a leased intent."""


def _open_database(location: Path | str, home: Path, *, sync: bool) -> tuple[Database, Owners]:
    if isinstance(location, Path):
        return Sqlite(location, sync=sync), Owners(location.with_name(f"{location.name}-owners"))
    try:
        from mizan.store.leases import Leases
        from mizan.store.postgres import Postgres
    except ImportError:
        raise StoreError("PostgreSQL needs psycopg: install Mizan's `postgres` extra") from None
    database = Postgres(location, sync=sync)
    return database, Leases(home / "receipts.db-leases", database)


class Store:
    """`location` is a SQLite file or a PostgreSQL URL. Any use but `exists` creates the store."""

    def __init__(self, location: Path | str, home: Path, *, sync: bool = True) -> None:
        self.database, self.owners = _open_database(location, home, sync=sync)
        self.name, self.exists = self.database.name, self.database.exists
        self.index = Index(self.database)
        self._appender = Appender(self.database)
        self._intent_committer = GroupCommitter[Values, bool](self.database.lock)

    def close(self) -> None:
        sql = "SELECT 1 FROM intents WHERE owner = ?"
        self.owners.suspend_renewal(lambda name: bool(self.database.query(sql, (name,))))
        self.database.close()

    def read_meta(self) -> dict[str, str]:
        return dict(self.database.query("SELECT name, value FROM meta"))

    def check_data_key(self, fingerprint: str) -> None:
        if self.read_meta().get("data_key", fingerprint) != fingerprint:
            raise BadKey(
                f"{self.name} was made with another data key; restore its data-key.json or "
                "MIZAN_DATA_KEY"
            )

    def start_writing(self, fingerprint: str) -> None:
        """Set the log id and data key on first use. Raise BadKey if `fingerprint` differs."""
        if "data_key" not in self.read_meta():
            rows = [("data_key", fingerprint), ("log_id", links.generate_log_id())]
            insert = "INSERT INTO meta VALUES (?, ?) ON CONFLICT DO NOTHING"
            self.database.transaction(lambda db: db.executemany(insert, rows))
        self.check_data_key(fingerprint)
        self._appender.log_id = self.read_meta()["log_id"]

    def track_head(self) -> None:
        """Raise LogTruncated if the log was truncated. From now on, every write checks that."""
        database = self.database
        with database.lock:
            if database.head is None:
                head = Head._make(next(iter(database.query(SELECT_HEAD)), EMPTY_HEAD))
                if database.is_remote:
                    # Another writer's commit is visible before it is durable.
                    database.ensure_durable()
                database.head = head
        if cause := self._describe_truncation():
            raise truncation.build_truncation_error(self.name, cause)

    def check_not_truncated(self) -> None:
        """Raise BrokenChain if the store has evidence that its log was longer."""
        if cause := self._describe_truncation():
            raise BrokenChain(cause)

    def _describe_truncation(self) -> str | None:
        head = self.database.head or EMPTY_HEAD
        (evidence,) = self.database.query(truncation.EVIDENCE, head)
        return truncation.describe_truncation(head, evidence)

    def check_extends(self, earlier: TreeHead) -> None:
        """Raise BrokenChain unless the log starts with the receipts of `earlier`."""
        size = self.count_receipts()
        root = self.compute_tree_head(earlier.size).root if earlier.size <= size else None
        checkpoint.check_extends(earlier, self.read_meta().get("log_id"), size, root)

    def write_intent(self, db: Connection, intent: Intent) -> None:
        db.execute(f"{_INSERT_INTENT} VALUES (?, ?, ?)", self._build_intent_row(intent))

    def _build_intent_row(self, intent: Intent) -> tuple[str, str, bytes]:
        if intent.lease is None:
            return intent.receipt_id, self.owners.get_owner_name(), intent.sealed
        return (
            intent.receipt_id,
            f"{_LEASE_PREFIX}{time.time() + intent.lease:.3f} {intent.tag}",
            intent.sealed,
        )

    def list_leased_ids(self, tag: str) -> list[str]:
        """Return the ids of the leased intents whose tag starts with `tag`, oldest first."""
        rows = self.database.query(
            "SELECT id FROM intents WHERE owner LIKE ? ORDER BY id", (f"{_LEASE_PREFIX}% {tag}%",)
        )
        return [receipt_id for (receipt_id,) in rows]

    def read_leased_intent(self, receipt_id: str) -> bytes | None:
        sql = "SELECT CAST(sealed AS BLOB) FROM intents WHERE id = ? AND owner LIKE ?"
        rows = self.database.query(sql, (receipt_id, f"{_LEASE_PREFIX}%"))
        return next((encrypted for (encrypted,) in rows), None)

    def write_intent_if_no_approval(self, intent: Intent, subject: ToolAtTime) -> bool:
        """Insert `intent` atomically, if the tool has no open approval and the log is intact."""
        values = *self._build_intent_row(intent), *subject
        return self._intent_committer.submit(values, self._write_intents)

    def _write_intents(self, rows: list[Values]) -> list[bool]:
        head = self.database.head or EMPTY_HEAD
        return self.database.write(_INSERT_INTENT_IF_NO_APPROVAL, [(*row, *head) for row in rows])

    def has_no_open_approval(self, subject: ToolAtTime) -> bool:
        return bool(self.database.query(f"SELECT {NO_OPEN_APPROVAL}", subject)[0][0])

    def append(self, item: PendingReceipt) -> Document:
        """Sign `item` at the next position and delete its intent, in one commit."""
        receipt = self._appender.append(item)
        if (size := receipt["position"]["seq"] + 1) % TILE_SIZE == 0:
            try:
                self.index.index_new_tiles(size, _MAX_TILES_PER_APPEND)
            except MizanError as error:
                logger.warning("The store's index is behind, which slows searches: %s", error)
        return receipt

    def iter_orphaned_intents(self) -> Iterator[tuple[str, bytes]]:
        """Yield the intents whose process has died or whose lease has expired, oldest first."""
        # Read intents first, so that an owner that starts between the reads is not treated as dead.
        intents = self.database.query("SELECT id, owner FROM intents ORDER BY id")
        live_owners = self.owners.list_live_owners()
        for receipt_id, owner in intents:
            expiry = re.fullmatch(rf"{_LEASE_PREFIX}(\d+\.\d+) .*", owner)
            if float(expiry[1]) < time.time() if expiry else owner not in live_owners:
                sql = "SELECT id, CAST(sealed AS BLOB) FROM intents WHERE id = ?"
                yield from self.database.query(sql, (receipt_id,))

    def list_intents(self) -> list[tuple[str, bytes]]:
        """Return the id and encrypted data of every intent, oldest first."""
        return self.database.query("SELECT id, CAST(sealed AS BLOB) FROM intents ORDER BY id")

    def count_intents(self) -> int:
        return int(self.database.query("SELECT count(*) FROM intents")[0][0])

    def count_receipts(self) -> int:
        return int(next(iter(self.database.query(SELECT_HEAD)), (0,))[0])

    def compute_tree_head(self, size: int) -> TreeHead:
        root = merkle.compute_merkle_root(self.index.build_subtree_lookup(size), size)
        return TreeHead(self.read_meta().get("log_id", ""), size, root)

    def iter_links(
        self, where: Filter = MATCH_ALL, *, start: int | None = None, end: int | None = None
    ) -> Iterator[Link]:
        """Yield the current matches of `where`, oldest first. No read stays open between pages."""
        start = -(2**63) if start is None else start
        end = self.count_receipts() if end is None else end
        conditions, values = where.to_sql()
        sql = (
            f"{SELECT_LINK} WHERE {conditions} AND seq >= ? AND seq < ? "
            f"ORDER BY seq LIMIT {_PAGE_SIZE}"
        )
        for low, high in self.index.find_candidate_ranges(where, start, end):
            while low < high:
                rows = self.database.query(sql, [*values, low, high])
                yield from map(Link._make, rows)
                low = rows[-1][0] + 1 if len(rows) == _PAGE_SIZE else high

    def find_newest_positions(
        self, count: int, where: Filter = MATCH_ALL, end: int | None = None
    ) -> list[int]:
        """Return the seq of the last `count` matches of `where` before `end`, newest first."""
        conditions, values = where.to_sql()
        sql = f"""SELECT seq FROM receipts WHERE {conditions} AND seq >= ? AND seq < ?
            ORDER BY seq DESC LIMIT ?"""
        positions: list[int] = []
        end = self.count_receipts() if end is None else end
        for seq_range in self.index.find_candidate_ranges(where, 0, end, backwards=True):
            rows = self.database.query(sql, [*values, *seq_range, count - len(positions)])
            positions += [seq for (seq,) in rows]
            if len(positions) == count:
                break
        return positions

    def find_window_start(self, run_id: str | None, size: int, overhead: int) -> int:
        """Return the seq from which the run's payloads, plus `overhead` each, fill `size` bytes."""
        sql = """SELECT seq, length(payload) FROM receipts WHERE run_id = ?
            ORDER BY seq DESC LIMIT ?"""
        for seq, length in self.database.query(sql, (run_id, size // overhead + 1)):
            if (size := size - overhead - (length or 0)) <= 0:
                return int(seq)
        return 0

    def parse_document(self, link: Link) -> Document:
        try:
            document: Document = orjson.loads(link.receipt)
        except ValueError:
            raise StoreError(f"{self.name}: receipt {link.seq} is damaged") from None
        return document

    def get_links(self, positions: Iterable[int]) -> list[Link]:
        """Return the links at `positions`, oldest first."""

        def read_rows(db: Connection) -> list[Any]:
            cursors = [
                db.execute(f"{SELECT_LINK} WHERE seq = ?", (seq,)) for seq in sorted(positions)
            ]
            return [row for rows in cursors for row in rows]

        return list(map(Link._make, self.database.read(read_rows)))

    def read_encrypted_payload(self, receipt_id: str) -> bytes | None:
        """Return the encrypted payload, or None if it is absent or erased."""
        sql = "SELECT CAST(payload AS BLOB) FROM receipts WHERE id = ?"
        (encrypted,) = next(iter(self.database.query(sql, (receipt_id,))), (None,))
        return None if encrypted is None or encrypted.startswith(ERASED_PREFIX) else encrypted
