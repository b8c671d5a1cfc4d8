"""Anthropic's Messages API."""

import json
from collections.abc import Iterator

from mizan.core.sse import Event
from mizan.core.strict_json import loads

from .formats import (
    REFUSED_CALL_RESULT,
    ApiFormat,
    JsonObject,
    RequestedCall,
    StreamBuffer,
    ToolDefinition,
    ToolResult,
    build_event,
    is_json_format,
    iter_dicts,
)


class _MessagesStreamBuffer(StreamBuffer):
    def __init__(self) -> None:
        super().__init__()
        self._message: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._deltas: dict[int, list[str]] = {}

    def feed(self, event: Event, data: JsonObject) -> list[Event]:
        event_type, index = data.get("type"), data.get("index", -1)
        is_call = False
        if event_type == "message_start":
            self._message = dict(data["message"])
            if self._message.get("content"):
                raise ValueError("`message_start` must have empty `content`")
        elif event_type == "content_block_start":
            if index in self._blocks:
                raise ValueError("`content_block_start` repeats the `index` of an earlier block")
            self._blocks[index], self._deltas[index] = dict(data["content_block"]), []
            is_call = self._blocks[index].get("type") == "tool_use"
        elif event_type == "content_block_delta":
            delta = data["delta"]
            self._deltas[index].append(delta.get("text") or delta.get("partial_json") or "")
        elif event_type == "message_delta":
            usage = {
                key: count for key, count in (data.get("usage") or {}).items() if count is not None
            }
            self._message |= data["delta"] | {"usage": (self._message.get("usage") or {}) | usage}
        self.is_complete |= event_type == "message_stop"
        if event_type not in ("ping", "error") and (
            self.buffered_events or is_call or self.is_complete
        ):
            self.buffered_events.append((event, data))
            return []
        return [event]

    def build_response(self) -> JsonObject:
        for index, block in self._blocks.items():
            text = "".join(self._deltas[index])
            if block.get("type") == "text":
                block["text"] = block.get("text", "") + text
            elif text:
                try:
                    block["input"] = loads(text.encode())
                except ValueError:
                    block["input"] = text  # truncated JSON, so the call is refused
        return self._message | {"content": list(self._blocks.values())}

    def release_events(self, body: JsonObject, calls: list[RequestedCall]) -> Iterator[Event]:
        final_blocks = dict(zip(self._blocks, body["content"], strict=True))
        changed_block_ids = {
            id(call.container) for call in calls if call.refusal or call.is_changed
        }
        for event, data in self.buffered_events:
            event_type, index = data.get("type"), data.get("index", -1)
            if id(self._blocks.get(index)) not in changed_block_ids:
                if event_type == "message_delta" and data["delta"].get("stop_reason") == "tool_use":
                    event = build_event(
                        data | {"delta": data["delta"] | {"stop_reason": body["stop_reason"]}}
                    )
                yield event
            elif event_type == "content_block_start":
                yield from map(build_event, _build_block_events(index, final_blocks[index]))


def _build_block_events(index: int, block: JsonObject) -> Iterator[JsonObject]:
    if block["type"] == "text":
        empty_fields: JsonObject = {"text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        empty_fields, delta = (
            {"input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
        )
    yield {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


class MessagesFormat(ApiFormat):
    create_stream_buffer = _MessagesStreamBuffer

    def parse_tool(self, tool: JsonObject) -> ToolDefinition | None:
        return ToolDefinition(tool["name"], tool, "input_schema") if "name" in tool else None

    def iter_results(self, message: JsonObject) -> Iterator[ToolResult]:
        for block in iter_dicts(message.get("content")):
            if block.get("type") == "tool_result":
                yield ToolResult(str(block.get("tool_use_id")), block, "content")

    def parse_calls(self, response: JsonObject) -> list[RequestedCall]:
        blocks = (
            block
            for block in iter_dicts(response.get("content"))
            if block.get("type") == "tool_use"
        )
        return [
            RequestedCall(str(block.get("id")), block["name"], block, "input") for block in blocks
        ]

    def get_thread_id(self, request: JsonObject) -> str | None:
        message_id: str | None = (request.get("thread") or {}).get("previous_message_id")
        return message_id

    def get_next_thread_id(self, request: JsonObject, response: JsonObject) -> str | None:
        return response.get("id") if self.has_stored_tools(request) else None

    def has_stored_tools(self, request: JsonObject) -> bool:
        return bool(request.get("thread"))

    def add_refused_results(self, request: JsonObject, refused_call_ids: list[str]) -> bool:
        if refused_call_ids:
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": call_id,
                    "content": REFUSED_CALL_RESULT,
                    "is_error": True,
                }
                for call_id in refused_call_ids
            ]
            # The provider merges consecutive user messages, and requires the results first.
            request["messages"] = [{"role": "user", "content": results}, *request["messages"]]
        return bool(refused_call_ids)

    def expects_json_output(self, request: JsonObject) -> bool:
        output_format = (request.get("output_config") or {}).get("format") or request.get(
            "output_format"
        )
        return is_json_format(output_format)

    def iter_hosted_calls(self, response: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        for block in iter_dicts(response.get("content")):
            if block.get("type") in ("server_tool_use", "mcp_tool_use"):
                yield block["name"], block

    def get_answer_text(self, response: JsonObject) -> str:
        return "".join(
            block["text"]
            for block in iter_dicts(response.get("content"))
            if block.get("type") == "text"
        )

    def replace_refused_calls(self, response: JsonObject, calls: list[RequestedCall]) -> None:
        refusal_blocks = {
            id(call.container): {"type": "text", "text": call.refusal}
            for call in calls
            if call.refusal
        }
        content = [refusal_blocks.get(id(block), block) for block in response["content"]]
        response["content"] = content
        if len(refusal_blocks) == len(calls) and response.get("stop_reason") == "tool_use":
            response["stop_reason"] = "end_turn"
