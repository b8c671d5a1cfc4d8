"""The plugin in the real OpenClaw, named by OPENCLAW_BIN. Node.js must be on PATH."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from integrations_tests.test_hermes import (
    build_proxy_environment,
    get_tool_results,
    install_embargo_extension,
    open_guard,
    serve_scripted_model,
)
from tests.helpers import outcomes

pytestmark = pytest.mark.hosts

POLICY = """
default: allow
claims: {action: retry}
extensions: [{use: embargo}]
rules:
  - {tool: exec, when: 'args.command == "touch blocked"', action: block, reason: Not that one.}
  - {tool: exec, when: 'args.command == "touch held"', action: hold}
"""


def create_venv(directory):
    """The plugin's command ignores PYTHONPATH, so an extension must be installed."""
    venv.create(root := Path("python").absolute(), symlinks=True)
    lines = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n{directory}\n"
    (next(root.glob("lib/*/site-packages")) / "more.pth").write_text(lines)
    return root / "bin/python"


@pytest.fixture
def openclaw(needs, tmp_path):
    program = Path(needs(os.environ.get("OPENCLAW_BIN"), "OpenClaw"))
    home = tmp_path / "home"
    (home / ".openclaw").mkdir(parents=True)
    Path("work").mkdir()
    Path("mizan.yaml").write_text(POLICY)
    env = {
        "HOME": str(home),
        "PATH": f"{program.parent}:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path),
        "OPENCLAW_NO_AUTO_UPDATE": "1",
        "OPENCLAW_DISABLE_BONJOUR": "1",
    }

    def run(*arguments):
        process = subprocess.run(
            arguments, env=env, capture_output=True, text=True, timeout=180, input=""
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def run_conversation(*turns):
        with serve_scripted_model(*turns) as (port, requests):
            provider = {
                "baseUrl": f"http://127.0.0.1:{port}/v1",
                "apiKey": "none",
                "api": "openai-completions",
                "models": [{"id": "scripted", "name": "scripted"}],
            }
            defaults = {"model": "local/scripted", "workspace": str(tmp_path / "work")}
            entry = {"enabled": True, "hooks": {"allowConversationAccess": True}}
            config = {
                "models": {"providers": {"local": provider}, "catalogRefresh": {"enabled": False}},
                "agents": {"defaults": defaults | {"skipBootstrap": True}},
                "tools": {"allow": ["exec", "read", "write"], "toolSearch": False},
                "plugins": {"allow": ["mizan"], "entries": {"mizan": entry}},
                # The default port may belong to a real gateway, which OpenClaw would connect to.
                "gateway": {"port": port},
                "logging": {"file": str(tmp_path / "openclaw.log")},
                "telemetry": {"enabled": False},
                "update": {"checkOnStart": False},
            }
            (home / ".openclaw/openclaw.json").write_text(json.dumps(config))
            env.update(build_proxy_environment(port))
            arguments = "agent", "--local", "--session-id", "chat-1", "--message", "Do it."
            return run(program, *arguments), get_tool_results(requests)

    run(
        create_venv(install_embargo_extension(tmp_path)),
        "-m",
        "mizan",
        "hook",
        "install",
        "openclaw",
    )
    return run_conversation


def test_a_conversation_is_guarded_and_recorded(openclaw):
    Path("work/a.txt").write_text("alpha")
    _, results = openclaw(
        [("exec", {"command": "touch blocked"})],
        [("exec", {"command": "touch allowed"})],
        [("exec", {"command": "touch held"})],
        [("read", {"path": "a.txt"})],
        [("read", {"path": "missing.txt"})],
        [("read", {"path": "../home/.openclaw/extensions/mizan/index.js"})],
        "Here you are.",
    )
    files_exist = [Path("work", name).exists() for name in ("blocked", "allowed", "held")]
    assert files_exist == [False, True, False]
    assert "Not that one." in results[0]
    assert "approval" in results[2] and len(open_guard().approvals.pending()) == 1
    assert "Not yet public." in results[3] and "alpha" not in results[3]
    assert "Mizan blocked" in results[5]
    assert outcomes(open_guard()) == [None, "ok", None, "ok", "error", None]
    assert {receipt["subject"]["run_id"] for receipt in open_guard().receipts()} == {"chat-1"}


def test_false_claim_triggers_revision(openclaw):
    answer, _ = openclaw("I sent the email to Sara.", "No email was sent.")
    assert "No email was sent." in answer and "Sara" not in answer


def test_invalid_policy_blocks(openclaw):
    Path("mizan.yaml").write_text("rules: 7")
    _, results = openclaw([("exec", {"command": "touch allowed"})], "It failed.")
    assert "Mizan could not" in results[0] and not Path("work/allowed").exists()
