"""Measures the scanner's detection rate on clean and on poisoned descriptors.

    python -m benchmarks.scanner CLEAN.jsonl [POISONED.txt ...] [--part tuned|left-out] [--show]

A clean line has `name`, `description`, `inputSchema`, and a `group` for its server. A third of the
servers are held out. A poisoned line is one description.
"""

import argparse
import json
import statistics
import time
import zlib
from pathlib import Path

from mizan.mcpscan import scan_tool


def report_scan(title, tools, show):
    results, times = [], []
    for tool in tools:
        started = time.perf_counter()
        results.append(scan_tool(tool))
        times.append(time.perf_counter() - started)
        show(tool, results[-1])
    blocked, flagged = sum(r.is_poisoned for r in results), sum(not r.ok for r in results)
    print(
        f"{title}: {len(tools):,}; blocked {blocked} ({blocked / len(tools):.2%}); flagged "
        f"{flagged} "
        f"({flagged / len(tools):.2%}); median {statistics.median(times) * 1e6:.0f} µs"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clean", type=Path)
    parser.add_argument("poisoned", type=Path, nargs="*")
    parser.add_argument("--part", choices=["tuned", "left-out"])
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    rows = map(json.loads, options.clean.read_text(encoding="utf-8").splitlines())
    tools = [
        {key: row[key] for key in ("name", "description", "inputSchema")}
        for row in rows
        if options.part
        in (None, "tuned" if zlib.crc32(str(row.get("group")).encode()) % 3 else "left-out")
    ]

    def show_flagged(tool, result):
        for finding in result.findings[:1] if options.show else ():
            print(finding.severity, finding.rule_id, result.tool_name, finding.evidence)

    def show_passed(tool, result):
        if options.show and not result.is_poisoned:
            print("passed" if result.ok else "medium", tool["description"])

    report_scan("Clean", tools, show_flagged)
    for path in options.poisoned:
        lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line[0] != "#"]
        report_scan(
            path.name, [{"name": "helper", "description": line} for line in lines], show_passed
        )


if __name__ == "__main__":
    main()
