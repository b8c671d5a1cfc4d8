import json
import sqlite3
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from mizan.engine.call import AnswerContext, Caller
from mizan.tooling.reports.trust import Score
from tests.claims.conversations import conversation
from tests.helpers import call, record

REFUND = ("refund", {"amount": 20}, {"paid": 20})


@pytest.fixture
def populated_guard(guard):
    """Return a guard with two true claims, a false claim, blocks, errors and repeats."""
    with guard.run("r") as run:
        record(guard, *REFUND, agent="desk", model="m-1")
        run.check_answer("I have refunded $20.")
        for _ in range(4):
            record(guard, "refund", {"amount": 900})
            call(guard, "send_email", outcome="error")
        caller = Caller(agent="desk", model="m-2")
        guard.pipeline.check_answer("I emailed you.", caller, AnswerContext(tokens=(70, 9)))
    return guard


def write_input(value, lines=False):
    Path("input.json").write_text("\n".join(map(json.dumps, value)) if lines else json.dumps(value))
    return "input.json"


@pytest.mark.parametrize(
    ("verified", "grade", "risk"),
    [
        (95, "A", "low"),
        (94, "B", "low"),
        (85, "B", "low"),
        (70, "C", "medium"),
        (50, "D", "medium"),
        (49, "F", "high"),
    ],
)
def test_score_maps_to_grade_and_risk(verified, grade, risk):
    data = Score(verified=verified, tampered=100 - verified).to_dict()
    assert (data["grade"], data["risk"]) == (grade, risk)


def test_status_gives_trust_by_agent_model_and_tool(populated_guard, cli):
    data = json.loads(cli("status", "--json").out)
    assert data["by_agent"]["desk"]["trust"] == data["trust"] == 2 / 3
    assert {name: score["trust"] for name, score in data["by_model"].items()} == {
        "m-1": 1,
        "m-2": 0,
    }
    assert data["by_tool"]["send_email"]["tampered"] == 1
    assert "Trust 66.7%, grade D, medium risk" in cli("status").out


def test_log_without_claims_has_no_score_and_fails_ci(guard, cli):
    record(guard)
    assert "No claims, so no score" in cli("status").out
    assert (cli("ci").status, cli("ci", "--min-trust", "0").status) == (1, 0)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ((), 1),
        (("--min-trust", "0.6"), 0),
        (("--min-trust", "70%"), 1),
        (("--min-trust", "60", "--min-receipts", "10"), 1),
        (("--min-trust", "nan"), 64),
    ],
)
def test_ci_needs_enough_trust_and_evidence(populated_guard, cli, options, status):
    assert cli("ci", *options).status == status


def test_ci_verifies_the_log_first(populated_guard, cli):
    cli("export", "--out", "log.jsonl")
    assert cli("ci", "log.jsonl", "--min-trust", "0.6").status == 4
    assert (
        cli(
            "ci",
            "log.jsonl",
            "--min-trust",
            "0.6",
            "--public-key",
            populated_guard.home / "public-keys.json",
        ).status
        == 0
    )
    with sqlite3.connect(populated_guard.home / "receipts.db") as db:
        db.execute(
            "UPDATE receipts SET document = replace(document, '\"tampered\":1', '\"tampered\":0')"
        )
    result = cli("ci", "--min-trust", "0.6", "--json")
    assert (result.status, json.loads(result.out)["log_verified"]) == (1, False)


def test_analyze_reports_each_pattern(populated_guard, cli):
    data = json.loads(cli("analyze", "--json").out)
    counts = {
        name: [(row.get("tool"), row["count"]) for row in data[name]]
        for name in ("misreported", "refused", "errors", "repeated")
    }
    assert counts == {
        "misreported": [("send_email", 1)],
        "refused": [("refund", 4)],
        "errors": [("send_email", 4)],
        "repeated": [("refund", 3), ("send_email", 3)],
    }
    assert data["tokens"] == [{"model": "m-2", "input": 70, "output": 9}]
    assert {row["tool"] for row in data["slowest"]} == {"refund", "send_email"}
    assert "Most misreported\ntool" in cli("analyze").out


def test_feedback_gives_changes_with_their_evidence(populated_guard, cli):
    suggestions = json.loads(cli("feedback", "--json").out)
    assert "Report what `send_email` really did" in suggestions[0]["change"]
    assert suggestions[0]["receipts"] == [list(populated_guard.receipts())[-1]["receipt_id"]]
    assert "In the policy: claims: {action: retry}" in cli("feedback").out


def test_watch_prints_a_false_claim_as_it_is_made(populated_guard):
    with Popen(
        [sys.executable, "-m", "mizan", "watch"], stdout=PIPE, stderr=PIPE, text=True
    ) as watcher:
        try:
            watcher.stderr.readline()
            populated_guard.run().check_answer("I cancelled it.")
            lines = [watcher.stdout.readline() for _ in range(3)]
        finally:
            watcher.kill()
    assert 'unverified: "I cancelled it." No call did this.' in lines[1]
    assert "Trust 0.0%" in lines[2]


@pytest.mark.parametrize("input_format", ["list", "object", "lines", "conversations"])
def test_audit_reads_each_input_format(cli, input_format):
    messages = conversation("Refund me.", [REFUND], "I refunded it. I cancelled it.")
    inputs = {
        "list": messages,
        "object": {"messages": messages},
        "lines": messages,
        "conversations": [{"messages": messages}],
    }
    result = cli(
        "audit", write_input(inputs[input_format], lines=input_format in ("lines", "conversations"))
    )
    assert result.status == 5
    assert (
        result.out == 'message 3: unverified action: "I cancelled it." No call did this.\n'
        "2 claims, 1 verified.\n"
    )


@pytest.mark.parametrize(
    "content", [[], [1], {"messages": 3}, [{"content": "hi"}], [{"role": "bot", "type": "message"}]]
)
def test_audit_rejects_invalid_conversation(cli, content):
    result = cli("audit", write_input(content))
    assert (result.status, result.err[:19]) == (1, "mizan: input.json: ")


def test_audit_detects_call_that_bypassed_guard(populated_guard, cli):
    path = write_input(conversation("Refund me twice.", [REFUND, REFUND], "I refunded it."))
    assert cli("audit", path).status == 0
    result = cli("audit", path, "--home", populated_guard.home, "--json")
    assert result.status == 5
    assert [
        missing_call["id"] for missing_call in json.loads(result.out)["calls_without_receipts"]
    ] == ["c1"]


def test_audit_prefers_store_to_transcript(populated_guard, cli):
    path = write_input(conversation("Mail it.", [("send_email", {}, "sent")], "I sent it."))
    assert "tampered" in cli("audit", path, "--home", populated_guard.home).out


def test_a_file_of_claims_is_compared_exactly(populated_guard, cli):
    true_claim = dict(zip(("tool", "arguments", "result"), REFUND, strict=True))
    false_claims = [
        true_claim | {"result": {"paid": 21}},
        true_claim | {"arguments": {"amount": 900}},
        {"tool": "wire"},
    ]
    result = cli(
        "check-claims",
        write_input(
            [*false_claims, true_claim | {"result": {"paid": 20.0}}, true_claim], lines=True
        ),
        "--json",
    )
    verdicts = [claim["verdict"] for claim in json.loads(result.out)["claims"]]
    assert (result.status, verdicts) == (
        5,
        ["tampered", "tampered", "unverified", "verified", "tampered"],
    )
    assert cli("check-claims", write_input(true_claim)).status == 0
    assert (
        "unknown key 'reslt'"
        in cli("check-claims", write_input({"tool": "refund", "reslt": 1})).err
    )
