"""`vars`, `context` and `now` in expressions."""

import pickle
from datetime import datetime

import pytest

from mizan import Call, Guard, PolicyError, receipt_tool


def create_guard(when, action="allow", **options):
    policy = {
        "vars": {"max": 500, "caps": {"gold": 1}},
        "rules": [{"tool": "pay", "action": action, "when": when}],
    }
    return Guard(policy, sync=False, **options)


def test_condition_reads_vars():
    guard = create_guard("args.amount <= vars.max")
    assert [guard.check("pay", {"amount": n}).action for n in (500, 501)] == ["allow", "block"]


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("args.amount <= vars.mx", "unknown variable vars.mx. Did you mean 'max'"),
        ("args.n <= vars.caps.glod", "unknown variable vars.caps.glod"),
        ("user.role == 'manager'", "has no field 'role'. Write context.role"),
        ("has(agent.team)", "`agent` is a string"),
        ("now.getHours('Asia/Riyad') < 17", "unknown time zone 'Asia/Riyad'"),
    ],
)
def test_expression_that_can_never_be_evaluated_fails_at_load(when, message):
    with pytest.raises(PolicyError, match=message):
        create_guard(when)


def test_loop_variable_may_be_named_user():
    guard = create_guard("args.users.all(user, user.age >= 18)")
    assert guard.check("pay", {"users": [{"age": 20}]}).allowed


@pytest.mark.parametrize(
    ("when", "time", "is_allowed"),
    [
        ("now.getHours('Asia/Riyadh') < 17", "2027-01-10T13:59Z", True),
        ("now.getHours('Asia/Riyadh') < 17", "2027-01-10T14:00Z", False),
        ("now.getHours('+03:00') + 0.5 < 17", "2027-01-10T13:00Z", True),
        ("0.1 + (now.getHours() >= 0 ? 0.2 : 0.0) == 0.3", "2027-01-10T13:00Z", True),
        ("[1.5].exists(now, now + 1 > 2)", "2027-01-10T13:00Z", True),
        ("now - timestamp(args.since) < duration('24h')", "2027-01-10T23:00Z", True),
        ("now - timestamp(args.since) < duration('24h')", "2027-01-11T01:00Z", False),
    ],
)
def test_now_comes_from_the_guards_clock(when, time, is_allowed):
    guard = create_guard(when, clock=datetime.fromisoformat(time).timestamp)
    assert guard.check("pay", {"since": "2027-01-10T00:00:00Z"}).allowed is is_allowed


def test_missing_context_key_blocks_and_is_named_whatever_the_arguments():
    decision = create_guard("context.role != 'clerk'").check("pay", {"context": {"role": "x"}})
    assert decision.action == "block" and "`context.role` is missing" in decision.reason


def test_run_overrides_the_calls_context_key_by_key():
    guard = create_guard("context.role == 'manager' && context.tenant == 'a'")
    with guard.run(context={"role": "manager"}):
        assert guard.check("pay", context={"role": "clerk", "tenant": "a"}).allowed


def test_nested_scope_inherits_context_unless_it_names_another_user():
    guard = create_guard("has(context.role)")
    with guard.run(user="manager", context={"role": "manager"}):
        with guard.run("other"):
            assert guard.check("pay").allowed
        with guard.run(user="customer"):
            assert not guard.check("pay").allowed


def test_call_inside_a_tool_inherits_its_context():
    guard = create_guard("has(context.role)")
    pay = receipt_tool(lambda: "paid", guard=guard, tool_name="pay")
    with (attempt := guard.begin(Call("pay", {}, context={"role": "clerk"}))):
        assert pay() == "paid"
    attempt.finish()


def test_run_copies_its_context_and_keeps_it_when_pickled():
    guard, context = create_guard("context.role == 'clerk'"), {"role": "clerk"}
    run = guard.run(context=context)
    context["role"] = "manager"
    with pickle.loads(pickle.dumps(run)):
        assert guard.check("pay").allowed


def test_context_must_be_a_mapping():
    with pytest.raises(TypeError, match="`context` must be a mapping, got str"):
        Guard({}).run(context="manager")


def test_context_is_not_in_the_receipt():
    guard = create_guard("context.tenant != ''")
    assert "PRIVATE" not in str(
        guard.begin(Call("pay", {}, context={"tenant": "PRIVATE"})).finish()
    )


def test_approval_covers_only_the_context_that_the_rules_read(database):
    guard = create_guard("context.tenant != ''", "hold")

    def pay(**context):
        attempt = guard.begin(Call("pay", {}, user="u", context=context))
        attempt.finish()
        return attempt.decision

    guard.approvals.approve(pay(tenant="a", request=1).approval_id, by="ops")
    assert pay(tenant="a", request=2).allowed
    guard.approvals.approve(pay(tenant="a").approval_id, by="ops")
    assert pay(tenant="b").action == "hold"


def test_grant_of_a_leased_call_reads_the_context_that_it_began_with(database):
    rules = [
        {"tool": "verify", "action": "allow", "grants": {"Verified": "result == context.pin"}},
        {"tool": "pay", "action": "allow", "requires": "Verified"},
    ]
    call = Call("verify", {}, "call-1", run_id="chat", lease=60, context={"pin": 7})
    assert Guard({"rules": rules}).begin(call).allowed
    other_guard = Guard({"rules": rules})
    other_guard.pipeline.leases.resume_call("chat", "call-1").finish(7)
    with other_guard.run("chat"):
        assert other_guard.check("pay").allowed


def test_context_of_one_user_never_applies_to_another():
    guard = create_guard("has(context.role)")
    managers_call = Call("pay", {}, user="manager", context={"role": "manager"})
    with (attempt := guard.begin(managers_call)), guard.run(user="customer"):
        assert not guard.check("pay").allowed
    attempt.finish()
    with guard.run(user="customer"):
        assert not guard.begin(managers_call).allowed


def test_approval_is_spent_when_the_call_runs_under_another_role(database):
    hold = {"tool": "pay", "when": "context.role == 'clerk'", "action": "hold"}
    guard = Guard({"default": "allow", "rules": [hold]})

    def pay(role):
        attempt = guard.begin(Call("pay", {}, user="u", context={"role": role}))
        attempt.finish()
        return attempt.decision

    guard.approvals.approve(pay("clerk").approval_id, by="ops")
    assert [pay(role).action for role in ("manager", "clerk")] == ["allow", "hold"]
