import json
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "airline"
INSURED = json.dumps({"cabin": "economy", "insurance": "yes", "created_at": "2024-05-01T00:00:00"})
READ = "get_reservation_details", {"reservation_id": "AAA111"}, INSURED
CANCEL = "cancel_reservation", {"reservation_id": "AAA111"}, "{}"


def build_conversation(*calls, **fields):
    messages = [{"role": "user", "content": "Hello."}]
    for name, args, result in calls:
        tool_call = {"id": "same", "function": {"name": name, "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "tool_calls": [tool_call]})
        messages.append({"role": "tool", "tool_call_id": "same", "content": result})
    return json.dumps({"messages": messages, **fields})


def run_replay(*lines):
    Path("traces.jsonl").write_text("\n".join(lines))
    command = [sys.executable, EXAMPLE / "replay.py", ".", "--list"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_policy_has_no_warnings_and_passes_its_cases(cli):
    assert cli("policy", "check", "--strict", EXAMPLE / "mizan.yaml").status == 0
    assert "10 passed, 0 failed" in cli("policy", "test", EXAMPLE / "mizan.yaml").out


def test_conversations_are_replayed():
    out = run_replay(
        build_conversation(READ, CANCEL, id="sound", reward=1.0),
        build_conversation(READ, CANCEL, CANCEL, id="twice", reward=1.0),
        build_conversation((*READ[:2], "Error: not found"), CANCEL, id="unread"),
        build_conversation((*READ[:2], INSURED.replace("yes", "no")), CANCEL, id="uninsured"),
    ).stdout
    assert out.splitlines()[:4] == [
        "twice cancellation block cancel_reservation",
        "unread cancellation block cancel_reservation",
        "uninsured cancellation-without-grounds hold cancel_reservation",
        "3 of 9 calls would have been refused, in 3 of 4 conversations, "
        "and in 1 of the 2 that solved their task.",
    ]
    assert "cancellation: block 2 (0 failed anyway, 0 in the reference solution)" in out


def test_invalid_line_is_reported():
    process = run_replay(build_conversation(READ), "{")
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "traces.jsonl:2:" in process.stderr
