"""Times the cases of one module, in whichever environment that module needs.

Run as a program, it reads a case's name from each line and prints its microseconds per call.
`measure_interleaved` alternates short batches of each case, so machine load affects all equally.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

BATCH_SECONDS = 0.02
WARM_UP_ROUNDS = 3


def measure_interleaved(modules, directory, rounds):
    """Return the median microseconds of every case of each `(python, module)`."""
    workers, samples = {}, {}
    for python, module in modules:
        command = [python, "-W", "ignore", "-m", "benchmarks.worker", module, directory]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        workers |= dict.fromkeys(json.loads(worker.stdout.readline()), worker)
    for _ in range(WARM_UP_ROUNDS + rounds):
        for case, worker in workers.items():
            print(case, file=worker.stdin, flush=True)
            samples.setdefault(case, []).append(float(worker.stdout.readline()))
    for worker in set(workers.values()):
        worker.communicate()
    return {case: statistics.median(times[WARM_UP_ROUNDS:]) for case, times in samples.items()}


def _time_case(case, repeats):
    started = time.perf_counter()
    for _ in range(repeats):
        case()
    return (time.perf_counter() - started) / repeats * 1e6


def serve_requests(module, directory):
    output = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # frameworks write to stdout
    cases = importlib.import_module(f"benchmarks.{module}").build_cases(directory)
    batch_sizes = dict.fromkeys(cases, 1)
    print(json.dumps(list(cases)), file=output)
    for name in map(str.strip, sys.stdin):
        microseconds = _time_case(cases[name], batch_sizes[name])
        batch_sizes[name] = max(1, int(BATCH_SECONDS * 1e6 / microseconds))
        print(microseconds, file=output)


if __name__ == "__main__":
    serve_requests(sys.argv[1], Path(sys.argv[2]))
