"""The `runs` table, ordered by last receipt. It is part of the index, and is updated per tile."""

from collections.abc import Iterable
from typing import NamedTuple

from mizan.receipt.document import Document
from mizan.receipt.event_names import needs_attention
from mizan.store.database import Connection, Database

# Idempotent: saving a tile again changes nothing.
_UPSERT_RUN = """INSERT INTO runs VALUES (?, ?, ?, ?) ON CONFLICT (run_id) DO UPDATE
    SET last_seq = excluded.last_seq, receipts = runs.receipts + excluded.receipts,
        troubles = runs.troubles + excluded.troubles
    WHERE runs.last_seq < excluded.last_seq"""


class RunRow(NamedTuple):
    run_id: str
    last_seq: int
    receipts: int
    attention_count: int


def summarize_runs(start: int, receipts: Iterable[Document]) -> dict[str, RunRow]:
    rows: dict[str, RunRow] = {}
    for seq, receipt in enumerate(receipts, start):
        if (run_id := receipt["subject"]["run_id"]) is not None:
            _, _, count, attention_count = rows.get(run_id) or (0, 0, 0, 0)
            rows[run_id] = RunRow(
                run_id, seq, count + 1, attention_count + needs_attention(receipt)
            )
    return rows


def save_run_rows(db: Connection, rows: Iterable[RunRow]) -> None:
    db.executemany(_UPSERT_RUN, rows)


def read_newest_runs(
    database: Database, recent: dict[str, RunRow], count: int, end: int
) -> list[RunRow]:
    """Return the `count` newest runs that end before `end`. `recent` has the unindexed ones."""
    sql = "SELECT * FROM runs WHERE last_seq < ? ORDER BY last_seq DESC LIMIT ?"
    stored = map(RunRow._make, database.query(sql, (end, count + len(recent))))
    rows = [row for row in stored if row.run_id not in recent]
    rows += [row for row in recent.values() if row.last_seq < end]
    rows.sort(key=lambda row: -row.last_seq)
    return [
        _add_stored_counts(database, row) if row.run_id in recent else row for row in rows[:count]
    ]


def _add_stored_counts(database: Database, recent: RunRow) -> RunRow:
    sql = "SELECT receipts, troubles FROM runs WHERE run_id = ? AND last_seq < ?"
    for count, attention_count in database.query(sql, (recent.run_id, recent.last_seq)):
        return recent._replace(
            receipts=recent.receipts + count,
            attention_count=recent.attention_count + attention_count,
        )
    return recent
