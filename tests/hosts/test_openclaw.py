"""`mizan hook openclaw` as the bridge runs it, and the bridge under plain Node."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mizan import Guard
from tests.helpers import outcomes, payload

POLICY = """
default: allow
rules:
  - {tool: pay, action: hold}
  - {tool: drop, action: block, reason: Never.}
"""
OK_RESULT = {"content": [{"type": "text", "text": "done"}]}
BLOCKED_RESULT = {"details": {"status": "blocked", "deniedReason": "plugin-before-tool-call"}}
SENDER = {"requester": {"channel": "slack", "senderId": "U1"}}


@pytest.fixture
def plugin_directory(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path / "claw"))
    monkeypatch.delenv("OPENCLAW_CONFIG_PATH", raising=False)
    Path("mizan.yaml").write_text(POLICY)
    assert "openclaw plugins enable mizan" in cli("hook", "install", "openclaw").out
    return tmp_path / "claw/extensions/mizan"


@pytest.fixture
def send(cli, plugin_directory, monkeypatch):
    command = json.loads((plugin_directory / "mizan.json").read_text())["command"]

    def send(hook, tool=None, params=None, ctx=None, **fields):
        event = {"toolName": tool, "params": params or {}, "toolCallId": "c"} | fields
        message = {"hook": hook, "event": event, "ctx": {"sessionId": "s"} | (ctx or {})}
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(message).encode()))
        )
        return json.loads(cli(*command[command.index("hook") :]).out)

    return send


def list_outcomes():
    return outcomes(Guard("mizan.yaml"))


def test_a_call_that_is_reported_twice_is_recorded_once(send):
    assert send("before_tool_call", "look") is None
    assert send("tool_result", "look", result=OK_RESULT) is None
    send("after_tool_call", "look", result=OK_RESULT)
    [receipt] = (guard := Guard("mizan.yaml")).receipts()
    assert payload(guard, receipt) == ({}, "done")


@pytest.mark.parametrize(
    ("report", "outcome"),
    [
        ({"error": "No."}, "error"),
        ({"result": OK_RESULT | {"details": {"exitCode": 1}}}, "error"),
        ({"result": OK_RESULT | {"details": {"status": "running"}}}, "unknown"),
    ],
)
def test_result_event_determines_outcome(send, report, outcome):
    send("before_tool_call", "look")
    send("after_tool_call", "look", **report)
    assert list_outcomes() == [outcome]


def test_unreported_call_is_finalized_at_end_of_turn(send):
    send("before_tool_call", "look")
    send("agent_end")
    assert list_outcomes() == ["unknown"]


def test_a_late_result_is_recorded_once(send):
    send("before_tool_call", "look")
    send("agent_end")
    send("tool_result", "look", result=OK_RESULT)
    send("after_tool_call", "look", result=OK_RESULT)
    assert list_outcomes() == ["unknown", "ok"]


def test_grep_cannot_print_the_keys(send):
    assert send("before_tool_call", "grep", {"pattern": "TODO"}) is None
    for path in ("", "@.."):
        assert send("before_tool_call", "grep", {"pattern": "key", "path": path})["block"]


def test_a_call_that_another_plugin_blocks_is_recorded_as_not_run(send):
    send("before_tool_call", "send")
    send("after_tool_call", "send", result=BLOCKED_RESULT)
    assert list_outcomes() == [None]


@pytest.mark.parametrize(
    ("resolution", "expected_outcomes"), [("allow-once", ["ok"]), ("deny", []), ("timeout", [])]
)
def test_only_allow_once_admits_held_call(send, resolution, expected_outcomes):
    prompt = send("before_tool_call", "pay", {"amount": 900}, SENDER)["requireApproval"]
    assert "900" in prompt["description"] and "allow-always" not in prompt["allowedDecisions"]
    send("approval", "pay", {"amount": 900}, SENDER, resolution=resolution)
    send("after_tool_call", "pay", {"amount": 900}, result=OK_RESULT)
    assert list_outcomes() == [None, *expected_outcomes]
    assert len(Guard("mizan.yaml").approvals.pending()) == 1 - len(expected_outcomes)


def test_call_too_long_for_prompt_is_blocked_with_approval_id(send):
    reply = send("before_tool_call", "pay", {"note": "x" * 600})
    assert Guard("mizan.yaml").approvals.pending()[0].id in reply["blockReason"]


def test_code_mode_is_not_parsed_as_shell(send):
    script = {"command": "const a = await tools.read({ path: 'a' }); return (a"}
    assert send("before_tool_call", "exec", script) is not None
    assert send("before_tool_call", "exec", script, toolKind="code_mode_exec") is None


@pytest.mark.parametrize("name", ["openclaw.json", "extensions/mizan/index.js"])
@pytest.mark.parametrize(
    ("tool", "key", "value"),
    [
        ("exec", "command", "echo > {}"),
        ("edit", "path", "{}"),
        ("apply_patch", "input", "*** Begin Patch\n*** Delete File: {}\n*** End Patch"),
    ],
)
def test_the_settings_are_protected(send, tmp_path, name, tool, key, value):
    assert send("before_tool_call", tool, {key: value.format(tmp_path / "claw" / name)})["block"]


DRIVER = """
const [rootDir] = process.argv.slice(1), hooks = {};
(await import(`${rootDir}/index.js`)).default.register({
  rootDir,
  logger: { error() {} },
  runtime: { agent: { resolveAgentWorkspaceDir: () => process.cwd() } },
  on: (name, handler) => (hooks[name] = handler),
  registerAgentToolResultMiddleware: (handler) => (hooks.result = handler),
});
const event = { toolName: "look", params: {}, toolCallId: "c", result: "done" };
const replies = [hooks.before_tool_call, hooks.result].map((on) => on(event, { sessionId: "s" }));
console.log(JSON.stringify(await Promise.all(replies)));
"""


@pytest.fixture
def bridge(needs, plugin_directory):
    command = [
        needs(shutil.which("node"), "Node"),
        "--input-type=module",
        "-e",
        DRIVER,
        plugin_directory,
    ]
    return lambda: json.loads(subprocess.check_output(command, timeout=60))


@pytest.mark.node
def test_the_bridge_keeps_events_in_order(bridge):
    Path("mizan.py").write_text("raise SystemExit('not the real one')")
    assert bridge() == [None, None]
    assert list_outcomes() == ["ok"]


@pytest.mark.parametrize("command", [["/no/such/python"], ["true"], ["false"], None])
@pytest.mark.node
def test_the_bridge_blocks_a_call_and_leaves_a_result_if_mizan_fails(
    bridge, plugin_directory, command
):
    (plugin_directory / "mizan.json").write_text(json.dumps({"command": command}))
    decision, result = bridge()
    assert decision["block"] is True and result is None


@pytest.mark.node
def test_the_bridge_blocks_without_its_policy(bridge):
    Path("mizan.yaml").unlink()
    assert "mizan.yaml" in bridge()[0]["blockReason"]


def test_at_prefix_does_not_bypass_path_protection(send, plugin_directory):
    patch = f"*** Begin Patch\n*** Delete File: @{plugin_directory}/index.js\n*** End Patch"
    assert send(
        "before_tool_call", "write", {"path": f"@{plugin_directory}/index.js", "content": ""}
    )["block"]
    assert send("before_tool_call", "apply_patch", {"input": patch})["block"]
