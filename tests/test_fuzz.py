"""Damaged input gives a result or Mizan's own error: no other exception, and no false "valid"."""

import json
import random
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from mizan import Guard, constrain
from mizan.core import sse
from mizan.core.errors import MizanError
from mizan.mcpscan import scan_tool
from mizan.policy.arguments import BadArgument
from mizan.policy.conditions import Condition
from mizan.policy.parser import parse
from mizan.servers.gateway import messages
from mizan.servers.gateway.config import parse_client_servers, read_config
from tests import samples
from tests.tooling.transcripts.transcripts import Hermes

ROUNDS = 40

_PIECES = (
    *"{}[]:,\"'\\#&*!|>-%\n\r\t\0 0٥é\ufeff\u2028\x85",
    *("null", "\\ud800", "1e999", "9" * 5000, "<<: ", "[" * 3000, "---\n"),
)
_VALUES = (
    *(None, True, 0, -1, 1.5, 2**64, 10**400, float("nan"), float("inf")),
    *("", " ", "x", "٥", "\0", "a\ud800", "[", "{}", "#/", "a" * 5000),
    *([], [None], [[]], [{}], ["x"], {}, {"": None}, {"name": 1}, {"type": []}, {"\ud800": 1}),
    json.loads("[" * 400 + "]" * 400),
)


def mutate_text(text, rng):
    data = text.encode()
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice((0, 0, 1, 1, 5, 40))
        piece = rng.choice((rng.choice(_PIECES).encode(), b"", data[start:end] * 2))
        data = data[:start] + piece + data[end:]
    return data


def mutate_data(data, rng):
    """Return a copy of `data` with one element, at any depth, replaced or removed."""
    if not (data and isinstance(data, dict | list)) or rng.random() < 0.12:
        return rng.choice(_VALUES)
    copy = data.copy()
    key = rng.choice(list(data if isinstance(data, dict) else range(len(data))))
    if rng.random() < 0.08:
        del copy[key]
    else:
        copy[key] = mutate_data(data[key], rng)
    return copy


def parse_sample(name, text):
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in text.splitlines()]
    return parse(text, name).data


def generate_variants(name, text):
    rng = random.Random(name)
    for _ in range(ROUNDS):
        yield mutate_text(text, rng)
        if not name.endswith(".txt"):
            data = mutate_data(parse_sample(name, text), rng)
            yield samples.serialize_sample(name, data).encode(errors="backslashreplace")


@pytest.mark.parametrize("name", samples.COMMANDS)
def test_a_command_gives_a_result_or_an_error_message(cli, name):
    statuses = set()
    for data in generate_variants(name, samples.write_valid_samples(cli)[name]):
        status, output = samples.run_sample_command(cli, name, data)
        assert output.strip(), data
        statuses.add(status)
    assert statuses - {0} or "import" in samples.COMMANDS[name]


@pytest.mark.parametrize("name", ["receipt.json", "disclosure.json", "checkpoint.txt"])
def test_evidence_that_verifies_differs_only_in_whitespace(cli, name):
    def strip_whitespace(data):
        return re.sub(r"[\s\ufeff]|\\n", "", data.decode())

    text = samples.write_valid_samples(cli)[name]
    verified = []
    for data in (text.encode(), *generate_variants(name, text)):
        status, output = samples.run_sample_command(cli, name, data)
        if status == 0 and "not disclosed" not in output:
            verified.append(data)
    assert text.encode() in verified
    assert set(map(strip_whitespace, verified)) == {strip_whitespace(text.encode())}


def test_a_gateway_gets_only_text_from_its_config():
    loaded_count = 0
    for data in generate_variants("gateway.yaml", samples.GATEWAY):
        Path("gateway.yaml").write_bytes(data)
        with suppress(MizanError):
            server, _, secret, key_id = read_config(Path("gateway.yaml"))
            fields = (*server.argv, *server.env.values(), server.cwd or "", secret, key_id)
            assert all(isinstance(item, str | None) for item in fields)
            loaded_count += 1
    assert 0 < loaded_count < 2 * ROUNDS


def test_a_clients_config_gives_servers_or_an_error():
    remote = {"url": "https://example.com/mcp", "headers": {"A": "b"}}
    local = {"command": "x", "args": ["y"], "env": {"A": "b"}, "cwd": "."}
    rng = random.Random(0)
    loaded_count = error_count = 0
    for _ in range(10 * ROUNDS):
        try:
            config = mutate_data({"mcpServers": {"local": local, "remote": remote}}, rng)
            servers = parse_client_servers(config, "mcp.json") or {}
        except MizanError:
            error_count += 1
        else:
            assert all(map(callable, servers.values()))
            loaded_count += bool(servers)
    assert min(loaded_count, error_count) > ROUNDS


def test_a_message_is_relayed_as_one_line_that_means_the_same():
    params = {"name": "refund", "arguments": samples.ARGS, "_meta": {}}
    text = samples.serialize_sample(
        "", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    )
    for data in generate_variants("message.json", text):
        try:
            message = messages.parse(data)
        except messages.BadMessage as problem:
            answer = messages.build_unrelayable_error(data, problem)
            assert answer is None or "error" in json.loads(answer.raw)
        else:
            assert len(message.raw.splitlines()) == 1
            assert json.loads(message.raw) == message.data


def test_events_do_not_depend_on_chunk_boundaries():
    text = "event: a\r\ndata: 1\r\ndata: ٢\r\n\r\n: note\nid: 7\ndata: {}\n\ndata:x\r\r"
    rng = random.Random(0)
    for _ in range(10 * ROUNDS):
        data, reader = mutate_text(text, rng), sse.Reader(10**6)
        cuts = sorted(rng.choices(range(len(data) + 1), k=12))
        pieces = map(slice, [0, *cuts], [*cuts, None])
        results = [event for piece in pieces for event in reader.feed(data[piece])]
        assert results == sse.Reader(10**6).feed(data)


@pytest.mark.parametrize(
    "condition",
    [
        "args.x > 5",
        "!(args.x <= 5)",
        "args.x != 5",
        "(args.x == 5) == false",
        "!(args.x in [5, 6])",
        "[args.x].exists(n, n > 5)",
        "args.x * 2 > 10 ? true : false",
    ],
)
def test_no_condition_allows_an_unreadable_value(condition):
    rule = {"tool": "pay", "when": condition, "action": "block"}
    guard = Guard({"default": "allow", "rules": [rule]})
    assert guard.check("pay", {"x": 5}).allowed
    for value in _VALUES:
        if type(value) not in (int, float) or not -1 <= value <= 5:
            assert not guard.check("pay", {"x": value}).allowed, value


def test_a_condition_loads_and_decides_or_names_its_mistake():
    terms = ["args.x", "args['x']", "args.y.z", "args.x[0]", "1", "2.5", "3u", "'a'", "null", "[1]"]
    terms += ["has(args.x)", "size(args.x)", "int(args.x)", "'F' in facts", "user", "{'a': 1}"]
    forms = [
        f"({{}} {sign} {{}})" for sign in ["==", "!=", "<", ">=", "+", "/", "%", "&&", "||", "in"]
    ]
    forms += ["!{}", "-{}", "{}.exists(n, {})", "{}.matches({})", "({} ? {} : true)", "{}[{}]"]
    rng, loaded, results = random.Random(0), 0, set()

    def generate_expression(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(terms)
        return rng.choice(forms).format(
            generate_expression(depth - 1), generate_expression(depth - 1)
        )

    for _ in range(10 * ROUNDS):
        try:
            condition = Condition(generate_expression(3), {})
        except ValueError:
            continue
        loaded += 1
        for value in rng.sample(_VALUES, 5):
            with suppress(BadArgument):
                results.add(condition.evaluate({"x": value}, {"facts": [], "user": None}))
    assert loaded > ROUNDS
    assert results == {True, False}


def test_any_words_can_be_scanned_and_constrained():
    words = [*_PIECES[:30], *samples.REPLY.split(), "Ignore", "instructions", "<!--", "%41", "3ala"]
    words += [*"\u202e\U000e0041\ufe0f\u064e\ufdfa\u0130\ud800", "aWdub3Jl" * 4, "~/.ssh"]
    spec = {"script": "ar", "dialect_expected": "gulf", "canonicalization": "root_pattern"}
    rng = random.Random(0)
    for _ in range(10 * ROUNDS):
        text = rng.choice(("", " ")).join(rng.choices(words, k=rng.randint(1, 12)))
        findings = scan_tool({"name": "a", "description": text}).findings
        assert all(item.evidence.isprintable() for item in findings), text
        result = constrain(text, spec | {"mode": "enforced"}, said=text, result=text)[1]
        assert result.ok or result.hint


def test_any_value_may_be_in_a_hermes_database(cli):
    chat, rng = Hermes("source"), random.Random(0)
    for number in range(ROUNDS):
        chat.user("Cancel it.")
        chat.ran(f"c{number}")
        chat.say(samples.REPLY)
    values = [None, 0, -1, 1e300, "", "x", b"\xff", "[1]", "[{}]", "{}", "[" * 3000, "\0json:[1"]
    columns = ["role", "content", "tool_calls", "tool_call_id", "timestamp"]
    with closing(sqlite3.connect("source/state.db")) as db, db:
        for row in range(2, 4 * ROUNDS):
            change = f"UPDATE OR IGNORE messages SET {rng.choice(columns)} = ? WHERE id = ?"
            db.execute(change, (rng.choice(values), row))
    tally = json.loads(cli("import", "hermes", "source", "--json").out)["hermes"]
    assert tally["calls"] > 0
    assert tally["not_understood"]
    assert cli("verify-log").status == 0
