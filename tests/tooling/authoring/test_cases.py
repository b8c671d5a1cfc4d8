from pathlib import Path

import pytest

POLICY = """
mode: shadow
rules:
  - {id: verify, tool: verify, action: allow, grants: {Verified: result.ok}}
  - {id: pay, tool: pay, action: allow, requires: Verified, once: order}
  - {id: ping, tool: ping, action: allow, limit: {calls: 1, per: user, window: 1h}}
  - {id: wire, tool: wire, action: hold, approvers: 2, expires: 1h}
"""
PASSING = """
cases:
  - {tool: other, expect: block, rule: default}
  - {tool: pay, args: {order: 1}, facts: [Verified], expect: allow, rule: pay}
  - name: facts and once, with nothing left from the case before
    steps:
      - {tool: verify, result: {ok: false}}
      - {tool: pay, args: {order: 1}, expect: block, reason: lacks `Verified`}
      - {tool: verify, result: {ok: true}}
      - {tool: pay, args: {order: 1}, run: another, expect: block}
      - {tool: pay, args: {order: 1}, outcome: error}
      - {tool: pay, args: {order: 1}, expect: hold}
  - user: 17
    steps:
      - {tool: ping}
      - {tool: ping, expect: block}
      - {tool: ping, user: سارة}
      - wait: 61m
      - {tool: ping}
  - steps:
      - {tool: wire, expect: hold}
      - approve: ann
      - {tool: wire, expect: hold}
      - approve: bob
      - {tool: wire, expect: allow}
      - {tool: wire, expect: hold}
      - reject: ann
      - {tool: wire, expect: block, reason: rejected}
"""


@pytest.fixture
def run_cases(cli, write_file):
    write_file(POLICY)

    def run_cases(cases):
        write_file(cases, "mizan.test.yaml")
        return cli("policy", "test")

    return run_cases


def test_passing_cases_touch_no_store(run_cases, monkeypatch):
    monkeypatch.setenv("MIZAN_STORE", "real.db")
    monkeypatch.setenv("MIZAN_HOME", "real")
    result = run_cases(PASSING)
    assert result.status == 0
    assert result.out.endswith("as if it were enforced.\n5 cases: 5 passed, 0 failed.\n")
    assert {path.name for path in Path().iterdir()} == {"mizan.yaml", "mizan.test.yaml"}


def test_files_can_be_named_in_any_order(cli, write_file):
    policy = write_file(POLICY, "a.yaml")
    cases = write_file([{"tool": "wire", "expect": "hold"}], "b.json")
    assert "there are no cases" in cli("policy", "test", policy).err
    for arguments in ([policy, cases], [cases, policy], [cases, "--policy", policy]):
        assert "1 passed" in cli("policy", "test", *arguments).out


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("{name: n, tool: wire, expect: allow}", "n: expected allow, got hold by `wire`"),
        ("{tool: wire, expect: hold, rule: pay}", "expected hold by `pay`"),
        ("{tool: wire, expect: hold, reason: nope}", "expected a reason with 'nope'"),
        ("steps: [{tool: wire}]", "expected allow"),
        ("steps: [{tool: verify}, approve: a]", "nothing to decide"),
        ("steps: [{tool: wire, expect: hold}, wait: 2h, approve: a]", "already expired"),
    ],
)
def test_failing_case_is_reported(run_cases, case, expected):
    result = run_cases(f"cases:\n  - {{tool: verify, expect: allow}}\n  - {case}\n")
    assert result.status == 1
    assert "FAILED mizan.test.yaml:3: " in result.out
    assert expected in result.out
    assert "1 passed, 1 failed" in result.out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ":1: it is empty"),
        ("cases: []", ":1: cases: there are no cases"),
        ("cases:\n- {tool: a, expct: allow}", ":2: cases[0].expct: unknown key"),
        ("cases:\n- {tool: a}", "missing required key 'expect'"),
        ("cases:\n- {expect: allow}", "missing required key 'tool'"),
        ("cases:\n- {tool: a, expect: deny}", "Did you mean 'block'?"),
        ("cases:\n- {tool: a, expect: block, args: [1]}", "must map"),
        ('cases:\n- {tool: "a\\u200b", expect: block}', "U+200B"),
        ("cases:\n- {expect: block, steps: [{tool: a}]}", "belongs on one of the steps"),
        ("cases:\n- steps: [wait: 1h]", "tests nothing"),
        ("cases:\n- steps: [wait: 5]", "must be a duration"),
        ("cases:\n- steps: [{tool: a, approve: b}]", "a step of its own"),
    ],
)
def test_invalid_case_file_is_reported(run_cases, text, expected):
    result = run_cases(text)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert expected in result.err
