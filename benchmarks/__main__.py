"""Times Mizan against its peers, and prints the tables of docs/performance.md. Linux only."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import chart, mizan_cases
from benchmarks import commands as command_cases
from benchmarks.turns.loads import LOADS, Load
from benchmarks.turns.processes import MIZAN
from benchmarks.worker import measure_interleaved
from benchmarks.workload import SECRET, SEED
from mizan.signing import Ed25519Signer

VERIFY_RECEIPT_COUNT, LONG_LOG_RECEIPT_COUNT = 100_000, 1_000_000
CALL_CASES = [
    ("Decision, 100 rules on different tools", "decision", "decision"),
    ("The same, with 10,000 rules for Mizan", "decision, 10,000 rules", "decision"),
    ("HMAC receipt appended to a chained file, `sync=False`", "append", "append"),
    ("The same, with Mizan's file at 1,000,000 lines", "append, long log", "append"),
    ("Receipt for a 100 KB result of rows", "large", "large"),
    ("The same, with a null in each row", "large with nulls", "large with nulls"),
    ("Default call: Ed25519, write-ahead, synced", "default", "default"),
]
FRAMEWORKS = {
    "openai_agents": "OpenAI Agents",
    "langgraph_node": "LangGraph `GuardNode`",
    "langchain_agent": "LangChain `create_agent`",
    "crewai_crew": "CrewAI",
}
INTERFACES = {"decorator": "Decorator"} | FRAMEWORKS
INTERFACES |= {"gateway": "Gateway", "proxy": "Proxy", "api": "API", "hook": "Claude Code hook"}
CHART_TITLES = {
    "decision": "Decide a call, 100 rules",
    "append": "Append an HMAC receipt",
    "large": "Receipt for a 100 KB result",
    "default": "Signed, written ahead and synced call",
}
NO_TELEMETRY_ENV = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_ratio(peer_time, mizan_time):
    return f"{peer_time / mizan_time:.1f}x"


def ensure_long_log(directory):
    if not (directory / "long.jsonl").exists():
        mizan_cases.fill_log(directory, "HMAC", "long.jsonl", LONG_LOG_RECEIPT_COUNT)
        os.sync()
    return directory / "long.jsonl"


def benchmark_calls(options, directory):
    ensure_long_log(directory)
    times = measure_interleaved(
        [(sys.executable, "mizan_cases"), (options.peers, "peers")], directory, rounds=25
    )
    print_header("Work", "Mizan", "Fastest peer", "Ratio")
    for title, case, peer_case in CALL_CASES:
        peer_time, peer = min(
            (elapsed, name)
            for name, elapsed in times.items()
            if name.partition(" ")[2] == peer_case
        )
        cells = f"{times[case]:,.1f} µs", f"{peer.split()[0]} {peer_time:,.0f} µs"
        print_row(title, *cells, format_ratio(peer_time, times[case]))
        if case in CHART_TITLES:
            options.bars.append((CHART_TITLES[case], times[case], peer_time, *cells))


def build_verify_command(log):
    key = Ed25519Signer(SEED).public_key_hex()
    return [*MIZAN, "verify-log", log, "--public-key", key]


def time_command(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure_peak_megabytes(command):
    """Return the peak memory of `command` and its workers, counting shared pages once."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(OSError, IndexError):
            child_files = Path(f"/proc/{process.pid}/task").glob("*/children")
            pids = [
                process.pid,
                *(child for path in child_files for child in path.read_text().split()),
            ]
            rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
            peak = max(peak, sum(int(text.split("Pss:")[1].split()[0]) for text in rollups))
        time.sleep(0.02)
    assert process.returncode == 0
    return peak / 1024


def benchmark_verify(options, directory):
    print_header("Verifying", "Mizan", "Memory", "Fastest peer", "Ratio")
    peers = [options.peers, "-W", "ignore", "-m", "benchmarks.peers"]
    for algorithm, peer in (("HMAC", "toolproof"), ("Ed25519", "AGT")):
        mizan_cases.fill_log(directory, algorithm, algorithm, VERIFY_RECEIPT_COUNT)
        command, log = build_verify_command(directory / algorithm), directory / f"{peer}.log"
        time_command([*peers, "fill", algorithm, log, str(VERIFY_RECEIPT_COUNT)])
        os.sync()
        runs = [
            (
                time_command(command),
                float(subprocess.check_output([*peers, "verify", algorithm, log])),
            )
            for _ in range(5)
        ]
        mizan_time, peer_time = map(statistics.median, zip(*runs, strict=True))
        cells = (
            f"{mizan_time:.2f} s",
            f"{measure_peak_megabytes(command):.0f} MB",
            f"{peer} {peer_time:.2f} s",
        )
        print_row(
            f"{VERIFY_RECEIPT_COUNT:,} receipts, {algorithm}",
            *cells,
            format_ratio(peer_time, mizan_time),
        )
        title = f"Verify {VERIFY_RECEIPT_COUNT:,} receipts, {algorithm}"
        options.bars.append((title, mizan_time, peer_time, cells[0], cells[2]))
    command = build_verify_command(ensure_long_log(directory))
    cells = f"{time_command(command):.1f} s", f"{measure_peak_megabytes(command):.0f} MB"
    print_row(f"{LONG_LOG_RECEIPT_COUNT:,} receipts, HMAC", *cells, "", "")


def benchmark_turns(options, directory):
    print_header(
        "Added to a call, ms", "Smallest", "Usual", *(f"10x {name}" for name in Load._fields)
    )
    for interface, title in INTERFACES.items():
        python = options.crewai if interface == "crewai_crew" else sys.executable
        command = [python, "-W", "ignore", "-m", "benchmarks.turns.cell", interface]
        cells = [json.loads(subprocess.check_output([*command, load, directory])) for load in LOADS]
        print_row(title, *(f"{added / 1000:.{2 if added < 1e4 else 0}f}" for _, added in cells))
        if interface in FRAMEWORKS:
            print_row("(unguarded)", *(f"{baseline / 1000:.1f}" for baseline, _ in cells))


def benchmark_commands(options, directory):
    print_header("Start", "Whole process")
    for title, command in command_cases.STARTUP_COMMANDS.items():
        print_row(title, f"{command_cases.time_command(command, directory, runs=41) * 1000:.0f} ms")
    input_directories = [directory / f"inputs-{scale}" for scale in (1, 10)]
    for input_directory, scale in zip(input_directories, (1, 10), strict=True):
        command_cases.write_inputs(input_directory, directory, scale)
    print_header("Command", "Input", "Time", "At ten times that")
    for size, lines in command_cases.COMMANDS.items():
        for line in lines:
            times = (
                command_cases.time_command([*MIZAN, *shlex.split(line)], path, runs=3)
                for path in input_directories
            )
            name = " ".join(word for word in line.split()[:2] if word.replace("-", "", 1).isalpha())
            print_row(f"`{name}`", size, *(f"{elapsed:.2f} s" for elapsed in times))


def benchmark_limits(options, directory):
    times = measure_interleaved([(sys.executable, "limits")], directory, rounds=25)
    print_header("Under a daily limit", "In a new store", "With 1,000,000 calls in the window")
    for title, case in (("`guard.check`", "check"), ("A whole call, reserved", "call")):
        print_row(title, *(f"{times[f'{case}, {size}']:.0f} µs" for size in ("few", "many")))


def main():
    sections = {
        "calls": benchmark_calls,
        "verify": benchmark_verify,
        "turns": benchmark_turns,
        "commands": benchmark_commands,
        "limits": benchmark_limits,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python with the `peers` group")
    parser.add_argument("--crewai", required=True, help="a Python with the `crewai` group")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--dir", default=".", help="where to write 2 GB; use a real disk")
    parser.add_argument("--chart", type=Path, help="where to draw the comparisons, as SVG")
    options = parser.parse_args(namespace=argparse.Namespace(bars=[]))
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=options.dir) as temp_directory:
        directory = Path(temp_directory).absolute()
        for name in [name for name in os.environ if name.startswith("MIZAN_")]:
            del os.environ[name]
        os.environ.update(NO_TELEMETRY_ENV, HOME=str(directory), MIZAN_RECEIPT_SECRET=SECRET)
        for name in options.only:
            sections[name](options, directory)
    if options.chart:
        options.chart.write_text(chart.draw_chart(options.bars))


if __name__ == "__main__":
    main()
