"""examples/verify.mjs, written from docs/receipts.md alone, agrees with what Mizan writes."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mizan import Guard, receipt_tool
from mizan.cli import main

pytestmark = pytest.mark.node

VERIFIER = Path(__file__).resolve().parents[1] / "examples" / "verify.mjs"
TOOLS = ["search", "بحث", "pay 💸", 'a\x00\b\t\n\f\r\x1b\x7f\u2028"\\/', '\\":1.5']


@pytest.fixture
def verify(needs):
    node = needs(shutil.which("node"), "Node.js")

    def run(file, keys="keys.json", *checkpoint, secret=""):
        process = subprocess.run(
            [node, VERIFIER, file, keys, *checkpoint],
            env={**os.environ, "MIZAN_RECEIPT_SECRET": secret},
            capture_output=True,
            encoding="utf-8",
            timeout=30,
        )
        (verdict,) = process.stdout.splitlines()
        assert (process.returncode, process.stderr) == (
            0 if verdict.startswith("valid: ") else 1,
            "",
        )
        return verdict

    return run


def run_mizan(command):
    assert main(command.split()) == 0


def record_calls(tools=TOOLS, **options):
    guard = Guard({"default": "allow"}, **options)
    for name in tools:
        tool = receipt_tool(lambda args: [args, 1.5, "تم ✅"], guard=guard, tool_name=name)
        tool({"text": "مرحبا 🌍\n"})


def export_evidence():
    run_mizan("export --out log.jsonl")
    run_mizan("checkpoint --out cp")
    run_mizan("keys export --out keys.json")


@pytest.fixture
def published():
    record_calls()
    export_evidence()
    run_mizan("disclose 3 --out d.json")


def read_text(name):
    return Path(name).read_text(encoding="utf-8")


def load_json(name):
    return json.loads(read_text(name))


def read_log():
    # Not splitlines(), which also splits at the U+2028 in a tool's name.
    return [json.loads(line) for line in read_text("log.jsonl").split("\n") if line]


def write_scratch(text):
    Path("scratch").write_text(text, encoding="utf-8")
    return "scratch"


def write_documents(*documents):
    return write_scratch("".join(json.dumps(document) + "\n" for document in documents))


def rechain(lines):
    """Recompute the unsigned chain fields, as someone without the signing key could."""
    prev = "0" * 64
    for seq, line in enumerate(lines):
        text = json.dumps(
            line["receipt"], sort_keys=True, separators=(",", ":"), ensure_ascii=False
        )
        digest = hashlib.sha256(bytes.fromhex(prev) + text.encode()).hexdigest()
        yield {**line, "seq": seq, "prev": prev, "digest": digest}
        prev = digest


def revoke_first_key(options=""):
    run_mizan(f"keys revoke {load_json('keys.json')['keys'][0]['key_id']} {options}")
    run_mizan("keys export --out keys.json")


def test_a_pretty_printed_receipt_is_valid_with_either_kind_of_key_file(published, verify, capsys):
    capsys.readouterr()
    run_mizan("show 3 --json")
    receipt = write_scratch(capsys.readouterr().out)
    assert verify(receipt) == "valid: receipt"
    assert verify(receipt, ".mizan/signing-key.json") == "valid: receipt"


def test_a_log_with_arabic_emoji_and_control_characters_is_valid(published, verify):
    assert [line["receipt"]["subject"]["tool"] for line in read_log()] == TOOLS
    assert verify("log.jsonl") == "valid: log of 5 receipts"


def test_log_is_consistent_with_earlier_cosigned_checkpoint(published, verify):
    record_calls(["later"])
    run_mizan("export --out log.jsonl")
    checkpoint = write_scratch(read_text("cp") + "— witness.example AAAAAAAA\n")
    verdict = verify("log.jsonl", "keys.json", checkpoint)
    assert verdict == "valid: log of 6 receipts, which holds the checkpoint"


def test_disclosure_is_valid_at_every_index(published, verify):
    for seq in range(5):
        run_mizan(f"disclose {seq} --out d{seq}.json")
        assert verify(f"d{seq}.json") == f"valid: disclosure of receipt {seq} of 5"


def test_a_single_receipt_makes_a_log_and_a_disclosure_without_payload(verify):
    record_calls(["only"])
    export_evidence()
    run_mizan("disclose 0 --without-payload --out d.json")
    assert verify("log.jsonl", "keys.json", "cp").startswith("valid: log of 1 ")
    assert verify("d.json") == "valid: disclosure of receipt 0 of 1"


def test_a_changed_or_added_field_is_rejected(published, verify):
    lines = read_log()
    receipt = lines[4]["receipt"]
    assert "signature is not by" in verify(write_documents({**receipt, "unknown": 1}))
    receipt["decision"]["action"] = "blocked"
    assert "signature is not by" in verify(write_documents(receipt))
    assert "wrong digest at 4" in verify(write_documents(*lines))
    assert "signature is not by" in verify(write_documents(*rechain(lines)))


def test_text_that_only_parses_to_the_signed_receipt_is_rejected(published, verify):
    text = json.dumps(read_log()[4]["receipt"])
    assert "repeated" in verify(write_scratch('{"kind": "scan", ' + text[1:]))
    assert "float" in verify(write_scratch(text.replace('"seq": 4', '"seq": 4.0')))


def test_a_removed_line_is_rejected_even_if_the_rest_is_chained_again(published, verify):
    lines = read_log()
    del lines[2]
    assert "chain breaks at 2" in verify(write_documents(*lines))
    assert "signed position at 2" in verify(write_documents(*rechain(lines)))


def test_truncation_is_detected_only_with_authentic_checkpoint(published, verify):
    truncated_log = write_documents(*read_log()[:4])
    assert verify(truncated_log) == "valid: log of 4 receipts"
    assert "does not hold" in verify(truncated_log, "keys.json", "cp")
    resized = write_scratch(read_text("cp").replace("\n5\n", "\n4\n"))
    assert "checkpoint's signature" in verify("log.jsonl", "keys.json", resized)


def test_a_changed_payload_is_rejected(published, verify):
    disclosure = load_json("d.json")
    for side in ("input", "output"):
        changed = {**disclosure, side: disclosure[side].replace("🌍", "🌎")}
        assert f"{side} does not match" in verify(write_documents(changed))
    assert "unknown field" in verify(write_documents({**disclosure, "note": "approved"}))


def test_a_changed_proof_is_rejected(published, verify):
    disclosure = load_json("d.json")
    path = disclosure["inclusion"]
    for changed in (path[::-1], path[1:], path[:1] + path):
        assert "does not lead" in verify(write_documents({**disclosure, "inclusion": changed}))


def test_a_wrong_key_is_rejected_even_under_the_right_id(published, verify):
    run_mizan("keys rotate")
    wrong_key = load_json(".mizan/signing-key.json")["public_key"]
    keys = write_documents({**load_json("keys.json")["keys"][0], "public_key": wrong_key})
    assert "signature is not by" in verify("log.jsonl", keys)
    assert "signature is not by" in verify("d.json", keys)


def test_evidence_across_a_rotation_needs_both_keys(published, verify):
    old_keys = write_documents(load_json("keys.json"))
    run_mizan("keys rotate")
    record_calls(["later"])
    export_evidence()
    run_mizan("disclose 1 --out across.json")
    assert verify("log.jsonl", "keys.json", "cp").startswith("valid: log of 6 ")
    assert verify("across.json") == "valid: disclosure of receipt 1 of 6"
    assert "receipt's signature" in verify("log.jsonl", old_keys)
    assert "checkpoint's signature" in verify("across.json", old_keys)


def test_revoked_key_is_valid_only_for_receipts_in_retained_tree(published, verify):
    revoke_first_key()
    record_calls(["later"])
    run_mizan("export --out log.jsonl")
    run_mizan("disclose 3 --out kept.json")
    assert verify("log.jsonl", "keys.json", "cp").endswith("checkpoint of a revoked key")
    assert verify("kept.json") == "valid: disclosure of receipt 3 of 6"
    retained = load_json("kept.json")
    assert "its key is revoked" in verify("d.json")
    assert "its key is revoked" in verify(write_documents(retained["receipt"]))
    assert "its key is revoked" in verify(write_documents(*read_log()[:4]))
    assert "its key is revoked" in verify(
        write_documents({**retained, "inclusion_at_revocation": []})
    )
    assert verify(write_documents({**retained, **load_json("d.json")})).startswith(
        "valid"
    )  # its checkpoint is of the retained tree


def test_a_revoked_keys_checkpoint_of_another_tree_is_rejected(published, verify):
    run_mizan("disclose 1 --out early.json")
    record_calls(["later"])
    revoke_first_key()
    run_mizan("disclose 1 --out new.json")
    assert "checkpoint's key is revoked" in verify(
        write_documents(load_json("new.json") | load_json("early.json"))
    )


def test_revoked_key_is_rejected_after_retained_tree(published, verify):
    revoke_first_key("--from 3 --yes")
    assert "its key is revoked" in verify("log.jsonl")
    assert verify(write_documents(*read_log()[:3])) == "valid: log of 3 receipts"


def test_hmac_evidence_is_valid_only_with_its_secret(verify, monkeypatch):
    monkeypatch.setenv("MIZAN_RECEIPT_SECRET", "سر")
    record_calls(secret="سر")
    run_mizan("export --out log.jsonl")
    run_mizan("checkpoint --out cp")
    run_mizan("disclose 3 --out d.json")
    keys = write_documents({"keys": []})
    assert verify("log.jsonl", keys, "cp", secret="سر").endswith("holds the checkpoint")
    assert verify("d.json", keys, secret="سر") == "valid: disclosure of receipt 3 of 5"
    assert "signature is not by" in verify("log.jsonl", keys, secret="other")
    assert "signature is not by" in verify("log.jsonl", keys)


def test_unusable_input_gets_a_verdict_and_no_stack_trace(published, verify):
    assert verify("missing.json").startswith("invalid: ")
    assert verify(write_scratch("not\nJSON")).startswith("invalid: ")
    assert "only a log" in verify("d.json", "keys.json", "cp")


@pytest.mark.parametrize("content", ["", "\n \n"])
def test_empty_log_is_invalid(published, verify, content):
    Path("log.jsonl").write_text(content)
    assert verify("log.jsonl") == "invalid: the log has no receipts"
