from pathlib import Path

import pytest

from mizan import Guard, PolicyError


def write_files(**texts):
    for name, text in texts.items():
        (path := Path(name.replace("__", "/") + ".yaml")).parent.mkdir(exist_ok=True)
        path.write_text(text)


def test_strictest_action_wins_across_files():
    write_files(
        mizan="include: base/company.yaml\nrules: [{tool: pay, action: allow}]",
        base__company="include: limits.yaml\nrules: [{tool: pay, when: args.n > vars.max, "
        "action: block}]",
        base__limits="vars: {max: 5}",
    )
    guard = Guard("mizan.yaml")
    assert guard.check("pay", {"n": 5})[:2] == ("allow", "rule-1")
    assert guard.check("pay", {"n": 6})[:2] == ("block", "base/company.yaml:rule-1")


@pytest.mark.parametrize(("main", "included"), [("allow", "hold"), ("hold", "allow")])
def test_strictest_default_wins(main, included):
    write_files(mizan=f"include: a.yaml\ndefault: {main}", a=f"default: {included}")
    assert Guard("mizan.yaml").check("pay").action == "hold"


def test_file_that_is_included_twice_is_merged_once():
    write_files(
        mizan="include: [a.yaml, b.yaml]",
        a="include: c.yaml",
        b="include: ./c.yaml",
        c="rules: [{id: c, tool: pay, action: allow}]",
    )
    assert len(Guard("mizan.yaml").policy.rules) == 1


@pytest.mark.parametrize(
    ("main", "included", "message"),
    [
        ("", "include: mizan.yaml", r"a\.yaml:1: include: .*cycle"),
        ("", "include: missing.yaml", r"a\.yaml:1: include: .*missing\.yaml"),
        ("", "\nrules:\n- {tool: t, acton: allow}", r"a\.yaml:3: rules\[0\]\.acton: unknown key"),
        ("", "\nrule: []", r"a\.yaml:2: rule: unknown key"),
        ("", "- a", r"a\.yaml.* must be a mapping"),
        ("", "mode: shadow", r"a\.yaml:1: mode: is shadow, but"),
        ("mode: shadow", "mode: enforce", r"a\.yaml:1: mode: is enforce, but"),
        ("", "include: ~nobody-here/x", "is not a valid path"),
        ("", "rules: {tool: t, action: allow}", "must be a list"),
        ("vars: {max: 1}", "vars: {max: true}", "has a different value"),
        ("vars: {max: 9}", "vars: {max: 5}", r"vars\.max: has a different value in .*mizan\.yaml"),
        (
            "rules: [{id: r, tool: t, action: allow}]",
            "rules: [{id: r, tool: u, action: allow}]",
            r"a\.yaml:1: rules\[0\]\.id: duplicate id 'r', first used by rules\[0\] of .*mizan",
        ),
    ],
)
def test_error_names_the_included_file(main, included, message):
    write_files(mizan=f"include: a.yaml\n{main}", a=included)
    with pytest.raises(PolicyError, match=message):
        Guard("mizan.yaml")


def test_digest_covers_included_files():
    write_files(mizan="include: a.yaml\ndefault: allow", a="default: allow")
    digest = Guard("mizan.yaml").policy.digest
    write_files(a="default: block")
    assert Guard("mizan.yaml").policy.digest != digest


def test_included_file_is_protected_from_tools():
    write_files(mizan="include: a.yaml\ndefault: allow", a="rules: []")
    decision = Guard("mizan.yaml").check("write_file", {"path": "a.yaml", "content": ""})
    assert decision.rule_id == "mizan.protected"


def test_roots_are_relative_to_the_file_that_has_them():
    write_files(
        mizan="include: team/a.yaml", team__a="rules: [{tool: read_file, action: allow, roots: .}]"
    )
    guard = Guard("mizan.yaml")
    assert guard.check("read_file", {"path": "team/notes.txt"}).allowed
    assert not guard.check("read_file", {"path": "notes.txt"}).allowed


def test_mapping_includes_from_the_working_directory():
    write_files(a="rules: [{tool: pay, action: allow}]")
    assert Guard({"include": ["a.yaml"]}).check("pay").allowed


def test_check_and_explain_name_the_included_file(cli):
    write_files(mizan="include: a.yaml", a="rules:\n- {tool: pay, when: args.n > 1, action: hold}")
    assert "a.yaml:2: rules[0]: no rule allows `pay`" in cli("policy", "check").out
    assert "a.yaml:rule-1 (a.yaml:2)" in cli("policy", "explain", "pay", "n=2").out


def test_included_default_does_not_override_the_implicit_block():
    write_files(mizan="include: a.yaml", a="default: allow")
    assert Guard("mizan.yaml").check("wire").action == "block"


def test_symlinked_file_includes_from_its_real_directory():
    write_files(
        mizan="include: company.yaml\ndefault: allow",
        base="rules: []",
        shared__company="include: base.yaml",
        shared__base="rules: [{tool: wire, action: block}]",
    )
    Path("company.yaml").symlink_to("shared/company.yaml")
    assert Guard("mizan.yaml").check("wire").action == "block"


def test_files_with_one_name_get_distinct_rule_ids():
    rules = "rules: [{tool: pay, action: allow}]"
    write_files(mizan="include: [a/team.yaml, b/team.yaml]", a__team=rules, b__team=rules)
    assert len({rule.id for rule in Guard("mizan.yaml").policy.rules}) == 2
