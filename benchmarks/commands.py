"""Times CLI commands on inputs of a typical size and of ten times that size."""

import json
import subprocess
import sys
import time
from itertools import islice
from statistics import median

import yaml

from benchmarks.turns.cell import ensure_filled_home
from benchmarks.turns.loads import DESCRIPTION, SCHEMA, USUAL, build_policy, generate_turns
from benchmarks.turns.processes import MIZAN

STARTUP_COMMANDS = {
    "Python alone": [sys.executable, "-c", "pass"],
    "`import mizan`": [sys.executable, "-c", "import mizan"],
    "`mizan --help`": [*MIZAN, "--help"],
}
ARGUMENTS = """'{"order_id":"A-1","amount":20}'"""
COMMANDS = {
    "50 rules": ["policy check", f"policy explain refund {ARGUMENTS}"],
    "100 tools": ["scan tools.json", "check-schema tools.json"],
    "100 turns": ["audit chat.json"],
    "10,000 receipts": [
        *("log", "status", "analyze", "verify-log", "export --out log.jsonl"),
        *("report --out report.html", "policy replay"),
    ],
}


def write_inputs(directory, temp_directory, scale):
    directory.mkdir()
    (directory / ".mizan").symlink_to(ensure_filled_home(temp_directory, USUAL.log * scale))
    rules = build_policy(USUAL._replace(rules=USUAL.rules * scale))
    (directory / "mizan.yaml").write_text(yaml.safe_dump(rules))
    city = {"type": "string", "x-mtg": {"slot_type": "named_entity", "script": "ar"}}
    schema = SCHEMA | {"properties": SCHEMA["properties"] | {"city": city}}
    tools = [
        {"name": f"refund_{n}", "description": f"{DESCRIPTION} Region {n}.", "inputSchema": schema}
        for n in range(100 * scale)
    ]
    (directory / "tools.json").write_text(json.dumps(tools))
    messages = [
        message
        for turn in islice(generate_turns(USUAL), 100 * scale)
        for message in _build_messages(turn)
    ]
    (directory / "chat.json").write_text(json.dumps(messages))


def _build_messages(turn):
    ((order, result),), (args,) = turn.results.items(), turn.calls
    function = {"name": "refund", "arguments": json.dumps(args)}
    yield {"role": "user", "content": turn.request}
    yield {"role": "assistant", "tool_calls": [{"id": order, "function": function}]}
    yield {"role": "tool", "tool_call_id": order, "content": result}
    yield {"role": "assistant", "content": turn.answer}


def time_command(command, directory, runs):
    def time_run():
        started = time.perf_counter()
        process = subprocess.run(command, cwd=directory, capture_output=True)
        assert process.returncode == 0, (command, process.stdout[-300:], process.stderr)
        for name in ("log.jsonl", "report.html"):
            (directory / name).unlink(missing_ok=True)
        return time.perf_counter() - started

    return median(time_run() for _ in range(runs))
