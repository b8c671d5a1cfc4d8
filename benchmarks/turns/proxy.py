"""A turn is two non-streaming chat completions."""

import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.turns.loads import DESCRIPTION, SCHEMA, Script
from benchmarks.turns.processes import MIZAN, post_json, start_process

FUNCTION = {"name": "refund", "description": DESCRIPTION, "parameters": SCHEMA}


class Provider(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        message, reason = {"role": "assistant", "content": Script.turn.answer}, "stop"
        if request["messages"][-1]["role"] == "user":
            calls = [
                {
                    "id": args["order_id"],
                    "type": "function",
                    "function": {"name": "refund", "arguments": json.dumps(args)},
                }
                for args in Script.turn.calls
            ]
            message, reason = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        body = json.dumps({"object": "chat.completion", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def _build_runner(address):
    connection, messages = HTTPConnection(address), []
    body = {"model": "m", "tools": [{"type": "function", "function": FUNCTION}]}

    def request_completion(turn):
        request_body, headers = body | {"messages": messages}, {"mizan-run": turn.run_id}
        answer = post_json(connection, "/v1/chat/completions", request_body, headers)
        messages.append(answer["choices"][0]["message"])

    def run_turn(turn):
        if turn.is_first:
            messages.clear()
        messages.append({"role": "user", "content": turn.request})
        request_completion(turn)
        for call in messages[-1]["tool_calls"]:
            result = turn.results[call["id"]]
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        request_completion(turn)

    return run_turn


@contextmanager
def create_runners(load, directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        direct = f"127.0.0.1:{server.server_port}"
        command = [*MIZAN, "proxy", "--no-sync", "--port", "0", "--target", f"http://{direct}"]
        with start_process(command, directory, "stderr") as proxy:
            yield (
                _build_runner(direct),
                _build_runner(proxy.stderr.readline().split("//")[1].strip()),
            )
        server.shutdown()
