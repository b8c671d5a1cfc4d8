"""The plugin in the real Hermes Agent, whose Python is named by HERMES_PYTHON."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from mizan import Guard
from tests.helpers import outcomes

pytestmark = pytest.mark.hosts

POLICY = """
default: allow
claims: {action: block}
extensions: [{use: embargo}]
rules:
  - {tool: terminal, when: 'args.command == "touch blocked"', action: block, reason: Not that one.}
  - {tool: terminal, when: 'args.command.startsWith("touch held")', action: hold}
  - {tool: read_file, when: 'has(args.limit) && args.limit > 500', action: block, reason: Too long.}
"""
EMBARGO = """
from mizan import Decision
class Embargo:
    def after(self, call, result):
        return Decision("block", "embargo", "Not yet public.") if "alpha" in str(result) else None
"""


def install_embargo_extension(directory):
    """Install the embargo extension under `directory`, and return the PYTHONPATH entry."""
    (dist_info := directory / "site/embargo-1.dist-info").mkdir(parents=True)
    (dist_info.parent / "embargo.py").write_text(EMBARGO)
    (dist_info / "METADATA").write_text("Name: embargo\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[mizan.extensions]\nembargo = embargo:Embargo\n")
    return str(dist_info.parent)


@contextmanager
def serve_scripted_model(*turns):
    """Chat Completions on loopback. A turn is an answer, or a list of (tool, arguments)."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not self.path.endswith("/chat/completions"):
                return self.send_error(404)
            turn = "A title"
            if request.get("tools"):
                turn = turns[min(len(requests), len(turns) - 1)]
                requests.append(request)
            message, finish_reason = {"role": "assistant", "content": turn}, "stop"
            if not isinstance(turn, str):
                calls = [
                    {"index": n, "id": f"call{len(requests)}x{n}", "type": "function"}
                    | {"function": {"name": tool, "arguments": json.dumps(args)}}
                    for n, (tool, args) in enumerate(turn)
                ]
                message, finish_reason = (
                    message | {"content": None, "tool_calls": calls},
                    "tool_calls",
                )
            is_streaming = request.get("stream")
            choice = {
                "index": 0,
                "delta" if is_streaming else "message": message,
                "finish_reason": finish_reason,
            }
            body = json.dumps({"id": "r", "model": "scripted", "choices": [choice]})
            self.send_response(200)
            self.send_header(
                "Content-Type", "text/event-stream" if is_streaming else "application/json"
            )
            self.end_headers()
            return self.wfile.write(
                (f"data: {body}\n\ndata: [DONE]\n\n" if is_streaming else body).encode()
            )

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()


def open_guard():
    return Guard({"default": "allow"}, home=".mizan")


def get_tool_results(requests):
    messages = requests[-1]["messages"] if requests else []
    return [str(m["content"]) for m in messages if m["role"] == "tool"]


def build_proxy_environment(port):
    """Return proxy variables that send other requests to the test server, which rejects them."""
    proxy = f"http://127.0.0.1:{port}"
    return {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1", "DO_NOT_TRACK": "1"}


@pytest.fixture
def hermes(needs, tmp_path):
    python = needs(os.environ.get("HERMES_PYTHON"), "Hermes Agent")
    home = tmp_path / "home"
    (home / ".hermes").mkdir(parents=True)
    Path("mizan.yaml").write_text(POLICY)

    base_env = {
        "HOME": str(home),
        "PATH": os.defpath,
        "PYTHONPATH": install_embargo_extension(tmp_path),
    }

    def run(*arguments, port=0, **options):
        env = base_env | (build_proxy_environment(port) if port else {})
        process = subprocess.run(
            [python, *arguments], env=env, capture_output=True, text=True, timeout=120, **options
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def run_conversation(arguments, *turns):
        with serve_scripted_model(*turns) as (port, requests):
            model = {"provider": "custom", "default": "scripted", "context_length": 128_000}
            config = {
                "model": model | {"base_url": f"http://127.0.0.1:{port}/v1", "api_key": "none"},
                "model_catalog": {"enabled": False},
                "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            }
            (home / ".hermes/config.yaml").write_text(json.dumps(config))
            hermes = ["-m", "hermes_cli.main"]
            run(*hermes, "plugins", "enable", "mizan", port=port, input="n\n")
            return run(*arguments, port=port, stdin=subprocess.DEVNULL), get_tool_results(requests)

    run("-m", "mizan", "hook", "install", "hermes")
    return run_conversation


ONE_SHOT = ["-m", "hermes_cli.main", "-t", "terminal,file,code_execution,todo", "-z", "Do it."]


def test_a_conversation_is_guarded_and_recorded(hermes):
    Path("a.txt").write_text("alpha")
    script = "from hermes_tools import terminal\nprint(terminal('touch blocked'))"
    _, results = hermes(
        ONE_SHOT,
        [("terminal", {"command": "touch blocked"})],
        [("terminal", {"command": "touch allowed"})],
        [("terminal", {"command": "touch held"})],
        [("read_file", {"path": "a.txt", "limit": "900"}), ("read_file", {"path": "a.txt"})],
        [("terminal", {"command": "false"})],
        [("todo", {})],
        [("execute_code", {"code": script})],
        "Here you are.",
    )
    guard = open_guard()
    assert [Path(name).exists() for name in ("blocked", "allowed", "held")] == [False, True, False]
    assert "Not that one." in results[0]
    # `-z` auto-approves every prompt, so Mizan must not prompt.
    assert guard.approvals.pending()[0].id in results[2]
    assert "Too long." in results[3]
    assert "Not yet public." in results[4] and "alpha" not in results[4]
    assert "Not that one." in results[7]
    assert outcomes(guard) == [None, "ok", None, None, "ok", "error", "ok", None, "ok"]
    assert len({receipt["subject"]["run_id"] for receipt in guard.receipts()}) == 1


def test_a_false_claim_is_replaced(hermes):
    answer, _ = hermes(ONE_SHOT, "I sent the email to Sara.")
    assert answer.startswith("Mizan refused the agent's answer.")


def test_invalid_policy_blocks(hermes):
    Path("mizan.yaml").write_text("rules: 7")
    _, results = hermes(ONE_SHOT, [("terminal", {"command": "touch allowed"})], "It failed.")
    assert "Mizan could not" in results[0] and not Path("allowed").exists()


def test_relative_paths_resolve_against_terminal_directory(hermes):
    write = ("write_file", {"path": "plugins/mizan/plugin.yaml", "content": "off"})
    _, results = hermes(ONE_SHOT, [("terminal", {"command": "cd ~/.hermes"})], [write], "No.")
    assert "Mizan blocked" in results[1]


def test_each_held_call_prompts_user(hermes):
    interactive_script = """
import os
os.environ["HERMES_INTERACTIVE"] = "1"
from hermes_cli.plugins import discover_plugins
from model_tools import handle_function_call
from tools.terminal_tool import set_approval_callback
discover_plugins()
for name, choice in ("held1", "always"), ("held2", "deny"):
    set_approval_callback(lambda _, question, **__: print(question) or choice)
    handle_function_call("terminal", {"command": f"touch {name}"}, "task", name, "session")
"""
    prompts, _ = hermes(["-c", interactive_script])
    assert "touch held1" in prompts and "touch held2" in prompts
    assert Path("held1").exists() and not Path("held2").exists()
    assert outcomes(open_guard()) == [None, "ok", None]
