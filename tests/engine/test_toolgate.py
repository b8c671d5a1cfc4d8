import json

import pytest

from mizan import Guard, ToolGate, equals_constraint, predicate_constraint
from tests.helpers import action, call

CONSTRAINTS = [
    equals_constraint("tool", "tool_name", ["pay", "look"]),
    equals_constraint("currency", "currency", ["SAR", "PRIVATE"]),
    predicate_constraint("small", lambda call: call["args"]["amount"] < 500),
]
GATE = ToolGate(CONSTRAINTS, allowed_case_ids=["tool=pay|currency=SAR|small=True"])


@pytest.mark.parametrize(
    ("tool", "args", "case_id", "allowed"),
    [
        ("pay", {"currency": "SAR", "amount": 1}, "tool=pay|currency=SAR|small=True", True),
        ("pay", {"currency": "SAR", "amount": 900}, "tool=pay|currency=SAR|small=False", False),
        (
            "x",
            {"currency": ["SAR"], "amount": 1},
            "tool=__other__|currency=__other__|small=True",
            False,
        ),
        ("pay", {"currency": "SAR"}, "", False),
    ],
)
def test_call_is_classified_into_case(tool, args, case_id, allowed):
    result = GATE.check({"tool_name": tool, "args": args})
    assert (result.case_id, result.allowed, bool(result)) == (case_id, allowed, allowed)
    assert (result.record.stage, result.record.ok) == ("classify", allowed)


@pytest.mark.parametrize(("value", "expected"), [(1, True), (True, False), ("1", False)])
def test_a_value_of_another_type_is_another_case(value, expected):
    gate = ToolGate([equals_constraint("n", "args.a.b", [1])], ["n=1"])
    assert (
        gate.check({"tool_name": "t", "args": {"a": {"b": value}, "args.a.b": 1}}).allowed
        == expected
    )


@pytest.mark.parametrize(
    "case_id",
    ["tool=pay", "tool=pay|currency=SAR|small=true", "currency=SAR|tool=pay|small=True", ""],
)
def test_an_impossible_id_is_an_error(case_id):
    with pytest.raises(ValueError, match="case id"):
        ToolGate(CONSTRAINTS, [case_id])


def test_cases_are_never_enumerated():
    constraints = [predicate_constraint(f"p{n}", bool) for n in range(200)]
    gate = ToolGate(constraints, ["|".join(f"p{n}=True" for n in range(200))])
    assert gate.check({"tool_name": "t", "args": {}}).allowed


def test_inside_a_guard_an_unlisted_case_is_held():
    guard = Guard({"rules": [{"tool": "pay", "action": "allow"}]}, checks=[GATE])
    allowed = call(guard, args={"currency": "SAR", "amount": 1}).receipt
    assert [(s["stage"], s["ok"]) for s in allowed["stages"]] == [("classify", True)]
    unlisted = {"currency": "PRIVATE", "amount": 1}
    held = call(guard, args=unlisted)
    assert "currency=PRIVATE" in held.message
    assert "PRIVATE" not in json.dumps(held.receipt)
    # Approvals stored by earlier releases are matched on this name.
    (approval,) = guard.approvals.pending()
    assert approval.hold_reasons == ["None: The tool gate does not list this case."]
    guard.approvals.approve(held.decision.approval_id, by="ops")
    assert [action(guard, args=unlisted) for _ in "12"] == ["allow", "hold"]
    assert action(guard, args={"currency": "SAR"}) == "block"


@pytest.mark.parametrize("check", [GATE, lambda call: 1 / 0, lambda call: True])
def test_a_check_never_loosens_and_a_broken_one_blocks(check):
    policy = {"default": "block" if check is GATE else "allow"}
    assert action(Guard(policy, checks=[check]), args={"currency": "SAR", "amount": 1}) == "block"
