import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from mizan import Guard, chain_sink, jsonl_sink
from mizan.receipt import Receipt
from mizan.signing import Ed25519Signer
from tests.helpers import read_log, record

SIGNER = Ed25519Signer("11" * 32)
PUBLIC_KEY_HEX = SIGNER.public_key_hex()
PRIVATE_KEY = ed25519.Ed25519PrivateKey.from_private_bytes(b"\x11" * 32)
PEM = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
RESULT_HASH, OTHER_HASH = "sha256:" + "1" * 64, "sha256:" + "2" * 64


def write_receipt(document, name="r.json"):
    Path(name).write_text(json.dumps(document, indent=2))
    return name


def build_claim_receipt(verification, result_hash):
    execution = {
        "tool": "t",
        "args_hash": None,
        "result_hash": RESULT_HASH,
        "observed_status": "ok",
    }
    claim = {"tool": "t", "result_hash": result_hash}
    return Receipt(1, 2).to_v0(
        signer=SIGNER, execution=execution, claim=claim, verification=verification
    )


@pytest.fixture
def receipt():
    return record(Guard(signer=SIGNER))


def test_each_exit_status(cli, receipt):
    def get_status(document, *flags):
        return cli("verify", write_receipt(document), "--public-key", PUBLIC_KEY_HEX, *flags).status

    assert get_status(receipt) == get_status(build_claim_receipt("verified", RESULT_HASH)) == 0
    assert (
        get_status(receipt | {"verification": "maybe"})
        == get_status(build_claim_receipt("verified", OTHER_HASH))
        == 1
    )
    assert get_status(receipt | {"kind": "scan"}) == 2
    assert get_status(Receipt(1, 2).to_v0()) == 3
    assert get_status(Receipt(1, 2).to_v0(), "--allow-unsigned") == 0
    assert get_status(Receipt(1, 2).to_v0(secret="s")) == 4
    assert get_status(build_claim_receipt("tampered", OTHER_HASH)) == 5
    assert get_status(build_claim_receipt("tampered", OTHER_HASH), "--allow-claim-mismatch") == 0


def test_file_is_never_verified_with_embedded_or_home_key(cli, receipt):
    assert cli("verify", write_receipt(receipt | {"public_key": PUBLIC_KEY_HEX})).status == 4
    assert cli("verify", receipt["receipt_id"]).status == cli("verify", "last").status == 0


def test_the_secret_comes_from_the_named_variable(cli, monkeypatch):
    name = write_receipt(Receipt(1, 2).to_v0(secret="s"))
    monkeypatch.setenv("MINE", "s")
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", "wrong")
    assert cli("verify", name, "--secret-env", "MINE").status == 0
    assert cli("verify", name).status == 2


@pytest.mark.parametrize(
    "key",
    [
        PUBLIC_KEY_HEX.upper() + "\n",
        json.dumps(
            {"algorithm": "Ed25519", "key_id": None, "public_key": PUBLIC_KEY_HEX}, indent=1
        ),
        json.dumps({"keys": [{"public_key": "ab" * 32}, {"public_key": PUBLIC_KEY_HEX}]}),
        PRIVATE_KEY.public_key().public_bytes(*PEM).decode(),
        PRIVATE_KEY.private_bytes(
            PEM[0], serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode(),
    ],
    ids=["hex", "key file", "list", "PEM", "private PEM"],
)
def test_keys_and_receipts_accept_bom_and_crlf(cli, receipt, key):
    for name, text in (("key", key), ("r.json", json.dumps(receipt, indent=2))):
        Path(name).write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert cli("verify", "r.json", "--public-key", "key").status == 0


@pytest.mark.parametrize(
    "key",
    [
        *(b"", b"abc", b"{", b"{}", b'{"keys": 1}', b"\xff\xfe", b"-----BEGIN PUBLIC KEY-----"),
        ec.derive_private_key(1, ec.SECP256R1()).public_key().public_bytes(*PEM),
    ],
    ids=range(8),
)
def test_malformed_key_prints_one_line_and_exits_4(cli, receipt, key):
    Path("key").write_bytes(key)
    result = cli("verify", write_receipt(receipt), "--public-key", "key")
    assert (result.status, result.err.count("\n")) == (4, 1)
    assert result.err.startswith("mizan: key: ")


@pytest.mark.parametrize("command", ["verify", "verify-log"])
@pytest.mark.parametrize(
    "content",
    [
        *(b"{", b"[]", b"null", b"7", b"{}", b"\xff\xfe{\0", b'{"a": NaN}', b'{"a": "\\ud800"}'),
        *(b"[" * 100_000, b'{"a":%b}' % (b"9" * 5000), b"x" * 5_000_000, b"\x1b[2J"),
        b'{"seq":0,"prev":1,"digest":2,"receipt":3}',
        b'{"seq":0,"prev":"%b","digest":"\\n","receipt":{}}' % (b"0" * 64),
    ],
    ids=range(14),
)
def test_malformed_input_prints_one_line_and_exits_1(cli, command, content):
    Path("bad").write_bytes(content)
    result = cli(command, "bad", "--public-key", PUBLIC_KEY_HEX)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)


@pytest.mark.parametrize("command", ["verify", "verify-log"])
@pytest.mark.parametrize("name", ["missing", "."])
def test_unreadable_file_exits_1(cli, command, name):
    assert cli(command, name, "--public-key", PUBLIC_KEY_HEX).status == 1


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["nope"],
        ["verify"],
        ["show", "\udcff"],
        ["verify", "a", "--nope"],
        ["verify-log", "--expect-head=1"],
    ],
)
def test_usage_error_exits_64(cli, arguments):
    assert cli(*arguments).status == 64


def test_a_log_needs_a_key_or_an_anchor(cli):
    record(Guard(signer=SIGNER, sink=chain_sink("log")))
    head = read_log("log")[0]["digest"]
    assert cli("verify-log", "log").status == 4
    assert cli("verify-log", "log", "--expect-count", 1).status == 4
    assert "signatures were not checked" in cli("verify-log", "log", "--expect-head", head).out
    assert cli("verify-log", "log", "--expect-head", "0" * 64).status == 1
    assert cli("verify-log", "log", "--public-key", PUBLIC_KEY_HEX, "--expect-count", 2).status == 1


def test_an_earlier_head_anchors_a_log_that_has_grown(cli):
    guard = Guard(signer=SIGNER, sink=chain_sink("log"))
    record(guard), record(guard)
    arguments = "verify-log", "log", "--public-key", PUBLIC_KEY_HEX, "--expect-head"
    earlier_head = read_log("log")[0]["digest"]
    assert "--allow-growth" in cli(*arguments, earlier_head).err
    assert cli(*arguments, earlier_head, "--allow-growth").status == 0
    assert cli(*arguments, "1" * 64, "--allow-growth").status == 1


def test_verify_accepts_file_of_unchained_receipts(cli):
    guard = Guard(signer=SIGNER, sink=jsonl_sink("bare"))
    for tool in ("a", "b", "c"):
        record(guard, tool)
    assert "3 receipts are valid" in cli("verify", "bare", "--public-key", PUBLIC_KEY_HEX).out
    assert (
        "`mizan verify` checks those"
        in cli("verify-log", "bare", "--public-key", PUBLIC_KEY_HEX).err
    )
    Path("bare").write_text(Path("bare").read_text().replace('"b"', '"x"'))
    assert cli("verify", "bare", "--public-key", PUBLIC_KEY_HEX).err.startswith("mizan: bare:2: ")
