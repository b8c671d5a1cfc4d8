import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict, Unpack

import pytest
from pydantic import BaseModel, Field, RootModel

from mizan import (
    Blocked,
    Call,
    Constraint,
    ConstraintError,
    Guard,
    PolicyError,
    for_provider,
    receipt_tool,
)
from mizan.core import limits
from mizan.engine.call import Conversation
from tests.helpers import action, call

BLOCK = {"script": "ar"}
TEXT = {"type": "string", "x-mtg": BLOCK}
SCHEMA = {"type": "object", "properties": {"city": TEXT}}
Arabic = Annotated[str, Constraint(script="ar")]
FORMS = [
    [{"type": "function", "function": {"name": "go", "parameters": SCHEMA, "strict": True}}],
    [{"type": "web_search"}, {"type": "function", "name": "go", "parameters": SCHEMA}],
    {"name": "go", "input_schema": SCHEMA},
    {"jsonrpc": "2.0", "result": {"tools": [{"name": "go", "inputSchema": SCHEMA}]}},
]


def build_policy(block, **rule_fields):
    return {
        "rules": [
            {
                "id": "cities",
                "tool": "go",
                "action": "allow",
                "args": {"city": {"x-mtg": block}},
                **rule_fields,
            }
        ]
    }


@pytest.fixture
def make_guard(tmp_path):
    return lambda policy=None, **options: Guard(
        policy or {"default": "allow"}, home=tmp_path, sync=False, **options
    )


def get_violation_codes(receipt, stage="constrain"):
    stages = [entry for entry in receipt["stages"] if entry["stage"] == stage]
    return [violation["code"] for entry in stages for violation in entry["detail"]["violations"]]


def test_a_policy_declares_a_constraint(make_guard):
    guard = make_guard(build_policy(BLOCK))
    with guard.run(input="ما الطقس بالدمام؟"):
        refused = call(guard, "go", {"city": "Dammam"})
    assert (refused.decision.action, refused.decision.rule_id) == ("block", "cities")
    assert 'the user wrote "الدمام"' in refused.message
    assert get_violation_codes(refused.receipt) == ["SCRIPT_VIOLATION"]
    signed = json.dumps(refused.receipt, ensure_ascii=False)
    assert "Dammam" not in signed
    assert "الدمام" not in signed
    assert action(guard, "go", {"city": "الدمام"}) == "allow"


def test_invalid_constraint_error_has_line_number(tmp_path):
    path = tmp_path / "mizan.yaml"
    path.write_text(
        "rules:\n- tool: go\n  action: allow\n  args:\n    city:\n"
        "      x-mtg:\n        script: arabic\n"
    )
    with pytest.raises(PolicyError, match=r"mizan.yaml:7: rules\[0\].args.city.x-mtg.script"):
        Guard(path)


@pytest.mark.parametrize("tools", FORMS)
def test_every_form_of_definition_is_read(make_guard, tools):
    guard = make_guard(tools=tools)
    assert not guard.check("go", {"city": "Dubai"})
    assert not guard.check("GO", {"city": "Dubai"})
    assert guard.check("go", {"city": "دبي"})
    assert guard.check("other", {"city": "Dubai"})
    assert json.dumps(for_provider(tools)) == json.dumps(tools).replace(
        ', "x-mtg": {"script": "ar"}', ""
    )


def test_a_property_that_is_named_like_the_keyword_is_kept():
    tool = {"name": "go", "parameters": {"properties": {"x-mtg": {"type": "string"}}}}
    assert for_provider(tool) == tool


TREE = {"properties": {"name": TEXT, "children": {"items": {"$ref": "#/$defs/a"}}}}
KINDS = [
    {"properties": {"kind": {"const": "ar"}, "text": TEXT}},
    {"properties": {"kind": {"const": "en"}}},
]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"items": TEXT}, ["دبي"], ["دبي", "Dubai"]),
        ({"type": "array", "x-mtg": BLOCK}, ["دبي"], [["Dubai"]]),
        ({"prefixItems": [{}, TEXT]}, ["Dubai", "دبي"], ["دبي", "Dubai"]),
        ({"anyOf": [TEXT, {"type": "null"}]}, None, "Dubai"),
        ({"anyOf": [TEXT, {"enum": ["all"]}]}, "all", "Dubai"),
        ({"allOf": [TEXT]}, "دبي", "Dubai"),
        ({"oneOf": KINDS}, {"kind": "en", "text": "Dubai"}, {"kind": "ar", "text": "Dubai"}),
        ({"properties": {"id": {}}, "additionalProperties": TEXT}, {"id": "a"}, {"to": "a"}),
        ({"$ref": "#/$defs/a"}, {"children": [{"name": "دبي"}]}, {"children": [{"name": "Dubai"}]}),
    ],
)
def test_a_constraint_is_found_at_any_depth(make_guard, schema, valid, invalid):
    root_schema = {"properties": {"a": schema}, "$defs": {"a": TREE}}
    guard = make_guard(tools=[{"name": "go", "parameters": root_schema}])
    assert guard.check("go", {"a": valid})
    assert "SCRIPT_VIOLATION" in guard.check("go", {"a": invalid}).reason


def test_a_key_that_the_model_chose_is_not_signed(make_guard):
    guard = make_guard(tools=[{"name": "go", "parameters": {"additionalProperties": TEXT}}])
    assert "secret" not in json.dumps(call(guard, "go", {"secret": "Dubai"}).receipt)


def test_nested_unions_take_linear_time(make_guard):
    union_schema = {"anyOf": [{"properties": {"next": {"$ref": "#"}, "city": TEXT}}] * 2}
    value = {"city": "Dubai"}
    for _ in range(60):
        value = {"next": value}
    assert (
        "SCRIPT_VIOLATION"
        in make_guard(tools=[{"name": "go", "parameters": union_schema}]).check("go", value).reason
    )


@pytest.mark.parametrize(
    "part",
    [
        {"type": "integer", "x-mtg": BLOCK},
        {"not": TEXT},
        {"name": TEXT},
        {"properties": {"x-mtg": BLOCK}},
        {"x_mtg": BLOCK},
        {"x-mtg": {"script": "arabic"}},
        {"allOf": [TEXT, {"$ref": "other.json"}]},
    ],
)
def test_a_constraint_that_cannot_be_enforced_fails_closed(make_guard, part):
    schema = {"properties": {"city": part}}
    with pytest.raises(ConstraintError):
        make_guard(tools=[{"name": "go", "parameters": schema}])
    assert action(make_guard(), "go", {"city": "دبي"}, schemas=(schema,)) == "block"


class Stop(BaseModel):
    city: str = Field(json_schema_extra={"x-mtg": BLOCK})
    then: "Stop | None" = None


class Abroad(BaseModel):
    city: str


@dataclass
class Leg:
    city: Arabic


class Pair(NamedTuple):
    city: Arabic


class Aliased(BaseModel):
    city: Arabic = Field(alias="to")


class Row(TypedDict):
    city: NotRequired[Arabic]


@pytest.mark.parametrize(
    ("annotation", "valid", "invalid"),
    [
        (Arabic, "دبي", "Dubai"),
        ("Arabic", "دبي", "Dubai"),
        (Annotated[str, {"x-mtg": BLOCK}], "دبي", "Dubai"),
        (Annotated[str, Field(json_schema_extra={"x-mtg": BLOCK})], "دبي", "Dubai"),
        (Arabic | None, None, "Dubai"),
        (Arabic | Literal["all"], "all", "Dubai"),
        (Annotated[str | None, Constraint(script="ar")], None, "Dubai"),
        (list[Arabic], ["دبي"], ["دبي", "Dubai"]),
        (dict[str, Arabic], {"to": "دبي"}, {"to": "Dubai"}),
        (tuple[str, Arabic], ("a", "دبي"), ("a", "Dubai")),
        (Stop, Stop(city="دبي"), Stop(city="دبي", then=Stop(city="Dubai"))),
        (Stop | Abroad, Abroad(city="Oslo"), Stop(city="Dubai")),
        (Leg, Leg("دبي"), Leg("Dubai")),
        (Iterable[Arabic], ["دبي"], ["Dubai"]),
        (Pair, Pair("دبي"), Pair("Dubai")),
        (RootModel[list[Arabic]], ["دبي"], ["Dubai"]),
        (Aliased, {"to": "دبي"}, {"to": "Dubai"}),
        (Row, {}, {"city": "Dubai"}),
    ],
)
def test_an_annotation_declares_a_constraint(make_guard, annotation, valid, invalid):
    def go(place, other: "Unknown" = None):  # noqa: F821
        return "ran"

    go.__annotations__["place"] = annotation
    go = receipt_tool(guard=make_guard())(go)
    assert go(valid) == "ran"
    with pytest.raises(Blocked, match="SCRIPT_VIOLATION"):
        go(invalid)


def test_a_local_or_later_alias_and_unpacked_keywords_are_read(make_guard, monkeypatch):
    Local = Arabic

    @receipt_tool(guard=make_guard())
    def go(a: "Local" = "", b: "Later" = "", **more: Unpack[Row]): ...  # noqa: F821

    monkeypatch.setitem(globals(), "Later", Arabic)
    for name in ("a", "b", "city"):
        with pytest.raises(Blocked, match=f"`{name}` must be in Arabic"):
            go(**{name: "Dubai"})


@pytest.mark.parametrize(
    "annotation",
    [
        dict[Arabic, int],
        Iterator[Arabic],
        Annotated[str, Constraint],
        Annotated[str, {"x_mtg": BLOCK}],
    ],
)
def test_an_annotation_that_would_check_nothing_is_an_error(make_guard, annotation):
    def go(city: annotation): ...

    with pytest.raises(ConstraintError):
        receipt_tool(guard=make_guard())(go)


def test_an_unreadable_annotation_with_a_constraint_is_an_error_at_once(make_guard):
    def go(city: "Annotated[str, Unknown.Constraint(script='ar')]"): ...  # noqa: F821

    with pytest.raises(ConstraintError, match="undefined name Constraint"):
        receipt_tool(guard=make_guard())(go)


def test_enforced_refuses_every_attempt_and_advisory_none(make_guard):
    enforced, advisory = (
        make_guard(build_policy(BLOCK)),
        make_guard(build_policy(BLOCK | {"mode": "advisory"})),
    )
    assert [action(enforced, "go", {"city": "Dubai"}) for _ in range(3)] == ["block"] * 3
    attempt = call(advisory, "go", {"city": "Dubai"})
    assert (attempt.allowed, get_violation_codes(attempt.receipt)) == (True, ["SCRIPT_VIOLATION"])


def test_shadow_mode_records_the_violation(make_guard):
    attempt = call(make_guard(build_policy(BLOCK) | {"mode": "shadow"}), "go", {"city": "Dubai"})
    assert (attempt.decision.would, get_violation_codes(attempt.receipt)) == (
        "block",
        ["SCRIPT_VIOLATION"],
    )


class TestReconciled:
    POLICY = build_policy(BLOCK | {"mode": "reconciled"})

    def test_it_refuses_once_and_records_both_even_across_a_restart(self, make_guard):
        first, second, third = (
            call(make_guard(self.POLICY), "go", {"city": city}, run_id="r")
            for city in ("Dubai", "Dubayy", "Doha")
        )
        assert [entry.allowed for entry in (first, second, third)] == [False, True, False]
        assert (
            get_violation_codes(first.receipt)
            == get_violation_codes(second.receipt)
            == ["SCRIPT_VIOLATION"]
        )
        assert second.receipt["retry_of"] == first.receipt["receipt_id"]

    def test_repair_consumes_second_attempt(self, make_guard):
        guard = make_guard(self.POLICY)
        actions = [action(guard, "go", {"city": city}) for city in ("Dubai", "دبي", "Doha")]
        assert actions == ["block", "allow", "block"]

    def test_neither_a_dry_run_nor_another_run_counts_as_the_first(self, make_guard):
        guard = make_guard(self.POLICY)
        assert not guard.check("go", {"city": "Dubai"})
        assert action(guard, "go", {"city": "Dubai"}, run_id="other") == "block"
        assert action(guard, "go", {"city": "Dubai"}) == "block"
        assert guard.check("go", {"city": "Dubai"})

    def test_calls_of_one_turn_are_all_first_attempts(self, make_guard):
        guard = make_guard(self.POLICY)
        actions = [
            action(guard, "go", {"city": "Dubai"}, conversation=lambda t=turn: Conversation((), t))
            for turn in (1, 1, 2, 2, 2)
        ]
        assert actions == ["block", "block", "allow", "allow", "block"]

    def test_second_attempt_remains_valid_after_hold(self, make_guard):
        guard = make_guard(build_policy(BLOCK | {"mode": "reconciled"}, action="hold"))
        assert action(guard, "go", {"city": "Dubai"}) == "block"
        held = call(guard, "go", {"city": "Dubai"})
        guard.approvals.approve(held.decision.approval_id, by="ops")
        assert action(guard, "go", {"city": "Dubai"}) == "allow"


def test_contract_violation_is_recorded_and_result_returned(make_guard, cli):
    guard = make_guard()

    @receipt_tool(guard=guard)
    def go(city: Annotated[str, Constraint(post_call_contract=["no_surface_corruption"])]):
        return '{"city": "??????"}'

    assert go("الرياض") == '{"city": "??????"}'
    assert get_violation_codes(go.last_receipt, "verify") == ["SURFACE_CORRUPTION_POST_CALL"]
    assert [(stage["stage"], stage["ok"]) for stage in go.last_receipt["stages"]] == [
        ("constrain", True),
        ("verify", False),
    ]
    assert cli("verify-log", "--home", guard.home).status == 0


def test_the_whole_value_is_read_up_to_the_limit(make_guard):
    guard, long_text = make_guard(tools=FORMS[0]), "دبي " * (limits.CONSTRAINED_CHARS // 4 - 2)
    assert "SCRIPT_VIOLATION" in guard.check("go", {"city": f"{long_text} Dubai"}).reason
    assert "over 1,048,576" in guard.pipeline.preview(Call("go", {"city": long_text * 2})).detail
