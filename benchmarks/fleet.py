"""Measures calls per second on one PostgreSQL server, by number of worker processes.

python -m benchmarks.fleet [URL]

With no URL it starts a server with default settings, on the same machine as the workers.
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import ExitStack

from mizan import Guard, receipt_tool
from tests.postgres import Server

SECONDS = 4
TASK_COUNT = 32
STATELESS_POLICY = {"rules": [{"tool": "pay", "when": "args.amount < 500", "action": "allow"}]}
STATEFUL_POLICY = {
    "rules": [
        STATELESS_POLICY["rules"][0]
        | {
            "id": "pay",
            "once": ["order"],
            "limit": {"sum": "args.amount", "max": 1e12, "per": "all"},
        }
    ]
}


def run_sequentially(guard, deadline):
    pay, count = receipt_tool(lambda order, amount: "paid", guard=guard, tool_name="pay"), 0
    while time.monotonic() < deadline:
        pay(os.urandom(8).hex(), 20)
        count += 1
    return count


def run_concurrently(guard, deadline):
    @receipt_tool(guard=guard)
    async def pay(order, amount):
        return "paid"

    async def run_task():
        count = 0
        while time.monotonic() < deadline:
            await pay(os.urandom(8).hex(), 20)
            count += 1
        return count

    async def run_tasks():
        return sum(await asyncio.gather(*(run_task() for _ in range(TASK_COUNT))))

    return asyncio.run(run_tasks())


def run_worker(policy, url, home, run, barrier, counts):
    guard = Guard(policy, store=url, home=home)
    run_sequentially(guard, time.monotonic() + 0.05)
    barrier.wait()
    counts.put(run(guard, time.monotonic() + SECONDS))


def measure_throughput(worker_count, *setup):
    barrier, counts = multiprocessing.Barrier(worker_count + 1), multiprocessing.Queue()
    for _ in range(worker_count):
        multiprocessing.Process(target=run_worker, args=(*setup, barrier, counts)).start()
    barrier.wait(60)
    started = time.monotonic()
    return sum(counts.get(timeout=60) for _ in range(worker_count)) / (time.monotonic() - started)


def main():
    with ExitStack() as stack:
        url = sys.argv[1] if len(sys.argv) > 1 else stack.enter_context(Server()).url
        home, worker_counts = stack.enter_context(tempfile.TemporaryDirectory()), (1, 2, 4, 8)
        print("| Calls a second, with workers: |", " | ".join(map(str, worker_counts)), "|")
        print("| --- " * (len(worker_counts) + 1) + "|")
        for policy, policy_label in (
            (STATELESS_POLICY, "A condition"),
            (STATEFUL_POLICY, "With a limit and `once`"),
        ):
            for run, mode_label in (
                (run_sequentially, "one call at a time"),
                (run_concurrently, f"{TASK_COUNT} tasks each"),
            ):
                rates = (
                    f"{measure_throughput(worker_count, policy, url, home, run):,.0f}"
                    for worker_count in worker_counts
                )
                print(f"| {policy_label}, {mode_label} |", " | ".join(rates), "|", flush=True)


if __name__ == "__main__":
    main()
