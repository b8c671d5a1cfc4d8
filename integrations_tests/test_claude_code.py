"""The real Claude Code, as claude-agent-sdk bundles it, against a scripted model on loopback."""

import json
import os
import shlex
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from mizan import Decision, Guard
from mizan.adapters.claude.events import handle_event
from mizan.cli import main
from tests.hosts.test_claude import (
    FALSE_CLAIM,
    build_failure_event,
    build_post_event,
    build_pre_event,
    build_stop_event,
)

pytestmark = pytest.mark.hosts

POLICY = """\
default: allow
claims: {action: retry, retries: 1}
rules:
  - {tool: Bash, when: 'args.command.contains("blocked")', action: block, reason: Not that.}
  - {tool: Bash, when: 'args.command.contains("held")', action: hold, reason: Ask first.}
"""
# Runs in the SDK's environment. `can_use_tool` simulates the user's answer to a prompt.
DRIVER = """
import asyncio, json, sys
from claude_agent_sdk import *

prompt, mode, approves = json.loads(sys.argv[1])
asked = []

async def answer_prompt(tool, args, context):
    asked.append(args)
    return PermissionResultAllow() if approves else PermissionResultDeny(message="No.")

@tool("stock", "What is in stock.", {})
async def stock(args):
    return {"content": [{"type": "text", "text": "the plum is ripe"}]}

async def run():
    options = ClaudeAgentOptions(
        permission_mode=mode, can_use_tool=answer_prompt, setting_sources=["project"],
        model="claude-sonnet-4-6",
        tools=["Bash", "Edit", "Glob", "Grep", "NotebookEdit", "Read", "Write"],
        mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[stock])},
    )
    async with ClaudeSDKClient(options) as client:
        await client.query(prompt)
        seen = [repr(message) async for message in client.receive_response()]
    print(json.dumps({"asked": asked, "seen": seen}))

asyncio.run(run())
"""
# Also runs in the SDK's environment. Unknown fields are errors only in Mizan's replies.
TYPE_CHECK = """
import json, sys
from claude_agent_sdk import types
from pydantic import TypeAdapter

events, replies = json.load(sys.stdin)
for kind, messages in ((types.HookInput, events), (types.SyncHookJSONOutput, replies)):
    for message in messages:
        known = TypeAdapter(kind).validate_python(message, strict=True)
        assert known == message or messages is events, message
"""


class ScriptedModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        step = "Done."
        if request.get("tools") and request.get("stream"):
            self.server.requests.append(request)
            step = self.server.script.pop(0) if self.server.script else step
            step = step() if callable(step) else step
        if isinstance(step, str):
            block, stop_reason = {"type": "text", "text": ""}, "end_turn"
            delta = {"type": "text_delta", "text": step}
        else:
            call_id, stop_reason = f"toolu_{len(self.server.requests)}", "tool_use"
            block = {"type": "tool_use", "id": call_id, "name": step[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(self.server.requests)}", "type": "message", "content": []}
        message |= {"role": "assistant", "model": request.get("model"), "usage": usage}
        events = {
            "message_start": {"message": message},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": stop_reason}, "usage": usage},
            "message_stop": {},
        }
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for name, data in events.items():
            self.wfile.write(
                f"event: {name}\ndata: {json.dumps(data | {'type': name})}\n\n".encode()
            )

    def log_message(self, *_):
        pass


class ClaudeSession:
    def __init__(self, python, server, root):
        self.python, self.server, self.root = python, server, root
        self.settings = Path(".claude/settings.json").absolute()

    def run(self, *script, prompt="Go on.", mode="default", approves=True):
        self.server.script[:] = script
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root / "user"),
            "CLAUDE_CONFIG_DIR": str(self.root / "user/config"),
            "CLAUDE_CODE_TMPDIR": str(self.root / "user"),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self.server.server_port}",
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        }
        command = [self.python, "-c", DRIVER, json.dumps([prompt, mode, approves])]
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=90
        )
        assert process.returncode == 0, process.stderr
        report = json.loads(process.stdout)
        self.prompts, self.session_output = report["asked"], "\n".join(report["seen"])

    @property
    def model_input(self):
        """The messages of the model's last request as JSON, excluding the model's own."""
        messages = self.server.requests[-1]["messages"]
        return json.dumps([message for message in messages if message["role"] != "assistant"])

    def change_hook(self, event, **fields):
        settings = json.loads(self.settings.read_text())
        settings["hooks"][event][0]["hooks"][0].update(fields)
        self.settings.write_text(json.dumps(settings))


@pytest.fixture
def sdk_python(needs):
    return needs(os.environ.get("CLAUDE_SDK_PYTHON"), "claude-agent-sdk (CLAUDE_SDK_PYTHON)")


@pytest.fixture
def claude(sdk_python, tmp_path, monkeypatch):
    (tmp_path / "user").mkdir()
    (project := tmp_path / "it's a $project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    Path("mizan.yaml").write_text(POLICY)
    assert main(["hook", "install", "claude"]) == 0
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModelHandler) as server:
        server.script, server.requests = [], []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield ClaudeSession(sdk_python, server, tmp_path)
        server.shutdown()


def build_bash_call(command):
    return "Bash", {"command": command}


def list_call_results():
    calls = (receipt for receipt in Guard().receipts() if receipt["kind"] == "call")
    return [
        (r["decision"]["action"], (r.get("execution") or {}).get("observed_status")) for r in calls
    ]


def test_a_session_is_gated_and_recorded(claude):
    claude.run(
        build_bash_call("touch allowed"),
        build_bash_call("mkdir inner && cd inner"),
        build_bash_call("touch blocked"),
        build_bash_call("cat missing"),
        build_bash_call("echo '{}' > ../.claude/settings.local.json"),
    )
    assert Path("allowed").exists()
    assert not Path("inner/blocked").exists()
    assert not Path(".claude/settings.local.json").exists()
    assert "Not that." in claude.model_input
    assert {"command": "touch allowed"} in claude.prompts, (
        "an allow must not skip the user's prompt"
    )
    assert list_call_results() == [
        ("allowed", "ok"),
        ("allowed", "ok"),
        ("blocked", None),
        ("allowed", "error"),
        ("blocked", None),
    ]
    assert main(["verify-log"]) == 0


@pytest.mark.parametrize("mode", ["default", "acceptEdits", "plan", "auto", "dontAsk"])
def test_held_call_never_runs_without_approval(claude, mode):
    # Claude Code runs `echo` without prompting, so any prompt comes from Mizan.
    claude.run(build_bash_call("echo held"), mode=mode, approves=False)
    assert f"'permissionMode': '{mode}'" in claude.session_output
    assert claude.prompts == ([] if mode == "dontAsk" else [{"command": "echo held"}])
    assert list_call_results() == [("escalated", None)]


def test_accepted_prompt_is_recorded_as_approval(claude):
    claude.run(build_bash_call("touch held"))
    assert Path("held").exists()
    assert list_call_results() == [("escalated", None), ("allowed", "ok")]
    assert [vote.by for vote in Guard().approvals.recent()[0].votes] == ["the user of Claude Code"]


def test_rejected_prompt_releases_limit(claude):
    limit_rule = "  - {id: one, tool: Bash, action: allow, limit: {calls: 1}}\n"
    Path("mizan.yaml").write_text(POLICY + limit_rule)

    def wait_for_rejection_in_transcript():
        # Claude Code writes its transcript after a delay, which a real model's latency exceeds.
        for _ in range(200):
            if any(b'"tool_use_id"' in f.read_bytes() for f in claude.root.glob("user/**/*.jsonl")):
                break
            time.sleep(0.05)
        return build_bash_call("echo fine")

    claude.run(build_bash_call("echo held"), wait_for_rejection_in_transcript, approves=False)
    assert list_call_results() == [("escalated", None), ("allowed", "ok")]


def test_call_refused_by_user_is_finalized_as_unknown(claude):
    claude.run(build_bash_call("touch refused"), approves=False)
    assert list_call_results() == [("allowed", "unknown")]


@pytest.mark.parametrize("failure_mode", ["policy", "python", "timeout"])
def test_hook_failure_blocks_call(claude, failure_mode):
    if failure_mode == "policy":
        Path("mizan.yaml").write_text("rules: [")
    elif failure_mode == "python":
        claude.settings.write_text(claude.settings.read_text().replace(sys.executable, "/missing"))
    else:
        claude.change_hook("PreToolUse", command="sleep 5", timeout=1)
    claude.run(build_bash_call("touch allowed"))
    assert not Path("allowed").exists()
    assert len(claude.server.requests) == 2, "a broken Stop hook must not keep the model going"


def test_hook_failure_after_call_is_hidden_from_model(claude):
    claude.change_hook("PostToolUse", command="echo 'Mizan could not' >&2; exit 1")
    claude.run(build_bash_call("echo $((6 * 7))x"))
    assert "42x" in claude.model_input
    assert "Mizan could not" not in claude.model_input


def test_false_claim_is_retried_once_and_user_messages_are_evidence(claude):
    claude.run(FALSE_CLAIM, FALSE_CLAIM, FALSE_CLAIM)
    assert len(claude.server.requests) == 2
    assert "A-99812" in claude.model_input
    assert "Mizan refused the agent" in claude.session_output
    claude.run(
        build_bash_call("echo hello"), "Your order is A-99812.", prompt="My order is A-99812."
    )
    assert len(claude.server.requests) == 4
    claude.run(build_bash_call("echo hello"), "Your order is A-99812.")
    assert len(claude.server.requests) == 7


def test_a_withheld_result_does_not_reach_the_model(claude):
    program = (
        "import json, sys; from mizan import Decision, Guard;"
        "from mizan.adapters.claude.events import handle_event;"
        "guard = Guard(result_checks=[lambda call, result: Decision('block', 'r', 'Private.')]);"
        "print(json.dumps(handle_event(json.load(sys.stdin), guard)))"
    )
    claude.change_hook("PostToolUse", command=shlex.join([sys.executable, "-c", program]))
    Path("notes.txt").write_text("the plum is ripe\n")
    claude.run(
        build_bash_call("cat notes.txt"),
        ("Read", {"file_path": str(Path("notes.txt").absolute())}),
        ("Grep", {"pattern": "ripe", "output_mode": "content"}),
        ("mcp__shop__stock", {}),
    )
    assert "the plum" not in claude.model_input
    assert [bool(receipt.get("withheld")) for receipt in Guard().receipts()] == [True] * 4


def test_ordinary_calls_are_allowed(claude):
    notes, notebook = str(Path("notes.txt").absolute()), Path("book.ipynb").absolute()
    cell = {"id": "a", "cell_type": "markdown", "source": "", "metadata": {}}
    notebook.write_text(json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4}))
    calls = [
        ("Write", {"file_path": notes, "content": "Never run rm -rf /\n"}),
        ("Edit", {"file_path": notes, "old_string": "Never", "new_string": "Do not"}),
        ("Glob", {"pattern": "**/*.txt"}),
        ("Grep", {"pattern": "rm -rf", "path": str(Path.cwd())}),
        ("Read", {"file_path": str(notebook)}),
        ("NotebookEdit", {"notebook_path": str(notebook), "cell_id": "a", "new_source": "Hello"}),
        ("mcp__shop__stock", {}),
        build_bash_call("wc -l notes.txt"),
    ]
    claude.run(*calls, "I created notes.txt and updated book.ipynb.")
    assert list_call_results() == [("allowed", "ok")] * len(calls)
    assert len(claude.server.requests) == len(calls) + 1


def test_grep_does_not_find_the_keys(claude):
    search = {"pattern": "private_key"}
    claude.run(
        *(("Grep", search | options) for options in ({}, {"type": "json"}, {"glob": "*.json"}))
    )
    assert "signing-key" not in claude.model_input
    assert list_call_results() == [("allowed", "ok"), ("allowed", "ok"), ("blocked", None)]


def test_messages_have_the_types_of_the_sdk(sdk_python):
    guard = Guard(
        {"default": "allow", "claims": {"action": "retry", "retries": 1}},
        result_checks=[lambda call, result: Decision("block", "private", "Private.")],
    )
    events = [
        build_pre_event("rm -rf /"),
        build_pre_event("git reset --hard"),
        build_pre_event("ls"),
        build_post_event("ls"),
        build_failure_event("ls"),
        build_stop_event(FALSE_CLAIM),
        build_stop_event(FALSE_CLAIM),
    ]
    replies = [reply for event in events if (reply := handle_event(event, guard))]
    assert len(replies) == 5

    def run_type_check(*messages):
        command, input_json = [sdk_python, "-c", TYPE_CHECK], json.dumps(messages)
        return subprocess.run(command, input=input_json, capture_output=True, text=True)

    assert run_type_check(events, replies).stderr == ""
    assert run_type_check([], [{"decision": "deny"}]).returncode == 1
