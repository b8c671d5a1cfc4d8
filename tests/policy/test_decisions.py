import itertools
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path

import pytest

from mizan import Guard
from mizan.core.catalog.translation import translate_message
from mizan.core.decision import build_error_decision


def evaluate_condition(when, args, **caller):
    policy = {"default": "allow", "rules": [{"tool": "t", "when": when, "action": "hold"}]}
    guard = Guard(policy)
    with guard.run():
        return guard.check("t", args, **caller)


def validate_argument(schema, args):
    return Guard({"rules": [{"tool": "t", "action": "allow", "args": {"x": schema}}]}).check(
        "t", args
    )


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    HIGH = 900


@dataclass
class Order:
    total: Decimal


def test_the_default_is_block_and_no_policy_allows():
    assert Guard({}).check("anything").action == "block"
    assert Guard().check("anything").action == "allow"


def test_a_refusal_is_falsy():
    assert not Guard({}).check("anything")
    assert Guard().check("anything")


def test_a_dry_run_writes_no_files(tmp_path):
    Guard({}).check("anything", {"a": 1})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("count", [2, 3])
def test_the_strictest_match_wins_in_any_order(count):
    actions = ["allow", "hold", "block"][:count]
    for order in itertools.permutations(actions):
        decision = Guard({"rules": [{"id": a, "tool": "t", "action": a} for a in order]}).check("t")
        assert (decision.action, decision.rule_id) == (actions[-1], actions[-1])


@pytest.mark.parametrize(
    ("tool", "action"),
    [("search_web", "allow"), ("research_web", "block"), ("search_\nx", "allow"), ("بحث", "allow")],
)
def test_patterns_match_whole_names(tool, action):
    guard = Guard({"rules": [{"tool": ["search_*", "بحث"], "action": "allow"}]})
    assert guard.check(tool).action == action


def test_case_mismatch_can_block_but_never_allow():
    blocking = Guard({"default": "allow", "rules": [{"tool": ["Wire", "RM*"], "action": "block"}]})
    assert blocking.check("wire").action == blocking.check("rmdir").action == "block"
    refused = Guard({"rules": [{"tool": "Read", "action": "allow"}]}).check("read")
    assert refused.action == "block"
    assert "letter case" in refused.reason


@pytest.mark.parametrize(
    ("when", "args", "matches"),
    [
        ("args.x > 500", {"x": 500}, False),
        ("args.x > 500", {"x": 500.5}, True),
        ("args.x > 500", {"x": Decimal("500.01")}, True),
        ("args.x > 500", {"x": Level.HIGH}, True),
        ("args.x > 500", {"x": 1, "unread": float("nan")}, False),
        ("args.x > 9007199254740992.0", {"x": 2**53 + 1}, True),
        ("args.x == 5", {"x": 5.0}, True),
        ("args.x == 'red'", {"x": Colour.RED}, True),
        ("args.x == 'a'", {"x": None}, False),
        ("args.x == null", {"x": None}, True),
        ("args.x != null", {"x": [1]}, True),
        ("args.x in ['a', 'b']", {"x": "b"}, True),
        ("args.x in [1, 'b']", {"x": 2}, False),
        ("'a' in args.x", {"x": ()}, False),
        ("'a' in args.x", {"x": {"a": 1}}, True),
        ("args.x * args.y > 500", {"x": 2.5, "y": 201}, True),
        ("args.x + 1 - 0.5 >= 2", {"x": 1.5}, True),
        ("args.x / 2 == -3.5", {"x": -7}, True),
        ("args.x / 1000 > 1", {"x": Decimal("1999.00")}, True),
        ("args.x + args.y > 0.3", {"x": Decimal("0.1"), "y": 0.2}, False),
        ("args.x == {'a': [1]}", {"x": {"a": [1.0]}}, True),
        ("args.x.exists(i, has(i.n) && i.n > 1)", {"x": [{"n": None}]}, False),
        ("has(args.x.n) && args.x.n > 1", {"x": {"n": 2}}, True),
        ("size(args.x + args.y) == 3", {"x": [1], "y": [2, 3]}, True),
        ("double(args.x) > 500", {"x": "900"}, True),
        ("args.x.total > 500", {"x": Order(Decimal(900))}, True),
        ("args.x.exists(i, i.n == 0)", {"x": [{"n": 1}, {"n": 0}]}, True),
        ("size(args.x.filter(i, i > 1).map(i, i * 2)) == 2", {"x": [1, 2, 3]}, True),
        ("args.x.lowerAscii().endsWith('.env')", {"x": Path("a/.ENV")}, True),
        ("args.x.matches('^[ء-ي ]+$')", {"x": "الرياض"}, True),
        ("args.x < '2027-01-01'", {"x": date(2026, 5, 1)}, True),
        (
            "timestamp(args.x) + duration('1h') > timestamp(args.x)",
            {"x": "2027-01-01T00:00:00Z"},
            True,
        ),
        ("args['المبلغ'] > 500", {"المبلغ": 900}, True),
        ("{'k': args.x}['k'] == 1", {"x": 1}, True),
        ("type(args.x) == string && args.x == 'a'", {"x": 5}, False),
        ("args.kind == 'a' && args.x == 'b'", {"kind": "c", "x": 5}, False),
        ("has(args.x) && args.x > 5", {}, False),
        ("has(args.x) && args.x > 5", {"x": None}, False),
        ("has(args.x) && args.x > 5", {"x": 6}, True),
        ("has(args.x)", {"x": object()}, True),
        ("has(args.x)", {"x": False}, True),
        ("'x' in args", {"x": 0}, True),
        ("args.exists(name, name.startsWith('a'))", {"ab": 1}, True),
        ("args.x", {"x": True}, True),
        ("args.x ? false : true", {"x": True}, False),
        ("tool == 't' && !('A' in facts)", {}, True),
    ],
)
def test_conditions(when, args, matches):
    assert evaluate_condition(when, args).action == ("hold" if matches else "allow")


@pytest.mark.parametrize(
    ("when", "value"),
    [
        *(("args.x > 500", v) for v in ("SECRET", None, True, [1], 2**70, b"1", object())),
        *(("args.x > 500", float(v)) for v in ("nan", "inf", "-inf")),
        ("args.x > 500", Decimal("NaN")),
        ("args.x > 500", Decimal("500.000000000000000000001")),
        ("args.x == 9000", "9000"),
        ("args.x != 'SAR'", ["SAR"]),
        ("args.x == ['9']", [9]),
        ("args.x == {'a': 9000}", {"a": "9000"}),
        ("args.x != user", None),
        ("args.x == true", 1),
        ("args.x == true", "true"),
        ("args.x in ['prod']", ["prod"]),
        ("args.x in [1]", True),
        ("'prod' in args.x", [["prod"]]),
        ("args.x.exists(i, i == 0)", ["0"]),
        ("args.x.a > 1", {"a": float("nan")}),
        ("args.x['a'] > 1", {}),
        ("args.x[args.x.key] > 1", {"key": "SECRET"}),
        ("args.x.exists(key, args.x[key] > 1)", {"SECRET": "SECRET"}),
        ("double(args.x) > 500.0", "nan"),
        ("args.x / args.x > 2", 0.0),
        ("args.x * args.x < 0", 2**62),
        ("args.x.contains('drop')", "a\0drop"),
        ("args.x.contains('drop')", "\ud800drop"),
        ("args.x.exists(i, i > 0)", [0] * 20_000),
        ("args.x", "SECRET"),
    ],
    ids=lambda value: ascii(value)[:30] if type(value) is not object else "object",
)
def test_a_condition_that_cannot_judge_blocks_and_names_the_argument(when, value):
    decision = evaluate_condition(when, {"x": value})
    assert decision.action == "block"
    assert "argument `x`" in decision.reason or "`args.x" in decision.reason
    assert "SECRET" not in decision.reason


@pytest.mark.parametrize(
    ("when", "value", "expected"),
    [
        ("args.x > 500", "900", "`args.x` must be a number, got a string"),
        ("500 < args.x", None, "`args.x` must be a number, got null"),
        ("args.x < '2027'", 1, "`args.x` must be a string, got a number"),
        ("args.x == true", 1, "`args.x` must be a boolean, got a number"),
        ("args.x", [], "`args.x` must be a boolean, got a list"),
        ("!args.x", {}, "`args.x` must be a boolean, got an object"),
        ("args.x * 2.5 > 1", True, "`args.x` must be a number, got a boolean"),
        ("args.x.contains('a')", 1, "`args.x` must be a string, got a number"),
        ("size(args.x) > 1", 1, "`args.x` must be a string, a list or an object, got a number"),
        ("args.x in ['a']", ["a"], "`args.x` must be a string, got a list"),
        ("'a' in args.x", "a", "`args.x` must be a list or an object, got a string"),
        ("'a' in args.x", [1], "`args.x[*]` must be a string, got a number"),
        ("args.x == ['9']", [9], "`args.x[*]` must be a string, got a number"),
        ("args.x.total > 1", 1, "`args.x` must be an object, got a number"),
        ("args.x.total > 1", {}, "`args.x.total` is missing"),
        ("args.x[0] > 1", [], "`args.x[0]` is missing"),
        ("args.x['عدد'] > 1", {"عدد": "1"}, "`args.x['عدد']` must be a number, got a string"),
        ("args.a > args.b", 1, "argument `a` is missing and argument `b` is missing"),
        ("args.x.all(i, i > 0)", 1, "`args.x` must be a list or an object, got a number"),
        (
            "args.x.all(i, i.parts.exists(j, j.price > 1.5))",
            [{"parts": [{"price": 2}]}, {"parts": [{"price": 1}, {"price": "2"}]}],
            "`args.x[*].parts[*].price` must be a number, got a string",
        ),
        (
            "has(args.x.a) && args.x.a > 1 || args.x.b > 1",
            {"b": "2"},
            "`args.x.b` must be a number, got a string",
        ),
        (
            "args.x.is_a ? args.x.a > 1 : args.x.b > 1",
            {"is_a": False, "b": []},
            "`args.x.b` must be a number, got a list",
        ),
        ("args.x > 1", float("inf"), "argument `x` is not a finite number"),
        (
            "double(args.x) > 1.0",
            "nan",
            "the number computed from `args.x` must be finite, got NaN or infinity",
        ),
        (
            "double(args.x) > 1.0",
            "one",
            "`args.x` is a string that `double()` cannot convert",
        ),
        (
            "1 / args.x > 2",
            0,
            "arithmetic on `args.x` must give a finite number, "
            "got an overflow or a division by zero",
        ),
        ("args.x != user", None, "`args.x` cannot be compared, because both sides are null"),
        (
            "args.x.all(i, i > 0)",
            [1] * 3000 + ["1"],
            "its condition cannot be evaluated; argument `x` is a list",
        ),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_refusal_names_the_field_and_the_expected_and_actual_types(when, value, expected):
    decision = evaluate_condition(when, {"x": value})
    assert decision.reason == f"Rule `rule-1` does not accept the call: {expected}."
    assert "Rule" not in translate_message(decision.reason, "ar")


def test_a_missing_argument_blocks():
    decision = evaluate_condition("args.amount > 500", {"Amount": 9000})
    assert decision.action == "block"
    assert "argument `amount` is missing" in decision.reason


def test_a_condition_reads_the_whole_value():
    assert (
        evaluate_condition("args.x.contains('drop')", {"x": " " * 2_000_000 + "drop"}).action
        == "hold"
    )


def test_a_cyclic_argument_blocks():
    loop = []
    loop += [loop, loop]
    assert "nested too deeply" in evaluate_condition("size(args.x) > 9", {"x": loop}).reason


def test_conditions_read_the_agent_user_and_facts():
    when = "agent == 'a' && user == 'u' && 'SignedIn' in facts"
    assert evaluate_condition(when, {}, agent="a", user="u").action == "allow"
    with Guard().run(user="u", facts=["SignedIn"]):
        assert evaluate_condition(when, {}, agent="a").action == "hold"
        assert evaluate_condition(when, {}).action == "allow"


@pytest.mark.parametrize(
    ("schema", "args", "allowed"),
    [
        ({"maximum": 500}, {"x": 500}, True),
        ({"maximum": 500}, {"x": Decimal("499.99")}, True),
        ({"maximum": 500}, {"x": 501}, False),
        ({"maximum": 500}, {"x": "9000"}, False),
        ({"maximum": 500}, {"x": True}, False),
        ({"maximum": 500}, {"x": float("nan")}, False),
        ({"maximum": 500}, {}, False),
        ({"type": ["number", None], "maximum": 500}, {}, True),
        ({"type": ["number", "null"], "allOf": [{"maximum": 5}]}, {"x": None}, True),
        ({"items": {"maximum": 5}}, {"x": ["9"]}, False),
        ({"properties": {"a": {"maxLength": 1}}}, {"x": {"a": [1, 2]}}, False),
        ({"anyOf": [{"maximum": 5}, {"const": "all"}]}, {"x": "9"}, False),
        ({"not": {"pattern": "drop"}}, {"x": ["drop"]}, False),
        ({"format": "email"}, {"x": "nobody"}, False),
        ({"format": "date"}, {"x": date(2027, 1, 2)}, True),
        ({"enum": ["red"]}, {"x": Colour.RED}, True),
        ({"pattern": "^(a+)+$"}, {"x": "a" * 50_000 + "b"}, False),
        ({"$defs": {"n": {"maximum": 5}}, "$ref": "#/$defs/n"}, {"x": "9"}, False),
        (False, {}, True),
        (False, {"x": 1}, False),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_schemas(schema, args, allowed):
    decision = validate_argument(schema, args)
    assert decision.action == ("allow" if allowed else "block")
    assert allowed or "argument `x`" in decision.reason


def test_only_the_detail_quotes_the_value():
    decision = validate_argument({"additionalProperties": {"maximum": 5}}, {"x": {"SECRET": 9000}})
    assert "SECRET" not in decision.reason
    assert "9000" not in decision.reason
    assert "9000" in decision.detail


def test_full_reason_includes_the_detail_of_a_fault():
    decision = build_error_decision("check this call", OSError("/srv/store"))
    assert decision.model_reason == "Mizan could not check this call."
    assert decision.full_reason == "Mizan could not check this call. OSError: /srv/store"


def test_a_schema_applies_only_when_its_rule_matches():
    rule = {"tool": "t", "when": "has(args.x)", "action": "allow", "args": {"x": {"maximum": 1}}}
    guard = Guard({"default": "hold", "rules": [rule]})
    assert [guard.check("t", a).action for a in ({}, {"x": 1}, {"x": 2})] == [
        "hold",
        "allow",
        "block",
    ]


def test_shadow_mode_records_the_unenforced_action():
    decision = Guard({"mode": "shadow"}).check("t")
    assert (decision.action, decision.would) == ("allow", "block")


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"maximum": 500}, 9000, "fails the `maximum: 500` check."),
        ({"maxLength": 3}, "9000", "fails the `maxLength: 3` check."),
        ({"format": "email"}, "9000", "fails the `format: email` check."),
        ({"type": "number"}, "9000", "fails the `type: number` check: got a string."),
        ({"enum": ["SA-77"]}, "9000", "fails the `enum` check."),
    ],
)
def test_schema_refusal_names_the_limit_or_type_and_no_value(schema, value, expected):
    guard = Guard({"rules": [{"tool": "t", "action": "allow", "args": {"x": schema}}]})
    assert guard.check("t", {"x": value}).reason.endswith(f"argument `x` {expected}")


def test_sum_of_strings_names_the_expected_type():
    guard = Guard({"rules": [{"tool": "t", "action": "allow", "when": "args.a + args.b > 1"}]})
    reason = guard.check("t", {"a": "1", "b": "2"}).reason
    assert "`args.a` must be a number, got a string" in reason
