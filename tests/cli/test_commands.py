import json
import shlex
from pathlib import Path

import pytest

from mizan import Call, Guard
from mizan.store.key_files import parse_signer
from tests.helpers import python, read_log, record


@pytest.fixture
def receipts(guard):
    return [
        record(guard, "search", {"city": "الرياض"}, run_id="a", user="u-17", agent="front"),
        record(guard, "refund", {"amount": 9000}, run_id="a"),
        record(guard, "wire", run_id="b"),
        guard.begin(Call("search", {"city": "جدة"}, run_id="b")).fail(ValueError("down")),
    ]


def test_init_writes_valid_policy_and_never_overwrites(cli):
    assert cli("init").status == 0
    decisions = [Guard().check("refund", {"amount": n}).action for n in (20, 900, -1)]
    assert decisions == ["allow", "hold", "block"]
    Path("mizan.yaml").write_text("mine")
    assert cli("init").status == 1
    assert Path("mizan.yaml").read_text() == "mine"


def test_keygen_writes_private_file_and_never_overwrites(cli):
    result = cli("keygen", "--key-id", "k", "--out", "key.json")
    signer = parse_signer(Path("key.json").read_text())
    assert signer.key_id == "k"
    assert signer.public_key_hex() in result.out
    assert signer.private_key_hex() not in result.out
    assert Path("key.json").stat().st_mode & 0o077 == 0
    assert cli("keygen", "--out", "key.json").status == 1
    assert parse_signer(Path("key.json").read_text()).key_id == "k"
    assert parse_signer(cli("keygen").out).key_id != "k"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [0, 1, 2, 3]),
        ("--run a", [0, 1]),
        ("--tool search --run b", [3]),
        ("--agent front", [0]),
        ("--user u-17", [0]),
        ("--decision block", [1]),
        ("--decision Escalated", [2]),
        ("--outcome error", [3]),
        ("--kind scan", []),
        ("--since 1h", [0, 1, 2, 3]),
        ("--since 2999-01-01T03:00+03:00", []),
        ("-n 2", [2, 3]),
        ("-n 1 --run a", [1]),
        ('--tool "\' OR 1=1 --"', []),
    ],
)
def test_log_filters(cli, receipts, flags, expected):
    lines = cli("log", "--json", *shlex.split(flags)).out.splitlines()
    assert list(map(json.loads, lines)) == [receipts[n] for n in expected]


def test_log_defaults_to_last_50_and_prints_hint(cli, guard):
    for _ in range(600):
        record(guard)
    result = cli("log")
    assert (result.out.count("rcpt_"), "-n 0" in result.err) == (50, True)
    assert cli("log", "--json").out.count("\n") == cli("log", "-n", 0).out.count("rcpt_") == 600


def test_log_follow_prints_new_receipts(guard):
    before = record(guard)
    process = python("from mizan.cli import main; main(['log', '--json', '--follow'])")
    try:
        assert json.loads(process.stdout.readline()) == before
        after = record(guard)
        assert json.loads(process.stdout.readline()) == after
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("command", ["log", "show", "export", "verify-log"])
def test_read_commands_do_not_create_home_directory(cli, command):
    result = cli(command)
    assert (result.status, "there is no store" in result.err) == (1, True)
    assert list(Path().iterdir()) == []


def test_show_decrypts_payload(cli, receipts):
    output = cli("show", receipts[0]["receipt_id"]).out
    assert output == cli("show", 0).out
    assert '{"city":"الرياض"}' in output
    assert "valid, Ed25519" in output
    assert "Mizan blocked this call" in cli("show", 1).out
    assert json.loads(cli("show", "last", "--json").out) == receipts[-1]
    assert cli("show", "rcpt_none").status == 1


def test_show_without_the_data_key(cli, guard, receipts):
    (guard.home / "data-key.json").unlink()
    result = cli("show", 0)
    assert (result.status, "cannot be opened" in result.out, "الرياض" in result.out) == (
        0,
        True,
        False,
    )


@pytest.mark.parametrize("arguments", [["log"], ["show"], ["log", "--json"], ["show", "--json"]])
def test_control_characters_from_model_are_escaped(cli, guard, arguments):
    record(guard, "a\x1b[2J\nb\u202e\x9b", {"x": "\u202e\x9b"})
    out = cli(*arguments).out
    assert not {"\x1b", "\u202e", "\x9b"} & set(out)
    assert "\nb" not in out


def test_export_prints_a_command_that_works(cli, receipts):
    command = cli("export", "--out", "my log.jsonl").out.splitlines()[-1]
    assert [line["receipt"] for line in read_log("my log.jsonl")] == receipts
    assert cli("export").out == Path("my log.jsonl").read_text()
    assert cli(*shlex.split(command)[1:]).status == 0


def test_export_replaces_only_an_earlier_export(cli, guard, receipts):
    cli("export", "--out", "log")
    record(guard)
    assert cli("export", "--out", "log").status == 0
    assert len(read_log("log")) == 5
    assert cli("export", "--out", guard.home / "data-key.json").status == 1
    Path("notes").write_text("mine")
    assert (cli("export", "--out", "notes").status, Path("notes").read_text()) == (1, "mine")
    assert cli("export", "--out", "notes", "--force").status == 0


def test_diff_compares_receipts_and_payloads(cli, guard):
    for name, amount in (("a", 1), ("b", 1), ("c", 2), ("d", True)):
        Path(name).write_text(json.dumps(record(guard, args={"amount": amount})))
    assert cli("diff", "a", "b").status == cli("diff", 0, 1).status == 0
    assert cli("diff", "a", "b", "--include-volatile").status == 1
    assert cli("diff", "a", "a", "--include-volatile").status == 0
    assert cli("diff", "a", "c")[:2] == (1, "arguments.amount: 1 -> 2\n")
    assert cli("diff", "a", "d").status == 1
    assert "not compared" in cli("diff", "a", "c", "--home", "elsewhere").out
    assert cli("diff", "a", "missing").status == 2


def test_log_filters_by_pseudonym(cli):
    guard = Guard({"default": "allow"})
    first, _ = (record(guard, user=user) for user in ("noura", "other"))
    output = cli("log", "--json", "--user", first["user"], "-n", 10**30).out
    assert [json.loads(line)["receipt_id"] for line in output.splitlines()] == [first["receipt_id"]]
