"""Top-level `limits`, `on_exceeded`, and `per` as an expression."""

import pytest

from mizan import Call, Guard, PolicyError

pytestmark = pytest.mark.usefixtures("database")


def create_guard(**limit):
    rules = [{"tool": ["pay", "search"], "action": "allow"}]
    return Guard({"rules": rules, "limits": [{"id": "cap", **limit}]}, sync=False)


def run_call(guard, tool="pay", args=None, **fields):
    attempt = guard.begin(Call(tool, args or {}, **{"run_id": "chat"} | fields))
    attempt.finish()
    return attempt.decision


def test_limit_counts_every_tool_and_allows_none():
    guard = create_guard(calls=2)
    decisions = [run_call(guard, tool)[:2] for tool in ("delete", "pay", "search", "pay")]
    assert decisions == [
        ("block", None),
        ("allow", "rule-1"),
        ("allow", "rule-1"),
        ("block", "cap"),
    ]


def test_limit_counts_only_its_tools_and_matching_calls():
    guard = create_guard(tool="PAY", when="args.n > 0", sum="args.n", max=10)
    calls = [("search", {}), ("pay", {"n": -5}), ("pay", {"n": 10}), ("pay", {"n": 1})]
    assert [run_call(guard, *call).allowed for call in calls] == [True, True, True, False]


def test_per_expression_separates_tenants():
    guard = create_guard(calls=1, per="context.tenant")
    decisions = [run_call(guard, context={"tenant": tenant}) for tenant in ("a", "A", "a")]
    assert [decision.allowed for decision in decisions] == [True, True, False]
    assert "1 call per `context.tenant`" in decisions[2].reason
    assert "`context.tenant` is missing" in run_call(guard).reason


@pytest.mark.parametrize("spelling", ["ORD-17", " ord-17", "ord_١٧", "#ORD 17"])
def test_per_argument_ignores_spelling(spelling):
    guard = create_guard(calls=1, per="args.order")
    orders = ("ORD-17", "ORD-18", spelling)
    assert [run_call(guard, args={"order": o}).allowed for o in orders] == [True, True, False]


def test_per_argument_ignores_zero_padding_of_a_group():
    guard = create_guard(calls=1, per="args.to")
    accounts = ("1000-023", "1000-23", "1000023")
    assert [run_call(guard, args={"to": to}).allowed for to in accounts] == [True, False, False]


def test_rewriting_the_expression_keeps_the_usage():
    guards = [create_guard(calls=1, per=per) for per in ("context.id", "context['id']")]
    assert [run_call(guard, context={"id": 1}).allowed for guard in guards] == [True, False]


def test_exceeding_call_is_held_and_each_approval_admits_one():
    guard = create_guard(calls=1, on_exceeded="hold")
    assert run_call(guard).allowed
    held = run_call(guard)
    assert held.action == "hold" and "would exceed the limit of 1 call per run" in held.reason
    guard.approvals.approve(held.approval_id, by="ops")
    assert [run_call(guard).action for _ in range(2)] == ["allow", "hold"]


def test_blocking_limit_wins_over_a_holding_one():
    limits = [{"id": "soft", "calls": 0, "on_exceeded": "hold"}, {"id": "hard", "calls": 0}]
    guard = Guard({"default": "allow", "limits": limits})
    assert run_call(guard)[:2] == ("block", "hard")
    assert guard.approvals.pending() == []


def test_holding_limit_does_not_offer_a_blocked_call_for_approval():
    assert run_call(create_guard(calls=0, on_exceeded="hold"), "delete").action == "block"


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"calls": 1}, "missing required key 'id'"),
        ({"id": "a", "calls": 1, "per": "tenant"}, "unknown value 'tenant'"),
        ({"id": "a", "calls": 1, "per": "args.n > 1"}, "must be a string or a number"),
        ({"id": "a", "calls": 1, "approvers": 2}, "valid only with `on_exceeded: hold`"),
        ({"id": "a", "calls": 1, "action": "allow"}, "unknown key 'action'"),
    ],
)
def test_invalid_limit_fails_at_load(limit, message):
    with pytest.raises(PolicyError, match=message):
        Guard({"limits": [limit]})
