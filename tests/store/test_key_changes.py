"""A second HMAC secret, and key files that change under a running guard."""

import json
from pathlib import Path

import pytest

from mizan import Blocked, Call, Guard, chain_sink, receipt_tool
from mizan.core.errors import BadKey
from tests.helpers import POLICY, action, outcomes, payload, record, sql

SECRET, OTHER_SECRET = "first-secret-0123456789", "other-secret-0123456789"
STATEFUL_POLICY = {
    "rules": [{"id": "a", "tool": "*", "action": "allow", "limit": {"calls": 9, "per": "all"}}]
}


@pytest.fixture(autouse=True)
def secret_in_environment(monkeypatch):
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", SECRET)


@pytest.mark.parametrize("is_registered", [True, False])
@pytest.mark.parametrize("ed25519_count", [0, 20])
def test_store_refuses_second_secret(
    database, cli, run_doctor, monkeypatch, ed25519_count, is_registered
):
    record(Guard(POLICY, secret=SECRET))
    guard = Guard(POLICY, sync=False)
    for _ in range(ed25519_count):
        record(guard)
    if not is_registered:
        sql("DELETE FROM meta WHERE name = 'hmac_secret'")
    with pytest.raises(BadKey, match="another HMAC secret"):
        Guard(POLICY, secret=OTHER_SECRET)
    with pytest.raises(BadKey, match="a line break"):
        Guard(POLICY, secret=f"{SECRET}\n")
    with pytest.raises(Blocked):
        receipt_tool(lambda: pytest.fail("the tool ran"), guard=guard, secret=OTHER_SECRET)()
    assert action(Guard(POLICY, secret=SECRET)) == "allow"
    assert cli("verify-log", "--expect-count", ed25519_count + 2).status == 0
    assert run_doctor() == ""
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", OTHER_SECRET)
    assert "another HMAC secret" in run_doctor()
    assert "another HMAC secret" in cli("checkpoint").err


@pytest.mark.parametrize("policy", [POLICY, STATEFUL_POLICY], ids=["stateless", "stateful"])
def test_first_call_chooses_the_secret(database, cli, policy):
    Guard(policy).pipeline.leases.finalize_expired()  # creates the store, with no receipts
    loser, winner = Guard(policy, secret=OTHER_SECRET), Guard(policy, secret=SECRET)
    running = winner.begin(Call("search", {}))
    assert not loser.begin(Call("search", {})).allowed
    running.finish("done")
    loser.close()
    assert cli("verify-log", "--expect-count", 1).status == 0


@pytest.mark.parametrize("ed25519_count", [0, 20])
def test_chained_file_refuses_second_secret(cli, caplog, ed25519_count):
    record(Guard(POLICY, secret=SECRET, sink=chain_sink("log.jsonl")))
    guard = Guard(POLICY, sink=chain_sink("log.jsonl"))
    for _ in range(ed25519_count):
        record(guard)
    assert action(Guard(POLICY, secret=OTHER_SECRET, sink=chain_sink("log.jsonl"))) == "block"
    assert "another HMAC secret" in caplog.text
    assert action(Guard(POLICY, secret=SECRET, sink=chain_sink("log.jsonl"))) == "allow"
    keys = ["--public-key", guard.home / "public-keys.json"] * bool(ed25519_count)
    assert cli("verify-log", "log.jsonl", *keys, "--expect-count", ed25519_count + 2).status == 0


def test_concurrent_secret_on_empty_file_keeps_its_receipt(cli):
    winner, loser = (
        Guard(POLICY, secret=secret, sink=chain_sink("log.jsonl"))
        for secret in (SECRET, OTHER_SECRET)
    )
    running = loser.begin(Call("search", {}))
    record(winner)
    assert (running.allowed, running.finish("done"), action(loser)) == (True, None, "block")
    assert cli("verify-log", "log.jsonl", "--expect-count", 1).status == 0
    Path("log.jsonl").rename("first.jsonl")
    assert (action(loser), len(chain_sink("log.jsonl"))) == ("allow", 2)


def overwrite_key(path):
    path.write_text(json.dumps({"versions": ["ab" * 32]}))


@pytest.mark.parametrize("damage", [Path.unlink, overwrite_key])
def test_calls_are_refused_until_data_key_is_restored(database, guard, run_doctor, caplog, damage):
    running = guard.begin(Call("search", {}))
    backup = (path := guard.home / "data-key.json").read_bytes()
    damage(path)
    receipt = running.finish("done")
    assert action(guard) == "block"
    assert "from a backup" in caplog.text
    assert "data-key.json" in run_doctor()
    path.write_bytes(backup)
    assert action(guard) == "allow"
    assert (outcomes(guard), payload(guard, receipt)) == (["ok", "ok"], ({}, "done"))


def test_data_key_without_its_newest_version_is_refused(guard, cli, run_doctor):
    record(guard)
    backup = (path := guard.home / "data-key.json").read_bytes()
    cli("keys", "rotate", "--data-key")
    assert [action(guard), action(guard)] == ["allow", "allow"]
    path.write_bytes(backup)
    assert action(guard) == "block"
    assert "version 2" in run_doctor()


def test_sink_refuses_calls_after_data_key_is_deleted():
    record(guard := Guard(POLICY, sink=[].append))
    (guard.home / "data-key.json").unlink()
    assert action(guard) == "block"


def test_sink_stops_signing_with_a_revoked_key(cli):
    guard = Guard(POLICY, sink=[].append)
    revoked_id = record(guard)["key_id"]
    assert cli("keys", "revoke", revoked_id).status == 0
    assert record(guard)["key_id"] != revoked_id
