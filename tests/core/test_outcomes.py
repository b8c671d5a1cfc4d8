"""The result classifier, and `failed_when`."""

import json
import subprocess
import tracemalloc
from hashlib import sha256

import httpx
import pytest

from mizan import Decision, Guard, PolicyError, Withheld, receipt_tool
from mizan.claims import audit_transcript
from mizan.core import limits
from mizan.core.outcomes import classify_result
from tests.helpers import action, call, outcomes, payload


def build_mcp_result(text, **fields):
    return {"content": [{"type": "text", "text": text}], **fields}


FAILURES = [
    "Error: user not found",
    "  error - the card was declined",
    "ERROR 1045 (28000): Access denied",
    "Error executing tool refund: boom",
    "Error refunding order A-17: no such order",
    "ValueError: no such order",
    "stripe.error.CardError: declined",
    "Traceback (most recent call last):\n  File 'a.py'\nKeyError: 'a'",
    "An error occurred while running the tool.",
    "Failed to connect to the bank",
    "HTTP 503 Service Unavailable",
    "404 Client Error: Not Found for url",
    "خطأ: الطلب غير موجود",
    "تعذر الاتصال بالخادم",
    "Mizan blocked this call to `refund`, and it did not run.",
    {"error": "no such order"},
    {"error": {"code": 402, "message": "declined"}},
    {"success": False},
    {"ok": False, "order_id": "A-17"},
    {"status": "error", "message": "no"},
    {"data": None, "errors": [{"message": "no"}]},
    {"status_code": 500, "body": "no"},
    {"statusCode": "404 Not Found"},
    {"code": 403, "message": "Forbidden"},
    {"ResponseMetadata": {"HTTPStatusCode": 400}},
    {"result": {"success": False}},
    "{'success': False}",
    build_mcp_result("no", isError=True),
    build_mcp_result("Error: no"),
    build_mcp_result('{"success": false}')["content"],
    httpx.Response(502),
    RuntimeError("returned, not raised"),
    "Stripe error: No such charge",
    "MCP error -32602: Invalid arguments",
    "[Errno 13] Permission denied: '/x'",
    "ENOENT: no such file or directory",
    "Command timed out after 120s",
    "Internal Server Error",
    {"success": "false"},
    {"ok": 0, "errmsg": "no"},
    {"result": "error"},
    {"type": "error", "message": "no"},
    {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000}},
    {"data": {"createOrder": None}, "errors": [{"message": "no"}]},
    ("Error: no", {"artifact": 1}),
    b'{"error": "no"}',
    json.dumps(build_mcp_result("Error: no")["content"], indent=2),
]
ACTION_FAILURES = [
    False,
    {"refunded": False},
    {"id": "re_1", "status": "failed"},
    {"status": "Declined"},
    "Payment failed: card declined",
    "Order not found",
    "Refund failed: " + "the issuer gave a long reason. " * 9,
    "Status: failed",
    "Not sent, recipient not found",
    "Saved card was declined.",
    "Created the order, but the payment failed.",
    "تم رفض العملية، الرصيد غير كاف",
    (False, "declined"),
    ({"message": "no"}, 402),
    {"status": False},
    {"exit_code": "1"},
    [{"type": "text", "text": "Starting"}, {"type": "text", "text": "Error: no"}],
    {"stdout": "x" * 100_000, "exit_code": 1},
    {"exitCode": 2},
    {"return_code": -9},
    {"stdout": "", "stderr": "no", "code": 1},
    {"output": "no", "metadata": {"exit_code": 1}},
    {"output": [{"outcome": {"exit_code": 0}}, {"outcome": {"exit_code": 1}}]},
    subprocess.CompletedProcess(["false"], 1),
    "Exit code 127\nsh: x: command missing",
    "<returncode>1</returncode>\n<output>\nno\n</output>",
    "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\n",
    "a line\n" * 500 + "[Command finished with exit code 2]",
    "Command 'x' returned non-zero exit status 1.",
    "Cloning into 'x'...\nfatal: no such repository",
]
SUCCESSES = [
    None,
    0,
    True,
    "",
    [],
    "Refunded 20 on order A-17.",
    "Error handling guide: see chapter 2",
    "Error rate is 0.2%",
    "Terror: A History",
    "Fixed error: a typo",
    ({"id": 1}, 512),
    "Created ticket 12: Login failed for some users",
    "Refunded the insufficient funds fee of $35.",
    "The refund for the order that failed to arrive is on its way.",
    {"errorCode": "000", "errorMessage": "Success"},
    "Errors: 0",
    "Error: none",
    "Failed payments: 3",
    "12 passed, 0 failed",
    "The customer says that the last refund gave Error: 500. " + "More detail. " * 20,
    "Process exited with code 0\nOutput:\nError: a line that it printed\nexit code 1",
    "<returncode>0</returncode>\n<output>\nTraceback (most recent call last):\n</output>",
    {"error": None, "amount": 5},
    {"error": "", "errors": []},
    {"success": True, "error": "a warning"},
    {"imported": 10, "errors": 2},
    {"imported": 10, "errors": ["row 3"]},
    {"estimate": 4.5, "error": 0.1},
    {"exit_code": 0, "stderr": "Error: a warning"},
    {"status": "pending"},
    {"status": 200, "body": {"error": "a quoted one"}},
    {"note": "Error: quoted"},
    [{"error": "a row"}, {"error": "another"}],
    build_mcp_result("done", isError=False),
    subprocess.CompletedProcess(["true"], 0),
    httpx.Response(201),
]
LOOKUP_DATA = [
    False,
    {"status": "failed"},
    {"status": "running"},
    {"id": "pay_1", "status": "error", "error": "card declined"},
    {"id": 7, "exit_code": 1},
    "ERROR: the disk is full\nINFO: retrying",
    "Step 3\nProcess exited with code 1",
    "Payment failed: card declined",
]
UNFINISHED = [
    {"status": "running"},
    {"status": "pending_approval"},
    "Wall time: 10 seconds\nProcess running with session ID 4\nOutput:\n",
]


@pytest.mark.parametrize(
    ("tool", "results", "expected"),
    [
        ("refund", FAILURES + ACTION_FAILURES, "error"),
        ("get_order", FAILURES, "error"),
        ("refund", SUCCESSES, "ok"),
        ("mcp__shop__getPayment", SUCCESSES + LOOKUP_DATA, "ok"),
        ("job_status", LOOKUP_DATA, "ok"),
        ("get_post", LOOKUP_DATA, "ok"),
        ("validate_pin", [False], "error"),
        ("refund", UNFINISHED, "unknown"),
        ("start_server", [{"status": "running"}], "ok"),
        ("reject_claim", [{"status": "rejected"}], "ok"),
        ("is_fraud", [False], "ok"),
        ("verify_customer", [{"verified": False}], "error"),
        ("get_or_create_user", [{"id": 1, "created": False}], "ok"),
        ("decline_invitation", ["Invitation declined."], "ok"),
    ],
)
def test_classification_of_values_and_their_json(tool, results, expected):
    texts = [json.dumps(each) for each in results if isinstance(each, dict | list)]
    wrong = [each for each in (*results, *texts) if classify_result(each, tool) != expected]
    assert wrong == []


@pytest.mark.parametrize("result", ["Error: declined", '{"success": false}', "Refunded."])
def test_receipt_and_claim_check_agree(guard, result):
    with guard.run() as run:
        call(guard, "refund", {"amount": 20}, result)
        is_supported = run.check_answer("I refunded $20.").ok
    request = {"id": "c", "function": {"name": "refund", "arguments": '{"amount": 20}'}}
    messages = [
        {"role": "assistant", "tool_calls": [request]},
        {"role": "tool", "tool_call_id": "c", "content": result},
        {"role": "assistant", "content": "I refunded $20."},
    ]
    is_verified = audit_transcript(messages)[0].verdict == "verified"
    is_ok = outcomes(guard)[0] == "ok"
    assert is_ok == is_supported == is_verified == (result == "Refunded.")


def test_returned_failure_is_returned_unchanged_and_still_checked():
    def check_secret(call, result):
        return Decision("block", "secret", "A secret.") if "SECRET" in result else None

    guard = Guard({"default": "allow"}, result_checks=[check_secret])
    echo = receipt_tool(lambda text: text, guard=guard, tool_name="refund")
    assert echo("Error: no") == "Error: no"
    with pytest.raises(Withheld):
        echo("Error: SECRET")
    assert outcomes(guard) == ["error", "error"]


@pytest.mark.parametrize(("requested", "expected"), [("Rejected", "ok"), ("shipped", "error")])
def test_status_that_was_requested_is_no_failure(guard, requested, expected):
    call(guard, "update_order", {"status": requested}, {"id": 1, "status": "rejected"})
    assert outcomes(guard) == [expected]


def test_failure_leaves_a_fact_uncertain_if_its_condition_reads_the_result():
    rules = [
        {"tool": "fetch", "action": "allow", "grants": {"ReadUntrusted": "has(result.body)"}},
        {"tool": "send", "when": "'ReadUntrusted' in facts", "action": "block"},
    ]
    guard = Guard({"default": "allow", "rules": rules})
    with guard.run():
        call(guard, "fetch", result={"error": "text from the page"})
        assert action(guard, "send") == "block"


def test_false_is_data_if_a_grant_reads_it():
    rules = [
        {"tool": "sanctions_hit", "action": "allow", "grants": {"Clear": "!result"}},
        {"tool": "pay", "action": "allow", "requires": "Clear"},
    ]
    guard = Guard({"rules": rules})
    with guard.run():
        call(guard, "sanctions_hit", result=False)
        assert action(guard, "pay") == "allow"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"status": "paid", "error": "an earlier one"}, "ok"),
        ('{"status": "queued"}', "error"),
        ("Error: no status", "error"),
        ("no status", "unknown"),
        ({"status": "running"}, "unknown"),
    ],
)
def test_failed_when_replaces_the_classifier(result, expected):
    tools = {"charge_*": {"failed_when": "result.status != 'paid'"}}
    guard = Guard({"default": "allow", "tools": tools})
    with guard.run() as run:
        call(guard, "charge_card", {"amount": 20}, result)
        assert run.check_answer("I charged your card.").ok == (expected == "ok")
    assert outcomes(guard)[0] == expected


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (["pay"], "must map each tool"),
        ({"pay": {"fails_when": "true"}}, "Did you mean 'failed_when'"),
        ({"pay": {"failed_when": "result."}}, "not valid CEL"),
        ({"pay": {"failed_when": "user == null"}}, "reads `user`"),
    ],
)
def test_invalid_tool_settings_do_not_load(tools, message):
    with pytest.raises(PolicyError, match=message):
        Guard({"tools": tools})


def generate_rows():
    for _ in range(2000):
        yield "x" * 10_000


def test_generator_past_the_payload_limit_uses_bounded_memory(guard, monkeypatch):
    monkeypatch.setattr(limits, "PAYLOAD_BYTES", limits.MIB)
    stream = receipt_tool(generate_rows, guard=guard)
    call(guard)
    tracemalloc.start()
    row_count = sum(1 for _ in stream())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (row_count, peak_bytes < 4 * limits.MIB) == (2000, True)
    encoded = json.dumps(list(generate_rows()), separators=(",", ":")).encode()
    expected = {"size": len(encoded), "sha256": sha256(encoded).hexdigest()}
    assert payload(guard, stream.last_receipt)[1] == expected


def test_oversized_generator_passes_no_check_and_lifts_no_restriction(monkeypatch):
    monkeypatch.setattr(limits, "PAYLOAD_BYTES", limits.MIB)
    rules = [
        {"tool": "generate_rows", "action": "allow", "grants": {"Injected": "has_directives"}},
        {"tool": "send", "when": "'Injected' in facts", "action": "block"},
    ]
    guard = Guard({"default": "allow", "rules": rules}, result_checks=[lambda call, result: None])
    with guard.run():
        with pytest.raises(Withheld):
            list(receipt_tool(generate_rows, guard=guard)())
        assert action(guard, "send") == "block"
