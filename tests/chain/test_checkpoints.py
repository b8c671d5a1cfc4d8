import json
import threading
from pathlib import Path

import pytest

from mizan import Guard, chain_sink
from mizan.core.errors import MizanError
from mizan.signing import Ed25519Signer
from tests.helpers import output_of, record, sql

KEYS = ("--public-key", ".mizan/public-keys.json")


@pytest.fixture
def log(database, guard, cli):
    for index in range(5):
        record(guard, args={"to": f"زبون-{index}"}, result=f"RESULT-{index}", user="PERSON")
    assert cli("checkpoint", "--out", "note").status == 0
    return guard


def test_checkpoint_accepts_appended_receipts(log, cli):
    record(log)
    cli("export", "--out", "log")
    for arguments in (), ("log", *KEYS):
        result = cli("verify-log", *arguments, "--checkpoint", "note")
        assert (result.status, "The 1 since" in result.out) == (0, True)
    assert cli("verify-log", "log", "--checkpoint", "note").status == 4


@pytest.mark.parametrize(
    ("added_count", "expected_message"), [(0, "was cut"), (2, "forked"), (9, "forked")]
)
def test_truncated_or_forked_log_is_detected_and_gets_no_checkpoint(
    log, cli, added_count, expected_message
):
    sql("DELETE FROM receipts WHERE seq >= 3")
    for _ in range(added_count):
        record(Guard())
    assert cli("verify-log").status == 0
    cli("export", "--out", "log")
    for arguments in (), ("log", *KEYS):
        result = cli("verify-log", *arguments, "--checkpoint", "note")
        assert (result.status, expected_message in result.err) == (1, True)
    before = Path("note").read_text()
    assert expected_message in cli("checkpoint", "--out", "note").err
    assert Path("note").read_text() == before


def test_replaced_or_emptied_log_is_detected(log, cli):
    Path("empty").touch()
    assert cli("verify-log", "empty", *KEYS, "--checkpoint", "note").status == 1
    sql("DELETE FROM receipts")
    sql("UPDATE meta SET value = 'log_new' WHERE name = 'log_id'")
    record(Guard())
    assert "another log" in cli("verify-log", "--checkpoint", "note").err


def test_altered_checkpoint_is_rejected(log, cli):
    note = Path("note").read_text()
    Path("altered").write_text(note.replace("\n5\n", "\n4\n"))
    assert cli("verify-log", "--checkpoint", "altered").status == 2
    assert (
        cli("verify", "note", "--public-key", Ed25519Signer.generate().public_key_hex()).status == 2
    )
    Path("mailed").write_text("\ufeff" + note.replace("\n", " \r\n") + "— witness AAAAAAAA\r\n\r\n")
    assert (
        cli("verify", "mailed", *KEYS).status
        == cli("verify-log", "--checkpoint", "mailed").status
        == 0
    )


def test_consistency_proof_verifies_without_the_log(log, cli):
    record(log)
    assert cli("checkpoint", "--since", "note", "--proof", "proof", "--out", "later").status == 0
    assert "from 5 receipts to 6" in cli("verify", "proof", "--checkpoint", "note", *KEYS).out
    assert cli("verify", "proof", "--checkpoint", "later", *KEYS).status == 1
    lines = Path("proof").read_text().split("\n")
    Path("proof").write_text("\n".join([lines[0], lines[2], lines[1], *lines[3:]]))
    assert cli("verify", "proof", "--checkpoint", "note", *KEYS).status == 1


def test_jsonl_log_supports_checkpoints(cli, monkeypatch):
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", "s")
    guard = Guard(secret="s", sink=chain_sink("log"))
    for _ in range(3):
        record(guard)
    assert cli("checkpoint", "log", "--out", "note").status == 0
    assert cli("verify-log", "log", "--checkpoint", "note").status == 0
    Path("log").write_text("".join(Path("log").read_text().splitlines(True)[:2]))
    assert cli("verify-log", "log", "--checkpoint", "note").status == 1
    with pytest.raises(MizanError, match="sink"):
        guard.checkpoint()


def test_guard_publishes_checkpoints_periodically_and_retries(database, caplog):
    notes, delivered = [], threading.Event()

    def publish_checkpoint(note):
        notes.append(note)
        if len(notes) == 1:
            raise OSError("the witness is down")
        delivered.set()

    guard = Guard(checkpoints=publish_checkpoint, checkpoint_every=0.02)
    record(guard)
    assert delivered.wait(10)
    assert notes == [guard.checkpoint()] * 2
    assert "witness is down" in caplog.text


def test_checkpoint_directory_is_written_at_exit_and_protected_from_tools(database, cli):
    code = "import mizan; mizan.receipt_tool(lambda: 1, guard=mizan.Guard(checkpoints='kept'))()"
    output_of(code)
    output_of(code)
    assert len(list(Path("kept").iterdir())) == 2
    assert cli("verify-log", "--checkpoint", "kept").status == 0
    sql("DELETE FROM receipts WHERE seq = 1")
    assert cli("verify-log", "--checkpoint", "kept").status == 1
    assert Guard(checkpoints="kept").check("delete_file", {"path": "kept/a"}).action == "block"


def test_restarted_guard_does_not_checkpoint_a_fork(log, caplog):
    record(guard := Guard(checkpoints="kept"))
    guard.close()
    sql("DELETE FROM receipts WHERE seq >= 4")
    other = Guard()
    for _ in range(3):
        record(other)
    guard = Guard(checkpoints="kept")
    assert record(guard) is None
    guard.close()
    assert ("forked" in caplog.text, len(list(Path("kept").iterdir()))) == (True, 1)


def test_edited_log_gets_no_checkpoint(log, cli):
    sql("UPDATE receipts SET document = replace(document, 'search', 'other') WHERE seq = 1")
    assert "receipt 1" in cli("checkpoint").err


class TestDisclosure:
    @pytest.fixture
    def disclosed(self, log, cli):
        assert cli("disclose", 2, "--out", "one.json").status == 0
        return json.loads(Path("one.json").read_text())

    def test_needs_only_a_public_key_and_reveals_no_other_call(
        self, log, disclosed, cli, monkeypatch
    ):
        text = Path("one.json").read_text()
        assert [
            index for index in range(5) if f"RESULT-{index}" in text or f"زبون-{index}" in text
        ] == [2]
        assert sum(receipt["receipt_id"] in text for receipt in log.receipts()) == 1
        assert "PERSON" not in text
        assert Path("one.json").stat().st_mode & 0o077 == 0
        key = json.loads(cli("keys", "export").out)["keys"][0]["public_key"]
        monkeypatch.delenv("MIZAN_STORE", raising=False)
        result = cli("verify", "one.json", "--public-key", key, "--home", "nowhere")
        assert (result.status, "زبون-2" in result.out) == (0, True)
        assert cli("verify", "one.json").status == 4

    def test_any_change_is_detected(self, disclosed, cli):
        other = json.loads(cli("disclose", 3).out)
        changes = [
            {name: other[name]} for name in ("receipt", "salt", "input", "output", "inclusion")
        ]
        changes += [
            {name: invalid_value} for name in disclosed for invalid_value in (1, "", [1], {})
        ]
        changes += [{"input": disclosed["output"]}, {"note": "approved"}, {"salt": None}]
        changes += [{"checkpoint": disclosed["checkpoint"].replace("\n5\n", "\n6\n")}]
        changes += [{"receipt": disclosed["receipt"] | {"call_id": "x"}}]
        for change in changes:
            Path("changed").write_text(json.dumps(disclosed | change, sort_keys=True))
            assert cli("verify", "changed", *KEYS).status in (1, 2), change

    def test_verifies_against_the_auditors_checkpoint(self, log, cli):
        record(log)
        cli("disclose", 1, "--out", "new", "--without-payload")
        cli("disclose", 1, "--out", "old", "--checkpoint", "note")
        statuses = [
            cli("verify", path, "--checkpoint", "note", *KEYS).status for path in ("old", "new")
        ]
        assert statuses == [0, 1]
        assert "not disclosed" in cli("verify", "new", *KEYS).out
        assert "after that checkpoint" in cli("disclose", "last", "--checkpoint", "note").err

    def test_disclosure_of_another_call_is_not_overwritten(self, disclosed, cli):
        argument_lists = [[3], [2, "--without-payload"], [2]]
        assert [
            cli("disclose", *arguments, "--out", "one.json").status for arguments in argument_lists
        ] == [1, 1, 0]

    def test_large_payload_verifies(self, guard, cli):
        record(guard, result='"\\' * 400_000)
        assert cli("disclose", 0, "--out", "big").status == cli("verify", "big", *KEYS).status == 0
