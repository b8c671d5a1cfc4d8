"""The installed Claude Code hook: a process before and after each call, and one for the answer."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.turns.processes import MIZAN


@contextmanager
def create_runners(load, directory):
    def send_event(name, turn, **event):
        event |= {"hook_event_name": name, "session_id": turn.run_id, "cwd": str(directory)}
        command, stdin = hooks[name][0]["hooks"][0]["command"], json.dumps(event).encode()
        subprocess.run(command, shell=True, input=stdin, cwd=directory, check=True)

    def run_call(args, turn):
        fields = {"tool_name": "refund", "tool_input": args, "tool_use_id": args["order_id"]}
        send_event("PreToolUse", turn, **fields)
        send_event("PostToolUse", turn, **fields, tool_response=turn.results[args["order_id"]])

    def run_guarded_turn(turn):
        list(pool.map(run_call, turn.calls, [turn] * load.callers))
        send_event("Stop", turn, last_assistant_message=turn.answer)

    install = [*MIZAN, "hook", "install", "claude"]
    subprocess.run(install, cwd=directory, check=True, capture_output=True)
    hooks = json.loads((directory / ".claude/settings.json").read_text())["hooks"]
    with ThreadPoolExecutor(load.callers) as pool:
        yield lambda turn: None, run_guarded_turn
