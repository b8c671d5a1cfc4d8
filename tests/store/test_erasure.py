import random
from datetime import UTC, datetime

import pytest

from mizan import Call, Guard
from mizan.core.errors import StoreError
from tests.helpers import call, record, sql


def get_erased_positions(guard):
    return [
        n
        for n, receipt in enumerate(guard.receipts())
        if guard._store.read_encrypted_payload(receipt["receipt_id"]) is None
    ]


@pytest.fixture
def populated_guard(database, guard):
    for run, user in ("a", "1"), ("a", "2"), ("b", "1"), ("b", None):
        record(guard, args={"card": "PRIVATE"}, run_id=run, user=user)
    return guard


@pytest.mark.parametrize(
    ("arguments", "expected_positions"),
    [
        ([1], [1]),
        (["--user", 1], [0, 2]),
        (["--run", "b"], [2, 3]),
        (["--run", "a", "--user", 1], [0]),
    ],
)
def test_selected_payloads_are_erased_and_recorded_in_a_receipt(
    populated_guard, cli, arguments, expected_positions
):
    cli("checkpoint", "--out", "note")
    dry_run = cli("erase", *arguments)
    assert (dry_run.status, get_erased_positions(populated_guard)) == (1, [])
    assert f"{len(expected_positions)} payload" in dry_run.err
    assert cli("erase", *arguments, "--yes", "--by", "dpo").status == 0
    *calls, erasure = populated_guard.receipts()
    assert get_erased_positions(populated_guard) == expected_positions
    assert erasure["kind"] == "erasure"
    assert erasure["erased"]["receipts"] == [calls[n]["receipt_id"] for n in expected_positions]
    assert "dpo" in cli("show", "last").out
    assert "erased" in cli("show", expected_positions[0]).out
    assert "is erased, by" in cli("disclose", expected_positions[0]).err
    assert cli("verify-log", "--checkpoint", "note").status == 0
    assert "nothing was erased" in cli("erase", *arguments, "--yes").out
    assert len(list(populated_guard.receipts())) == 5


def test_erase_by_age(populated_guard, cli):
    cutoff = datetime.now(UTC)
    record(populated_guard)
    assert "nothing" in cli("erase", "--older-than", "30d", "--yes").out
    assert len(populated_guard.erase(before=cutoff)) == 1
    assert get_erased_positions(populated_guard) == [0, 1, 2, 3]


def test_erase_requires_a_valid_selection(populated_guard, cli):
    assert cli("erase", "--yes").status == 64
    assert cli("erase", "rcpt_none", "--yes").status == 1
    assert [cli("erase", "--user", user, "--yes").status for user in ("", "typo")] == [1, 1]
    assert [cli("erase", "--before", at, "--yes").status for at in ("6m", "2999-01-01")] == [64, 64]
    with pytest.raises(StoreError, match="no receipt"):
        populated_guard.erase("rcpt_typo")
    with pytest.raises(ValueError, match="say what"):
        populated_guard.erase(user=None)
    assert get_erased_positions(populated_guard) == []


def test_a_user_can_be_named_by_pseudonym(populated_guard, cli):
    cli("erase", "--user", next(populated_guard.receipts())["user"], "--yes")
    assert get_erased_positions(populated_guard) == [0, 2]


def test_deleted_payload_is_not_reported_as_erased(populated_guard, cli):
    sql("UPDATE receipts SET payload = NULL WHERE seq = 1")
    assert "no record of an erasure" in cli("show", 1).out


def test_approval_arguments_are_erased(database, guard):
    held = call(guard, "wire", {"iban": "PRIVATE"}, user="u")
    other_call = call(guard, "wire", {"iban": "other"}, user="v")
    guard.approvals.approve(held.decision.approval_id, by="ops")
    call(guard, "wire", {"iban": "PRIVATE"}, user="u")
    guard.erase(user="u")
    assert [approval.id for approval in guard.approvals.recent()] == [
        other_call.decision.approval_id
    ]


def test_limits_persist_after_erasure(database):
    guard = Guard({"rules": [{"id": "r", "tool": "pay", "action": "allow", "once": ["order"]}]})
    guard.erase(call(guard, args={"order": 1}).receipt["receipt_id"])
    assert not guard.check("pay", {"order": 1}).allowed


def test_large_erasure_writes_one_receipt_per_page(database, guard, cli):
    for _ in range(1030):
        record(guard, run_id="a")
    assert [len(receipt["erased"]["receipts"]) for receipt in guard.erase(run_id="a")] == [1000, 30]
    assert cli("verify-log").status == 0


@pytest.mark.parametrize("erased_fraction", [0.1, 0.9], ids=["in place", "rewritten"])
def test_no_copy_is_left_in_sqlites_files(guard, erased_fraction):
    rng, ciphertexts = random.Random(2), []
    for _ in range(6):
        users = ["gone" if rng.random() < erased_fraction else "kept" for _ in range(40)]
        attempts = [
            guard.begin(
                Call(
                    rng.choice(["t", "wire"]),
                    {"x": rng.randbytes(rng.choice([9, 300, 5000])).hex()},
                    user=user,
                )
            )
            for user in users
        ]
        ids = {
            attempt._draft.unsigned["receipt_id"]
            for attempt, user in zip(attempts, users, strict=True)
            if user == "gone"
        }
        approval_ids = {
            attempt.decision.approval_id
            for attempt, user in zip(attempts, users, strict=True)
            if user == "gone"
        }
        ciphertexts += [
            encrypted for row_id, _, encrypted in sql("SELECT * FROM intents") if row_id in ids
        ]
        for attempt in rng.sample(attempts, len(attempts)):
            attempt.finish("result")
        ciphertexts += [
            encrypted
            for row_id, encrypted in sql("SELECT id, payload FROM receipts")
            if row_id in ids
        ]
        ciphertexts += [
            encrypted
            for row_id, encrypted in sql("SELECT id, sealed FROM approvals")
            if row_id in approval_ids
        ]

    def count_remnants():
        disk = b"".join(
            path.read_bytes() for path in guard.home.glob("receipts.db*") if path.is_file()
        )
        return sum(
            ciphertext[offset : offset + 16] in disk
            for ciphertext in ciphertexts
            for offset in (2, len(ciphertext) - 16)
        )

    assert count_remnants() > 20
    guard.erase(user="gone")
    assert count_remnants() == 0
