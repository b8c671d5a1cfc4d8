"""`mizan proxy` and `mizan wrap`, as processes."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from integrations_tests.clients.test_proxy import CHAT_PATH, post_json
from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY, summarize_receipt

PROGRAM = """
import json, os, sys, urllib.request
for name, path in ("OPENAI", "/chat/completions"), ("ANTHROPIC", "/v1/messages"):
    url = os.environ[f"{name}_BASE_URL"] + path
    print(urllib.request.urlopen(url, b'{"messages": []}').read().decode())
print(json.dumps([name for name in os.environ if name.startswith("MIZAN_")]))
sys.exit(int(input()))
"""


@pytest.fixture
def start_mizan(provider):
    Path("mizan.yaml").write_text(json.dumps(POLICY))

    @contextmanager
    def start_mizan(*arguments, **options):
        env = {name: os.environ[name] for name in ("HOME", "PATH")} | {
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "ANTHROPIC_BASE_URL": provider.url,
            "MIZAN_HOME": str(Path(".mizan").absolute()),
        }
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        command = [sys.executable, "-m", "mizan", *arguments]
        with subprocess.Popen(
            command, env=env, text=True, start_new_session=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    return start_mizan


def test_proxy_listens_on_loopback(provider, start_mizan):
    provider.script_turns([[("refund", {"amount": 9000})]])
    with start_mizan("proxy", "--target", provider.url, "--port", "0") as process:
        url = process.stderr.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        assert "Mizan blocked" in post_json(url, CHAT_PATH)[1]
    assert [summarize_receipt(receipt) for receipt in Guard().receipts()] == [
        ("refund", "blocked", None)
    ]


@pytest.mark.parametrize("has_target", [False, True], ids=["environment", "target"])
def test_wrap_guards_both_clients_and_returns_exit_status(provider, start_mizan, has_target):
    provider.script_turns(
        [[("refund", {"amount": 9000})], [("refund", {"amount": 20, "currency": "SAR"})]]
    )
    target = ["--target", provider.url] * has_target
    with start_mizan("wrap", *target, "--", sys.executable, "-c", PROGRAM) as process:
        refused, allowed, mizan_variables = process.communicate("7\n", timeout=30)[0].splitlines()
    assert process.returncode == 7
    assert "Mizan blocked" in refused
    assert "tool_use" in allowed
    assert mizan_variables == "[]"
    assert [path for path, _, _ in provider.received_requests] == [CHAT_PATH, "/v1/messages"]
    assert [summarize_receipt(receipt) for receipt in Guard().receipts()] == [
        ("refund", "blocked", None),
        ("refund", "allowed", "unknown"),
    ]


@pytest.mark.parametrize(
    ("signum", "handler", "status"),
    [
        (signal.SIGTERM, "signal.SIG_DFL", 143),
        (signal.SIGINT, "signal.SIG_DFL", 130),
        (signal.SIGUSR1, "lambda *_: sys.exit(5)", 5),
    ],
)
def test_wrap_forwards_signal(start_mizan, signum, handler, status):
    code = f"import signal, sys; signal.signal({signum:d}, {handler}); print(flush=True); input()"
    # A shell's background job ignores SIGINT, and `wrap` keeps an ignored signal ignored.
    reset_signal = partial(signal.signal, signum, signal.SIG_DFL)
    with start_mizan("wrap", "--", sys.executable, "-c", code, preexec_fn=reset_signal) as process:
        process.stdout.readline()
        process.send_signal(signum)
        assert process.wait(30) == status


def test_ctrl_c_reaches_program_once_and_open_call_is_finalized(provider, start_mizan):
    """The program is in the terminal's foreground, so the terminal sends it SIGINT."""
    provider.script_turns([[("refund", {"amount": 20, "currency": "SAR"})]])
    code = """
import os, signal, sys, urllib.request
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b'{"messages": []}')
print(flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(4 if signal.sigtimedwait([signal.SIGINT], 0.5) else 3)
"""
    master_fd, slave_fd = os.openpty()
    with (
        os.fdopen(master_fd, "wb", 0) as terminal_input,
        os.fdopen(slave_fd, "rb"),
        start_mizan(
            *("wrap", "--", sys.executable, "-c", code),
            preexec_fn=lambda: fcntl.ioctl(slave_fd, termios.TIOCSCTTY, 0),
            pass_fds=[slave_fd],
        ) as process,
    ):
        process.stdout.readline()
        terminal_input.write(b"\x03")
        assert process.wait(30) == 3
        assert "Traceback" not in process.stderr.read()
    assert [summarize_receipt(receipt) for receipt in Guard().receipts()] == [
        ("refund", "allowed", "unknown")
    ]


def test_wrap_reports_missing_program(start_mizan):
    with start_mizan("wrap", "--", "./missing") as process:
        assert "./missing: No such file" in process.communicate(timeout=30)[1]
    assert process.returncode == 127


def test_proxy_context_option_reaches_conditions(provider, start_mizan):
    Path("mizan.yaml").write_text("rules: [{tool: refund, when: context.is_staff, action: allow}]")
    provider.script_turns([[("refund", {"amount": 9000})]])
    options = "--target", provider.url, "--port", "0", "--context", "is_staff=true"
    with start_mizan("proxy", *options) as process:
        assert "tool_calls" in post_json(process.stderr.readline().split()[-1], CHAT_PATH)[1]
