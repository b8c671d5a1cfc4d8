"""Over stdio. The gateway sees calls, and no answers."""

import json
import sys
from contextlib import contextmanager
from itertools import count

from benchmarks.turns.loads import DESCRIPTION, SCHEMA
from benchmarks.turns.processes import MIZAN, start_process

# The server returns the result that the request carries in `_meta`.
SERVER = f"""
import json, sys
tool = {{"name": "refund", "description": {DESCRIPTION!r}, "inputSchema": {SCHEMA}}}
for line in sys.stdin:
    request = json.loads(line)
    result = {{"tools": [tool]}}
    if request["method"] == "tools/call":
        result = {{"content": [{{"type": "text", "text": request["params"]["_meta"]["result"]}}]}}
    print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], "result": result}}), flush=True)
"""


def _build_runner(process):
    ids = count()

    def run_turn(turn):
        for args in turn.calls:
            meta = {"result": turn.results[args["order_id"]]}
            params = {"name": "refund", "arguments": args, "_meta": meta}
            request = {"jsonrpc": "2.0", "id": next(ids), "method": "tools/call", "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
        for _ in turn.calls:
            assert not json.loads(process.stdout.readline())["result"].get("isError")

    return run_turn


@contextmanager
def create_runners(load, directory):
    server = [sys.executable, "-c", SERVER]
    with (
        start_process(server, directory, "stdin", "stdout") as direct,
        start_process(
            [*MIZAN, "gateway", "--no-sync", "--", *server], directory, "stdin", "stdout"
        ) as gateway,
    ):
        yield _build_runner(direct), _build_runner(gateway)
