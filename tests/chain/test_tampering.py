"""Modifications that an attacker without the key can make to a log."""

import copy
import itertools
from pathlib import Path

import pytest

from mizan import Guard, chain_sink
from mizan.chain import verification
from mizan.chain.verification import read_blocks, verify_log
from mizan.core.errors import VerificationError
from mizan.signing import Ed25519Signer, HmacSigner, PublicKey, TrustedKeys
from tests.helpers import POLICY, read_log, rechain, record, write_log

ED25519 = Ed25519Signer("11" * 32)
KEY = ("--public-key", ED25519.public_key_hex())
LOG = Path("log.jsonl")


def record_receipts(path, count, signer):
    guard = Guard(POLICY, signer=signer, sink=chain_sink(path, sync=False))
    return [record(guard, ("search", "wire")[n % 2], user="u") for n in range(count)]


@pytest.fixture(params=[ED25519, HmacSigner("s", "k")], ids=["Ed25519", "HMAC"])
def signer(request, monkeypatch):
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", "s")
    return request.param


def iter_key_paths(value, path=()):
    for key in value if isinstance(value, dict) else ():
        yield (*path, key)
        yield from iter_key_paths(value[key], (*path, key))


def test_every_changed_byte_is_detected(signer):
    record_receipts(LOG, 2, signer)
    data = LOG.read_bytes()
    keys = TrustedKeys("s", [PublicKey(bytes.fromhex(KEY[1]))])
    assert verify_log([data], keys).count == 2
    for offset, bit in itertools.product(range(len(data)), (0x01, 0x20)):
        with pytest.raises(VerificationError):
            verify_log([data[:offset] + bytes([data[offset] ^ bit]) + data[offset + 1 :]], keys)


def test_every_changed_or_dropped_field_is_caught_after_chaining_again(signer, cli):
    (receipt,) = record_receipts(LOG, 1, signer)
    for (*parents, key), drop in itertools.product(iter_key_paths(receipt), (False, True)):
        forged = container = copy.deepcopy(receipt)
        for parent in parents:
            container = container[parent]
        old = container.pop(key)
        if not drop:
            container[key] = old[:-1] + "01"[old[-1] == "0"] if isinstance(old, str) else "x"
        write_log(LOG, rechain([forged]))
        assert cli("verify-log", LOG, *KEY).status in (1, 2), (parents, key)


@pytest.mark.parametrize("is_rechained", [False, True])
def test_every_reorder_repeat_and_removal_is_caught(signer, cli, is_rechained):
    record_receipts(LOG, 3, signer)
    lines = read_log(LOG)
    anchor = ("--expect-head", lines[-1]["digest"])
    for size in range(5):
        for order in itertools.product(range(3), repeat=size):
            selected_lines = [lines[n] for n in order]
            write_log(
                LOG,
                rechain([line["receipt"] for line in selected_lines])
                if is_rechained
                else selected_lines,
            )
            # A truncated log is a valid earlier log. Only the anchor detects the truncation.
            is_prefix = order == tuple(range(size))
            assert cli("verify-log", LOG, *KEY).status == (0 if is_prefix and order else 1)
            assert cli("verify-log", LOG, *KEY, *anchor).status == (order != (0, 1, 2))


def test_a_receipt_from_another_log_of_the_same_key_is_caught(signer, cli):
    receipts, other_receipts = (
        record_receipts(LOG, 2, signer),
        record_receipts("other.jsonl", 2, signer),
    )
    for mixed in ([receipts[0], other_receipts[1]], [other_receipts[0], receipts[1]]):
        write_log(LOG, rechain(mixed))
        assert cli("verify-log", LOG, *KEY).status == 1


@pytest.mark.parametrize("forger", [Ed25519Signer("22" * 32, ED25519.key_id), HmacSigner(KEY[1])])
def test_a_forgers_own_key_is_not_trusted(forger, cli):
    record_receipts(LOG, 1, ED25519)
    record_receipts(LOG, 1, forger)
    result = cli("verify-log", LOG, *KEY)
    assert result.status == 2
    assert "line 2: " in result.err


def test_removed_signature_is_a_bad_signature(cli):
    (receipt,) = record_receipts(LOG, 1, ED25519)
    receipt["signature"]["value"] = None
    write_log(LOG, rechain([receipt]))
    assert cli("verify-log", LOG, *KEY).status == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'{"action":"allowed"', b'{"action":"blocked","action":"allowed"'),
        (b'{"seq":0,', b'{"seq":0,"note":"approved",'),
        (b'{"seq":0,', b'{"seq":false,'),
        (b'{"seq":0,', b'{"seq":0.0,'),
    ],
)
def test_unsigned_data_in_a_line_is_rejected(cli, old, new):
    record_receipts(LOG, 1, ED25519)
    LOG.write_bytes(LOG.read_bytes().replace(old, new))
    assert cli("verify-log", LOG, *KEY).status == 1


@pytest.mark.parametrize("workers", [1, 3])
def test_first_invalid_line_is_reported_at_any_block_boundary(workers, monkeypatch):
    monkeypatch.setattr(verification, "BLOCK_BYTES", 3000)
    record_receipts(LOG, 24, ED25519)
    lines = LOG.read_bytes().splitlines(keepends=True)

    def verify(lines):
        LOG.write_bytes(b"".join(lines))
        with LOG.open("rb") as file:
            keys = TrustedKeys(None, [PublicKey(bytes.fromhex(KEY[1]))])
            return verify_log(read_blocks(file), keys, workers=workers)

    assert verify(lines).count == 24
    for removed_index in range(12):
        with pytest.raises(
            VerificationError, match=f"^line {removed_index + 2}: seq is {removed_index + 1} "
        ):
            verify([b"\n", *lines[:removed_index], *lines[removed_index + 1 : -1], b"junk"])
