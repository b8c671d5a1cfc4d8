import getpass
import json

import pytest

from mizan import Guard
from tests.helpers import action, call

ARGS = {"to": "سارة\u202e\x1b[2J", "note": "x" * 200}


@pytest.fixture
def guard():
    return Guard({"rules": [{"tool": "pay", "action": "hold", "approvers": 2}]})


@pytest.fixture
def approval(guard):
    return call(guard, args=ARGS, user="u-17").decision.approval_id


def test_list_and_show_print_pending_approval(cli, approval):
    list_output, show_output = cli("approvals").out, cli("approvals", "show", approval).out
    assert list_output == cli("approvals", "list").out
    assert f"{approval}  pending (0 of 2 approvers)  pay" in list_output
    assert "cut" in list_output
    assert "x" * 200 in show_output
    assert "سارة\\u202e\\u001b[2J" in show_output
    data = json.loads(cli("approvals", "--json").out)
    assert data == json.loads(cli("approvals", "show", approval, "--json").out)
    assert (data["id"], data["args"], data["user"]) == (approval, ARGS, "u-17")


def test_call_is_allowed_after_two_approvals(cli, guard, approval):
    assert "1 of 2" in cli("approvals", "approve", approval).out
    assert "is approved" in cli("approvals", "approve", approval, "--by", "finance").out
    assert action(guard, args=ARGS, user="u-17") == "allow"
    assert f"approved by {getpass.getuser()} at" in cli("show", "last").out
    assert cli("approvals").out == "No call is waiting.\n"
    assert "spent" in cli("approvals", "--all").out
    late_result = cli("approvals", "reject", approval)
    assert (late_result.status, late_result.err) == (
        1,
        f"mizan: approval {approval} is already spent\n",
    )


def test_reject_works_from_another_directory(cli, guard, approval, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    assert "there is no store" in cli("approvals").err
    arguments = "approvals", "--home", guard.home, "reject", approval, "--reason", "لم يُدفع"
    assert cli(*arguments).status == 0
    assert "لم يُدفع" in call(guard, args=ARGS, user="u-17").message
    assert cli("approvals", "show", "apr_none", "--home", guard.home).status == 1


def test_show_prints_facts_and_proofs(cli):
    guard = Guard(
        {"rules": [{"tool": "pay", "action": "allow", "requires": "B"}], "axioms": "A => B"}
    )
    with guard.run(facts=["A"]):
        call(guard)
    show_output = cli("show").out
    assert "A (from run)" in show_output
    assert "A => B" in show_output.partition("Proof for rule")[2]
