import asyncio
import json
import sqlite3
import threading
import time
from decimal import Decimal

import pytest

from mizan import ApprovalError, Blocked, Call, Guard, Held, receipt_tool
from mizan.engine.call import Slot
from tests.helpers import action, call, payload

HOLD = {"id": "ask", "tool": "pay", "action": "hold", "reason": "Payments need a person."}
ALLOW = {"tool": "pay", "action": "allow"}


def hold_call(guard, args=None, **fields):
    attempt = call(guard, args=args, **fields)
    assert attempt.decision.action == "hold"
    return attempt.decision.approval_id


def test_approval_admits_one_matching_retry(make_guard):
    guard, args = make_guard(HOLD), {"amount": Decimal("9.5"), "to": "سارة"}
    first = call(guard, args=args)
    (pending,) = guard.approvals.pending()
    assert (pending.tool, pending.args, pending.reason) == ("pay", args, HOLD["reason"])
    assert pending.id in first.message
    assert hold_call(guard, args) == first.build_error().approval_id == pending.id

    make_guard(HOLD).approvals.approve(pending.id, by="ops", comment="PRIVATE")
    assert guard.approvals.pending() == []
    assert guard.check("pay", args).allowed
    receipt = call(guard, args=args).receipt
    assert receipt["decision"]["action"] == "allowed"
    assert receipt["approval"]["decisions"] == [
        {"by": "ops", "at": "2027-01-15T08:00:00.000000Z", "approved": True}
    ]
    assert "PRIVATE" not in json.dumps(receipt)
    assert guard.approvals.get(pending.id).receipt_id == receipt["receipt_id"]
    assert hold_call(guard, args) != pending.id
    with pytest.raises(ApprovalError, match="already spent"):
        guard.approvals.approve(pending.id, by="ops")


@pytest.mark.parametrize(
    ("original", "retried", "is_covered"),
    [
        ({"user": "a", "run_id": "1"}, {"user": "a", "run_id": "2"}, True),
        ({"user": "a", "run_id": "1"}, {"user": "b", "run_id": "1"}, False),
        ({"user": "a", "run_id": "1"}, {"run_id": "1"}, False),
        ({"run_id": "1"}, {"run_id": "1"}, True),
        ({"run_id": "1"}, {"run_id": "2"}, False),
        ({"run_id": "1"}, {"user": "1"}, False),
        ({"args": {"amount": 150}}, {"args": {"amount": 9000}}, False),
        ({"args": {"amount": 150}}, {"args": {"amount": 150, "to": "x"}}, False),
        ({}, {"tool": "wire"}, False),
    ],
)
@pytest.mark.parametrize("approve", [True, False])
def test_decision_applies_only_to_same_call_and_caller(
    make_guard, original, retried, is_covered, approve
):
    guard = make_guard(default="hold")
    decide = guard.approvals.approve if approve else guard.approvals.reject
    decide(hold_call(guard, **original), by="ops")
    assert action(guard, **retried) == (
        "hold" if not is_covered else "allow" if approve else "block"
    )


def test_rejection_persists_when_policy_is_relaxed(make_guard, clock):
    strict, relaxed = make_guard(HOLD), make_guard(ALLOW)
    strict.approvals.reject(hold_call(strict, user="u"), by="ops", reason="PRIVATE")
    assert make_guard(ALLOW).check("pay", user="u").action == "block"
    attempt = call(relaxed, user="u")
    assert attempt.decision.action == "block"
    assert "PRIVATE" in attempt.message
    assert "PRIVATE" not in json.dumps(attempt.receipt)
    assert attempt.receipt["approval"]["decisions"][0]["approved"] is False
    assert action(relaxed, user="other") == "allow"
    clock.now += 86_401
    assert action(relaxed, user="u") == "allow"


def test_a_rejection_overrides_an_unspent_approval_and_cannot_be_undone(make_guard):
    guard = make_guard(HOLD)
    approval = hold_call(guard)
    guard.approvals.approve(approval, by="a")
    guard.approvals.reject(approval, by="b")
    with pytest.raises(ApprovalError, match="already rejected"):
        guard.approvals.approve(approval, by="c")
    assert action(guard) == "block"


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_expires(make_guard, clock, approved):
    guard = make_guard(HOLD | {"expires": "10m"})
    approval = hold_call(guard)
    if approved:
        guard.approvals.approve(approval, by="ops")
    clock.now += 601
    assert (guard.approvals.pending(), guard.approvals.get(approval).status) == ([], "expired")
    with pytest.raises(ApprovalError, match="expired"):
        guard.approvals.approve(approval, by="other")
    assert hold_call(guard) != approval


def test_several_approvers_must_be_different_people(make_guard):
    guard = make_guard(HOLD, HOLD | {"id": "two", "approvers": 2})
    approval = hold_call(guard)
    for name in ("ops", " OPS", "o\u200bps", "ｏｐｓ"):
        assert guard.approvals.approve(approval, by=name).status == "pending"
    assert hold_call(guard) == approval
    guard.approvals.approve(approval, by="finance")
    assert [decision["by"] for decision in call(guard).receipt["approval"]["decisions"]] == [
        "ops",
        "finance",
    ]


@pytest.mark.parametrize(
    "stricter_rules",
    [
        [HOLD | {"approvers": 2}],
        [HOLD, HOLD | {"id": "new"}],
        [HOLD | {"reason": "Sanctions."}],
        [HOLD | {"expires": "5m"}],
    ],
)
def test_approval_does_not_cover_stricter_rules(make_guard, clock, stricter_rules):
    guard = make_guard(HOLD)
    approval = hold_call(guard, user="u")
    guard.approvals.approve(approval, by="ops")
    clock.now += 600
    assert hold_call(make_guard(*stricter_rules), user="u") != approval


def test_unnamed_vote_does_not_count_as_second_approver(make_guard):
    guard = make_guard(HOLD | {"approvers": 2})
    approval = hold_call(guard)
    guard.approvals.approve(approval, by="ops")
    guard.approvals.record_vote(approval, approved=True)
    assert action(guard) == "hold"


def test_unneeded_approval_cannot_admit_later_call(make_guard):
    strict = make_guard(HOLD)
    strict.approvals.approve(hold_call(strict, user="u"), by="ops")
    assert action(make_guard(ALLOW), user="u") == "allow"
    assert action(strict, user="u") == "hold"


@pytest.mark.parametrize(
    "rule_fields", [{"action": "block"}, {"action": "allow", "limit": {"calls": 0}}]
)
def test_block_opens_no_approval_and_overrides_one(make_guard, rule_fields):
    blocking = make_guard(HOLD, {"id": "no", "tool": "pay"} | rule_fields)
    assert action(blocking, user="u") == "block"
    assert blocking.approvals.pending() == []
    blocking.approvals.approve(hold_call(make_guard(HOLD), user="u"), by="ops")
    assert action(blocking, user="u") == "block"


def test_shadow_mode_and_dry_runs_open_no_approval(make_guard, tmp_path):
    assert make_guard(HOLD).check("pay").action == "hold"
    assert make_guard(HOLD).approvals.pending() == []
    assert list(tmp_path.iterdir()) == []
    shadow = make_guard(HOLD, mode="shadow")
    receipt = call(shadow).receipt
    assert (receipt["policy"]["would"], "approval" in receipt) == ("escalated", False)
    assert shadow.approvals.pending() == []


def test_skipped_call_releases_its_approval(make_guard):
    guard = make_guard(HOLD)
    guard.approvals.approve(hold_call(guard), by="ops")
    guard.begin(Call("pay", {})).skip("another guard refused")
    assert [action(guard), action(guard)] == ["allow", "hold"]


@pytest.mark.parametrize(("approval", "by"), [("apr_none", "ops"), (None, ""), (None, "\u200b")])
def test_unknown_id_or_empty_approver_raises(make_guard, approval, by):
    guard = make_guard(HOLD)
    valid_id = hold_call(guard)
    with pytest.raises(ApprovalError):
        guard.approvals.approve(approval or valid_id, by=by)


def test_stored_approval_is_encrypted_and_authenticated():
    guard = Guard({"rules": [HOLD]})
    guard.approvals.approve(
        hold_call(guard, {"to": "PRIVATE"}, user="PRIVATE"), by="ops", comment="PRIVATE"
    )
    other = hold_call(guard, {"to": "thief"})
    guard.close()
    assert b"PRIVATE" not in (guard.home / "receipts.db").read_bytes()
    with sqlite3.connect(guard.home / "receipts.db") as db:
        db.execute("UPDATE approvals SET status = 'approved'")
    assert action(guard, args={"to": "thief"}) == "hold"
    with db:
        db.execute("UPDATE approvals SET key = (SELECT key FROM approvals WHERE id = ?)", (other,))
    assert action(guard, args={"to": "thief"}) == "block"


class TestWaiting:
    def decide_in_background(self, guard, decide):
        def decide_pending():
            while not (pending := guard.approvals.pending()):
                time.sleep(0.01)
            decide(pending[0].id, by="ops")

        threading.Thread(target=decide_pending, daemon=True).start()

    def test_call_runs_when_approved(self, make_guard):
        guard = make_guard(HOLD)
        pay = receipt_tool(lambda: "paid", guard=guard, tool_name="pay", wait=30)
        self.decide_in_background(guard, guard.approvals.approve)
        assert pay() == "paid"
        assert pay.last_receipt["approval"]["status"] == "approved"

    def test_call_raises_on_rejection_or_timeout(self, make_guard):
        guard = make_guard(HOLD)
        with pytest.raises(Held):
            receipt_tool(lambda: 1, guard=guard, tool_name="pay", wait=0.06)()
        self.decide_in_background(guard, guard.approvals.reject)
        with pytest.raises(Blocked):
            receipt_tool(lambda: 1, guard=guard, tool_name="pay", wait=30)()

    def test_async_wait_does_not_block_event_loop(self, make_guard):
        guard = make_guard(HOLD)

        @receipt_tool(guard=guard, wait=30)
        async def pay():
            return "paid"

        async def run_scenario():
            task = asyncio.create_task(pay())
            while not guard.approvals.pending():
                await asyncio.sleep(0.01)
            guard.approvals.approve(guard.approvals.pending()[0].id, by="ops")
            return await task

        assert asyncio.run(run_scenario()) == "paid"


class TestPausedBatches:
    LOOK = {"tool": "look", "action": "allow"}  # noqa: RUF012

    def resume_batch(self, guard, batch="b", **options):
        slots = [("look", "0"), ("pay", "1")]
        return [call(guard, tool, user="u", slot=Slot(batch, n), **options) for tool, n in slots]

    @pytest.mark.parametrize("relaxed", [False, True])
    def test_a_second_resume_gets_the_recorded_results(self, make_guard, relaxed):
        guard = make_guard(HOLD, self.LOOK)
        look, pay = self.resume_batch(guard, result={"n": 1})
        guard.approvals.approve(pay.decision.approval_id, by="ops")
        replayed, pay = self.resume_batch(guard, result={"n": 2})
        assert (replayed.allowed, pay.allowed) == (False, True)

        second_resume = self.resume_batch(
            make_guard(default="allow") if relaxed else guard, result={"n": 3}
        )
        assert [attempt.allowed for attempt in second_resume] == [False, False]
        assert [attempt.receipt["replay_of"] for attempt in second_resume] == [
            attempt.receipt["receipt_id"] for attempt in (look, pay)
        ]
        assert [attempt.receipt["execution"] for attempt in second_resume] == [None, None]
        assert [attempt.replay.result for attempt in second_resume] == (
            [None] * 2 if make_guard.has_sink else [{"n": 1}, {"n": 2}]
        )
        assert action(guard, user="u", slot=Slot("next", "1")) == "hold"

    def test_a_batch_that_was_never_paused_can_be_run_again(self, make_guard):
        guard = make_guard(HOLD, self.LOOK)
        assert [call(guard, "look", slot=Slot("b", "0")).allowed for _ in "12"] == [True, True]

    def test_running_call_is_not_started_again(self, make_guard):
        guard = make_guard(HOLD)
        guard.approvals.approve(hold_call(guard, slot=Slot("b", "0")), by="ops")
        first, second = (guard.begin(Call("pay", {}, slot=Slot("b", "0"))) for _ in "12")
        assert (first.allowed, second.allowed, second.replay.outcome) == (True, False, "unknown")
        first.finish()

    def test_a_tool_that_paused_itself_is_entered_again(self, make_guard):
        guard = make_guard(HOLD, self.LOOK)
        hold_call(guard, slot=Slot("b", "1"))
        guard.begin(Call("look", {}, slot=Slot("b", "0"))).pause()
        assert call(guard, "look", slot=Slot("b", "0")).allowed

    def test_reentered_tool_needs_no_new_approval_or_charge(self, make_guard):
        guard = make_guard(HOLD | {"once": ["n"], "limit": {"calls": 1}})
        paused_call = Call("pay", {"n": 1}, slot=Slot("b", "0"))
        guard.approvals.approve(guard.begin(paused_call).decision.approval_id, by="ops")
        for method_name in ("pause", "skip", "pause", "finish"):
            attempt = guard.begin(paused_call)
            assert attempt.allowed
            assert action(guard, args={"n": 1}) == "block"
            getattr(attempt, method_name)("so far")
        assert guard.begin(paused_call).replay.outcome == "ok"

    def test_rejection_of_paused_call_never_expires(self, make_guard, clock):
        guard = make_guard(HOLD, self.LOOK)
        guard.approvals.reject(self.resume_batch(guard)[1].decision.approval_id, by="ops")
        clock.now += 1e7
        assert self.resume_batch(make_guard(default="allow"))[1].decision.action == "block"

    def test_equal_calls_in_batch_get_separate_approvals(self, make_guard):
        guard = make_guard(HOLD)
        approvals = [hold_call(guard, slot=Slot("b", n)) for n in "01"]
        guard.approvals.approve(approvals[1], by="ops")
        assert [action(guard, slot=Slot("b", n)) for n in "01"] == ["hold", "allow"]

    def test_each_paused_call_waits_for_its_own_approval(self, make_guard):
        guard = make_guard(HOLD)
        first, second = (hold_call(guard, user="u", slot=Slot(batch, "0")) for batch in "ab")
        guard.approvals.approve(first, by="ops")
        assert hold_call(make_guard(ALLOW), user="u", slot=Slot("b", "0")) == second != first
        assert action(guard, user="u") == "allow"
        guard.approvals.record_vote(first, approved=False)
        assert action(make_guard(ALLOW), user="u", slot=Slot("a", "0")) == "block"

    def test_a_built_in_check_pauses_a_batch_like_a_rule(self, make_guard):
        guard = make_guard(default="allow")
        call(guard, "look", slot=Slot("b", "0"))
        call(guard, "Bash", {"command": "git reset --hard"}, slot=Slot("b", "1"))
        assert call(guard, "look", slot=Slot("b", "0")).replay.outcome == "ok"

    def test_screen_opens_approval_and_reserves_nothing(self):
        guard = Guard({"rules": [HOLD, self.LOOK | {"id": "l", "limit": {"calls": 1}}]})
        assert guard.screen(Call("look", {})) is guard.screen(Call("other", {})) is None
        approval = guard.screen(Call("pay", {"n": 1})).decision.approval_id
        guard.approvals.approve(approval, by="ops")
        assert guard.screen(Call("pay", {"n": 1})) is None
        (receipt,) = guard.receipts()
        assert payload(guard, receipt)[0] == {"n": 1}
        assert [action(guard, "look"), action(guard, args={"n": 1})] == ["allow", "allow"]
