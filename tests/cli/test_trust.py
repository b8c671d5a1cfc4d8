import json
from pathlib import Path

from mizan import Call
from mizan.middleware.hook_host import HookHost


def test_imported_receipts_count_only_with_imported_flag(guard, cli):
    def build_entry(number, role, block):
        header = {"type": role, "uuid": f"u{number}", "sessionId": "s"}
        return header | {"timestamp": "2026-01-01T00:00:00Z", "message": {"content": [block]}}

    entries = [
        build_entry(
            1, "assistant", {"type": "tool_use", "id": "t", "name": "send_email", "input": {}}
        ),
        build_entry(2, "user", {"type": "tool_result", "tool_use_id": "t", "content": "sent"}),
        build_entry(3, "assistant", {"type": "text", "text": "I sent the email."}),
    ]
    Path("s.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert cli("import", "claude", "s.jsonl").status == 0
    default_result = cli("ci")
    assert default_result.status == 1 and "2 imported receipts" in default_result.out
    assert cli("ci", "--imported").status == 0
    statuses = [json.loads(cli("status", "--json", *flags).out) for flags in ([], ["--imported"])]
    assert [(status["calls"], status["trust"]) for status in statuses] == [(0, None), (1, 1)]


def test_a_call_that_was_completed_later_counts_once(guard, cli):
    host, call = HookHost(guard, "a host"), Call("look", {}, "1", run_id="r")
    host.begin_call(call)
    host.end_turn("r")
    host.finish_call(call, "seen")
    assert json.loads(cli("status", "--json").out)["calls"] == 1
    assert json.loads(cli("analyze", "--json").out)["repeated"] == []
