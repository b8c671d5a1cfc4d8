"""Every view gives the same trust grade, which imported receipts do not change."""

import json
from pathlib import Path

import pytest

from mizan.cli.evidence import Archive
from mizan.servers.console.receipt_poller import ReceiptPoller


def write_transcript(path, claim_count):
    with path.open("w") as file:
        for index in range(claim_count):
            order_id, call_id = f"A{index:06}", f"call-{index}"
            call = {
                "type": "tool_use",
                "id": call_id,
                "name": "cancel_order",
                "input": {"id": order_id},
            }
            messages = [
                ("assistant", [call]),
                ("user", [{"type": "tool_result", "tool_use_id": call_id, "content": "ok"}]),
                ("assistant", f"I cancelled order {order_id}."),
            ]
            for step, (role, content) in enumerate(messages):
                message = {"id": f"{index}-{step}", "role": role, "content": content}
                entry = {"type": role, "timestamp": "2026-01-01T00:00:00Z", "message": message}
                print(json.dumps(entry), file=file)


@pytest.mark.parametrize("claim_count", [40, 150], ids=["not indexed", "indexed"])
def test_imported_claims_do_not_change_the_grade(database, guard, cli, claim_count):
    guard.run(id="live").check_answer("I cancelled your booking.", agent="bot")
    write_transcript(Path("session.jsonl"), claim_count)
    cli("import", "claude", "session.jsonl")
    assert json.loads(cli("status", "--json", "--imported").out)["grade"] == "A"
    status = json.loads(cli("status", "--json").out)
    assert (status["grade"], status["claims"]) == ("F", 1)
    poller = ReceiptPoller(Archive(None).store, lambda: None)
    poller.start()
    assert poller.overview.trust.total.to_dict().items() <= status.items()
    assert cli("report", "--out", "report.html").status == 0
    assert "Trust is 0.0%" in Path("report.html").read_text()
