"""Removes payloads so that the database's files no longer hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mizan.core.errors import StoreError
from mizan.store.database import Connection, Database
from mizan.store.filters import Filter
from mizan.store.receipts import ERASED_PREFIX, Store

if TYPE_CHECKING:
    from mizan.store.postgres import Postgres

_PAGE_SIZE = 1000


def find_erasable(store: Store, where: Filter) -> Iterator[list[tuple[int, str, int]]]:
    """Yield pages of (seq, id, payload size) for the matches of `where` that have a payload."""
    conditions, values = where.to_sql()
    sql = f"""SELECT seq, id, length(payload) FROM receipts WHERE {conditions} AND kind != 'erasure'
        AND substr(payload, 1, 2) != ? AND seq >= ? AND seq < ? ORDER BY seq LIMIT {_PAGE_SIZE}"""
    page: list[tuple[int, str, int]] = []
    for low, high in store.index.find_candidate_ranges(where, 0, store.count_receipts()):
        while rows := store.database.query(sql, [*values, ERASED_PREFIX, low, high]):
            page += rows
            low = rows[-1][0] + 1
            if len(page) >= _PAGE_SIZE:
                yield page[:_PAGE_SIZE]
                del page[:_PAGE_SIZE]
    if page:
        yield page


def find_unattributed(store: Store, where: Filter) -> Iterator[list[tuple[int, str, int]]]:
    """Yield pages of the answers and preflights with no user, in the runs of `where.user_id`."""
    conditions, values = replace(where, user_id=None).to_sql()
    sql = f"""SELECT seq, id, length(payload) FROM receipts WHERE {conditions} AND user_id IS NULL
        AND run_id IN (SELECT run_id FROM receipts WHERE user_id = ?)
        AND kind IN ('answer', 'preflight') AND substr(payload, 1, 2) != ?
        AND seq >= ? ORDER BY seq LIMIT {_PAGE_SIZE}"""
    start = 0
    while page := store.database.query(sql, [*values, where.user_id, ERASED_PREFIX, start]):
        yield page
        start = page[-1][0] + 1


def find_erasure_id(store: Store, receipt_id: str) -> str | None:
    """Return the id of the receipt that records the erasure of `receipt_id`, if any."""
    quoted = f'"{receipt_id}"'.encode()
    matches = (link for link in store.iter_links(Filter(kind="erasure")) if quoted in link.receipt)
    return next((store.parse_document(link)["receipt_id"] for link in matches), None)


def erase_payloads(
    db: Connection, seqs: Sequence[int], approvals: Sequence[str], remote: bool
) -> None:
    """Erase the payloads at the sequence numbers in `seqs`, and delete `approvals` by id."""
    # SQLite overwrites a value of the same length in place. A shorter value would move other rows,
    # and leave copies of their payloads that a later erasure would miss.
    erased_value = "NULL" if remote else "zeroblob(length(payload))"
    rows = [(seq,) for seq in seqs]
    db.executemany(f"UPDATE receipts SET payload = {erased_value} WHERE seq = ?", rows)
    db.executemany(
        "DELETE FROM approvals WHERE id = ?", [(approval_id,) for approval_id in approvals]
    )


def scrub_database(store: Store, erased_bytes: int) -> None:
    """Remove stale copies of the erased payloads from the database's files."""
    database = store.database
    if database.is_remote:
        postgres: Postgres = database  # type: ignore[assignment]
        postgres.vacuum("receipts", "intents", "approvals")
        return
    ((size,),) = database.query(
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    )
    # VACUUM also reclaims the space, but blocks every other writer.
    if "has_remnants" in store.read_meta() or erased_bytes > size / 4:
        database.write(
            "UPDATE receipts SET payload = NULL WHERE substr(payload, 1, 2) = ?", [[ERASED_PREFIX]]
        )
        database.query("VACUUM")
        database.write("DELETE FROM meta WHERE name = 'has_remnants'", [()])
    else:
        database.commit(_rewrite_small_tables)
    _truncate_wal(database)


def _rewrite_small_tables(db: Connection) -> None:
    """Rewrite the tables with frequent deletes, whose pages can have stale rows in free space."""
    for table in ("intents", "approvals"):
        rows = db.execute(f"SELECT * FROM {table}").fetchall()
        db.execute(f"DELETE FROM {table}")
        if rows:
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _truncate_wal(database: Database) -> None:
    if database.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
        raise StoreError(
            f"{database.name}: the payloads are erased, but another program is reading the store, "
            "so its journal still has copies. Close that program and erase again"
        )
