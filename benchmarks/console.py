"""Times console pages on the store from benchmarks.evidence, and calls while streams are open.

python -m benchmarks.console HOME
"""

import asyncio
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx

from benchmarks.evidence import POLICY, fill_store
from mizan import Call, Guard
from mizan.store.home import Home
from mizan.store.tokens import Tokens

STREAM_COUNT = 50
LIST_QUERIES = [
    "",
    "?decision=block&tool=refund",
    "?outcome=unknown",
    "?q=العملاء",
    "?q=nothing",
    "?user=user-77&tool=tool_14",
    "?claims=false",
    "?since=2020-01-01T00:00:00Z&before=2021-01-01T00:00:00Z",
    "?cursor=1000",
]
PATHS = [
    *("/", "/approvals", "/approvals?status=all", "/runs", "/runs?cursor=1000", "/run?id=run-500"),
    *("/api/status", "/api/approvals", "/api/runs", "/api/runs/run-500", "/try"),
    *(f"{path}{query}" for path in ("/receipts", "/api/receipts") for query in LIST_QUERIES),
]


def time_request_ms(client, path):
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - started) * 1000


def read_streams(url, headers, ready):
    async def read_stream(client):
        async with client.stream("GET", "/api/events") as stream:
            ready.release()
            async for _ in stream.aiter_raw():
                pass

    async def read_all_streams():
        async with httpx.AsyncClient(base_url=url, headers=headers, timeout=None) as client:
            await asyncio.gather(*(read_stream(client) for _ in range(STREAM_COUNT)))

    asyncio.run(read_all_streams())


def describe_call_latency(guard):
    times = []
    for _ in range(6000):
        started = time.perf_counter()
        guard.begin(Call("search", {})).finish("done")
        times.append((time.perf_counter() - started) * 1e6)
    return f"median {statistics.median(times):.0f} µs, mean {statistics.mean(times):.0f} µs"


def main():
    fill_store(home := sys.argv[1])
    tokens, name = Tokens(Home(Path(home).absolute())), f"benchmark-{os.getpid()}"
    headers = {"authorization": f"Bearer {tokens.create(name, 'approver', 3600)}"}
    guard, holding_guard = (
        Guard(POLICY, home=home),
        Guard({"default": "hold"}, home=home, sync=False),
    )
    for n in range(1000 - len(holding_guard.approvals.pending())):
        holding_guard.begin(Call("refund", {"amount": n}, run_id=f"run-{n}"))
    print("A call with no console:", describe_call_latency(guard))
    command = [sys.executable, "-m", "mizan", "serve", "--port", "0", "--home", home]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, ready = server.stdout.readline().split()[-1], multiprocessing.Semaphore(0)
            print("With no stream:", describe_call_latency(guard))
            (
                listener := multiprocessing.Process(target=read_streams, args=(url, headers, ready))
            ).start()
            for _ in range(STREAM_COUNT):
                ready.acquire(timeout=30)
            print(f"With {STREAM_COUNT} streams:", describe_call_latency(guard))
            listener.terminate()
            with httpx.Client(base_url=url, headers=headers) as client:
                first = client.get("/api/receipts?cursor=500000").json()["items"][0]
                for path in [*PATHS, f"/receipts/{first['receipt_id']}"]:
                    times = [time_request_ms(client, path) for _ in range(5)]
                    print(f"{statistics.median(times):6.0f} ms, at worst {max(times):4.0f}  {path}")
        finally:
            server.terminate()
            tokens.revoke(name)


if __name__ == "__main__":
    main()
