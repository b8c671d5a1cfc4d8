import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mizan import Guard, PolicyError
from mizan.policy import Source, compile_policy
from mizan.policy.parser import parse
from tests.helpers import record

POLICY_TEXT = """\
default: allow
rules:
  - id: limit
    tool: refund
    when: args.amount > 500
    action: block
    reason: المبلغ كبير 🙂
"""
DATA = parse(POLICY_TEXT, "p").data
RULE = "rules:\n  - tool: t\n    action: allow\n"


def load_guard(content, name="mizan.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Guard(name)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("\ufeff" + POLICY_TEXT, "p.yaml"),
        (POLICY_TEXT.replace("\n", "\r\n"), "p.yaml"),
        (POLICY_TEXT.replace("\n", "  \n\n"), "p.yaml"),
        (f"---\n# a comment\n{POLICY_TEXT}---\n", "p.yml"),
        (POLICY_TEXT.rstrip(), "p.yaml"),
        (json.dumps(DATA), "p.json"),
        ("\ufeff" + json.dumps(DATA, indent="\t", ensure_ascii=False), "p.JSON"),
        (json.dumps(DATA, separators=(",", ":")), "p.json"),
    ],
    ids=range(8),
)
def test_policy_is_independent_of_file_format(content, name):
    receipt = record(load_guard(content, name), "refund", {"amount": 900})
    assert receipt["decision"] == {"action": "blocked", "reason": "المبلغ كبير 🙂"}
    assert receipt["policy"] == record(Guard(DATA), "refund", {"amount": 900})["policy"]


def test_digest_depends_on_content():
    digests = {
        record(load_guard(text))["policy"]["digest"]
        for text in (POLICY_TEXT, POLICY_TEXT.replace("5", "6"))
    }
    assert len(digests) == 2


@pytest.mark.parametrize("word", ["no", "NO", "on", "yes", "0500", "12:30", "2027-01-02"])
def test_ambiguous_yaml_scalars_stay_strings(word):
    guard = load_guard(RULE + f"    args: {{x: {{enum: [{word}]}}}}\n")
    assert guard.check("t", {"x": word}).allowed


def test_choices_ignore_case_and_exponents_are_parsed():
    guard = load_guard(
        "rules:\n- {tool: t, action: Allow, args: {x: {maximum: 1e3}}}\nmode: ENFORCE"
    )
    assert [guard.check("t", {"x": x}).action for x in (1000, 1001)] == ["allow", "block"]


def test_anchors_and_merges():
    guard = load_guard("rules:\n- &a {tool: t, action: allow}\n- {<<: *a, tool: u}")
    assert guard.check("t").allowed
    assert guard.check("u").allowed


@pytest.mark.parametrize(
    ("content", "line", "expected"),
    [
        ("defualt: allow", 1, "Did you mean 'default'?"),
        ("default: deny", 1, "Did you mean 'block'?"),
        ("mode: shadwo", 1, "Did you mean 'shadow'?"),
        ("default: allow\n\ndefault: block", 3, "duplicate key 'default', first given on line 1"),
        (RULE + "    action: block", 4, "duplicate key 'action'"),
        (RULE + "    When: 'true'", 4, "Did you mean 'when'?"),
        (RULE + "    when:", 4, "is empty"),
        (RULE + "    when: arg.x > 1", 4, "Did you mean 'args'?"),
        (RULE + "    when: amount > 1", 4, "args.amount"),
        (RULE + "    when: args.x.startswith('a')", 4, "Did you mean 'startsWith'?"),
        (RULE + "    when: args.x >", 4, "not valid CEL"),
        (RULE + "    when: args.x > 1 and args.y > 1", 4, "not valid CEL"),
        (RULE + "    when: args.x > ٥٠٠", 4, "digits 0-9"),
        (RULE + "    when: size(tool)", 4, "must be true or false"),
        (RULE + "    when: size(tool) > 0.5 && arg.x", 4, "Did you mean 'args'?"),
        (RULE + "    when: tool > 1", 4, "not valid CEL"),
        (RULE + "    when: args.x.matches('(')", 4, "regular expression"),
        (RULE + "    when: !has(args.x)", 4, "must be quoted"),
        (RULE + "    when: ! has(args.x)", 4, "must be quoted"),
        (RULE + '    when: "A" in facts', 4, "must be quoted"),
        (RULE + "    args:\n      x:\n        maximun: 5", 6, "Did you mean 'maximum'?"),
        (RULE + "    args:\n      x: {items: {typ: string}}", 5, "Did you mean 'type'?"),
        (RULE + "    args:\n      x: {type: nubmer}", 5, "Did you mean 'number'?"),
        (RULE + "    args:\n      x: {format: emial}", 5, "Did you mean 'email'?"),
        (RULE + "    args:\n      x:\n        maximum: ٥٠٠", 6, "not a valid schema"),
        (RULE + "    args:\n      x: {type: string, maximum: 5}", 5, "would check nothing"),
        (RULE + "    args:\n      x: {pattern: '('}", 5, "not a valid schema"),
        (RULE + "    args:\n      x: {$ref: 'file:///nowhere.json'}", 5, "not a valid schema"),
        (RULE + "    args:\n      x: number", 5, "must be a JSON Schema"),
        (RULE + "    args: {type: object, properties: {}}", 4, "each argument's name"),
        ("rules:\n  - tool: t", 2, "missing required key 'action'"),
        ("rules:\n  tool: t", 1, "must be a list"),
        ("rules:\n  - tool: *\n    action: block", 2, "must be quoted"),
        ("rules:\n  - tool: a, b\n    action: block", 2, "as a list"),
        ("rules:\n  - tool: \u200fبحث\n    action: block", 2, "U+200F RIGHT-TO-LEFT MARK"),
        ("rules:\n- {id: a, tool: t, action: hold}\n- {id: a, tool: u, action: hold}", 3, "id 'a'"),
        (RULE + "    when: args.x\xa0> 1", 4, "NO-BREAK SPACE"),
        ("default:\xa0allow\nmode: shadow", 2, "NO-BREAK SPACE"),
        ("rules:\n\t- tool: t", 2, "not tabs"),
        ("default: allow\n---\ndefault: block", 3, "second YAML document"),
        ("# nothing\n", 1, "empty"),
        ("- a", 1, "must be a mapping, got a list"),
        (RULE + "    when: {amount: 5}", 4, "CEL expression, such as args.amount > 500, got a map"),
        (RULE + "    roots: {a: b}", 4, "must be a string or a list of strings, got a mapping"),
        ("rules:\n  - tool: t\n   action: allow", 3, "Check the indentation"),
        ("default: true", 1, "default: must be one of allow, hold, block; got a boolean"),
        (RULE + "    id: 7", 4, "rules[0].id: must be a string, got a number"),
        (RULE + "    approvers: -1", 4, "approvers: must be an integer of at least 1, got -1"),
        (RULE + "    approvers: '2'", 4, "got '2'. Use digits 0-9, without quotes"),
        (RULE + "    expires: 6000w", 4, "up to 100 years), got '6000w'"),
        (RULE + "    read_only: yes", 4, "read_only: must be true or false, got 'yes'"),
        (RULE + "    id: a\n    limit: {max: 5}", 5, "or `sum` and `max`; got `max`"),
        ("rules: " + "[" * 100_000, 1, "nest"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_mistake_names_its_file_line_and_fix(content, line, expected):
    with pytest.raises(PolicyError) as raised:
        load_guard(content)
    assert f"mizan.yaml:{line}: " in str(raised.value)
    assert expected in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("text", ['{\n"mode": "shadow",\n"mode": "enforce"}', '{\n"rules": [\n,]}'])
def test_json_errors_include_line_number(text):
    with pytest.raises(PolicyError, match=r"p\.json:3: "):
        load_guard(text, "p.json")


def test_error_in_dict_policy_includes_field_path():
    with pytest.raises(PolicyError, match=r"rules\[0\]\.action: .* Did you mean 'allow'"):
        Guard({"rules": [{"tool": "t", "action": "alow"}]})


def test_non_utf8_file_is_rejected():
    with pytest.raises(PolicyError, match="not UTF-8"):
        load_guard(POLICY_TEXT.encode("utf-16"))


def test_alias_expansion_is_limited():
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    with pytest.raises(PolicyError, match="more than 1,000,000 values"):
        load_guard("\n".join(["a0: &a0 x", *levels]))


KEYS = "rules tool when args action id default type maximum items properties anyOf format $ref"
WORDS = st.sampled_from([*KEYS.split(), "allow", "true", "number"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(st.sampled_from(["tool", "when", "args", "id", "reason"]), JSON_VALUES)
def test_arbitrary_value_compiles_or_raises_policy_error(key, value):
    rule = {"tool": "t", "action": "block", key: {"x": value} if key == "args" else value}
    try:
        compile_policy(Source({"rules": [rule]}))
    except PolicyError as error:
        assert str(error).startswith("policy: ")
    else:
        assert Guard({"rules": [rule]}).check("t", {"x": 1}).action == "block"


class TestDiscovery:
    @pytest.fixture
    def nested_cwd(self, tmp_path, monkeypatch):
        (tmp_path / "a" / "b").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / "a" / "b")

    @pytest.mark.parametrize("name", ["mizan.yaml", "mizan.yml", "mizan.json"])
    def test_the_nearest_policy_and_its_home(self, tmp_path, nested_cwd, name):
        (tmp_path / "mizan.yaml").write_text("default: allow")
        (tmp_path / "a" / name).write_text('{"default": "hold"}')
        guard = Guard()
        assert guard.check("t").action == "hold"
        assert guard.home == tmp_path / "a" / ".mizan"

    def test_the_nearest_home_without_a_policy(self, tmp_path, nested_cwd):
        assert Guard().home == Path.cwd() / ".mizan"
        (tmp_path / ".mizan").mkdir()
        assert Guard().home == tmp_path / ".mizan"

    def test_environment_overrides_discovery(self, tmp_path, monkeypatch):
        Path("mizan.yaml").write_text("default: allow")
        Path("other.yaml").write_text("default: hold")
        monkeypatch.setenv("MIZAN_POLICY", "other.yaml")
        monkeypatch.setenv("MIZAN_HOME", "elsewhere")
        assert Guard().check("t").action == "hold"
        assert Guard().home == tmp_path / "elsewhere"
        assert Guard("mizan.yaml", home="here").home == tmp_path / "here"

    def test_a_named_policy_must_exist(self, monkeypatch):
        monkeypatch.setenv("MIZAN_POLICY", "gone.yaml")
        with pytest.raises(PolicyError, match=r"gone\.yaml: No such file"):
            Guard()

    def test_two_policies_in_one_directory_are_rejected(self):
        Path("mizan.yaml").write_text("default: allow")
        Path("mizan.yml").write_text("default: block")
        with pytest.raises(PolicyError, match="keep one"):
            Guard()

    def test_another_users_files_are_not_used(self, tmp_path, nested_cwd, monkeypatch):
        policy, home = tmp_path / "mizan.yaml", tmp_path / ".mizan"
        policy.write_text("default: hold")
        home.mkdir()
        if os.geteuid() == 0:
            for path in (policy, home):
                os.chown(path, 12345, 12345)
        else:
            monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(PolicyError, match="belongs to another user"):
            Guard()
        tmp_path.chmod(0o1777)
        assert Guard().check("t").action == "allow"
        assert Guard().home == Path.cwd() / ".mizan"
