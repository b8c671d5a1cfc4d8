"""The index: Merkle nodes and tallies, computed once per tile of 256 receipts.

A tally counts a tile's receipts that have the same column values, and records their seq range.
Searches and charts read tallies instead of the log, so a call does not update SQL indexes on tool,
agent, decision or time.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import orjson

from mizan.chain import merkle
from mizan.core.errors import BrokenChain, StoreError
from mizan.receipt.claim_records import VERDICTS, count_claims_by_verdict
from mizan.receipt.document import Document
from mizan.store import corruption, runs
from mizan.store.database import Connection, Database
from mizan.store.filters import COLUMNS, Filter, extract_columns
from mizan.store.runs import RunRow
from mizan.store.schema import INDEXED_SIZE, TILE_LEVEL
from mizan.store.truncation import DELETE_LOST_HEAD

TILE_SIZE = 1 << TILE_LEVEL

_SELECT_NODE = "SELECT hash FROM nodes WHERE level = ? AND position = ?"
_SELECT_DOCUMENTS = (
    "SELECT CAST(document AS BLOB) FROM receipts WHERE seq >= ? AND seq < ? ORDER BY seq"
)
# Reading a few non-matching receipts is faster than another query.
_MAX_MERGE_GAP = 8
_SELECTIVE_ROWS = 5000


class Tally(NamedTuple):
    first_seq: int
    last_seq: int
    hour: str
    kind: str
    agent: str | None
    tool: str | None
    action: str
    outcome: str | None
    receipts: int
    verified: int
    unverified: int
    tampered: int


def compute_tallies(start: int, receipts: Iterable[Document], time_chars: int = 13) -> list[Tally]:
    groups: dict[tuple[Any, ...], list[int]] = {}
    for seq, receipt in enumerate(receipts, start):
        _, time, kind, _, _, *rest = extract_columns(receipt)
        sums = groups.setdefault((time[:time_chars], kind, *rest), [seq, seq, 0, 0, 0, 0])
        sums[1] = seq
        sums[2] += 1
        if receipt["verification"] != "not_applicable":
            counts = count_claims_by_verdict(receipt)
            sums[3:] = [
                total + counts.get(verdict, 0)
                for total, verdict in zip(sums[3:], VERDICTS, strict=True)
            ]
    return [Tally._make((*sums[:2], *group, *sums[2:])) for group, sums in groups.items()]


class ExpectedTile(NamedTuple):
    """The columns, tallies and Merkle node that a tile's verified receipts imply."""

    start: int
    columns: list[tuple[Any, ...]]
    tallies: list[Tally]
    node: bytes

    @classmethod
    def from_receipts(cls, receipts: Sequence[tuple[int, bytes, Document]]) -> Self:
        start, documents = receipts[0][0], [document for _, _, document in receipts]
        node = merkle.Frontier(
            merkle.hash_leaf(encoded) for _, encoded, _ in receipts
        ).compute_root()
        return cls(
            start, list(map(extract_columns, documents)), compute_tallies(start, documents), node
        )


class Index:
    def __init__(self, database: Database) -> None:
        self._database = database

    def count_indexed(self) -> int:
        """Return the number of indexed receipts."""
        return int(self._database.query(INDEXED_SIZE)[0][0])

    def _read_documents(self, start: int, end: int) -> list[bytes]:
        rows = self._database.query(_SELECT_DOCUMENTS, (start, end))
        if len(rows) != end - start:
            raise BrokenChain(f"{self._database.name} lacks receipts; run `mizan verify-log`")
        return [document for (document,) in rows]

    def index_new_tiles(self, size: int, max_tiles: int | None = None) -> None:
        starts = range(self.count_indexed(), size - TILE_SIZE + 1, TILE_SIZE)[:max_tiles]
        for start in starts if starts and self._database.is_writable() else ():
            documents = self._read_documents(start, start + TILE_SIZE)
            try:
                receipts = list(map(orjson.loads, documents))
                tallies, run_rows = (
                    compute_tallies(start, receipts),
                    runs.summarize_runs(start, receipts),
                )
            except (ValueError, LookupError, TypeError, AttributeError):
                raise StoreError(
                    f"{self._database.name} has a damaged receipt; run `mizan verify-log`"
                ) from None
            node = merkle.Frontier(map(merkle.hash_leaf, documents)).compute_root()
            self._save_tile(start // TILE_SIZE, node, tallies, list(run_rows.values()))

    def _save_tile(
        self, position: int, node: bytes, tallies: list[Tally], run_rows: list[RunRow]
    ) -> None:
        nodes = [(level := TILE_LEVEL, position, node)]
        while position & 1:
            node = merkle.hash_node(self._read_node(level, position - 1), node)
            nodes.append((level := level + 1, position := position // 2, node))

        def insert_rows(db: Connection) -> None:
            db.executemany("INSERT INTO nodes VALUES (?, ?, ?) ON CONFLICT DO NOTHING", nodes)
            placeholders = ", ".join("?" * len(Tally._fields))
            db.executemany(
                f"INSERT INTO tallies VALUES ({placeholders}) ON CONFLICT DO NOTHING", tallies
            )
            runs.save_run_rows(db, run_rows)

        self._database.commit(insert_rows, repeatable=True)

    def rebuild(self, size: int) -> None:
        def delete_rows(db: Connection) -> None:
            for table in ("nodes", "tallies", "runs"):
                db.execute(f"DELETE FROM {table}")
            db.execute(DELETE_LOST_HEAD)

        self._database.commit(delete_rows)
        self.index_new_tiles(size)

    def _read_node(self, level: int, position: int) -> bytes:
        rows = self._database.query(_SELECT_NODE, (level, position))
        if not rows or not isinstance(rows[0][0], bytes):
            raise _build_mismatch_error(position << level)
        return rows[0][0]

    def build_subtree_lookup(self, size: int) -> merkle.Subtree:
        """Return a subtree lookup for proofs within the first `size` receipts."""
        self.index_new_tiles(size)
        indexed_size = (
            self.count_indexed()
        )  # less than `size` by whole tiles only in a read-only store

        @lru_cache(4)
        def get_leaves(start: int) -> list[bytes]:
            return list(
                map(merkle.hash_leaf, self._read_documents(start, min(start + TILE_SIZE, size)))
            )

        @cache
        def get_subtree(level: int, position: int) -> bytes:
            if level >= TILE_LEVEL and (position + 1) << level <= indexed_size:
                return self._read_node(level, position)
            if level > TILE_LEVEL:
                left = 2 * position
                return merkle.hash_node(
                    get_subtree(level - 1, left), get_subtree(level - 1, left + 1)
                )
            tile, offset = divmod(position << level, TILE_SIZE)
            return merkle.Frontier(
                get_leaves(tile * TILE_SIZE)[offset : offset + (1 << level)]
            ).compute_root()

        return get_subtree

    def list_newest_runs(self, count: int, size: int, end: int) -> list[RunRow]:
        """Return the `count` newest runs of the first `size` receipts that end before `end`."""
        self.index_new_tiles(size)
        start = min(self.count_indexed(), size)
        receipts = map(
            corruption.parse_or_placeholder, range(start, size), self._read_documents(start, size)
        )
        recent = runs.summarize_runs(start, receipts)
        return runs.read_newest_runs(self._database, recent, count, end)

    def sum_tallies(self, end: int) -> list[Tally]:
        """Return the tallies before `end`, summed by hour, without agent or seq range."""
        sums = (f"CAST(sum({name}) AS BIGINT)" for name in ("receipts", *VERDICTS))
        sql = f"""SELECT 0, 0, hour, kind, NULL, tool, action, outcome, {", ".join(sums)}
            FROM tallies WHERE first_seq < ? GROUP BY hour, kind, tool, action, outcome"""
        return list(map(Tally._make, self._database.query(sql, (end,))))

    def _has_selective_index(self, where: Filter) -> bool:
        if where.id is not None or where.seq is not None:
            return True
        for column in ("run_id", "user_id"):
            if (value := getattr(where, column)) is not None:
                sql = f"SELECT 1 FROM receipts WHERE {column} = ? LIMIT 1 OFFSET {_SELECTIVE_ROWS}"
                if not self._database.query(sql, (value,)):
                    return True
        return False

    def find_candidate_ranges(
        self, where: Filter, start: int, end: int, *, backwards: bool = False
    ) -> Iterator[tuple[int, int]]:
        """Yield the seq ranges between `start` and `end` that may contain a match for `where`."""
        tally_condition = where.to_tally_sql()
        if (
            tally_condition is None
            or self._has_selective_index(where)
            or start >= (indexed_size := self.count_indexed())
        ):
            yield start, end
            return
        indexed_size, start = min(indexed_size, end), max(start, 0)
        if backwards:
            yield indexed_size, end
        conditions, values = tally_condition
        sql = f"""SELECT first_seq, last_seq + 1 FROM tallies
            WHERE {conditions} AND first_seq >= ? AND first_seq < ? ORDER BY first_seq"""
        # No tally crosses a tile boundary, so each page of whole tiles is merged separately.
        step = TILE_SIZE * 128
        pages = range(start - start % TILE_SIZE, indexed_size, step)
        for low in reversed(pages) if backwards else pages:
            spans = _merge_spans(
                self._database.query(sql, [*values, low, min(low + step, indexed_size)])
            )
            for first, last in reversed(spans) if backwards else spans:
                if last > start:
                    yield max(first, start), min(last, indexed_size)
        if not backwards:
            yield indexed_size, end

    def verify_tile(self, expected: ExpectedTile) -> None:
        """Raise BrokenChain on a mismatch, which could hide receipts from searches or proofs."""
        start, query = expected.start, self._database.query
        sql = f"SELECT {COLUMNS} FROM receipts WHERE seq >= ? AND seq < ? ORDER BY seq"
        rows = query(sql, (start, start + len(expected.columns)))
        for seq, (actual_row, expected_row) in enumerate(
            zip(rows, expected.columns, strict=False), start
        ):
            if actual_row != expected_row:
                raise BrokenChain(
                    f"receipt {seq} has column values that differ from its signed fields"
                )
        if len(expected.columns) < TILE_SIZE or start >= self.count_indexed():
            return
        sql = "SELECT * FROM tallies WHERE first_seq >= ? AND first_seq < ? ORDER BY first_seq"
        level, position, node = TILE_LEVEL, start // TILE_SIZE, expected.node
        is_valid = query(sql, (start, start + TILE_SIZE)) == expected.tallies
        while (is_valid := is_valid and self._read_node(level, position) == node) and position & 1:
            node = merkle.hash_node(self._read_node(level, position - 1), node)
            level, position = level + 1, position // 2
        if not is_valid:
            raise _build_mismatch_error(start)


def _merge_spans(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in spans:
        if merged and first <= merged[-1][1] + _MAX_MERGE_GAP:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def _build_mismatch_error(seq: int) -> BrokenChain:
    return BrokenChain(
        f"the store's index does not agree with the receipts from {seq} on. If the log verifies "
        "against your checkpoints once exported, `mizan store reindex` rebuilds the index"
    )
