import json
import shutil
import subprocess
from pathlib import Path

import pytest

from mizan import Call, Guard
from mizan.core.errors import BadKey, StoreError
from mizan.signing import Ed25519Signer
from tests.helpers import outcomes, payload, record, sql


@pytest.mark.parametrize("home", [".mizan", "empty", "."])
def test_the_home_is_private_and_hidden_from_git(home):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("empty").mkdir(0o755)
    Path(".gitignore").write_text("theirs")
    Path("app.py").touch()
    guard = Guard(home=home)
    record(guard)
    status = subprocess.check_output(["git", "status", "--porcelain"], text=True)
    assert status.split() == ["??", ".gitignore", "??", "app.py"]
    created_paths = [*guard.home.glob("receipts.db*"), *guard.home.glob("*.json")]
    assert len(created_paths) >= 5
    assert {path.stat().st_mode & 0o077 for path in (*created_paths, guard.home)} == {0}


def test_nothing_private_is_on_disk_in_the_clear(guard):
    record(guard, args={"card": "PRIVATE"}, result="PRIVATE", user="PRIVATE")
    running = guard.begin(Call("search", {"card": "PRIVATE"}))
    stored = b"".join(
        path.read_bytes() for path in guard.home.glob("receipts.db*") if path.is_file()
    )
    assert b"search" in stored
    assert b"PRIVATE" not in stored
    running.finish()


def test_the_store_refuses_another_data_key(database, guard, monkeypatch):
    record(guard)
    monkeypatch.setenv("MIZAN_DATA_KEY", "ab" * 32)
    with pytest.raises(BadKey, match="another data key"):
        Guard(home=guard.home)


def test_a_lost_data_key_is_not_replaced(database, guard):
    record(guard)
    (guard.home / "data-key.json").unlink()
    with pytest.raises(BadKey, match="is missing"):
        Guard(home=guard.home)
    assert not (guard.home / "data-key.json").exists()


def test_a_new_version_of_the_data_key_keeps_payloads_and_pseudonyms(database, monkeypatch):
    monkeypatch.setenv("MIZAN_DATA_KEY", "ab" * 32)
    before = record(Guard(), result=1, user="u")
    monkeypatch.setenv("MIZAN_DATA_KEY", f"{'ab' * 32},{'cd' * 32}")
    guard = Guard()
    after = record(guard, result=2, user="u")
    assert before["user"] == after["user"]
    assert [payload(guard, receipt)[1] for receipt in (before, after)] == [1, 2]
    assert not (guard.home / "data-key.json").exists()


@pytest.mark.parametrize("name", ["signing-key.json", "data-key.json", "public-keys.json"])
@pytest.mark.parametrize("content", ["", "[]", "{}", '{"versions": [1], "private_key": 1}'])
def test_corrupt_key_file_is_reported_and_unchanged(guard, name, content):
    record(guard)
    (guard.home / name).write_text(content)
    with pytest.raises(BadKey, match=name):
        Guard(home=guard.home)
    assert (guard.home / name).read_text() == content


def test_hosts_may_sign_with_their_own_keys(database, guard, cli):
    record(guard)
    record(Guard(signer=Ed25519Signer.generate("host-2")))
    record(guard)
    assert len(json.loads((guard.home / "public-keys.json").read_text())["keys"]) == 2
    assert cli("verify-log", "--expect-count", 3).status == 0


def test_store_can_be_outside_the_home(monkeypatch, cli):
    monkeypatch.setenv("MIZAN_STORE", "data ?#/log.db")
    record(Guard())
    assert Path("data ?#/log.db").exists()
    assert cli("verify-log", "--expect-count", 1).status == 0
    with pytest.raises(StoreError) as raised:
        Guard(store="scheme://user:SECRET@host/db")
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [("PRAGMA user_version = 99", "upgrade Mizan"), ("PRAGMA application_id = 1", "not a Mizan")],
)
def test_a_newer_or_foreign_database_refuses_calls(guard, cli, change, expected_message):
    record(guard)
    guard.close()
    sql(change)
    assert expected_message in Guard().begin(Call("t", {})).decision.detail
    assert expected_message in cli("log").err


def test_a_deleted_store_refuses_calls(guard):
    record(guard)
    shutil.rmtree(guard.home)
    assert not guard.begin(Call("search", {})).allowed


def test_a_closed_guard_opens_again(database, guard):
    record(guard)
    guard.close()
    record(guard)
    assert outcomes(guard) == ["ok", "ok"]


def test_forged_intent_is_never_signed(database, guard, caplog):
    record(guard)
    sql("INSERT INTO intents SELECT 'rcpt_x', 'nobody', payload FROM receipts")
    assert outcomes(Guard()) == ["ok"]
    assert "cannot be sealed" in caplog.text


def test_a_payload_cannot_be_moved(database, guard, cli):
    record(guard, result=1)
    record(guard, result=2)
    sql("UPDATE receipts SET payload = (SELECT payload FROM receipts WHERE seq = 0)")
    result = cli("show", 1)
    assert (result.status, result.out) == (1, "")
    assert "altered or damaged" in result.err


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE receipts SET document = replace(document, 'search', 'other') WHERE seq = 1",
        "UPDATE receipts SET document = '{' WHERE seq = 1",
        "UPDATE receipts SET prev = digest WHERE seq = 1",
        "UPDATE receipts SET run_id = 'hidden' WHERE seq = 1",
        "UPDATE receipts SET outcome = NULL WHERE seq = 1",
        "DELETE FROM receipts WHERE seq = 1",
        "UPDATE receipts SET seq = 9 WHERE seq = 1",
        "UPDATE receipts SET seq = -1 WHERE seq = 2",
    ],
)
def test_edit_to_the_store_is_detected(database, guard, cli, change):
    for _ in range(3):
        record(guard)
    sql(change)
    assert cli("verify-log").status == 1
