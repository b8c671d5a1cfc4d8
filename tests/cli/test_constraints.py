import json

import pytest

SCHEMA = {"properties": {"city": {"type": "string", "x-mtg": {"script": "ar"}}}}
TOOL = {"type": "function", "function": {"name": "go", "parameters": SCHEMA}}


def build_row(model, dialect, city):
    calls = [
        [{"function": "go", "arguments": {"city": value, "unit": "c"}}] for value in ("دبي", city)
    ]
    return {
        "model": model,
        "dialect": dialect,
        "expected_calls": calls[0],
        "actual_calls": calls[1],
    }


@pytest.fixture
def write_file(tmp_path):
    def write_rows(name, *rows, text=None):
        lines = text or "\n".join(json.dumps(record, ensure_ascii=False) for record in rows)
        (path := tmp_path / name).write_text(lines, encoding="utf-8", newline="")
        return path

    return write_rows


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(SCHEMA),
        "\ufeff" + json.dumps([TOOL]) + "\r\n",
        f"<tools>\n{json.dumps(TOOL)}\n</tools>",
    ],
)
def test_check_schema_lists_and_strips_constraints(cli, write_file, text):
    path = write_file("tools.json", text=text)
    result = cli("check-schema", path)
    assert result.status == 0
    assert "city: script=ar mode=enforced" in result.out
    stripped = json.dumps(json.loads(cli("check-schema", path, "--strip").out))
    assert '"city": {"type": "string"}' in stripped


def test_check_schema_reports_path_of_invalid_value(cli, write_file):
    result = cli(
        "check-schema", write_file("t.json", text=json.dumps(TOOL).replace('"ar"', '"arb"'))
    )
    assert result.status == 1
    assert "go.city.x-mtg.script: error: 'arb' is not known. Did you mean 'ar'?" in result.out


def test_ineffective_key_fails_only_with_strict(cli, write_file):
    path = write_file("t.json", {"x-mtg": {"dialect_enforcement": "strict"}})
    assert [cli("check-schema", path, *flag).status for flag in ((), ["--strict"])] == [0, 1]


@pytest.mark.parametrize("text", [" ", "{", "[1]", '{"a": 1, "a": 2}', "[" * 100_000])
def test_check_schema_rejects_invalid_tool_definition(cli, write_file, text):
    result = cli("check-schema", write_file("t.json", text=text))
    assert (result.status, result.err[:7]) == (1, "mizan: ")


def test_eval_gives_rates_by_model_and_dialect(cli, write_file):
    path = write_file(
        "calls.jsonl",
        build_row("a", "gulf", "Dubai"),
        build_row("a", "egy", "دبي"),
        build_row("b", "Gulf", "دبي"),
    )
    data = json.loads(cli("eval", path, "--json").out)
    assert {name: tally["rate"] for name, tally in data["by_model"].items()} == {"a": 0.5, "b": 0}
    assert {name: tally["rate"] for name, tally in data["by_dialect"].items()} == {
        "gulf": 0.5,
        "egy": 0,
    }
    assert "33.3%" in cli("eval", path).out


def test_eval_takes_constraints_from_tools_or_a_policy(cli, write_file):
    tool_call = {"function": {"name": "go", "arguments": '{"city": "Dubai"}'}}
    path = write_file(
        "calls.jsonl", {"tool_calls": [tool_call]}, {"tool": "go", "args": {"city": "دبي"}}
    )
    policy = {"rules": [{"tool": "go", "action": "allow", "args": SCHEMA["properties"]}]}
    for option in (
        ("--tools", write_file("t.json", TOOL)),
        ("--policy", write_file("p.json", policy)),
    ):
        assert json.loads(cli("eval", path, *option, "--json").out)["total"]["refused"] == 1
    assert "Give --tools" in cli("eval", path).err


def test_eval_reports_invalid_line_number(cli, write_file):
    result = cli("eval", write_file("calls.jsonl", build_row("a", "gulf", "دبي"), {"model": "a"}))
    assert result.status == 1
    assert "calls.jsonl:2: needs a call" in result.err
