"""Runs the example, the demo and the import in subprocesses."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **environment):
    environment = os.environ | {"MIZAN_HOME": str(Path.cwd() / "home")} | environment
    process = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_example_program_runs():
    lines = run_python(ROOT / "examples" / "langgraph_agent.py").splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["allowed", "blocked", "allowed", "allowed"]


def test_the_demo_never_starts_a_tracer():
    program = f"""
import socket
from langchain_core.tracers import LangChainTracer
from mizan import Guard
from mizan.adapters.langgraph.demo import run_demo

def refuse(*args, **kwargs):
    print("TRACED")
    raise SystemExit(1)

LangChainTracer.__init__ = socket.socket.connect = socket.getaddrinfo = refuse
for message in run_demo(Guard({str(ROOT / "examples" / "mizan.yaml")!r})):
    print(message["role"], message.get("args", {{}}).get("amount"), message["text"][:8])
"""
    lines = run_python(
        "-c", program, LANGSMITH_TRACING="true", LANGCHAIN_TRACING="true"
    ).splitlines()
    assert lines[1:] == [
        "assistant 9000 ",
        "tool None Mizan bl",
        "assistant 120 ",
        "tool None Refunded",
        "assistant None I cannot",
    ]


def test_the_decorator_needs_no_framework():
    program = """
import sys
sys.modules.update(dict.fromkeys(["langchain", "langchain_core", "langgraph"]))
from mizan.adapters.langgraph import chain_sink, receipt_tool
print(receipt_tool(secret="s", sink=chain_sink("log.jsonl"))(lambda amount: amount)(7))
try:
    from mizan.adapters.langgraph import GuardNode
except ImportError as error:
    print(error)
"""
    assert re.match(r"7\n.*langgraph extra", run_python("-c", program))


@pytest.mark.parametrize("builder_name", ["build_with_node", "build_with_middleware"])
def test_a_call_approved_from_another_process_runs_once_after_a_restart(builder_name):
    def run_step(name):
        module = "integrations_tests.langgraph_agents.conversation_step"
        return run_python("-m", module, builder_name, name, PYTHONPATH=str(ROOT)).strip()

    run_step("start")
    (approval,) = Guard(POLICY, home="home").approvals.pending()
    run_python("-m", "mizan", "approvals", "approve", approval.id, "--by", "ops")
    assert run_step("resume") == run_step("resume") == "['refunded 5.0', 'refunded 150.0']"
    assert Path("effects").read_text().split() == ["5.0", "150.0"]
