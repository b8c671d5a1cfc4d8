import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import standardwebhooks

from mizan import Guard
from mizan.core import limits
from mizan.notify import Apprise, Webhook, outbox
from tests.helpers import POLICY, call, output_of, record

SECRET = "whsec_" + "QUJD" * 10


@pytest.fixture
def receiver(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.can_respond.wait(20)
            server.requests.put((dict(self.headers), body))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setattr(outbox, "RETRY_DELAYS", (0.01, 0.01))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses, server.can_respond = queue.Queue(), [], threading.Event()
        server.can_respond.set()
        server.endpoint = f"127.0.0.1:{server.server_port}/TOKEN"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def receive_notification(receiver):
    headers, body = receiver.requests.get(timeout=20)
    assert b"PRIVATE" not in body
    return standardwebhooks.Webhook(SECRET).verify(body, headers)


def test_webhook_notifications_are_signed_and_never_block(receiver, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    monkeypatch.setenv("MIZAN_CONSOLE_URL", "https://mizan.example.com/")
    hook = {"use": "webhook", "url": f"http://{receiver.endpoint}", "secret": "${HOOK_SECRET}"}
    guard = Guard(POLICY | {"extensions": [hook]})
    receiver.can_respond.clear()
    with guard.run(user="PRIVATE") as run:
        record(guard)
        approval_id = [call(guard, "wire", {"to": "PRIVATE"}) for _ in range(2)][
            -1
        ].decision.approval_id
        blocked = record(guard, "refund", {"amount": "PRIVATE"})
        run.check_answer("I have cancelled order PRIVATE-1234.")
    assert receiver.requests.empty()
    receiver.can_respond.set()
    notifications = [receive_notification(receiver) for _ in range(3)]
    notifications.sort(key=lambda notification: notification["timestamp"])
    assert [notification["type"] for notification in notifications] == [
        "call.held",
        "call.blocked",
        "answer.false",
    ]
    assert [notification["data"]["link"] for notification in notifications[:2]] == [
        f"https://mizan.example.com/approvals/{approval_id}",
        f"https://mizan.example.com/receipts/{blocked['receipt_id']}",
    ]


def test_webhook_retries_with_same_id(receiver, guard, caplog):
    receiver.statuses = [500, 307]
    guard.on("call.held", Webhook(f"http://{receiver.endpoint}", SECRET))
    call(guard, "wire")
    assert len({receiver.requests.get(timeout=20)[0]["webhook-id"] for _ in range(3)}) == 1
    assert "status 307" in caplog.text
    assert "TOKEN" not in caplog.text


def test_pending_notifications_are_sent_at_exit(receiver):
    hook = {"use": "webhook", "url": f"http://{receiver.endpoint}", "secret": SECRET}
    Path("mizan.json").write_text(json.dumps({"extensions": [hook]}))
    output_of("import mizan; mizan.Guard().begin(mizan.Call('anything', {}))")
    assert receive_notification(receiver)["type"] == "call.blocked"


def test_apprise_message_has_link_and_sanitized_tool_name(receiver):
    receiver.statuses = [500]
    guard = Guard({"rules": []})
    guard.on("call.blocked", Apprise(f"json://{receiver.endpoint}", language="ar"))
    receipt = record(guard, "<!channel> @all https://evil.example", {"card": "PRIVATE"})
    message = [json.loads(receiver.requests.get(timeout=20)[1]) for _ in range(2)][-1]
    assert message["title"] == "ميزان: محظور · __channel_ _all https___evil_example"
    assert message["message"].endswith(f"http://127.0.0.1:8470/receipts/{receipt['receipt_id']}")
    assert "PRIVATE" not in str(message)


def test_policy_commands_send_nothing_and_need_no_secret(cli):
    Path("mizan.yaml").write_text("extensions:\n  - {use: apprise, url: '${UNSET}'}\n  - otel\n")
    assert cli("policy", "check").status == 0
    assert "No rule allows" in cli("policy", "explain", "pay").out


def test_full_queue_of_blocks_does_not_drop_hold(receiver, guard, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_NOTIFICATIONS", 3)
    guard.on("call.*", Webhook(f"http://{receiver.endpoint}", SECRET))
    receiver.can_respond.clear()
    for _ in range(9):
        call(guard, "refund", {"amount": 900})
    call(guard, "wire")
    receiver.can_respond.set()
    # Up to four blocks are delivered, in no fixed order relative to the hold.
    assert "call.held" in (receive_notification(receiver)["type"] for _ in range(5))
