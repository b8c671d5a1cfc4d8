from pathlib import Path

import pytest

from mizan import Call, Guard, chain_sink, jsonl_sink
from mizan.chain import GENESIS, ReceiptLog
from mizan.core.errors import BrokenChain, Malformed
from mizan.receipt import Receipt
from tests.helpers import read_log, rechain, record

LOG = Path("log.jsonl")


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", "s")


def create_guard(sink=chain_sink):
    return Guard(secret="s", sink=sink(LOG))


def test_lines_match_the_specified_format():
    receipts = [record(create_guard()) for _ in range(3)]
    assert read_log(LOG) == rechain(receipts)
    assert len({receipt["position"]["log_id"] for receipt in receipts}) == 1
    assert LOG.stat().st_mode & 0o077 == 0


def test_appending_signed_documents(cli):
    log = ReceiptLog(LOG)
    assert (len(log), log.head_digest(), LOG.exists()) == (0, GENESIS, False)
    lines = [log.append(Receipt("a", "b").to_v0(secret="s")) for _ in range(2)]
    assert read_log(LOG) == lines
    assert (len(log), ReceiptLog(LOG).head_digest()) == (2, lines[1]["digest"])
    assert "rests on an anchor alone" in cli("verify-log", LOG).out
    record(create_guard())
    assert "rests on an anchor alone" not in cli("verify-log", LOG).out


def test_append_refuses_what_would_not_verify(guard):
    first, second = record(guard), record(guard)
    log = ReceiptLog(LOG)
    with pytest.raises(BrokenChain, match="another log"):
        log.append(second)
    with pytest.raises(Malformed):
        log.append({"not": "a receipt"})
    assert [log.append(receipt)["seq"] for receipt in (first, second)] == [0, 1]


def test_write_torn_at_any_byte_is_quarantined(cli):
    record(create_guard())
    record(create_guard())
    first, second = LOG.read_bytes().splitlines(keepends=True)
    for offset in [*range(1, 20), *range(20, len(second) - 1, 53), len(second) - 2]:
        for prefix, padding in ((first, b""), (b"", b""), (first, b"\0" * 9)):
            LOG.write_bytes(prefix + second[:offset] + padding)
            assert cli("verify-log", LOG).status == 1
            record(create_guard())
            assert cli("verify-log", LOG, "--expect-count", 1 + bool(prefix)).status == 0
            assert Path("log.jsonl.torn").read_bytes().endswith(second[:offset] + padding + b"\n")


def test_jsonl_sink_recovers_from_torn_write():
    first = record(create_guard(jsonl_sink))
    LOG.write_bytes(LOG.read_bytes() + b'{"call_id":nu')
    second = record(create_guard(jsonl_sink))
    assert read_log(LOG) == [first, second]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.rstrip(),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: b"\xef\xbb\xbf" + text.rstrip(),
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\n" + text + b"\n" * 9000 + b"  ",
    ],
)
def test_log_saved_by_an_editor_verifies_and_accepts_appends(save, cli):
    guard = create_guard()
    record(guard)
    LOG.write_bytes(save(LOG.read_bytes()))
    assert cli("verify-log", LOG, "--expect-count", 1).status == 0
    record(guard)
    assert cli("verify-log", LOG, "--expect-count", 2).status == 0


@pytest.mark.parametrize(
    "content", [b"my notes", b"my notes\n", b'{"a": 1}\n', b"x" * 3_000_000], ids=len
)
def test_non_log_file_is_unchanged_and_call_is_refused(content):
    LOG.write_bytes(content)
    assert not create_guard().begin(Call("t", {})).allowed
    assert LOG.read_bytes() == content


def test_rotation_starts_a_new_log(cli):
    guard = create_guard()
    old = record(guard)
    LOG.rename("old.jsonl")
    new = record(guard)
    assert old["position"]["log_id"] != new["position"]["log_id"]
    for path in (LOG, "old.jsonl"):
        assert cli("verify-log", path, "--expect-count", 1).status == 0
