"""Measures one interface under one load, and prints the result as JSON."""

import json
import os
import shutil
import sys
import time
from collections import Counter
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

from benchmarks.turns.loads import LOADS, Script, build_policy, generate_turns
from mizan import Call, Guard

SECONDS = 3
WARM_UP_TURNS, MIN_TURNS = 3, 10


def ensure_filled_home(directory, count):
    """Return a home directory whose store has `count` receipts, creating it on first use."""
    if not (home := directory / f"home-{count}").exists():
        guard = Guard({"default": "allow"}, home=home, sync=False)
        guard.checkpoint()
        for n in range(count):
            guard.begin(Call("refund", {"order": n}, run_id=f"old-{n // 10}")).finish("done")
        guard.close()
    return home


def measure_overhead(interface, load, temp_directory):
    """Return the median microseconds per call: the unguarded time, and the guard overhead."""
    with TemporaryDirectory(dir=temp_directory) as name:
        directory = Path(name)
        shutil.copytree(ensure_filled_home(temp_directory, load.log), directory / ".mizan")
        (directory / "mizan.yaml").write_text(yaml.safe_dump(build_policy(load)))
        pairs = _run_turns(interface, load, directory)
        _assert_all_calls_ran(directory, load, len(pairs) * load.callers)
    pairs = pairs[WARM_UP_TURNS:]
    return median(baseline for baseline, _ in pairs), median(
        guarded_time - baseline for baseline, guarded_time in pairs
    )


def _run_turns(interface, load, directory):
    pairs = []
    with import_module(f"benchmarks.turns.{interface}").create_runners(load, directory) as runners:
        deadline = time.monotonic() + SECONDS
        for Script.turn in generate_turns(load):
            if Script.turn.is_first and len(pairs) >= MIN_TURNS and time.monotonic() > deadline:
                break
            pairs.append([_time_turn_us(runner) / load.callers for runner in runners])
    return pairs


def _time_turn_us(runner):
    start_process = time.perf_counter()
    runner(Script.turn)
    return (time.perf_counter() - start_process) * 1e6


def _assert_all_calls_ran(directory, load, call_count):
    receipts = list(Guard(directory / "mizan.yaml").receipts())[load.log :]
    outcomes = Counter(
        receipt["execution"] and receipt["execution"]["observed_status"] for receipt in receipts
    )
    assert outcomes["ok"] == call_count, outcomes
    assert {receipt["verification"] for receipt in receipts} <= {"verified", "not_applicable"}


def main(interface, load_name, temp_directory):
    output = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # frameworks write to stdout
    with output:
        json.dump(measure_overhead(interface, LOADS[load_name], Path(temp_directory)), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
