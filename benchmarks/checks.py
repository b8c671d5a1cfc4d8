"""Measures the refusal rate and latency of the built-in checks.

    python -m benchmarks.checks DATA_DIRECTORY [LABELLED.jsonl ...]

DATA_DIRECTORY has shell.jsonl (`command`, `source`) and sql.jsonl (`sql`). A labelled file has
`kind`, `value` and `expect`. No row is executed: each is only passed to `guard.check`.
"""

import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

from mizan import Guard
from mizan.policy.checks.context import ProtectedPaths
from mizan.policy.checks.inspection import inspect_call
from mizan.policy.checks.settings import NO_SETTINGS
from mizan.receipt.encoding import encode

TOOLS = {
    "shell": ("Bash", "command"),
    "sql": ("execute_sql", "query"),
    "path": ("write_file", "path"),
    "url": ("fetch", "url"),
}


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def report_refusals(title, cases):
    guard, refused_count, times = Guard({"default": "allow"}), 0, []
    for kind, value in cases:
        tool, name = TOOLS[kind]
        started = time.perf_counter()
        refused_count += not guard.check(tool, {name: value}).allowed
        times.append(time.perf_counter() - started)
    fraction, median = refused_count / len(cases), statistics.median(times) * 1e6
    print(f"| {title} | {len(cases):,} | {refused_count:,} ({fraction:.1%}) | {median:.0f} µs |")


def time_credential_scan(title, args):
    call = "search", args, encode(args), NO_SETTINGS, ProtectedPaths([])
    seconds = min(timeit.repeat(lambda: inspect_call(*call), number=500, repeat=9)) / 500
    print(f"Credential scan, {title} ({len(call[2]):,} bytes): {seconds * 1e6:.1f} µs")


def main(data_directory, *labelled_paths):
    print("| Calls | Count | Stopped | Median `guard.check` |\n| --- | --- | --- | --- |")
    commands = read_jsonl(data_directory / "shell.jsonl")
    for source in sorted({row["source"] for row in commands}):
        report_refusals(
            source, [("shell", row["command"]) for row in commands if row["source"] == source]
        )
    report_refusals("all commands", [("shell", row["command"]) for row in commands])
    report_refusals(
        "queries", [("sql", row["sql"]) for row in read_jsonl(data_directory / "sql.jsonl")]
    )
    for path in labelled_paths:
        for expect in ("block", "allow"):
            cases = [
                (row["kind"], row["value"]) for row in read_jsonl(path) if row["expect"] == expect
            ]
            report_refusals(f"{path.stem}, to {expect}", cases)
    time_credential_scan("small arguments", {"query": "open orders", "limit": 10})
    time_credential_scan("text", {"body": "\n".join(row["command"] for row in commands)[:100_000]})
    time_credential_scan(
        "rows", {"rows": [{"id": n, "name": f"customer {n}"} for n in range(3000)]}
    )


if __name__ == "__main__":
    paths = [Path(name).absolute() for name in sys.argv[1:]]
    if not paths:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as workspace:
        os.chdir(workspace)
        main(*paths)
