import json
import random
import sqlite3
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from mizan import Call, Decision, Guard
from mizan.engine.call import Slot
from tests.helpers import action, call

ALLOW_ALL = {"default": "allow"}


def build_pay_rule(action="allow", **keys):
    return {"id": f"pay-{action}", "tool": "pay", "action": action, **keys}


def create_guard(*rules, **policy):
    return Guard({"rules": list(rules), **policy}, sync=False, clock=lambda: time.time_ns() / 1e9)


@pytest.fixture
def replay_policy(cli, write_file):
    def replay_policy(*rules, **policy):
        result = cli(
            "policy", "replay", write_file({"rules": rules, **policy}, "new.json"), "--json"
        )
        assert (result.status, result.err) == (0, "")
        *changes, last = map(json.loads, result.out.splitlines())
        replay_policy.summary = last["summary"]
        return [(change["seq"], change["old"], change["new"]) for change in changes]

    return replay_policy


@pytest.fixture
def advance_clock(monkeypatch):
    real_time_ns, offsets = time.time_ns, []
    monkeypatch.setattr(time, "time_ns", lambda: real_time_ns() + sum(offsets) * 10**9)
    return offsets.append


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_the_same_policy_changes_nothing(replay_policy, advance_clock, mode):
    rules = [
        {"tool": "verify", "action": "allow", "grants": {"Verified": "result.ok"}},
        build_pay_rule(requires="Verified", once="order"),
        build_pay_rule(
            id="cap", limit={"sum": "args.amount", "max": 900, "per": "user", "window": "1h"}
        ),
        build_pay_rule("hold", when="args.amount > 300", approvers=2),
    ]
    guard, rng = create_guard(*rules, mode=mode), random.Random(1)
    for _ in range(400):
        advance_clock(rng.choice([0, 7, 611]))
        caller = {"run_id": f"r{rng.randrange(20)}", "user": f"u{rng.randrange(2)}"}
        if rng.random() < 0.2:
            call(guard, "verify", result={"ok": rng.random() < 0.7}, **caller)
            continue
        args = {"order": rng.randrange(150), "amount": rng.choice([50, 200, 400])}
        attempt = call(guard, "pay", args, outcome=rng.choice(["ok", "ok", "error"]), **caller)
        if attempt.decision.action == "hold":
            vote = rng.choice([guard.approvals.approve, guard.approvals.reject, None])
            for name in "ab" if vote else "":
                if guard.approvals.is_pending(attempt.decision.approval_id):
                    vote(attempt.decision.approval_id, by=name)
            call(guard, "pay", args, **caller)
    assert replay_policy(*rules, mode=mode) == []
    assert replay_policy.summary["replayed"] >= 390
    assert len(replay_policy(*rules[:2], mode=mode)) > 5


def test_windows_are_rebuilt_at_the_recorded_times(replay_policy, advance_clock):
    guard = create_guard(**ALLOW_ALL)
    for pause in (0, 30, 40, 10):
        advance_clock(pause)
        call(guard, user="u")
    changes = replay_policy(build_pay_rule(limit={"calls": 1, "per": "user", "window": "1m"}))
    assert changes == [(1, "allow", "block"), (3, "allow", "block")]
    assert len(list(guard.receipts())) == 4


def test_newly_allowed_call_is_charged_to_limits(replay_policy):
    guard = create_guard(build_pay_rule(limit={"calls": 1}))
    assert [action(guard) for _ in range(4)] == ["allow", "block", "block", "block"]
    assert replay_policy(build_pay_rule(limit={"calls": 2})) == [(1, "block", "allow")]
    assert replay_policy.summary["assumed"] == 1


def test_overlapping_calls_are_replayed_in_start_order(replay_policy):
    guard = create_guard(build_pay_rule(once="order"))
    first = guard.begin(Call("pay", {"order": 1}))
    assert action(guard, args={"order": 1}) == "hold"
    time.sleep(0.05)
    first.finish("done")
    assert replay_policy(build_pay_rule(once="order")) == []
    assert replay_policy.summary["replayed"] == 2


def test_an_approved_call_counts_once(replay_policy):
    guard, fields = (
        create_guard(build_pay_rule("hold")),
        {"args": {"order": 1}, "slot": Slot("batch", "a")},
    )
    guard.approvals.approve(call(guard, **fields).decision.approval_id, by="ops")
    assert call(guard, **fields).allowed
    assert call(guard, **fields).replay
    assert replay_policy(build_pay_rule("hold", once="order", approvers=2)) == []
    assert replay_policy.summary["resumed"] == 1
    assert replay_policy(build_pay_rule(once="order")) == [(0, "hold", "allow")]
    assert replay_policy(build_pay_rule("block")) == [(0, "hold", "block"), (1, "allow", "block")]


def test_shadow_decision_is_the_old_decision(replay_policy):
    call(create_guard(mode="shadow"))
    assert replay_policy() == []
    assert replay_policy(build_pay_rule()) == [(0, "block", "allow")]


def test_context_and_values_are_restored(replay_policy):
    guard = create_guard(**ALLOW_ALL)
    with guard.run(user="u-17", facts=["SignedIn"]):
        call(guard, "p", {"x": Decimal("1.5"), "at": Path("/a")}, agent="bot", aliases=("pay",))
    when = "user == 'u-17' && agent == 'bot' && args.x == 1.5 && args.at == '/a'"
    assert replay_policy(build_pay_rule(when=when, requires="SignedIn")) == []
    assert replay_policy(build_pay_rule(when=when, requires="Other")) == [(0, "allow", "block")]


def test_skipped_calls_are_counted(replay_policy):
    guard = create_guard(**ALLOW_ALL)
    call(guard), call(guard), call(guard)
    call(guard, problem=Decision("block", None, "The tool would not take these."))
    call(Guard(ALLOW_ALL, checks=[lambda call: Decision("hold", None, "Ask.")]))
    guard.observe(Call("pay", {}), "done")
    with closing(sqlite3.connect(".mizan/receipts.db")) as db, db:
        db.execute("UPDATE receipts SET payload = NULL WHERE seq = 0")
        db.execute("UPDATE receipts SET payload = substr(payload, 1, 60) WHERE seq = 1")
    assert replay_policy(**ALLOW_ALL) == []
    assert replay_policy.summary["replayed"] == 1
    assert sorted(replay_policy.summary["not_replayed"].values()) == [1, 1, 1, 2]


def test_values_are_shown_only_with_show_args(cli, write_file):
    write_file({"rules": [{"tool": "*", "action": "allow", "args": {"to": {"maxLength": 2}}}]})
    assert "there is no store" in cli("policy", "replay").err
    call(create_guard(**ALLOW_ALL), "pay\x1b[2J", {"to": "Sara"})
    for flags in ([], ["--json"]):
        out = cli("policy", "replay", *flags).out
        assert "maxLength" in out
        assert "Sara" not in out
        assert "\x1b" not in out
        assert "Sara" in cli("policy", "replay", "--show-args", *flags).out
