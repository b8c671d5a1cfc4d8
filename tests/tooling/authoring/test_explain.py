import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mizan import Guard
from mizan.logic import check_proof
from tests.helpers import call, output_of

POLICY = """
rules:
  - {id: verify, tool: verify, action: allow, grants: {Verified: true}}
  - {id: pay, tool: pay, action: allow, requires: Verified, limit: {sum: args.amount, max: 900}}
  - {id: large, tool: pay, when: args.amount > 500, action: hold}
"""


@pytest.fixture
def explain_call(cli, write_file):
    write_file(POLICY)
    return lambda *arguments: json.loads(cli("policy", "explain", "--json", *arguments).out)


def dump_store():
    with closing(sqlite3.connect(".mizan/receipts.db")) as db:
        return list(db.iterdump())


def test_each_rule_is_reported_and_no_store_is_created(explain_call):
    missing_fact = explain_call("pay", "amount=20")
    assert (missing_fact["action"], missing_fact["rule_id"]) == ("block", "pay")
    pay, large = missing_fact["rules"]
    assert "lacks `Verified`" in pay["why"]
    assert (large["matched"], large["line"]) == (False, 4)
    assert large["why"] == "`args.amount > 500` is false."
    held = explain_call("pay", '{"amount": 600}', "--fact", "Verified")
    assert (held["action"], held["approval_id"]) == ("hold", None)
    assert check_proof(held["rules"][0]["proof"])
    assert "must be a number, got a string" in explain_call("pay", 'amount="20"')["reason"]
    assert "another letter case" in explain_call("Verify")["rules"][0]["why"]
    assert not Path(".mizan").exists()


def test_explain_reads_store_without_modifying_it(explain_call):
    guard = Guard()
    call(guard, "verify", run_id="r")
    call(guard, "pay", {"amount": 500}, run_id="r")
    output_of("""
        import os, mizan
        unfinished = mizan.Guard().begin(mizan.Call("verify", {}, run_id="d"))
        os._exit(0)
    """)
    before = dump_store()
    assert explain_call("pay", "amount=400", "--run", "r")["action"] == "allow"
    assert "Only 400 is left" in explain_call("pay", "amount=401", "--run", "r")["rules"][0]["why"]
    assert explain_call("pay", "amount=600", "--run", "s", "--fact", "Verified")["action"] == "hold"
    assert explain_call("pay", "amount=1", "--run", "d")["uncertain"] == ["Verified"]
    assert dump_store() == before


def test_string_arguments_stay_strings(cli, write_file):
    write_file({"rules": [{"tool": "*", "action": "allow", "args": {"x": {"enum": [1]}}}]})
    out = cli("policy", "explain", "t", "x=a\u202e").out
    assert "Decision   block" in out
    assert "\\u202e" in out
    assert "\u202e" not in out


@pytest.mark.parametrize(
    "arguments", [["{"], ["amount"], ["a=1", "a=2"], ["a=[1,"], ["a=" + "[" * 9999]]
)
def test_invalid_arguments_are_rejected(cli, explain_call, arguments):
    result = cli("policy", "explain", "pay", *arguments)
    assert (result.status, result.out) == (64, "")
    assert "ARGS" in result.err
