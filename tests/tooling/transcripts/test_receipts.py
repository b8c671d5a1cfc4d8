"""What holds for every host."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from mizan import Call, Guard
from mizan.claims.recent import RecentEvidence
from mizan.engine.call import AnswerContext, Caller, ClaimStats
from mizan.middleware.hook_host import HookHost
from mizan.receipt.document import get_call_outcome
from mizan.tooling.transcripts.importer import Importer
from tests.helpers import outcomes, payload, sql
from tests.tooling.transcripts.transcripts import Claude, OpenClawFile

TRUE_CLAIM, FALSE_CLAIM = "I cancelled order A1001.", "I refunded order A1001."


def test_conversation_is_imported_as_receipts(transcript, database, guard, run_import, cli):
    transcript.user("Cancel order A1001, then refund it.")
    transcript.ran("c1")
    transcript.say(TRUE_CLAIM)
    transcript.ran("c2", "refund_order", text="no", how="error")
    transcript.ran("c3", "refund_order", text="no", how="refused")
    transcript.say(FALSE_CLAIM)
    transcript.call("c4", "send_email", {})
    stats = run_import(transcript)

    receipts = list(guard.receipts("s1"))
    calls = {
        receipt["call_id"]: get_call_outcome(receipt)
        for receipt in receipts
        if receipt["kind"] == "call"
    }
    assert calls == {"c1": "ok", "c2": "error", "c3": "blocked", "c4": "unknown"}
    assert {(receipt["observation"], receipt["subject"]["model"]) for receipt in receipts} == {
        ("imported", "m-1")
    }
    first, true, _, refused, false, _ = receipts
    assert refused["execution"] is None
    assert first["created_at"] == "2026-01-01T00:00:02.000000Z"
    assert first["policy"]["digest"] is None
    assert payload(guard, first)[0] == {"order_id": "A1001"}
    assert (true["verification"], true["claims"][0]["receipts"]) == (
        "verified",
        [first["receipt_id"]],
    )
    assert false["verification"] != "verified"
    assert payload(guard, false)[0] == FALSE_CLAIM
    assert "A1001" not in str(sql("SELECT * FROM receipts"))
    assert (stats["calls"], stats["answers"], stats["false_claims"]) == (4, 2, 1)
    assert stats["not_understood"] == {}
    assert cli("verify-log").status == 0

    again = run_import(transcript)
    assert (again["calls"], again["answers"], again["already_imported"]) == (0, 0, 6)
    assert list(guard.receipts()) == receipts


def test_running_call_is_deferred_until_its_result(transcript, guard, run_import):
    transcript.at = int(time.time()) - 60
    transcript.ran("c1")
    transcript.call("c2", "build", {})
    assert run_import(transcript)["running"] == 1
    transcript.result("c2", "built")
    assert run_import(transcript)["calls"] == 1
    assert outcomes(guard) == ["ok", "ok"]


def test_abandoned_call_has_unknown_outcome(transcript, guard, run_import):
    transcript.at = int(time.time()) - 60
    transcript.call("c1", "build", {})
    transcript.user("Are you there?")
    transcript.say("Yes.")
    run_import(transcript)
    assert outcomes(guard) == ["unknown"]

    transcript.result("c1", "built")
    run_import(transcript)
    run_import(transcript)
    finalized, late = guard.receipts()
    assert (late["completes"], get_call_outcome(late)) == (finalized["receipt_id"], "ok")


def test_reused_call_id_and_repeated_answer_are_each_imported(transcript, guard, run_import):
    for how in ("error", "ok"):
        transcript.user("Cancel it.")
        transcript.ran("call_0", how=how)
        transcript.say(TRUE_CLAIM)
    run_import(transcript)
    assert outcomes(guard) == ["error", None, "ok", None]


def test_calls_recorded_by_hook_are_skipped(transcript, database, guard, run_import):
    host = HookHost(guard, "host")
    ended, still_open = (
        Call("cancel_order", {"order_id": "A1001"}, name, run_id="s1") for name in ("c1", "c2")
    )
    host.begin_call(ended)
    host.finish_call(ended, "cancelled")
    host.begin_call(still_open)
    guard.pipeline.check_answer(TRUE_CLAIM, Caller(run_id="s1"), AnswerContext())
    for name in ("c1", "c2", "c3"):
        transcript.ran(name)
    transcript.say(TRUE_CLAIM)
    assert run_import(transcript)["recorded_live"] == 3
    assert [
        receipt["call_id"] for receipt in guard.receipts() if receipt["observation"] == "imported"
    ] == ["c3"]


def test_import_does_not_change_policy_state(run_import):
    Path("mizan.yaml").write_text(
        "rules: [{id: c, tool: cancel_order, action: allow, limit: {calls: 1, per: all},"
        " once: [order_id], grants: {Done: 'true'}}]"
    )
    transcript = Claude("source")
    transcript.ran("c1")
    transcript.say(TRUE_CLAIM)
    assert run_import(transcript)["answers"] == 1
    assert not any(sql(f"SELECT * FROM {table}") for table in ("spends", "effects", "facts"))
    guard = Guard("mizan.yaml")
    with guard.run(id="s1"):
        assert guard.check("cancel_order", {"order_id": "A1001"}).allowed
    # Nor may a live answer earn trust from what a transcript says.
    assert not guard.pipeline.check_answer(
        TRUE_CLAIM, Caller(run_id="s1", agent="a"), AnswerContext()
    ).ok
    assert guard.pipeline.state_reader.read_claim_stats("claude-code") == ClaimStats()


def test_interrupted_import_is_resumed(transcript, guard, run_import, cli, monkeypatch):
    for number in range(4):
        transcript.ran(f"c{number}")
    commit = Importer._commit_draft

    def interrupted(self, entry):
        if entry.unsigned["call_id"] == "c2":
            raise KeyboardInterrupt
        return commit(self, entry)

    with monkeypatch.context() as patch:
        patch.setattr(Importer, "_commit_draft", interrupted)
        assert cli("import", transcript.host, transcript.root, "--home", ".mizan").status == 130
    assert run_import(transcript)["calls"] == 2
    assert [receipt["call_id"] for receipt in guard.receipts()] == ["c0", "c1", "c2", "c3"]


def test_concurrent_imports(database, guard, cli):
    transcript = Claude("source")
    for number in range(300):
        transcript.ran(f"c{number}")
    command = [sys.executable, "-m", "mizan", "import", "claude", "source", "--home", ".mizan"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    added = [int(item.communicate(timeout=60)[0].split()[2]) for item in both]
    assert sum(added) == len(list(guard.receipts())) == 300
    assert cli("verify-log").status == 0


def test_erased_payload_is_not_reimported(guard, run_import):
    transcript = Claude("source")
    transcript.ran("c1")
    run_import(transcript)
    guard.erase(run_id="s1")
    assert run_import(transcript)["calls"] == 0


@pytest.mark.parametrize(("filler", "verdict"), [(3, "verified"), (12, "unverified")])
def test_only_oldest_evidence_is_evicted(guard, run_import, filler, verdict):
    transcript = Claude("source")
    for number in range(9):
        transcript.ran(f"before{number}", "read_file", {}, "word " * 80_000)
    transcript.ran("c1")
    for number in range(filler):
        transcript.ran(f"after{number}", "read_file", {}, "word " * 80_000)
    transcript.say(TRUE_CLAIM)
    run_import(transcript)
    assert list(guard.receipts())[-1]["verification"] == verdict


@pytest.mark.parametrize(
    ("entry", "false_claims"),
    [
        ({"type": "attachment", "attachment": {"type": "hook_blocking_error", "a": "ZX-99812"}}, 1),
        ({"type": "user", "isCompactSummary": True, "message": {"content": "ZX-99812"}}, 1),
        ({"type": "attachment", "attachment": {"type": "file", "content": "ZX-99812"}}, 0),
    ],
)
def test_a_claim_is_not_supported_by_its_own_echo(run_import, entry, false_claims):
    transcript = Claude("source")
    transcript.append(entry)
    transcript.say("Your confirmation number is ZX-99812.")
    assert run_import(transcript)["false_claims"] == false_claims


@pytest.mark.parametrize(
    ("action", "how", "added"),
    [
        ("allow", "ok", ["ok"]),
        ("allow", "refused", ["blocked"]),
        ("hold", "error", ["error"]),
        ("hold", "refused", []),
    ],
)
def test_live_receipt_without_outcome_is_completed(transcript, run_import, cli, action, how, added):
    guard = Guard({"rules": [{"tool": "cancel_order", "action": action}]}, home=".mizan")
    host = HookHost(guard, "host")
    host.begin_call(Call("cancel_order", {"order_id": "A1001"}, "c1", run_id="s1"))
    transcript.call("c1", "cancel_order", {"order_id": "A1001"})
    assert run_import(transcript)["recorded_live"] == 1
    host.end_turn("s1")
    transcript.result("c1", "text", how)
    assert [run_import(transcript)["calls"] for _ in range(2)] == [len(added), 0]
    live, *later = (receipt for receipt in guard.receipts() if receipt["kind"] == "call")
    assert [(receipt["completes"], get_call_outcome(receipt)) for receipt in later] == [
        (live["receipt_id"], outcome) for outcome in added
    ]
    assert cli("verify-log").status == 0


@pytest.mark.parametrize("between", ["\n", "\n\n", " "])
def test_answer_in_two_blocks_is_matched_by_joined_text(guard, run_import, between):
    guard.pipeline.check_answer(
        f"{FALSE_CLAIM}{between}Anything else?", Caller(run_id="s1"), AnswerContext()
    )
    transcript = Claude("source")
    transcript.entry(
        "assistant", [{"type": "text", "text": text} for text in (FALSE_CLAIM, "Anything else?")]
    )
    assert run_import(transcript)["answers"] == 0
    transcript.say(FALSE_CLAIM)
    assert run_import(transcript)["answers"] == 1


def test_the_home_is_beside_the_policy(cli):
    Path("conf").mkdir()
    Path("conf/p.yaml").write_text("default: allow")
    Claude("source").ran("c1")
    assert cli("import", "claude", "source", "--policy", "conf/p.yaml").status == 0
    assert (Path("conf/.mizan").is_dir(), Path(".mizan").exists()) == (True, False)


def test_skipped_files_are_reported(run_import, cli):
    (transcript := OpenClawFile("source")).ran("c1")
    (old := transcript.path.with_name("b.old.jsonl")).touch()
    (copy := Path("source/sessions copy")).mkdir()
    (copy / "c.jsonl").touch()
    Path("elsewhere").mkdir()
    Path("source/link").symlink_to("../elsewhere")
    named = [
        location
        for item in run_import(transcript)["passed_over"].values()
        for location in item["places"]
    ]
    assert sorted(named) == [str(old), "source/link", str(copy / "c.jsonl")]
    assert str(old) in cli("import", "openclaw", "source").out
    status, _, err = cli("import", "openclaw", copy)
    assert (status, "c.jsonl" in err, "give its PATH" in err) == (1, True, False)


def test_answers_are_verified_again_only_if_there_are_new_ones(transcript, run_import, monkeypatch):
    verified_texts, verify = [], RecentEvidence.verify_reply
    monkeypatch.setattr(
        RecentEvidence,
        "verify_reply",
        lambda self, text: verified_texts.append(text) or verify(self, text),
    )
    transcript.ran("c1")
    transcript.say("Let me see.")
    run_import(transcript)
    assert (run_import(transcript)["already_imported"], verified_texts) == (1, ["Let me see."])
    transcript.say(TRUE_CLAIM)
    stats = run_import(transcript)
    assert (stats["answers"], stats["false_claims"]) == (1, 0)


def test_replay_and_suggest_skip_imported_calls_by_default(transcript, run_import, cli):
    transcript.ran("c1")
    run_import(transcript)
    Path("mizan.yaml").write_text("default: block")
    assert "0 calls replayed" in cli("policy", "replay").out
    refused = cli("policy", "suggest")
    assert (refused.status, "--imported" in refused.err) == (1, True)
    assert "cancel_order" in cli("policy", "suggest", "--imported").out
