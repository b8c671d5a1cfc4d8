"""`begin` and `finish` for each call, and then `answers`. The console always syncs its writes."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

from benchmarks.turns.processes import MIZAN, post_json, start_process


@contextmanager
def create_runners(load, directory):
    def run_call(connection, args, turn):
        request = {"tool": "refund", "args": args, "run_id": turn.run_id}
        attempt = post_json(connection, "/api/begin", request, headers)
        result = turn.results[args["order_id"]]
        post_json(connection, "/api/finish", {"id": attempt["id"], "result": result}, headers)

    def run_guarded_turn(turn):
        list(pool.map(run_call, connections, turn.calls, [turn] * load.callers))
        post_json(
            connections[0], "/api/answers", {"text": turn.answer, "run_id": turn.run_id}, headers
        )

    command = [*MIZAN, "token", "create", "agent", "--role", "agent"]
    token = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, check=True
    ).stdout
    headers = {"authorization": f"Bearer {token.strip()}"}
    with (
        start_process([*MIZAN, "serve", "--port", "0"], directory, "stdout") as server,
        ThreadPoolExecutor(load.callers) as pool,
    ):
        address = server.stdout.readline().split("//")[1].strip().rstrip("/")
        connections = [HTTPConnection(address) for _ in range(load.callers)]
        yield lambda turn: None, run_guarded_turn
