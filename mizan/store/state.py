"""Queries for stateful rules: limits, `once` and facts.

A hint that awaits its second attempt is stored as an effect, with its turn as the outcome.
"""

from collections.abc import Iterable
from decimal import MAX_PREC, Context, Decimal
from functools import cached_property

from mizan.store.database import Connection, Rows

EXACT = Context(prec=MAX_PREC)

# Each spend stores the running total, so a window's sum is the difference of two totals: two index
# lookups, however many calls the window contains.
_SELECT_LAST_SPEND = (
    "SELECT at_us, total FROM spends WHERE key = ? AND at_us <= ? ORDER BY at_us DESC LIMIT 1"
)
_MAX_TIME_US = 2**63 - 1
_CLOCK_ERROR_US = 7 * 24 * 3600 * 10**6
# Within this skew, a spend is ordered after the last one, so hosts' clocks need not agree exactly.
_CLOCK_SKEW_US = 60 * 10**6


def _fetch_total(rows: Rows) -> tuple[int, Decimal]:
    last_us, total = rows.fetchone() or (-1, "0")
    return last_us, Decimal(total)


class SpendAccount:
    """Reads and records the spends of `key`. Its queries are sent with the next fetch.

    A spend dated after `now_us` means that a clock was wrong, then or now. It counts, so that
    setting a clock back frees nothing, unless it is further ahead than `_CLOCK_ERROR_US` and the
    window. Otherwise one call under a clock that was a year ahead would count for that year.
    """

    def __init__(self, db: Connection, key: bytes, now_us: int, window_us: int | None) -> None:
        self._db, self.key = db, key
        self._now_us, self._window_us = now_us, window_us
        self._last_rows = db.execute(_SELECT_LAST_SPEND, (key, _MAX_TIME_US))
        self._window_start_rows = (
            None if window_us is None else db.execute(_SELECT_LAST_SPEND, (key, now_us - window_us))
        )

    @cached_property
    def _last_spend(self) -> tuple[int, Decimal]:
        return _fetch_total(self._last_rows)

    def _find_last(self, ahead_us: int) -> tuple[int, Decimal]:
        """Return the time and total of the last spend that is at most `ahead_us` after now."""
        if self._window_us is None or self._last_spend[0] <= self._now_us + ahead_us:
            return self._last_spend
        return _fetch_total(
            self._db.execute(_SELECT_LAST_SPEND, (self.key, self._now_us + ahead_us))
        )

    @cached_property
    def spent(self) -> Decimal:
        total = self._find_last(max(self._window_us or 0, _CLOCK_ERROR_US))[1]
        return (
            total
            if self._window_start_rows is None
            else EXACT.subtract(total, _fetch_total(self._window_start_rows)[1])
        )

    def spend(self, amount: Decimal) -> int:
        """Record `amount`, and return its stored `at_us`."""
        previous_us, total = self._find_last(_CLOCK_SKEW_US)
        at_us, total = max(self._now_us, previous_us + 1), EXACT.add(total, amount)
        if previous_us == self._last_spend[0]:
            self._last_spend = at_us, total
        else:
            _add_to_totals(self._db, self.key, at_us, amount)
        sql = "INSERT INTO spends VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._db.execute(sql, (self.key, at_us, str(total)))
        return at_us


def refund_spend(db: Connection, key: bytes, at_us: int, amount: Decimal) -> None:
    _add_to_totals(db, key, at_us, amount.copy_negate())


def _add_to_totals(db: Connection, key: bytes, from_us: int, amount: Decimal) -> None:
    sql = "SELECT at_us, total FROM spends WHERE key = ? AND at_us >= ?"
    later_spends = db.execute(sql, (key, from_us))
    rows = [(str(EXACT.add(Decimal(total), amount)), key, at_us) for at_us, total in later_spends]
    db.executemany("UPDATE spends SET total = ? WHERE key = ? AND at_us = ?", rows)


def query_effects(db: Connection, key: bytes) -> Rows:
    """Return the receipt id and outcome, if known, of each call for `key`, oldest first."""
    sql = "SELECT receipt_id, outcome FROM effects WHERE key = ? ORDER BY receipt_id"
    return db.execute(sql, (key,))


def save_effect(db: Connection, key: bytes, receipt_id: str, outcome: str | None) -> None:
    db.execute(
        """INSERT INTO effects VALUES (?, ?, ?)
        ON CONFLICT (key, receipt_id) DO UPDATE SET outcome = excluded.outcome""",
        (key, receipt_id, outcome),
    )


def drop_effect(db: Connection, key: bytes, receipt_id: str) -> None:
    db.execute("DELETE FROM effects WHERE key = ? AND receipt_id = ?", (key, receipt_id))


def read_run_facts(db: Connection, run_id: str) -> tuple[dict[str, str], set[str]]:
    """Return the run's facts mapped to their origins, and the set of its uncertain facts."""
    sql = """SELECT fact, max(CASE WHEN doubted_by = '' THEN origin END)
        FROM facts WHERE run_id = ? GROUP BY fact"""
    rows = db.execute(sql, (run_id,)).fetchall()
    origins = {fact: origin for fact, origin in rows if origin is not None}
    return origins, {fact for fact, origin in rows if origin is None}


def add_facts(
    db: Connection, run_id: str, names: Iterable[str], origin: str, *, uncertain: bool = False
) -> None:
    """Add facts to a run. `uncertain` marks them as uncertain until `origin` has an outcome."""
    rows = [(run_id, name, origin if uncertain else "", origin) for name in names]
    db.executemany("INSERT INTO facts VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)


def delete_uncertain_facts(
    db: Connection, run_id: str, names: Iterable[str], receipt_id: str
) -> None:
    rows = [(run_id, name, receipt_id) for name in names]
    db.executemany("DELETE FROM facts WHERE run_id = ? AND fact = ? AND doubted_by = ?", rows)
