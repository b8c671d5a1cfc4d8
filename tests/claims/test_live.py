import json

import pytest

from mizan import Guard, MizanError, PolicyError, jsonl_sink, receipt_tool, receipt_v0
from mizan.core import limits
from mizan.core.errors import BadSignature
from mizan.receipt import Receipt
from mizan.signing import Ed25519Signer
from tests.helpers import action, call, record

FALSE_ANSWER, TRUE_ANSWER = "Order A-1042 has been cancelled.", "I have refunded $20."


@pytest.fixture
def make_guard(tmp_path):
    def make_guard(rules=(), **policy):
        return Guard(
            {"default": "allow", "rules": list(rules), **policy}, home=tmp_path, sync=False
        )

    return make_guard


def test_an_answer_gets_a_signed_verdict_with_no_text_in_it(guard, cli):
    with guard.run(input="Cancel A-1042") as run:
        paid = record(guard, "refund", {"amount": 20}, agent="desk")
    answer = run.check_answer(f"{TRUE_ANSWER} {FALSE_ANSWER}")
    assert [(claim.text, claim.verdict) for claim in answer] == [
        (TRUE_ANSWER, "verified"),
        ("$20", "verified"),
        (FALSE_ANSWER, "unverified"),
        ("A-1042", "verified"),
    ]
    assert answer.claims[0].receipts == (paid["receipt_id"],)
    assert (answer.ok, answer.action) == (False, "allow")
    assert answer.receipt == run.receipts[-1] == list(guard.receipts())[-1]
    assert (answer.receipt["kind"], answer.receipt["verification"]) == ("answer", "unverified")
    assert answer.receipt["subject"]["agent_id"] == "desk"
    assert "A-1042" not in json.dumps(answer.receipt)
    assert FALSE_ANSWER in cli("show", "--home", guard.home).out
    assert cli("verify-log", "--home", guard.home).status == 0


@pytest.mark.parametrize(
    ("tool", "amount", "outcome", "verdict"),
    [
        ("refund", 900, "ok", "tampered"),
        ("wire", 1, "ok", "tampered"),
        ("refund", 20, "error", "tampered"),
        ("refund", 20, "unknown", "unverified"),
    ],
)
def test_blocked_held_failed_or_unknown_call_supports_no_claim(
    guard, tool, amount, outcome, verdict
):
    with guard.run() as run:
        call(guard, tool, {"amount": amount}, outcome=outcome)
        (claim,) = run.check_answer(f"I have {tool.removesuffix('e')}ed it.")
    assert claim.verdict == verdict


def test_the_whole_conversation_counts_across_a_restart_and_no_other_does(make_guard):
    record(make_guard(), "refund", {"amount": 20}, run_id="chat")
    assert make_guard().run("chat").check_answer(TRUE_ANSWER).ok
    assert not make_guard().run("other").check_answer(TRUE_ANSWER).ok


def test_an_answer_is_sent_back_and_then_refused(make_guard):
    run = make_guard(claims={"action": "retry", "retries": 2}).run()
    first = run.check_answer("Your code is QX99817.")
    assert "QX99817" in first.feedback
    # The feedback quotes the code, which must not become its source.
    later = [run.check_answer(first.text, context=first.feedback).action for _ in range(2)]
    assert [first.action, *later] == ["retry", "retry", "block"]
    assert run.check_answer("I do not have a code.").action == "allow"


def test_shadow_mode_refuses_no_answer(make_guard):
    answer = make_guard(claims={"action": "block"}, mode="shadow").run().check_answer(FALSE_ANSWER)
    assert (answer.action, answer.receipt["policy"]["would"]) == ("allow", "blocked")


def test_policy_and_docstring_define_tool_semantics(make_guard):
    guard = make_guard(claims={"words": {"op_*": ["cancel"]}})

    @receipt_tool(guard=guard)
    def settle():
        """Refund the buyer."""

    with guard.run() as run:
        settle()
        record(guard, "op_17")
        assert [claim.tool for claim in run.check_answer("I refunded you. I cancelled it.")] == [
            "settle",
            "op_17",
        ]


def test_structured_answer_strings_are_verified(guard):
    assert not guard.run().check_answer({"reply": FALSE_ANSWER, "count": 2}).ok


def test_a_guard_with_a_sink_cannot_check_answers(tmp_path):
    sink = jsonl_sink(tmp_path / "log")
    with pytest.raises(PolicyError, match="sink"):
        Guard({"claims": {"action": "block"}}, sink=sink)
    with pytest.raises(MizanError, match="sink"):
        Guard({}, sink=sink).run().check_answer(FALSE_ANSWER)


def test_autonomy_is_granted_by_true_claims_and_revoked_by_false_claim(make_guard, cli, tmp_path):
    rules = [{"tool": "wire", "when": "verified_streak < 2 || trust < 0.5", "action": "block"}]
    guard, done = make_guard(rules), []
    for said in (TRUE_ANSWER, TRUE_ANSWER, "I have cancelled it.", TRUE_ANSWER, TRUE_ANSWER):
        with guard.run() as run:
            record(guard, "refund", {"amount": 20}, agent="desk")
            run.check_answer(said)
        done.append(action(make_guard(rules), "wire", agent="desk"))
    assert done == ["block", "allow", "block", "block", "allow"]
    assert not guard.check("wire", agent="newcomer")
    assert list(guard.receipts())[-1]["standing"] == {
        "verified_claims": 4,
        "false_claims": 1,
        "verified_streak": 2,
    }
    (path := tmp_path / "same.json").write_text(json.dumps({"default": "allow", "rules": rules}))
    assert "0 changed" in cli("policy", "replay", path, "--home", tmp_path).out


def test_repeating_user_or_call_adds_no_trust(make_guard):
    guard = make_guard([{"tool": "wire", "when": "verified_claims < 2", "action": "block"}])
    with guard.run(input="Say AB12000 AB12001") as run:
        record(guard, "refund", {"amount": 20})
        answers = [run.check_answer(f"{TRUE_ANSWER} AB12000 AB12001") for _ in range(3)]
    assert answers[0].receipt["claim_counts"]["verified"] == 2
    assert not guard.check("wire")


class TestAttest:
    @pytest.fixture(params=["secret", "secret and sink", "home", "home and sink", "signer"])
    def signed_receipt(self, request, tmp_path):
        keys = {"secret": "s" * 32} if "secret" in request.param else {}
        keys |= {"signer": Ed25519Signer.generate()} if request.param == "signer" else {}
        sink = jsonl_sink(tmp_path / "log") if "sink" in request.param else None
        tool = receipt_tool(sink=sink, **keys)(lambda: {"paid": 20})
        tool()
        return tool.last_receipt, keys

    @pytest.mark.parametrize(
        ("tool", "result", "verdict"),
        [
            ("<lambda>", {"paid": 20}, "verified"),
            ("<lambda>", {"paid": 21}, "tampered"),
            ("pay", {"paid": 20}, "tampered"),
        ],
    )
    def test_a_claim_is_compared_exactly(self, signed_receipt, tool, result, verdict):
        receipt, keys = signed_receipt
        attested = receipt_v0.attest(receipt, claimed_tool=tool, claimed_result=result, **keys)
        assert (attested["verification"], attested["attests"]) == (verdict, receipt["receipt_id"])
        assert receipt["claim"] is None

    def test_a_forged_receipt_is_not_signed_again(self, signed_receipt):
        receipt, keys = signed_receipt
        with pytest.raises(MizanError):
            receipt_v0.attest(
                receipt | {"stages": [], "call_id": "x"}, claimed_tool="a", claimed_result=1, **keys
            )

    def test_verify_exits_5_on_a_mismatch(self, cli, tmp_path, monkeypatch):
        monkeypatch.setenv("MIZAN_RECEIPT_SECRET", secret := "s" * 32)
        tool = receipt_tool(secret=secret)(lambda: 1)
        tool()
        for result, status in ((1, 0), (2, 5)):
            attested = receipt_v0.attest(
                tool.last_receipt, claimed_tool="<lambda>", claimed_result=result, secret=secret
            )
            (path := tmp_path / "a.json").write_text(json.dumps(attested))
            assert cli("verify", path).status == status

    def test_another_secret_is_refused(self):
        receipt = Receipt(1, 2).to_v0(secret="a" * 32)
        with pytest.raises(BadSignature):
            receipt_v0.attest(receipt, claimed_tool="a", claimed_result=2, secret="b" * 32)


def test_a_long_run_is_weighed_on_its_newest_calls_in_bounded_memory(make_guard, monkeypatch):
    monkeypatch.setattr(limits, "RUN_EVIDENCE_BYTES", 20_000)
    guard, source_counts = make_guard(), []
    with guard.run("endless") as run:
        for n in range(1000, 1200):
            record(guard, "cancel_order", {"id": f"A-{n}"})
            assert run.check_answer(f"I cancelled order A-{n}.").ok
            source_counts.append(
                len(
                    guard.pipeline.inspector._answer_checker._evidence_cache.get_evidence(
                        "endless"
                    ).evidence._sources
                )
            )
        assert max(source_counts) < 50
    for current_guard in (guard, make_guard()):
        assert current_guard.run("endless").check_answer("I cancelled order A-1195.").ok
        assert not current_guard.run("endless").check_answer("I cancelled order A-1000.").ok


def test_result_exceeding_limit_is_not_truncated(make_guard, monkeypatch):
    monkeypatch.setattr(limits, "RUN_EVIDENCE_BYTES", 2000)
    with (guard := make_guard()).run() as run:
        for code in ("ZX-90417", "QP-55120"):
            record(guard, "search", {}, "filler " * 2000 + code)
            assert run.check_answer(f"Your reference is {code}.").claims[0].verdict == "verified"
