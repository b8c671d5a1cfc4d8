"""A scripted model provider on loopback, for all three API formats, streamed or not."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def split_text(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def build_chat_response(text, calls):
    tool_calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in calls
    ]
    base, reason = {"id": "c", "created": 1, "model": "m"}, "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": text or None} | (
        {"tool_calls": tool_calls} if calls else {}
    )
    response = base | {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
    }
    deltas = [{"role": "assistant"}, *({"content": chunk} for chunk in split_text(text))]
    for index, call in enumerate(tool_calls):
        deltas.append(
            {
                "tool_calls": [
                    call | {"index": index, "function": call["function"] | {"arguments": ""}}
                ]
            }
        )
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": chunk}}]}
            for chunk in split_text(call["function"]["arguments"])
        ]
    choices = [
        *({"delta": delta, "finish_reason": None} for delta in deltas),
        {"delta": {}, "finish_reason": reason},
    ]
    return response, [
        *(
            base | {"object": "chat.completion.chunk", "choices": [{"index": 0} | choice]}
            for choice in choices
        ),
        "[DONE]",
    ]


def build_messages_response(text, calls):
    start = {
        "id": f"msg_{os.urandom(6).hex()}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }
    parts = [({"type": "text", "text": ""}, "text_delta", "text", text)] * bool(text)
    parts += [
        (
            {"type": "tool_use", "id": call_id, "name": name, "input": {}},
            "input_json_delta",
            "partial_json",
            arguments,
        )
        for call_id, name, arguments in calls
    ]
    events, end = (
        [{"type": "message_start", "message": start}],
        {"stop_reason": "tool_use" if calls else "end_turn"},
    )
    for index, (block, delta_type, key, content) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": delta_type, key: chunk},
            }
            for chunk in split_text(content)
        ]
        events.append({"type": "content_block_stop", "index": index})
    events += [
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 0}},
        {"type": "message_stop"},
    ]

    def fill_block(block, content):
        try:
            return block | (
                {"text": content} if "text" in block else {"input": json.loads(content)}
            )
        except ValueError:
            return block | {"input": content}

    return start | end | {
        "content": [fill_block(block, content) for block, _, _, content in parts]
    }, events


def build_responses_response(text, calls):
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
    ] * bool(text)
    items += [
        {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "name": name,
            "arguments": arguments,
        }
        for call_id, name, arguments in calls
    ]
    start = {
        "id": f"resp_{os.urandom(6).hex()}",
        "object": "response",
        "model": "m",
        "output": [],
        "tools": [],
    }
    events = [{"type": "response.created", "response": start}]
    for index, item in enumerate(items):
        location = {"output_index": index, "item_id": item["id"]}
        empty_fields = {"content": []} if "content" in item else {"arguments": ""}
        events.append(
            {
                "type": "response.output_item.added",
                "output_index": index,
                "item": item | empty_fields,
            }
        )
        if "content" in item:
            location |= {"content_index": 0, "logprobs": []}
            events.append(
                {"type": "response.content_part.added", "part": part | {"text": ""}} | location
            )
            events += [
                {"type": "response.output_text.delta", "delta": chunk} | location
                for chunk in split_text(text)
            ]
        else:
            events += [
                {"type": "response.function_call_arguments.delta", "delta": chunk} | location
                for chunk in split_text(item["arguments"])
            ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    response = start | {"output": items, "status": "completed"}
    events.append({"type": "response.completed", "response": response})
    return response, [event | {"sequence_number": index} for index, event in enumerate(events)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, raw = self.server, self.rfile.read(int(self.headers["content-length"]))
        server.received_requests.append((self.path, dict(self.headers), body := json.loads(raw)))
        build_response = {
            "completions": build_chat_response,
            "messages": build_messages_response,
            "responses": build_responses_response,
        }.get(self.path.split("?")[0].rpartition("/")[2])
        if self.path.endswith("/responses/compact"):
            summary = {"type": "compaction", "id": "c", "encrypted_content": os.urandom(9).hex()}
            return self._send_json(200, {"id": "cmp", "output": [body["input"][0], summary]})
        if build_response is None or server.status != 200:
            return self._send_json(server.status, {"echo": body, "access_token": "CREDENTIAL"})
        turn = server.turns.pop(0) if server.turns else ["done"]
        text = "".join(item for item in turn if isinstance(item, str))
        requested_calls = [item for item in turn if not isinstance(item, str)]
        calls = [
            (
                server.generate_call_id(),
                name,
                arguments if isinstance(arguments, str) else json.dumps(arguments),
            )
            for name, arguments in requested_calls
        ]
        server.call_ids += [call_id for call_id, _, _ in calls]
        response, events = build_response(text, calls)
        return self._send_stream(events) if body.get("stream") else self._send_json(200, response)

    def _send_json(self, status, data):
        body = json.dumps(data).encode()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(body),
            "location": "/x",
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _send_stream(self, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in self.server.transform_events(events):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = (
                f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            )
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """Replies with one scripted turn per request: a list of texts and `(tool, arguments)` pairs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script_turns([])
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script_turns(self, turns):
        self.turns, self.received_requests, self.call_ids = list(turns), [], []
        self.status, self.transform_events = 200, iter
        self.generate_call_id = lambda: f"call_0{os.urandom(6).hex()}"

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may disconnect early
            super().handle_error(request, address)
