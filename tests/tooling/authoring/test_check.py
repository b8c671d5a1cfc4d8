import random
import time
from fnmatch import fnmatchcase
from itertools import product

import pytest

from mizan.policy import Source, compile_policy
from mizan.policy.conditions import Condition
from mizan.tooling.authoring.check import get_policy_warnings
from mizan.tooling.authoring.patterns import Patterns
from mizan.tooling.authoring.probing import is_always_false

VALID_POLICY = """
rules:
  - {tool: [lookup_order, "search_*"], action: allow}
  - {tool: verify_customer, action: allow, grants: {CustomerVerified: result.verified}}
  - {id: refunds, tool: refund, action: allow, requires: CustomerVerified, once: [order_id]}
  - {tool: refund, when: args.amount > 500, action: hold}
  - {tool: send_email, action: allow}
  - {tool: fetch_page, action: allow, grants: {ReadUntrusted: "true"}}
  - {tool: "send_*", when: '"ReadUntrusted" in facts', action: hold}
  - {tool: wire, action: hold}
  - {tool: wire, when: args.amount > 5000, action: hold, approvers: 2}
  - {tool: search_secrets, action: block}
axioms:
  - ScanPassed & BoardApproved => MayDeploy
approvable: [BoardApproved]
"""


def build_rule(action="allow", tool="pay", **keys):
    return {"tool": tool, "action": action, **keys}


def get_warnings(*rules, **policy):
    source = Source({"rules": list(rules), **policy})
    return get_policy_warnings(source, compile_policy(source))


def test_valid_policies_pass(cli, write_file):
    cli("init")
    assert cli("policy", "check", "--strict") == (0, "mizan.yaml: 3 rules, 0 warnings.\n", "")
    assert cli("policy", "check", "--strict", write_file(VALID_POLICY, "other.yaml")).status == 0


def test_exit_statuses_and_locations(cli, write_file):
    assert "no policy was found" in cli("policy", "check").err
    write_file("rules:\n  - tool: pay\n    action: allow\n    requires: SignedIn\nmode: shadow\n")
    result = cli("policy", "check")
    first, second, _ = result.out.splitlines()
    assert result.status == 0
    assert first.startswith("warning: mizan.yaml:4: ")
    assert "guard.run(facts=)" in first
    assert second.startswith("warning: mizan.yaml:5: mode: shadow")
    assert cli("policy", "check", "--strict").status == 1
    assert "1 warning." in cli("policy", "check", "--fact", "SignedIn").out
    broken = cli("policy", "check", "--policy", write_file("rules:\n  - tol: x\n", "bad.yaml"))
    assert (broken.status, broken.err.count("\n")) == (1, 1)
    assert "bad.yaml:2:" in broken.err


@pytest.mark.parametrize(
    ("when", "is_never_true"),
    [
        ("false", True),
        ("1 > 2", True),
        ("args.x > 500 && args.x < 100", True),
        ("args.to.endsWith('a') && args.x >= 5 && 5 > args.x", True),
        ("args.c == 'a' && args.c == 'b'", True),
        ("user in ['a', 'b'] && user == 'c'", True),
        ("tool == 'refund'", True),
        ("has(args.x) && !has(args.x)", True),
        ("'A' in facts && !('A' in facts)", True),
        ("args.x > 1 && args.x < 2", False),
        ("args.x < -1e3", False),
        ("args.x > 0x100", False),
        ("args.x % 7 == 5 && args.x > 1", False),
        ("args.c > 'a' && args.c < 'b'", False),
        ("args.flag == true", False),
        ("has(args.x) && args.x.size() > 9", False),
        ("'x' in args", False),
        ("user == null", False),
        ("user.startsWith('a')", False),
        ("tool == 'pay'", False),
        ("facts.size() > 3", False),
    ],
)
def test_conditions_that_are_always_false(when, is_never_true):
    assert (
        any("always false" in line for line in get_warnings(build_rule(when=when))) == is_never_true
    )


def test_always_false_agrees_with_exhaustive_evaluation():
    rng, verdicts = random.Random(3), []
    values = [n / 2 for n in range(-6, 7)]

    def build_formula(depth):
        if not depth:
            op = rng.choice(["<", "<=", "==", "!=", ">", ">="])
            return f"args.{rng.choice('xy')} {op} {rng.randint(-2, 2)}"
        op = rng.choice(["&&", "&&", "||"])
        negation = rng.choice(["", "", "!"])
        return f"{negation}({build_formula(depth - 1)} {op} {build_formula(depth - 1)})"

    for _ in range(150):
        condition = Condition(build_formula(2), {})
        is_satisfiable = any(
            condition.evaluate({"x": x, "y": y}, {}) for x, y in product(values, values)
        )
        verdicts.append(is_always_false(condition, ["pay"]))
        assert verdicts[-1] != is_satisfiable, condition.text
    assert 5 < sum(verdicts) < 145


def test_pattern_coverage_and_overlap_are_conservative():
    names = ["".join(chars) for n in range(5) for chars in product("ab", repeat=n)]
    patterns = [
        "".join(p) for n in (1, 2, 3) for p in product(["a", "b", "*", "?", "[a]"], repeat=n)
    ]
    matched = {p: {name for name in names if fnmatchcase(name, p)} for p in patterns}
    covered = disjoint = 0
    for one in patterns:
        index = Patterns([one])
        for other in patterns:
            if index.find_covering(other):
                covered += 1
                assert matched[other] <= matched[one], (one, other)
            if not index.may_overlap(other):
                disjoint += 1
                assert not matched[other] & matched[one], (one, other)
    assert min(covered, disjoint) > 1000


GRANTS = build_rule(tool="verify", grants={"Verified": True})


@pytest.mark.parametrize(
    ("rules", "policy", "expected"),
    [
        ([build_rule(), build_rule("block", "P*", id="no")], {}, "always blocked by `no`"),
        ([build_rule("hold", "pay_*"), build_rule("block", "p*", when=True)], {}, "never holds"),
        ([build_rule(tool=["pay", "ask"]), build_rule("block")], {}, None),
        ([build_rule(), build_rule("block", when="args.x > 1")], {}, None),
        ([build_rule("block", args={"x": {"maximum": 1}})], {}, "does not narrow a block"),
        ([build_rule("hold", when="args.x > 1")], {}, "no rule allows `pay`"),
        (
            [build_rule("hold", when="args.x > 1"), build_rule(tool="Pay")],
            {},
            "no rule allows `pay`",
        ),
        ([build_rule("hold", when="args.x > 1")], {"default": "allow"}, None),
        ([GRANTS], {}, "nothing reads the fact `Verified`"),
        ([GRANTS, build_rule(when="facts.size() > 0")], {}, None),
        ([GRANTS, build_rule(requires="Verified | Verifed")], {}, "Did you mean 'Verified'?"),
        ([GRANTS, build_rule(requires="May")], {"axioms": "Verified & Paid => May"}, "fact `Paid`"),
        ([GRANTS, build_rule(requires="May")], {"axioms": "Verified | Paid => May"}, None),
        (
            [GRANTS, build_rule(when="'May' in facts")],
            {"axioms": "Verified => May"},
            "axioms derive",
        ),
        ([GRANTS, build_rule(requires="~Verified")], {}, "can never be proved"),
        ([GRANTS, build_rule(requires="~Risky")], {"axioms": "Verified => ~Risky"}, None),
        ([build_rule(requires="Board")], {"approvable": "Board"}, None),
        ([build_rule()], {"approvable": "Board"}, "nobody is asked"),
    ],
)
def test_expected_warning_is_reported(rules, policy, expected):
    lines = get_warnings(*rules, **policy)
    assert len(lines) == (expected is not None), lines
    assert all(expected in line for line in lines)


def test_check_time_is_linear_in_rule_count():
    def measure_seconds(count):
        rules = []
        for n in range(count // 4):
            rules += [
                build_rule(tool=f"get_{n}", grants={f"Granted{n}": True}),
                build_rule(tool=f"put_{n}_*", requires=f"Wanted{n}"),
                build_rule("block", f"*_{n}_drop"),
                build_rule("hold", f"ask_{n}_*", when="args.x > 1"),
            ]
        source = Source({"rules": rules})
        policy, start = compile_policy(source), time.process_time()
        assert len(get_policy_warnings(source, policy)) == count // 4 * 3
        return time.process_time() - start

    assert measure_seconds(10_000) < 20 * measure_seconds(1000)


def test_check_and_explain_accept_a_condition_on_trust(cli, tmp_path):
    rule = "{tool: pay, when: trust < 0.5, action: block}"
    (tmp_path / "mizan.yaml").write_text(f"default: allow\nrules: [{rule}]")
    assert cli("policy", "check", "--strict").status == 0
    assert "`trust < 0.5` is true" in cli("policy", "explain", "pay").out
