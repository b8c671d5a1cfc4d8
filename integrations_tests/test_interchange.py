"""Mizan and the published mizan 0.1.25 can each read the other's receipts and logs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from mizan import Call, Guard, chain_sink, receipt_v0
from mizan.cli import main
from mizan.receipt import Receipt, StageRecord
from mizan.store.key_files import parse_signer
from tests.helpers import POLICY

pytestmark = pytest.mark.interop

PUBLISHED_SCRIPT = """
import json
from mizan import receipt_v0
from mizan.adapters.openai import chain_sink, receipt_tool
from mizan.chain import ReceiptLog
from mizan.receipt import Receipt, StageRecord
from mizan.signing import Ed25519Signer

@receipt_tool(secret="سر", sink=chain_sink("hmac.jsonl"), redact=False)
def weather(city):
    return {"city": city, "note": "\\x7f\\u2028\\x01"}

weather("الرياض"), weather("جدة")
json.dump(weather.last_receipt, open("hmac.json", "w"))
lie = receipt_v0.attest(weather.last_receipt, claimed_tool="weather", claimed_result=1, secret="سر")
json.dump(lie, open("lie.json", "w"))
signer = Ed25519Signer(json.load(open("key.json"))["private_key"], "k")
signed = Receipt("a", "b", stages=(StageRecord("scan", "t"),)).to_v0(signer=signer)
json.dump(signed, open("ed25519.json", "w"))
ReceiptLog("ed25519.jsonl").append(signed)
"""


@pytest.fixture
def run_published(monkeypatch, needs):
    directory = needs(os.environ.get("PUBLISHED_BIN"), "the published package (make test-interop)")
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", "سر")
    return lambda program, *arguments: (
        subprocess.run([Path(directory, program), *arguments]).returncode
    )


def make_calls(guard):
    with guard.run(user="u") as run:
        guard.begin(Call("بحث\x7f\u2028", {"city": "الرياض"}, redact=False)).finish(float("nan"))
        guard.begin(Call("search", {})).fail(ValueError())
        guard.begin(Call("search", {})).finish(None, "unknown")
        guard.begin(Call("search", {})).skip("earlier", cached=True)
        guard.begin(Call("wire", {}))
        guard.begin(Call("refund", {}))
        guard.observe(Call("hosted", {}), "seen")
    return run.receipts


def test_published_package_reads_attestation_of_its_receipt(run_published):
    assert (
        main(["keygen", "--out", "key.json"])
        == run_published("python", "-c", PUBLISHED_SCRIPT)
        == 0
    )
    receipt = json.loads(Path("hmac.json").read_text())
    for city, status in (("جدة", 0), ("مكة", 5)):
        result = {"city": city, "note": "\x7f\u2028\x01"}
        attestation = receipt_v0.attest(
            receipt, claimed_tool="weather", claimed_result=result, secret="سر"
        )
        Path("made.json").write_text(json.dumps(attestation))
        assert run_published("mizan", "verify", "made.json") == status


@pytest.mark.parametrize("algorithm", ["HMAC", "Ed25519"])
def test_published_package_verifies_current_receipts(run_published, algorithm):
    assert main(["keygen", "--out", "key.json"]) == 0
    if algorithm == "HMAC":
        signing, flags = {"secret": "سر"}, ["--secret-env", "MIZAN_RECEIPT_SECRET"]
    else:
        signing = {"signer": parse_signer(Path("key.json").read_text())}
        flags = ["--public-key", "key.json"]
    receipts = make_calls(Guard(POLICY, **signing))
    make_calls(Guard(POLICY, sink=chain_sink("sink.jsonl"), **signing))
    assert main(["export", "--out", "export.jsonl"]) == 0

    for log in ("export.jsonl", "sink.jsonl"):
        assert run_published("mizan", "verify-log", log, *flags, "--expect-count", "7") == 0
    trail = Receipt("a", "b", (StageRecord("scan", "t"),)).to_v0(**signing)
    for receipt, status in [*((r, 0) for r in (*receipts, trail)), (trail | {"kind": "x"}, 2)]:
        Path("r.json").write_text(json.dumps(receipt))
        assert run_published("mizan", "verify", "r.json", *flags) == status


def test_published_receipts_verify_and_their_log_can_be_extended(run_published, capsys):
    assert run_published("mizan", "keygen", "--out", "key.json") == 0
    assert run_published("python", "-c", PUBLISHED_SCRIPT) == 0
    key = ["--public-key", "key.json"]
    for name in ("hmac", "ed25519"):
        assert main(["verify", f"{name}.json", *key]) == 0
        assert main(["verify-log", f"{name}.jsonl", *key]) == 0
        assert "rests on an anchor alone" in capsys.readouterr().out
    assert main(["verify", "lie.json"]) == 5

    make_calls(Guard(POLICY, secret="سر", sink=chain_sink("hmac.jsonl")))
    assert main(["verify-log", "hmac.jsonl", "--expect-count", "9"]) == 0
    assert run_published("mizan", "verify-log", "hmac.jsonl", "--expect-count", "9") == 0
