"""The installed Claude Code hook, timed as a whole process: `python -m benchmarks.hook`."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

ROUNDS = 21
POLICY = """\
default: allow
rules:
  - {tool: Bash, when: 'args.command.contains("git push")', action: hold}
  - {tool: WebFetch, action: allow, grants: {ReadTheWeb: "true"}}
"""


def generate_events(directory: str, turn: int) -> Iterator[tuple[str, dict[str, Any]]]:
    calls = {
        "Read": {"file_path": f"{directory}/main.py"},
        "Bash": {"command": "git status --short && pytest -q tests | tail -5"},
    }
    for tool, args in calls.items():
        call = {"tool_name": tool, "tool_input": args, "tool_use_id": f"{tool}{turn}"}
        yield f"before {tool}", call | {"hook_event_name": "PreToolUse"}
        result = {"tool_response": {"stdout": "12 passed\n" * 100}}
        yield f"after {tool}", call | result | {"hook_event_name": "PostToolUse"}
    yield "answer", {"hook_event_name": "Stop", "last_assistant_message": "All 12 tests pass."}


def time_hook(command: str, event: object, directory: str) -> tuple[float, float]:
    """Return the wall-clock time and the CPU time, in milliseconds."""
    usage_before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    stdin = json.dumps(event).encode()
    subprocess.run(
        command, shell=True, input=stdin, cwd=directory, env={"HOME": directory}, check=True
    )
    wall, usage_after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall * 1e3, (
        usage_after.ru_utime + usage_after.ru_stime - usage_before.ru_utime - usage_before.ru_stime
    ) * 1e3


def main() -> None:
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "mizan.yaml").write_text(POLICY)
        install = [sys.executable, "-m", "mizan", "hook", "install", "claude"]
        subprocess.run(
            install, cwd=directory, env={"HOME": directory}, check=True, capture_output=True
        )
        hooks = json.loads(Path(directory, ".claude/settings.json").read_text())["hooks"]
        for turn in range(ROUNDS):
            times["bare Python"].append(time_hook(f"'{sys.executable}' -c pass", {}, directory))
            for name, event in generate_events(directory, turn):
                command = hooks[event["hook_event_name"]][0]["hooks"][0]["command"]
                event |= {"session_id": "s", "cwd": directory, "permission_mode": "default"}
                times[name].append(time_hook(command, event, directory))
    print(f"{'ms':12}{'median':>8}{'fastest':>9}{'CPU':>7}")
    for name, pairs in times.items():
        wall, cpu = zip(*pairs, strict=True)
        print(f"{name:12}{median(wall):8.0f}{min(wall):9.0f}{median(cpu):7.0f}")


if __name__ == "__main__":
    main()
