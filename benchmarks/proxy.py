"""Measures the proxy's added latency to the first body byte: `python -m benchmarks.proxy`."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

ROUNDS, WARM_UP = 300, 20
SERVER = """
from integrations_tests.clients.provider import Provider
class DiscardingList(list):
    def append(self, _): pass
class Turns(list):
    def pop(self, _): return [("tool_0", {"text": "a"})] if provider.calls else ["Here you are."]
provider = Provider()
provider.received_requests, provider.turns = DiscardingList(), Turns([None])
print(provider.url, flush=True)
while True:
    provider.calls = input() == "call"
    print(flush=True)
"""


def build_request(tools, messages, stream):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    function = {"description": "Look up a note by its text.", "parameters": schema}
    definitions = [
        {"type": "function", "function": function | {"name": f"tool_{n}"}} for n in range(tools)
    ]
    history = [
        {"role": ("user", "assistant")[n % 2], "content": f"note {n} " * 125}
        for n in range(messages)
    ]
    return {"model": "m", "tools": definitions, "messages": history, "stream": stream}


def time_request(connection, body):
    raw, started = json.dumps(body).encode(), time.perf_counter()
    connection.request("POST", "/v1/chat/completions", raw, {"content-type": "application/json"})
    first = (response := connection.getresponse()).read(1)
    elapsed, content = time.perf_counter() - started, first + response.read()
    assert response.status == 200, content
    time.sleep(0.002)  # the work after a stream's last byte is not charged to the next request
    return elapsed * 1000, content


def measure_latency(server, connections, body, kind):
    def set_response_kind(response_kind):
        print(response_kind, file=server.stdin, flush=True)
        server.stdout.readline()

    def time_round(connection):
        request_body = body
        if kind == "result":
            set_response_kind("call")
            _, content = time_request(connection, body | {"stream": False})
            message = json.loads(content)["choices"][0]["message"]
            result = {
                "role": "tool",
                "tool_call_id": message["tool_calls"][0]["id"],
                "content": "a",
            }
            request_body = body | {"messages": [*body["messages"], message, result]}
        set_response_kind(kind)
        return time_request(connection, request_body)[0]

    rounds = [
        [time_round(connection) for connection in connections] for _ in range(WARM_UP + ROUNDS)
    ][WARM_UP:]
    added = ([times[n] - times[0] for times in rounds] for n in (1, 2))
    return map(statistics.median, ([times[0] for times in rounds], *added))


def main():
    with TemporaryDirectory(prefix=".bench-", dir=".") as directory, ExitStack() as stack:
        env = {k: v for k, v in os.environ.items() if not k.startswith("MIZAN_")}

        def start_process(*arguments, **options):
            process = subprocess.Popen([sys.executable, *arguments], text=True, env=env, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        Path(directory, "mizan.yaml").write_text("rules: [{tool: 'tool_*', action: allow}]")
        server = start_process("-c", SERVER, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        urls = [server.stdout.readline().strip()]
        for flags in (["--home", "unsynced", "--no-sync"], ["--home", "synced"]):
            arguments = "-m", "mizan", "proxy", "--target", urls[0], "--port", "0", *flags
            urls.append(
                start_process(*arguments, cwd=directory, stderr=subprocess.PIPE).stderr.readline()
            )
        connections = [HTTPConnection(url.split("//")[1].strip()) for url in urls]
        print("| Request | Direct | Added, `--no-sync` | Added |\n| --- | --- | --- | --- |")
        for title, kind, stream in (
            ("streamed text", "text", True),
            ("streamed text, after a result to record", "result", True),
            ("a whole response with a call to decide", "call", False),
        ):
            for tools, messages in ((1, 1), (20, 101)):
                body = build_request(tools, messages, stream)
                cells = [f"{ms:.2f} ms" for ms in measure_latency(server, connections, body, kind)]
                name = f"{len(json.dumps(body)) / 1000:.0f} KB, {title}"
                print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
