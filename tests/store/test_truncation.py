"""A guard does not append to a log whose truncation it detects."""

from pathlib import Path

import pytest

from mizan import Call, Guard, chain_sink
from tests.helpers import POLICY, action, outcomes, record, sql
from tests.store.test_key_changes import STATEFUL_POLICY


def record_calls(guard, count):
    for _ in range(count):
        record(guard)


@pytest.mark.parametrize("policy", [POLICY, STATEFUL_POLICY], ids=["stateless", "stateful"])
@pytest.mark.parametrize("remaining_count", [0, 3])
def test_truncation_is_refused_until_accepted(
    database, cli, run_doctor, caplog, policy, remaining_count
):
    record_calls(guard := Guard(policy), 4)
    sql("DELETE FROM receipts WHERE seq >= ?", remaining_count)
    assert not guard.begin(Call("search", {})).allowed
    assert "receipt 3 was recorded" in caplog.text
    assert action(Guard(policy)) == "block"
    assert "--accept-truncation" in run_doctor()
    assert "it was cut" in cli("verify-log").err
    assert cli("store", "reindex").status == 1
    assert cli("store", "reindex", "--accept-truncation").status == 0
    assert [action(guard), action(Guard(policy))] == ["block", "allow"]
    assert cli("verify-log", "--expect-count", remaining_count + 1).status == 0


def test_running_call_is_recorded_once_the_log_is_restored(database, guard, cli):
    record_calls(guard, 4)
    running = guard.begin(Call("search", {}))
    sql("CREATE TABLE backup AS SELECT * FROM receipts WHERE seq >= 2")
    sql("DELETE FROM receipts WHERE seq >= 2")
    assert (running.finish("done"), action(guard), outcomes(guard)) == (None, "block", ["ok"] * 2)
    sql("INSERT INTO receipts SELECT * FROM backup")
    assert action(guard) == "allow"
    assert cli("verify-log", "--expect-count", 6).status == 0


def test_head_replaced_by_another_writer_is_refused(database, guard):
    record_calls(guard, 4)
    sql("DELETE FROM receipts WHERE seq = 3")
    record_calls(other := Guard(POLICY), 2)
    assert [action(guard), action(other)] == ["block", "block"]


def test_guard_that_has_not_written_detects_truncation(database, guard):
    record_calls(guard, 2)
    idle = Guard(POLICY)
    sql("DELETE FROM receipts WHERE seq = 1")
    assert action(idle) == "block"


def test_index_longer_than_the_log_is_refused(database, guard, run_doctor):
    record(guard)
    record_calls(Guard(POLICY, sync=False), 256)
    sql("DELETE FROM receipts WHERE seq >= 100")
    assert [action(guard), action(Guard(POLICY))] == ["block", "block"]
    assert "at least 256" in run_doctor()


def test_checkpoint_longer_than_the_log_is_refused(database, run_doctor, caplog):
    record_calls(guard := Guard(POLICY, checkpoints="kept"), 3)
    guard.close()
    guard = Guard(POLICY, checkpoints="kept")
    assert action(guard) == "allow"
    guard.close()
    sql("DELETE FROM receipts WHERE seq >= 2")
    assert "it was cut" in run_doctor("--checkpoint", "kept")
    assert action(Guard(POLICY, checkpoints="kept")) == "block"
    assert "move the checkpoints out of" in caplog.text
    assert "it was cut" in run_doctor()


@pytest.mark.parametrize(("line_count", "is_replaced"), [(0, False), (2, False), (2, True)])
def test_truncated_file_is_refused_until_restored(cli, caplog, line_count, is_replaced):
    path = Path("log.jsonl")
    record_calls(guard := Guard(POLICY, sink=chain_sink(path)), 3)
    lines = path.read_bytes().splitlines(keepends=True)
    if is_replaced:
        path.unlink()
    path.write_bytes(b"".join(lines[:line_count]))
    assert [action(guard), action(guard)] == ["block", "block"]
    assert "move it away" in caplog.text
    path.write_bytes(b"".join(lines))
    assert action(guard) == "allow"
    keys = guard.home / "public-keys.json"
    assert cli("verify-log", path, "--public-key", keys, "--expect-count", 4).status == 0


def test_file_head_replaced_by_another_writer_is_refused():
    record_calls(guard := Guard(POLICY, sink=chain_sink(path := Path("log.jsonl"))), 2)
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    record_calls(Guard(POLICY, sink=chain_sink(path)), 2)
    assert action(guard) == "block"
