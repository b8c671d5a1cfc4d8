"""No verifying command exits 0 when it had nothing to verify."""

from pathlib import Path

import pytest

from tests.helpers import record, sql


@pytest.mark.parametrize("content", ["", "\n\n"])
@pytest.mark.parametrize("command", ["verify", "verify-log", "report", "ci"])
def test_emptied_file_fails(guard, cli, command, content):
    record(guard)
    Path("log.jsonl").write_text(content)
    assert cli(command, "log.jsonl", "--public-key", guard.home / "public-keys.json").status == 1


@pytest.mark.parametrize("command", ["verify-log", "report", "ci"])
def test_emptied_store_fails(database, guard, cli, command):
    record(guard)
    sql("DELETE FROM receipts")
    assert cli(command).status == 1
    assert cli("verify-log", "--expect-count", 0).status == 0


@pytest.mark.parametrize(
    "content", ["[]", '{"tools": []}', '[{"name": "a", "parameters": {"type": "object"}}]']
)
def test_check_schema_fails_with_no_constraint(cli, content):
    Path("tools.json").write_text(content)
    result = cli("check-schema", "tools.json")
    assert (result.status, "nothing was checked" in result.err) == (1, True)
