"""Clauses of the promises in docs/threat-model.md that no feature's tests cover."""

import json
import re
import time
from pathlib import Path

import pytest

from mizan import Call, Guard, PolicyError
from mizan.core.arguments import check_argument_types
from tests.helpers import outcomes, output_of, record

ROOT = Path(__file__).parent.parent


def test_each_promise_names_tests_that_exist():
    page = (ROOT / "docs/threat-model.md").read_text()
    promises = page.partition("\n## Promises\n")[2].partition("\n## ")[0].split("\n### ")[1:]
    assert len(promises) == 10
    for promise in promises:
        cited_tests = re.findall(r"`([\w/]+\.py)::(\w+)`", promise)
        assert 0 < len(cited_tests) == promise.count("::")
        for path, name in cited_tests:
            assert re.search(rf"^ *(async )?def {name}\(", (ROOT / path).read_text(), re.M), name


# An audit hook that records and blocks every network operation and subprocess.
OFFLINE = """
import json, sys
reached = []
def watch(event, args):
    if event.startswith(("socket.conn", "socket.get", "socket.send", "subprocess.", "os.system")):
        reached.append(event)
        raise OSError("offline")
sys.addaudithook(watch)
"""


def test_ordinary_use_connects_to_nothing():
    Path("mizan.yaml").write_text("default: allow")
    program = """
from mizan import Guard, receipt_tool
from mizan.cli import main
guard = Guard()
with guard.run(user="u") as run:
    receipt_tool(lambda command, query, url: "sent", guard=guard, tool_name="send_email")(
        "ls", "SELECT 1", "https://example.com/"
    )
    run.check_answer("I sent the email.")
guard.preflight("Book it tomorrow.")
guard.vet({"name": "look", "description": "Look.", "inputSchema": {}})
guard.close()
for command in "log", "status", "verify-log", "checkpoint", "report":
    assert main([command]) == 0
print(json.dumps(reached))
"""
    assert json.loads(output_of(OFFLINE + program).splitlines()[-1]) == []


def test_a_schema_fetches_no_reference(tmp_path):
    (schema_path := tmp_path / "amount.json").write_text('{"type": "number"}')
    schema = {"$ref": schema_path.as_uri()}
    with pytest.raises(PolicyError, match="not a valid schema"):
        Guard({"rules": [{"tool": "pay", "action": "allow", "args": {"amount": schema}}]})
    assert check_argument_types({"amount": 1}, {"properties": {"amount": schema}}).action == "block"


def test_a_missing_package_is_an_error_and_never_a_weaker_guard():
    program = """
        import sys
        sys.modules.update(psycopg=None, sqlglot=None)
        from mizan import Guard, MizanError
        try:
            Guard({"default": "allow"}, store="postgresql:///none")
        except MizanError as error:
            print(error)
        print(Guard({"default": "allow"}).check("run_sql", {"sql": "DROP TABLE users"}).action)
    """
    store_error, action = output_of(program).splitlines()
    assert "`postgres` extra" in store_error
    assert action == "block"


def test_a_call_under_a_limit_leaves_a_trace_when_its_process_dies(database):
    policy = {"rules": [{"id": "pay", "tool": "pay", "action": "allow", "limit": {"calls": 1}}]}
    program = f"""
        import os
        from mizan import Guard, receipt_tool
        receipt_tool(lambda: os._exit(0), guard=Guard({policy}), tool_name="pay")()
    """
    output_of(program)
    deadline = time.monotonic() + 10  # a server takes a moment to see that a connection is gone
    while not (recorded_outcomes := outcomes(Guard(policy))) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert recorded_outcomes == ["unknown"]


def test_by_default_a_commit_waits_for_the_disk():
    record(guard := Guard({"default": "allow"}))
    synchronous_full = 2
    assert guard._store.database.query("PRAGMA synchronous") == [(synchronous_full,)]


@pytest.mark.parametrize("is_approved", [True, False])
def test_an_approvers_comment_is_in_no_receipt(guard, is_approved):
    record(guard, "wire")
    approval_id = guard.approvals.pending()[0].id
    guard.approvals.record_vote(approval_id, approved=is_approved, by="ops", comment="PRIVATE")
    assert record(guard, "wire")["approval"]["decisions"][0]["by"] == "ops"
    assert "PRIVATE" not in json.dumps(list(guard.receipts()))


@pytest.mark.parametrize("number", [float("nan"), float("inf")])
@pytest.mark.parametrize(
    "rule",
    [{"when": "string(args.n) == '7'", "action": "block"}, {"action": "allow", "once": ["n"]}],
    ids=["a function", "once"],
)
def test_a_number_that_is_not_finite_blocks_wherever_it_is_read(rule, number):
    guard = Guard({"default": "allow", "rules": [{"id": "pay", "tool": "pay"} | rule]})
    assert guard.check("pay", {"n": 1.5}).allowed
    decision = guard.check("pay", {"n": number})
    assert decision.action == "block" and "`n`" in decision.reason


def test_what_the_model_is_told_of_a_refusal_is_not_signed():
    rule = {"tool": "pay", "action": "allow", "args": {"to": {"enum": ["shop"]}}}
    attempt = Guard({"rules": [rule]}).begin(Call("pay", {"to": "PRIVATE"}))
    assert "PRIVATE" in attempt.message
    assert "PRIVATE" not in json.dumps(attempt.receipt)


def test_a_log_is_not_checked_by_the_keys_that_came_with_it(guard, cli):
    record(guard)
    cli("export", "--out", "log.jsonl")
    no_key_status = 4
    assert [cli(command, "log.jsonl").status for command in ("verify-log", "ci")] == [
        no_key_status
    ] * 2
    key_options = "--public-key", guard.home / "public-keys.json"
    assert cli("verify-log", "log.jsonl", *key_options).status == 0
