from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mizan import Call, Guard, PolicyError
from tests.helpers import action, call

ONCE = {"id": "once", "tool": ["pay", "wire"], "action": "allow", "once": ["order"]}


def build_limit_rule(**limit):
    return {"id": "cap", "tool": "pay", "action": "allow", "limit": limit}


def decide_payments(guard, *amounts, **fields):
    return [action(guard, args={"amount": amount}, **fields) for amount in amounts]


def test_a_sum_is_exact_and_outlives_the_guard(make_guard):
    rule = build_limit_rule(sum="args.amount", max=0.6, per="all")
    assert decide_payments(make_guard(rule), 0.1, Decimal("0.2"), 0.31) == [
        "allow",
        "allow",
        "block",
    ]
    assert "Only 0.3 is left" in call(make_guard(rule), args={"amount": 1}).message
    assert decide_payments(make_guard(rule), 0.3, 1e-300, 0) == ["allow", "block", "allow"]


@pytest.mark.parametrize(
    "amount", [-100, "-100", "5", None, True, float("nan"), float("-inf"), [1]]
)
def test_invalid_amount_blocks_and_refunds_nothing(make_guard, amount):
    guard = make_guard(build_limit_rule(sum="args.amount", max=100))
    assert decide_payments(guard, 100, amount, 1) == ["allow", "block", "block"]
    assert "amount`" in guard.check("pay", {"amount": amount}).reason


@pytest.mark.parametrize("per", ["run", "user", "agent", "all"])
def test_limit_is_charged_to_its_scope(make_guard, per):
    guard, first = (
        make_guard(build_limit_rule(calls=1, per=per)),
        {"run_id": "a", "user": "a", "agent": "a"},
    )
    assert action(guard, **first) == "allow"
    for field in first:
        expected = "allow" if field.startswith(per) else "block"
        assert action(guard, **first | {field: "b"}) == expected


def test_refusal_names_rule_and_limit(make_guard):
    guard = make_guard(build_limit_rule(calls=1))
    call(guard)
    expected = "This call would exceed the limit of 1 call per run, set by rule `cap`."
    assert call(guard).decision.reason == expected


@pytest.mark.parametrize("per", ["user", "agent"])
def test_limit_blocks_call_without_its_user_or_agent(make_guard, per):
    assert f"has no {per}" in make_guard(build_limit_rule(calls=9, per=per)).check("pay").reason


def test_a_limit_is_spent_at_the_start_whatever_the_outcome(make_guard):
    guard = make_guard(build_limit_rule(calls=3))
    running = guard.begin(Call("pay", {}))
    assert guard.check("pay").allowed
    assert [action(guard, outcome=o) for o in ("error", "cancelled", "ok")] == [
        "allow",
        "allow",
        "block",
    ]
    running.skip("it never started")
    assert [action(guard), action(guard)] == ["allow", "block"]


def test_a_refusal_by_one_rule_charges_no_other(make_guard):
    small = build_limit_rule(sum="args.amount", max=10) | {"id": "small"}
    guard = make_guard(
        build_limit_rule(calls=2),
        small,
        {"tool": "pay", "when": "args.amount == 7", "action": "hold"},
    )
    assert decide_payments(guard, 11, 7, 1, 1, 1) == ["block", "hold", "allow", "allow", "block"]


def test_shadow_mode_charges_and_reports_exceeded_limit(make_guard):
    guard = make_guard(build_limit_rule(calls=1), mode="shadow")
    assert [call(guard).decision.would for _ in "12"] == [None, "block"]


def test_clock_rollback_refunds_nothing(make_guard, clock):
    guard = make_guard(build_limit_rule(calls=2, window="1h"))
    action(guard)
    clock.now -= 7200
    assert [action(guard), action(guard)] == ["allow", "block"]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 60), st.booleans()), max_size=25))
def test_the_window_slides(clock, steps):
    policy = {"rules": [build_limit_rule(sum="args.amount", max=100, window="1m")]}
    guard, spent = Guard(policy, sync=False, clock=clock), []
    for seconds, amount, starts in steps:
        clock.now += seconds
        fits = amount + sum(a for at, a in spent if at > clock.now - 60) <= 100
        attempt = guard.begin(Call("pay", {"amount": amount}))
        assert attempt.allowed == fits
        if fits and starts:
            spent.append((clock.now, amount))
            attempt.finish()
        else:
            attempt.skip("it never started")


def test_limit_check_cost_is_constant():
    guard, steps = Guard({"rules": [build_limit_rule(calls=10**9, window="1d")]}, sync=False), []

    def count_check_steps():
        steps.clear()
        guard._store.database.read(lambda db: db.set_progress_handler(lambda: steps.append(1), 1))
        assert guard.check("pay").allowed
        guard._store.database.read(lambda db: db.set_progress_handler(None, 1))
        return len(steps)

    action(guard)
    initial_step_count = min(count_check_steps() for _ in range(5))
    for _ in range(500):
        action(guard)
    assert 0 < min(count_check_steps() for _ in range(5)) <= initial_step_count


def test_repeat_after_success_is_blocked_and_cites_first_receipt(make_guard):
    first = call(make_guard(ONCE), args={"order": "A", "amount": 1}, run_id="1").receipt[
        "receipt_id"
    ]
    repeat = call(make_guard(ONCE), "wire", {"order": "A", "amount": 2}, run_id="2")
    assert (repeat.decision.action, repeat.receipt["repeat_of"]) == ("block", first)
    assert first in repeat.message
    assert action(make_guard(ONCE), args={"order": "B"}) == "allow"
    assert "`order` is missing" in make_guard(ONCE).check("pay").reason


@pytest.mark.parametrize("respelled", [17.0, "17", " 17 ", "17\u200f", "١٧", Decimal("17.00")])
def test_another_spelling_is_the_same_order(make_guard, respelled):
    guard = make_guard(ONCE)
    assert [action(guard, args={"order": o}) for o in (17, respelled)] == ["allow", "block"]


@pytest.mark.parametrize("outcome", ["error", "cancelled", "unknown"])
def test_a_repeat_after_any_other_outcome_is_held(make_guard, outcome):
    guard, args = make_guard(ONCE), {"order": "A"}
    for attempt_outcome in (outcome, outcome):
        assert action(guard, args=args, outcome=attempt_outcome) == "allow"
        guard.approvals.approve(call(guard, args=args).decision.approval_id, by="ops")
    assert [action(guard, args=args), action(guard, args=args)] == ["allow", "block"]


def test_an_approved_repeat_is_blocked_if_the_first_then_succeeds(make_guard):
    guard, args = make_guard(ONCE), {"order": "A"}
    first = guard.begin(Call("pay", args))
    guard.approvals.approve(call(guard, args=args).decision.approval_id, by="ops")
    first.finish()
    assert action(guard, args=args) == "block"


def test_an_approval_of_the_amount_does_not_cover_a_repeat(make_guard):
    guard = make_guard(ONCE, {"tool": "pay", "when": "args.amount > 500", "action": "hold"})
    large = {"order": "A", "amount": 900}
    guard.approvals.approve(call(guard, args=large).decision.approval_id, by="ops")
    action(guard, args={"order": "A", "amount": 1}, outcome="unknown")
    assert action(guard, args=large) == "hold"
    assert "earlier try" in guard.approvals.pending()[0].reason


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"tool": "t", "action": "allow", "once": ["a"]}, "give it an `id`"),
        ({"tool": "t", "action": "allow", "limit": {"calls": 1}}, "give it an `id`"),
        (build_limit_rule(calls=1) | {"action": "block"}, "allows or holds"),
        (build_limit_rule(call=1), "Did you mean 'calls'?"),
        (build_limit_rule(sum="args.x"), "either `calls`"),
        (build_limit_rule(calls=1, max=2), "either `calls`"),
        (build_limit_rule(calls=1.5), "must be an integer"),
        (build_limit_rule(calls="٦٠"), "digits 0-9"),
        (build_limit_rule(sum="args.x", max=-1), "of at least 0"),
        (build_limit_rule(sum="args.x > 1", max=1), "must be a number"),
        (build_limit_rule(sum="result.x", max=1), "only after the call"),
        (build_limit_rule(calls=1, per="users"), "Did you mean 'user'?"),
        (build_limit_rule(calls=1, window=60), "such as 30s"),
        (build_limit_rule(calls=1, window="1M"), "such as 30s"),
        (ONCE | {"once": "a, b"}, "as a list"),
        (ONCE | {"once": []}, "at least one name"),
        (ONCE | {"approvers": 0}, "of at least 1"),
    ],
)
def test_invalid_limit_or_once_does_not_load(rule, message):
    with pytest.raises(PolicyError) as raised:
        Guard({"rules": [rule]})
    assert message in str(raised.value)


UUID = "e5e304ae-dc45-45d9-a700-3dce4c389259"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("17", "١٧", "block"),
        ("17", "017", "hold"),
        (22, "22.0", "hold"),
        ("1200", "1,200", "hold"),
        ("#17", 17, "hold"),
        ("A-18", "a-18", "hold"),
        ("A-18", "A\u201318", "hold"),
        ("A-18", "A 018", "hold"),
        ("INV-2027-001", "inv_2027_1", "hold"),
        (UUID, UUID.upper(), "hold"),
        (UUID, "{" + UUID.replace("-", "") + "}", "hold"),
        ("SA03 8000 0000", "sa0380000000", "hold"),
        ("أحمد-٧", "احمد 7", "hold"),
        ("INV-2027-0001", "INV 2027 1", "hold"),
        ("4111-1111", "4111 1111", "hold"),
        ("+966-50-012-3456", "966500123456", "hold"),
        ("ORD-17", "ORD#17", "hold"),
        (f"order_{UUID}", "order_" + UUID.replace("-", ""), "hold"),
        ("INV 24 001", "INV24001", "hold"),
        ("$1,000", "$1000", "hold"),
        ("1.05 SAR", "1.5 SAR", "allow"),
        ("-5 SAR", "5 SAR", "allow"),
        ("$50", "€50", "allow"),
        ("10.1.11.12", "10.11.1.12", "allow"),
        ("1-23", "12-3", "allow"),
        ("17", "170", "allow"),
        (1.05, 1.5, "allow"),
        (5, -5, "allow"),
        ("A-18", "B-18", "allow"),
    ],
)
def test_once_holds_another_spelling(first, second, expected):
    for number, values in enumerate([(first, second), (second, first)]):
        guard = Guard({"rules": [ONCE | {"id": f"once-{number}"}]}, sync=False)
        assert [action(guard, args={"order": order}) for order in values] == ["allow", expected]


def test_approved_spelling_runs_once(make_guard):
    guard = make_guard(ONCE)
    call(guard, args={"order": "A-18"}, user="u")
    held = call(guard, args={"order": "a-18"}, user="u").decision
    assert "differ only in spelling" in held.reason
    guard.approvals.approve(held.approval_id, by="ops")
    actions = [action(guard, args={"order": order}, user="u") for order in ("a-18", "a-18", "A18")]
    assert actions == ["allow", "block", "hold"]


@pytest.mark.parametrize("early_amount", [1, 100])
def test_window_slides_after_a_call_under_a_clock_that_was_ahead(make_guard, clock, early_amount):
    guard, start = (
        make_guard(build_limit_rule(sum="args.amount", max=100, per="all", window="1d")),
        clock.now,
    )
    clock.now = start + 365 * 86_400
    assert decide_payments(guard, early_amount) == ["allow"]
    for day in (0, 2, 4, 300):
        clock.now = start + day * 86_400
        assert decide_payments(guard, 60, 40, 1) == ["allow", "allow", "block"]
    clock.now = start + 365 * 86_400
    assert decide_payments(guard, 101 - early_amount, 100 - early_amount) == ["block", "allow"]
