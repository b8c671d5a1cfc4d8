import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mizan import Call, Guard
from mizan.chain import checkpoint, links
from mizan.core.errors import BadKey
from mizan.signing import Ed25519Signer
from mizan.store import key_files
from tests.helpers import call, payload, read_log, rechain, record, sql, write_log

pytestmark = pytest.mark.usefixtures("database")

KEYS = ("--public-key", "keys.json")


def list_key_states(cli, *arguments):
    return [
        (k["key_id"], k["state"]) for k in json.loads(cli("keys", "list", "--json", *arguments).out)
    ]


def test_running_guard_uses_rotated_key(guard, cli, database):
    before = [record(guard, result=n, user="u") for n in range(3)][-1]
    approval_id = call(guard, "wire").decision.approval_id
    assert cli("keys", "rotate").status == 0
    assert cli("keys", "rotate", "--data-key").status == (database == "postgres")
    assert cli("approvals", "approve", approval_id).status == 0
    assert call(guard, "wire").allowed
    after = record(guard, result=3, user="u")
    assert list_key_states(cli) == [(before["key_id"], "trusted"), (after["key_id"], "current")]
    assert [payload(guard, r)[1] for r in (before, after)] == [2, 3]
    assert before["user"] == after["user"]
    assert guard._store.read_encrypted_payload(after["receipt_id"])[:2] == bytes(
        [0, 1 + (database == "sqlite")]
    )
    cli("keys", "export", "--out", "keys.json")
    cli("export", "--out", "log")
    assert "private" not in Path("keys.json").read_text()
    assert cli("verify-log", "log", *KEYS).status == cli("verify-log").status == 0


@pytest.fixture
def stolen_signer(guard, cli):
    """A key that signed two receipts, and was revoked before the third."""
    record(guard)
    record(guard)
    signer = key_files.parse_signer((guard.home / "signing-key.json").read_text())
    cli("checkpoint", "--out", "early")
    cli("disclose", 0, "--out", "early.json")
    assert "first 2 receipts" in cli("keys", "revoke", signer.key_id).out
    assert record(guard)["key_id"] != signer.key_id
    cli("keys", "export", "--out", "keys.json")
    cli("export", "--out", "log")
    return signer


def test_receipts_signed_before_revocation_stay_valid(stolen_signer, cli):
    assert list_key_states(cli)[0] == (stolen_signer.key_id, "revoked")
    assert cli("verify-log", "log", *KEYS, "--checkpoint", "early").status == 0
    assert cli("verify-log").status == cli("verify", 0).status == 0
    assert "before that key was revoked" in cli("show", 0).out
    assert (
        cli("disclose", 0, "--out", "new.json").status
        == cli("verify", "new.json", *KEYS).status
        == 0
    )


def test_revoked_key_alone_authenticates_nothing(stolen_signer, cli):
    Path("one.json").write_text(cli("show", 0, "--json").out)
    assert [cli("verify", name, *KEYS).status for name in ("one.json", "early.json")] == [2, 2]
    Path("late").write_text(
        checkpoint.sign_checkpoint(Guard()._store.compute_tree_head(3), stolen_signer)
    )
    assert "proves nothing" in cli("verify-log", "--checkpoint", "late").out
    # The revocation itself authenticates the checkpoint whose head it records.
    assert [cli("verify", name, *KEYS).status for name in ("late", "early")] == [2, 0]
    Path("stolen.json").write_bytes(key_files.serialize_private_key(stolen_signer))
    assert "revoked" in cli("checkpoint", "--key", "stolen.json").err
    with pytest.raises(BadKey, match="revoked"):
        Guard(signer=stolen_signer)


@pytest.mark.parametrize("position", [0, 1, 2, 3])
def test_stolen_key_can_neither_extend_nor_rewrite_the_log(stolen_signer, cli, position):
    lines = read_log("log")
    forged = {k: v for k, v in lines[0]["receipt"].items() if k != "signature"} | {
        "call_id": "forged"
    }
    prev = lines[position - 1]["digest"] if position else "0" * 64
    forged = links.sign_with_position(
        forged, stolen_signer, forged["position"]["log_id"], position, prev
    )
    write_log("forged", rechain([*(line["receipt"] for line in lines[:position]), forged]))
    assert (
        cli("verify-log", "forged", *KEYS, "--public-key", stolen_signer.public_key_hex()).status
        == 2
    )


def test_key_can_be_revoked_from_an_earlier_position(guard, cli):
    key_id = [record(guard) for _ in range(3)][-1]["key_id"]
    assert cli("keys", "revoke", key_id, "--from", 9).status == 1
    assert list_key_states(cli) == [(key_id, "current")]
    assert "2 receipts would be invalid" in cli("keys", "revoke", key_id, "--from", 1).err
    cli("keys", "revoke", key_id, "--from", 1, "--yes")
    record(guard)
    cli("keys", "revoke", key_id)  # revoking again must not extend the trusted range
    assert re.search("receipt 1 to receipt 2: .* the other 2 ", cli("verify-log").err)
    assert [cli("verify", n).status for n in (0, 1)] == [0, 2]


def test_guard_stops_when_its_external_key_is_revoked(guard, cli):
    record(guard)
    other = Guard(signer=Ed25519Signer.generate("kms"))
    for _ in range(3):
        record(other)
    cli("keys", "revoke", "kms")
    assert record(other) is None
    assert "revoked" in other.begin(Call("t", {})).decision.detail
    assert cli("verify-log", "--expect-count", 4).status == 0
    other.pipeline.recorder._backlog.clear()  # otherwise a warning is logged at exit


def test_forged_key_in_the_store_is_not_trusted(guard, cli):
    record(guard)
    entry = {"public_key": Ed25519Signer.generate().public_key_hex()}
    sql(
        "INSERT INTO public_keys VALUES (?, ?)",
        entry["public_key"],
        b"\0\1" + json.dumps(entry).encode(),
    )
    assert len(list_key_states(cli)) == 1


@pytest.mark.parametrize("form", ["hex", "json", "pem"])
def test_the_key_can_come_from_the_environment(form, monkeypatch, cli):
    signer = Ed25519Signer("5a" * 32)
    pem = Ed25519PrivateKey.from_private_bytes(b"\x5a" * 32).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key_text = {
        "hex": b"5A" * 32 + b"\n",
        "json": key_files.serialize_private_key(signer),
        "pem": pem,
    }[form]
    monkeypatch.setenv("MIZAN_SIGNING_KEY", key_text.decode())
    record(Guard())
    assert cli("verify-log", "--public-key", signer.public_key_hex()).status == 0
    assert "MIZAN_SIGNING_KEY" in cli("keys", "rotate").err
    assert not Path(".mizan/signing-key.json").exists()


def test_faulty_signer_cannot_corrupt_the_log(guard, cli):
    class Prehashing(Ed25519Signer):
        is_wrong = True

        def sign(self, message):
            return super().sign(message[:32] if self.is_wrong else message).upper()

    other = Guard(signer=(signer := Prehashing.generate()))
    assert record(other) is None
    assert "does not match its public key" in other.begin(Call("t", {})).decision.detail
    signer.is_wrong = False
    assert record(other) is not None
    assert cli("verify-log", "--expect-count", 2).status == 0


@pytest.mark.parametrize("options", [{"secret": "s"}, {"signer": Ed25519Signer.generate()}])
def test_no_command_creates_a_key_when_the_application_supplies_one(options, cli):
    guard = Guard(**options)
    receipt = record(guard, result="RESULT")
    for arguments in ["checkpoint"], ["disclose", 0], ["erase", 0, "--yes"], ["keys", "rotate"]:
        assert cli(*arguments).status == 4
    assert not Path(".mizan/signing-key.json").exists()
    assert "RESULT" in json.loads(guard.disclose(receipt["receipt_id"]))["output"]


def test_export_never_replaces_a_private_key(guard, cli):
    record(guard)
    assert cli("keys", "export", "--out", ".mizan/signing-key.json").status == 1
    assert cli("keys", "export", "--note", "--out", ".mizan/public-keys.json").status == 1
    assert cli("keys", "export", "--note", "--out", "note").status == 0
    assert cli("verify-log", "--public-key", "note").status == 0
    assert "private_key" in Path(".mizan/signing-key.json").read_text()


def test_the_signer_in_another_process(cli):
    script = Path(__file__).parents[2] / "examples/remote_signer.py"
    verdict, note = subprocess.check_output([sys.executable, script], text=True, timeout=60).split(
        "\n", 1
    )
    Path("note").write_text(note)
    assert (verdict, cli("verify-log", "--checkpoint", "note").status) == ("ok", 0)
    assert not Path(".mizan/signing-key.json").exists()
