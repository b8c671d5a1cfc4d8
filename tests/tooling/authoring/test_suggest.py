import math
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mizan import Guard
from mizan.cli.evidence import Archive
from mizan.policy import compile_policy
from mizan.policy.parser import parse
from mizan.tooling.authoring.check import get_policy_warnings
from mizan.tooling.authoring.suggest import suggest_policy
from tests.helpers import action, call


@pytest.fixture
def shadow_guard():
    return Guard({"mode": "shadow"}, sync=False)


@pytest.fixture
def create_draft(cli):
    def create_draft(*flags):
        assert cli("policy", "suggest", "--out", "draft.yaml", *flags).status == 0
        assert cli("policy", "check", "--strict", "draft.yaml").status == 0
        return Guard("draft.yaml", home="other", sync=False)

    return create_draft


def test_bounds_are_tight_and_values_are_not_disclosed(shadow_guard, create_draft):
    args = {"amount": 137.25, "to": "Sara Haddad", "order_id": 48213, "rows": [{"s@x.org": 1}]}
    for run in "abc":
        call(shadow_guard, "pay", args, run_id=run, user="u-17")
    call(shadow_guard, "pay", args | {"note": "her rent"}, run_id="a")
    guard, text = create_draft(), Path("draft.yaml").read_text()
    assert not [value for value in ("137", "Sara", "48213", "s@x", "u-17", "rent") if value in text]
    assert "would have refused 4 of them" in text
    assert guard.check("pay", args | {"amount": 200, "order_id": 999_999}).allowed
    for odd in ({"amount": 201}, {"amount": -1}, {"to": 5}, {"to": "x" * 51}, {"rows": [{}] * 3}):
        assert not guard.check("pay", args | odd).allowed
    assert not guard.check("delete").allowed
    assert [action(guard, args=args) for _ in range(6)] == ["allow"] * 5 + ["block"]


def test_values_are_listed_only_with_enum_option(shadow_guard, create_draft):
    for args in ({"cabin": "economy"}, {"cabin": "no"}, {}):
        call(shadow_guard, args=args)
    guard = create_draft("--enum", "cabin")
    assert all(guard.check("pay", args) for args in ({"cabin": "no"}, {"cabin": None}, {}))
    assert not guard.check("pay", {"cabin": "first"})


def test_model_generated_names_are_escaped(shadow_guard, create_draft):
    names = ["*", "get_?", "[a-z]", "a,b", " x", "", "true", "t\n  - {tool: rm}", "\x1b[2J", "بحث"]
    args = {"<<": 1, "a: b\n#": "x", "null": math.nan, "type": b"x", "k" * 2000: 1, "\u202e": 2}
    for name in names:
        call(shadow_guard, name, args)
    call(shadow_guard, "Read", {"x": 1}), call(shadow_guard, "read", {"x": "a"})
    guard = create_draft()
    assert all(line.isprintable() for line in Path("draft.yaml").read_text().split("\n"))
    assert all(guard.check(name, args) for name in names)
    assert guard.check("Read", {"x": 1})
    assert guard.check("read", {"x": "a"})
    assert not any(guard.check(name, args) for name in ("rm", "get_a", "a", "a_b", "xx", "x"))


def test_refused_calls_are_excluded(cli, create_draft):
    guard = Guard({"rules": [{"tool": "read", "action": "allow"}]})
    call(guard, "delete")
    assert "no stored call" in cli("policy", "suggest").err
    call(guard, "read")
    assert not create_draft().check("delete")
    assert "Left out: 1 call refused" in Path("draft.yaml").read_text()
    assert "File exists" in cli("policy", "suggest", "--out", "draft.yaml").err


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=80),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.integers(), inner, max_size=2)
    ),
    max_leaves=5,
)
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)
CALLS = st.tuples(
    st.sampled_from(["a", "A"]) | NAMES,
    st.dictionaries(st.sampled_from("xy") | NAMES, VALUES, max_size=3),
    st.sampled_from("rs"),
)


@settings(max_examples=60)
@given(st.lists(CALLS, min_size=1, max_size=8))
def test_draft_allows_every_source_call(calls):
    with TemporaryDirectory() as home:
        shadow_guard = Guard({"mode": "shadow"}, home=home, sync=False)
        for tool, args, run in calls:
            call(shadow_guard, tool, args, run_id=run)
        archive = Archive(home)
        text = suggest_policy(shadow_guard.receipts(), archive.encrypted_store.read_payload, ["x"])
        source = parse(text, "draft.yaml")
        assert get_policy_warnings(source, compile_policy(source)) == []
        guard = Guard(source.data, home=home, sync=False)
        assert {action(guard, tool, args, run_id=run) for tool, args, run in calls} == {"allow"}
