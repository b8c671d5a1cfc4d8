"""`context`, `now` and `limits` in the policy commands."""

from datetime import datetime
from pathlib import Path

import pytest

from mizan import Call, Guard

POLICY = """
vars: {closing_hour: 17}
limits: [{id: cap, calls: 1, per: context.tenant}]
rules:
  - {tool: pay, action: allow, when: "now.getHours('Asia/Riyadh') < vars.closing_hour"}
"""


@pytest.fixture(autouse=True)
def write_policy(scratch):
    Path("mizan.yaml").write_text(POLICY)


def test_check_accepts_the_variables(cli):
    assert cli("policy", "check", "--strict").status == 0


def test_check_warns_of_a_limit_that_allows_every_tool(cli):
    Path("mizan.yaml").write_text("rules: [{id: a, tool: '*', action: allow, limit: {calls: 9}}]")
    assert "allows every tool" in cli("policy", "check").out


@pytest.mark.parametrize(("time", "action"), [("16:59", "allow"), ("17:00", "block")])
def test_explain_takes_a_context_and_a_time(cli, time, action):
    options = "--context", "tenant=a", "--at", f"2027-01-10T{time}+03:00"
    output = " ".join(cli("policy", "explain", "pay", *options).out.split())
    assert f"Decision {action}" in output.replace(":", "")
    assert "counted cap" in output or action == "block"


def test_cases_take_a_context_and_a_time(cli):
    Path("mizan.test.yaml").write_text("""
- context: {tenant: a}
  at: 2027-01-10T16:00+03:00
  steps:
    - {tool: pay, expect: allow}
    - {tool: pay, expect: block, rule: cap}
    - {tool: pay, context: {tenant: b}, expect: allow}
    - wait: 1h
    - {tool: pay, context: {tenant: c}, expect: block, rule: default}
    - {tool: pay, context: {tenant: c}, at: 2027-01-11T09:00+03:00, expect: allow}
""")
    assert cli("policy", "test").status == 0


def test_time_without_an_offset_is_rejected(cli):
    result = cli("policy", "explain", "pay", "--at", "2027-01-10T16:00")
    assert result.status != 0 and "with an offset" in result.err


def test_replay_uses_the_recorded_context_and_time(cli):
    for tenant, time in (("a", "16:00"), ("b", "16:00"), ("b", "16:30"), ("c", "18:00")):
        clock = datetime.fromisoformat(f"2027-01-10T{time}+03:00").timestamp
        Guard(clock=clock).begin(Call("pay", {}, context={"tenant": tenant})).finish()
    Path("later.yaml").write_text(POLICY.replace("17", "19"))
    output = cli("policy", "replay", "later.yaml").out
    assert "4 calls replayed, 1 changed; 1 block -> allow" in output
