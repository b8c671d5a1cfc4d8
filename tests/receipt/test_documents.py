import hashlib
import hmac
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mizan import Guard, receipt_v0
from mizan.cli.evidence import Archive
from mizan.core.errors import BadKey, Malformed
from mizan.receipt import Receipt, StageRecord
from mizan.signing import Ed25519Signer, HmacSigner
from tests.helpers import plain_canonical, record


def get_signed_bytes(receipt):
    return plain_canonical({key: value for key, value in receipt.items() if key != "signature"})


def test_default_ed25519_signature_verifies_with_another_library(guard):
    receipt = record(guard, 'بحث\x7f\u2028\x1f"')
    key = json.loads((guard.home / "public-keys.json").read_text())["keys"][0]
    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key["public_key"]))
    public.verify(bytes.fromhex(receipt["signature"]["value"]), get_signed_bytes(receipt))
    assert receipt["signature"]["key_id"] == key["key_id"]
    assert receipt_v0.verify(receipt, public_key=key["public_key"]) == "ok"


def test_hmac_by_secret():
    receipt = record(Guard(secret="سر"))
    expected = hmac.new("سر".encode(), get_signed_bytes(receipt), "sha256").hexdigest()
    assert receipt["signature"] == {"algorithm": "HMAC-SHA256", "key_id": None, "value": expected}


def test_hashes_are_salted_as_documented(guard):
    first, second = (record(guard, args={"pin": 1234}, result={"pin": 1234}) for _ in "12")
    hashes = {receipt[side]["hash"] for receipt in (first, second) for side in ("input", "output")}
    assert len(hashes) == 4
    salt = Archive(str(guard.home)).load_payload(first).salt
    digest = hashlib.sha256(salt + b'input{"pin":1234}').hexdigest()
    assert first["input"]["hash"] == first["execution"]["args_hash"] == f"sha256:{digest}"
    assert salt.hex() not in json.dumps(first)


def test_a_sinks_salt_is_derived_from_the_secret():
    receipt = record(Guard(secret="s", sink=[].append), result=7)
    salt = hmac.digest(b"s", f"salt:{receipt['receipt_id']}".encode(), "sha256")
    assert receipt["output"]["hash"] == f"sha256:{hashlib.sha256(salt + b'output7').hexdigest()}"
    assert "position" not in receipt


def test_verify_status_is_truthy_only_when_ok():
    receipt = record(Guard(secret="s"))
    unsigned = receipt | {"signature": receipt["signature"] | {"value": None}}
    statuses = [
        receipt_v0.verify(receipt, "s"),
        receipt_v0.verify(receipt, "other"),
        receipt_v0.verify(receipt | {"added": 1}, "s"),
        receipt_v0.verify(receipt),
        receipt_v0.verify(unsigned, "s"),
        receipt_v0.verify({}, "s"),
    ]
    assert statuses == ["ok", "tampered", "tampered", "no_secret", "unsigned", "invalid"]
    assert [bool(status) for status in statuses] == [True] + [False] * 5


def test_an_empty_secret_is_refused():
    with pytest.raises(BadKey):
        HmacSigner("")


class TestTrail:
    trail = Receipt("in", "out").with_stage(StageRecord("scan", "scanner", ok=False), "later")

    def test_blocked_by_lists_refusing_tools(self):
        assert Receipt("in", "out").ok
        assert (self.trail.ok, self.trail.blocked_by) == (False, ("scanner",))
        assert self.trail.to_dict()["output"] == "later"

    def test_signs_with_either_algorithm(self):
        signer = Ed25519Signer.generate()
        signed = self.trail.to_v0(signer=signer, tool="t")
        assert signed["decision"]["action"] == "blocked"
        assert signed["input"]["summary"] is None
        assert receipt_v0.verify(signed, public_key=signer.public_key_hex()) == "ok"
        assert receipt_v0.verify(self.trail.to_v0(secret="s", key_id="k"), "s") == "ok"
        assert receipt_v0.verify(self.trail.to_v0(), "s") == "unsigned"

    def test_summaries_are_opt_in(self):
        assert self.trail.to_v0(redact=False)["input"]["summary"] == '"in"'

    @pytest.mark.parametrize(
        "record", [StageRecord("scan", "t", detail={"score": 0.5}), StageRecord("other", "t")]
    )
    def test_malformed_receipt_is_not_signed(self, record):
        with pytest.raises(Malformed):
            Receipt("in", "out", (record,)).to_v0(secret="s")
