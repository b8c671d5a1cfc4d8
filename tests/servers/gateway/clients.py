"""Runs a `mizan` server in a subprocess, and sends it requests."""

import itertools
import json
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

MIZAN = [str(Path(sys.executable).with_name("mizan"))]
SERVER = [sys.executable, str(Path(__file__).with_name("server.py")), "received.jsonl"]
STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def build_rpc_request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def read_received_messages(method="tools/call"):
    path = Path("received.jsonl")
    lines = path.read_text().splitlines() if path.exists() else []
    return [message for message in map(json.loads, lines) if message.get("method") == method]


class StdioClient:
    def __init__(self, *cli_args, **options):
        self.process = subprocess.Popen(
            [*MIZAN, *cli_args], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        self._lines, self._ids = queue.Queue(), itertools.count(1000)
        self._reader = threading.Thread(target=lambda: [*map(self._lines.put, self.process.stdout)])
        self._reader.start()

    def send(self, message, end=b"\n"):
        raw = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(raw + end)
        self.process.stdin.flush()

    def read_message(self):
        return json.loads(self._lines.get(timeout=30))

    def send_request(self, method, **params):
        self.send(build_rpc_request(next(self._ids), method, **params))
        return self.read_message()

    def call(self, name, /, **arguments):
        return self.send_request("tools/call", name=name, arguments=arguments)["result"]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.stdin.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self._reader.join()
            self.process.stdout.close()


@contextmanager
def start_http_server(command, *cli_args):
    """Start an HTTP server on a free port, and yield its URL."""
    with subprocess.Popen(
        [*MIZAN, command, "--port", "0", *cli_args], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Listening on "), line
            yield line.split()[-1]
        finally:
            process.terminate()
            process.communicate(timeout=30)
