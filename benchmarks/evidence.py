"""Times CLI commands on a store of a million receipts, which is created in HOME if missing.

python -m benchmarks.evidence HOME

With MIZAN_STORE set, it uses that store.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time

from mizan import Call, Guard

RECEIPT_COUNT = 1_000_000
TOOLS = [
    "search",
    "lookup_order",
    "refund",
    "send_email",
    "بحث_العملاء",
    *(f"tool_{n}" for n in range(15)),
]
POLICY = {
    "default": "allow",
    "rules": [{"id": "large", "tool": "refund", "when": "args.amount > 900", "action": "block"}],
}
FAST_COMMANDS = [
    "log",
    "log --decision block --tool refund",
    "log --tool search --outcome error --agent agent-1",
    "log --tool none",
    "log --user user-77",
    "log --run run-500",
    "show 500000",
    "disclose 500000 --out one.json",
    "checkpoint",
]
SLOW_COMMANDS = ["erase 123456 --yes", "verify-log", "report", "export --out log.csv"]


def fill_store(home):
    guard, rng = Guard(POLICY, home=home, sync=False), random.Random(1)
    guard.checkpoint()
    for n in range(int(guard.checkpoint().split("\n")[1]), RECEIPT_COUNT):
        tool = rng.choices(TOOLS, [1 / rank for rank in range(1, len(TOOLS) + 1)])[0]
        args = {"order": f"A-{n}", "amount": rng.randrange(1000)}
        caller = {
            "run_id": f"run-{n // 10}",
            "user": f"user-{n // 10 % 5000}",
            "agent": f"agent-{n // 10 % 3}",
        }
        guard.begin(Call(tool, args, **caller)).finish(
            "done", "ok" if rng.random() < 0.99 else "error"
        )
    guard.close()


def time_command(command_line, home, directory):
    started = time.perf_counter()
    command = [sys.executable, "-m", "mizan", *command_line.split(), "--home", home]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return time.perf_counter() - started


def main():
    fill_store(home := sys.argv[1])
    with tempfile.TemporaryDirectory() as directory:
        for command_line in FAST_COMMANDS + SLOW_COMMANDS:
            times = [
                time_command(command_line, home, directory)
                for _ in range(5 if command_line in FAST_COMMANDS else 1)
            ]
            median, first = statistics.median(times), times[0]
            print(f"| `{command_line}` | {median:.2f} s | first: {first:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
