"""Hand-edited files give the same result as clean ones, or an error that names the cause."""

import json
from pathlib import Path

import pytest

from mizan import Guard
from mizan.core.errors import PolicyError
from mizan.servers.gateway.config import parse_client_servers, read_config
from tests import samples
from tests.helpers import record


@pytest.mark.parametrize("name", samples.COMMANDS)
def test_bom_and_line_endings_are_ignored_and_other_encodings_are_reported(cli, name):
    text = samples.write_valid_samples(cli)[name]
    expected = samples.run_sample_command(cli, name, text.encode(), "plain")
    assert expected[0] in (0, 5)
    variants = {
        "marked": "\ufeff" + text.replace("\n", "\r\n"),
        "padded": "\n" + text.replace("\n", " \t\n") + "\n\n",
        "unended": text.rstrip(),
    }
    for directory, saved in variants.items():
        assert samples.run_sample_command(cli, name, saved.encode(), directory) == expected
    for encoding in ("utf-16", "cp1256"):
        if (data := text.encode(encoding, "replace")) != text.encode():
            assert "UTF-8" in samples.run_sample_command(cli, name, data, encoding)[1]


def test_concatenated_files_may_each_have_a_bom(cli):
    text = samples.serialize_sample("chat.jsonl", samples.CHAT)
    joined = "".join(f"\ufeff{line}" for line in text.splitlines(keepends=True))
    clean, saved = (
        samples.run_sample_command(cli, "chat.jsonl", variant.encode())
        for variant in (text, joined)
    )
    assert saved == clean
    assert 'tampered identifier: "RF20932"' in saved[1]


@pytest.mark.parametrize("name", ["claims.json", "calls.jsonl"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"tool": "a",}', "comma"),
        ('// mine\n{"tool": "a"}', "no comments"),
        ('```json\n{"tool": "a"}\n```', "Markdown fence"),
        ("{\u201ctool\u201d: 1}", "straight double quotes"),
        ("{'tool': 'a'}", "straight double quotes"),
        ('{"tool":\xa0"a"}', "NO-BREAK SPACE"),
        ('{"result": ٥}', "digits 0-9"),
        ('{"result": True}', "true, false and null"),
        ('{"tool": "a", "tool": "b"}', "same key twice"),
    ],
)
def test_invalid_json_error_names_the_cause(cli, name, text, cause):
    status, output = samples.run_sample_command(cli, name, text.encode())
    assert (status, cause in output) == (1, True), output


def load_guard(rule):
    Path("mizan.yaml").write_text(f"default: allow\nrules:\n  - {rule}\n", encoding="utf-8")
    return Guard()


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("{tool: \u201cdrop\u201d, action: block}", "curly quote"),
        ("{tool: «drop», action: block}", "curly quote"),
        ("{tool: drop\u2013all, action: block}", r"'drop\\u2013all' does not look like"),
        ("{tool: \uff44rop, action: block}", "does not look like"),
        ("{tool: drop; purge, action: block}", "does not look like"),
        ("action: block\n    tool:\n      -drop\n      -purge", "as a list"),
        ("action: block\n    tool: |\n      drop\n      purge", "as a list"),
        ("{tool: a, action: block, when: args.x == 'جدة\u200f'}", "RIGHT-TO-LEFT MARK"),
        ("{tool: a, action: block, when: \"args.x == 'a\xa0b'\"}", "NO-BREAK SPACE"),
        ("{tool: a, action: allow, kinds: {script\u200e: shell}}", "LEFT-TO-RIGHT MARK"),
        ("{tool: a, action: allow, kinds: {\u2018script\u2019: shell}}", "curly quote"),
        ("{tool: a, action: allow, args: {x: {not: {enum: [جدة، مكة]}}}}", "Arabic comma"),
        ("{tool: a, action: allow, args: {x: {not: {const: ٩}}}}", "digits 0-9"),
        ("{tool: a, action: allow, args: {x: {type: boolean, const: no}}}", "true and false"),
        ("{tool: a, action: allow, read_only: on}", "true or false"),
    ],
)
def test_a_rule_that_would_never_match_does_not_load(rule, cause):
    with pytest.raises(PolicyError, match=rf"mizan\.yaml:\d: .*{cause}"):
        load_guard(rule)


@pytest.mark.parametrize(
    ("rule", "tool", "value"),
    [
        ("{tool: DROP\xa0, action: Block}", "drop", ""),
        ("{tool: 'a;b', action: block}", "a;b", ""),
        ("{tool: حذف, action: block, reason: «لا»\u200f}", "حذف", ""),
        ("{tool: a, action: block, when: \"args.x == 'a\\u200f'\"}", "a", "a\u200f"),
        ("{tool: a, action: allow, args: {x: {not: {enum: [no\xa0, on]}}}}", "a", "no"),
        ("{tool: a, action: allow, args: {x: {not: {const: '٩'}}}}", "a", "٩"),
    ],
)
def test_unambiguous_rule_loads_and_matches(rule, tool, value):
    decision = load_guard(rule).check(tool, {"x": value})
    assert (decision.action, decision.rule_id) == ("block", "rule-1")


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ("enum:\n        - الرياض، السعودية", "الرياض، السعودية"),
        ("{type: string, enum: [١٤٤٦, ١٤٤٧]}", "١٤٤٦"),
        ("{enum: [«الأهلي», \u2018Amman]}", "«الأهلي»"),
        ('{enum: ["10\u202f000", "\u06dd١"]}', "10\u202f000"),
        ("{pattern: '^[^\u200f]*$', examples: [\u201cx\u201d]}", "x"),
    ],
)
def test_valid_unicode_loads_and_rule_id_is_unchanged(schema, value):
    rule = "- id: refunds\u200f\n  tool: [a, حو\u0651\u064eل]\n  action: allow\n  args:\n    x:\n"
    Path("own.yaml").write_text(f"rules:\n{rule}      {schema}", encoding="utf-8")
    decision = Guard("own.yaml").check("a", {"x": value})
    assert (decision.action, decision.rule_id) == ("allow", "refunds\u200f")


def test_a_server_gets_its_arguments_as_they_were_written():
    Path("gateway.yaml").write_text(samples.GATEWAY, encoding="utf-8")
    server = read_config(Path("gateway.yaml")).server
    assert " ".join(server.argv) == "python server.py --python 3.10 --debug true --port 8080"
    assert server.env == {"DEBUG": "false", "NAME": "أحمد", "EMPTY": ""}
    config = json.loads('{"servers": {"a": {"command": "x", "env": {"DEBUG": true}}}}')
    assert parse_client_servers(config, "mcp.json")["a"].env == {"DEBUG": "true"}


@pytest.mark.parametrize("ending", ["\n", "\r", " "])
def test_environment_variable_may_end_in_whitespace(cli, monkeypatch, ending):
    Path("rules.yaml").write_text("default: allow")
    record(Guard("rules.yaml", home="kept"))
    variables = {
        "MIZAN_POLICY": "rules.yaml",
        "MIZAN_HOME": "kept",
        "MIZAN_STORE": "kept/receipts.db",
        "MIZAN_DATA_KEY": json.loads(Path("kept/data-key.json").read_text())["versions"][0].upper(),
        "MIZAN_SIGNING_KEY": Path("kept/signing-key.json").read_text(),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value + ending)
    record(Guard())
    assert cli("verify-log").out.startswith("2 receipts: the chain is whole")


@pytest.mark.parametrize(("signed", "supplied"), [("words", "words\n"), ("words\n", "words")])
def test_a_secret_that_differs_by_a_line_break_is_named_and_signs_nothing(
    cli, monkeypatch, signed, supplied
):
    record(Guard(secret=signed), run_id="r1")
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", supplied)
    for arguments in (["verify-log"], ["checkpoint"], ["erase", "--run", "r1", "--yes"]):
        result = cli(*arguments)
        assert (result.status != 0, "line break" in result.err) == (True, True), result
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", signed)
    assert cli("verify-log").out.startswith("1 receipt: the chain is whole")
