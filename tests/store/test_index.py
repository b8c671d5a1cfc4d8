import itertools
import random

import pytest

from mizan.store.filters import COLUMNS, Filter, extract_columns
from tests.helpers import call, sql

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def populated_guard(guard):
    rng = random.Random(5)
    for _ in range(600):
        tool = rng.choices(["search", "wire", "rare"], [90, 9, 1])[0]
        call(guard, tool, outcome=rng.choices(["ok", "error"], [30, 1])[0], agent=rng.choice("ab"))
    return guard


def test_indexed_search_matches_full_scan(populated_guard):
    store = populated_guard._store
    rows = [
        dict(zip(COLUMNS.split(", "), extract_columns(receipt), strict=True))
        for receipt in populated_guard.receipts()
    ]
    assert store.index.count_indexed() == 512
    for tool, outcome, agent, since in itertools.product(
        [None, "rare", "wire", "none"],
        [None, "error"],
        [None, "a"],
        [None, rows[300]["created_at"]],
    ):
        criteria = {"tool": tool, "outcome": outcome, "agent": agent}
        expected = [
            seq
            for seq, row in enumerate(rows)
            if all(value in (None, row[name]) for name, value in criteria.items())
            and row["created_at"] >= (since or "")
        ]
        where = Filter(**criteria, since=since)
        assert [link.seq for link in store.iter_links(where)] == expected
        assert [link.seq for link in store.iter_links(where, start=100, end=400)] == [
            n for n in expected if 100 <= n < 400
        ]
        assert store.find_newest_positions(7, where) == expected[::-1][:7]
        assert (
            store.find_newest_positions(7, where, 300) == [n for n in expected if n < 300][::-1][:7]
        )


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM tallies WHERE tool = 'wire'",
        "UPDATE tallies SET verified = 5",
        "UPDATE nodes SET hash = (SELECT hash FROM nodes WHERE position = 1) WHERE level = 9",
        "DELETE FROM nodes WHERE level = 8 AND position = 0",
    ],
)
def test_edited_index_is_detected_and_can_be_rebuilt(populated_guard, change, cli):
    sql(change)
    result = cli("verify-log")
    assert (result.status, "reindex" in result.err) == (1, True)
    assert cli("store", "reindex").status == cli("verify-log").status == 0


def test_missing_index_does_not_change_results(populated_guard, cli):
    before = cli("checkpoint").out, cli("log", "--tool", "rare", "--json").out
    sql("DELETE FROM tallies")
    sql("DELETE FROM nodes")
    assert cli("log", "--tool", "rare", "--json").out == before[1] != ""
    assert cli("checkpoint").out == before[0]
