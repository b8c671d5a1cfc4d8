"""Stores that earlier versions wrote, and moving one to PostgreSQL. The keys are for tests."""

import lzma
import shutil
from pathlib import Path

import pytest

from mizan import Call, Guard, chain_sink
from mizan.receipt.document import get_call_outcome
from mizan.store.schema import FORMAT_VERSION
from tests.helpers import action, outcomes, payload, record
from tests.store.fixture import POLICY, SECRET

FIXTURE_DIRECTORIES = sorted(Path(__file__).parent.glob("format-*"))


def unpack_fixture(directory):
    shutil.copytree(directory, ".mizan")
    for packed in Path(".mizan").glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()


def test_the_current_format_has_a_fixture():
    assert [directory.name for directory in FIXTURE_DIRECTORIES] == [
        f"format-{n + 1}" for n in range(FORMAT_VERSION)
    ]


def assert_format_1_content(guard, cli):
    chat_receipts = list(guard.receipts("chat"))
    assert [get_call_outcome(receipt) for receipt in chat_receipts[:2]] == ["ok", "held"]
    assert outcomes(guard)[-1] == "unknown"
    assert payload(guard, chat_receipts[0]) == ({"order": "طلب-١", "amount": 60}, "تم")
    count = len(list(guard.receipts()))
    with guard.run("chat", user="u-1"):
        assert "once" in guard.check("pay", {"order": "طلب-١", "amount": 1}).reason
        assert [guard.check("pay", {"order": 2, "amount": n}).action for n in (40, 41)] == [
            "allow",
            "block",
        ]
        assert [action(guard, "ship"), action(guard, "wire", {"to": "x"})] == ["allow", "allow"]
    assert cli("checkpoint", "--out", "note").status == 0
    assert cli("verify-log", "--checkpoint", "note", "--expect-count", count + 2).status == 0
    assert cli("erase", "--user", "u-1", "--yes").out.startswith("Erased 5 ")


def assert_format_2_content(guard, cli):
    assert cli("verify-log", "--checkpoint", ".mizan/checkpoint.txt").status == 0
    assert cli("export").out.startswith(Path(".mizan/log.jsonl").read_text())
    answer, erased, erasure, rotated = list(guard.receipts())[262:266]
    assert answer["verification"] == "verified"
    assert erasure["erased"]["receipts"] == [erased["receipt_id"]]
    assert "private" not in cli("show", erased["receipt_id"]).out
    assert payload(guard, rotated) == ({"n": "after"}, "rotated")
    assert guard.run("long").check_answer("I found REF-00259.").claims[-1].verdict == "verified"
    assert guard.pipeline.key_values.get("greeting") == "مرحبا"
    assert guard.pipeline.leases.resume_call("leased", "call-1").call.args == {"n": 1}


@pytest.mark.parametrize(
    "is_moved",
    [False, pytest.param(True, marks=pytest.mark.postgres)],
    ids=["sqlite", "moved to postgres"],
)
@pytest.mark.parametrize("directory", FIXTURE_DIRECTORIES, ids=lambda path: path.name)
def test_store_of_each_format_opens_with_all_data(directory, is_moved, cli, request, monkeypatch):
    unpack_fixture(directory)
    has_format_2_content = directory != FIXTURE_DIRECTORIES[0]
    if is_moved:
        url = request.getfixturevalue("postgres").create_store_url()
        assert cli("store", "copy", url).out.startswith(
            f"Copied {266 if has_format_2_content else 2} receipts"
        )
        monkeypatch.setenv("MIZAN_STORE", url)
    guard = Guard(POLICY, clock=lambda: 0)
    assert_format_1_content(guard, cli)
    if has_format_2_content:
        assert_format_2_content(guard, cli)


@pytest.mark.parametrize("directory", FIXTURE_DIRECTORIES[1:], ids=lambda path: path.name)
def test_exported_evidence_still_verifies(directory, cli, monkeypatch):
    unpack_fixture(directory)
    Path(".mizan").rename("given")
    monkeypatch.chdir("given")
    key_option, checkpoint_option = (
        ("--public-key", "trusted.json"),
        ("--checkpoint", "checkpoint.txt"),
    )
    assert (
        cli(
            "verify-log", "log.jsonl", *key_option, *checkpoint_option, "--expect-count", 265
        ).status
        == 0
    )
    assert cli("verify", "disclosure.json", *key_option).status == 0
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", SECRET)
    record(Guard(POLICY, secret=SECRET, sink=chain_sink("hmac.jsonl")))
    assert cli("verify-log", "hmac.jsonl", "--expect-count", 4).status == 0


def test_moved_store_is_readable_and_refuses_calls(guard, postgres, cli, monkeypatch):
    for n in range(300):
        record(guard, f"a\0b\1{n % 2}")
    before = cli("export").out
    assert cli("store", "copy", "--trial", postgres.create_store_url()).status == 0
    running = guard.begin(Call("search", {}))
    assert "still running" in cli("store", "copy", postgres.create_store_url()).err
    running.finish()
    monkeypatch.setenv("MIZAN_STORE", postgres.create_store_url())
    assert cli("store", "copy").status == 0
    assert "moved to PostgreSQL" in guard.begin(Call("search", {})).decision.detail
    assert len(list(guard.receipts())) == 301
    assert cli("export").out.startswith(before)
    assert cli("verify-log", "--expect-count", 301).status == 0
    assert "already in use" in cli("store", "copy").err
    assert "already moved" in cli("store", "copy", postgres.create_store_url()).err


def test_failed_copy_leaves_the_source_writable(guard, postgres, cli):
    record(guard)
    record(Guard(store=(used_url := postgres.create_store_url())))
    assert "already in use" in cli("store", "copy", used_url).err
    assert record(guard) is not None
