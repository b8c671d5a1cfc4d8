"""OpenAI's Responses API."""

from collections.abc import Iterator

from mizan.core.content import extract_content_texts
from mizan.core.sse import Event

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

_REFUSAL_ID_PREFIX = "msg_mizan_"
"""The id prefix of the refusal messages that Mizan adds to a response."""

# The item types of calls that the application runs, each with the key of its arguments.
_LOCAL_CALL_ARGUMENT_KEYS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "shell_call": "action",
    "local_shell_call": "action",
    "computer_call": "action",
    "apply_patch_call": "operation",
}
_TERMINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")


def _build_item_events(index: int, item: JsonObject) -> Iterator[JsonObject]:
    location = {"output_index": index, "item_id": item.get("id")}
    empty_fields: JsonObject = (
        {"content": []}
        if item["type"] == "message"
        else {"arguments": ""}
        if "arguments" in item
        else {}
    )
    yield {"type": "response.output_item.added", "output_index": index, "item": item | empty_fields}
    if item["type"] == "message":
        part, location = item["content"][0], location | {"content_index": 0}
        yield {"type": "response.content_part.added", "part": part | {"text": ""}} | location
        yield {
            "type": "response.output_text.delta",
            "delta": part["text"],
            "logprobs": [],
        } | location
        yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []} | location
        yield {"type": "response.content_part.done", "part": part} | location
    elif "arguments" in item:
        call_fields = {"arguments": item["arguments"], "name": item["name"]}
        yield {
            "type": "response.function_call_arguments.delta",
            "delta": item["arguments"],
        } | location
        yield {"type": "response.function_call_arguments.done"} | call_fields | location
    elif "input" in item:
        yield {"type": "response.custom_tool_call_input.delta", "delta": item["input"]} | location
        yield {"type": "response.custom_tool_call_input.done", "input": item["input"]} | location
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


class _ResponsesStreamBuffer(StreamBuffer):
    def __init__(self) -> None:
        super().__init__()
        self._response: JsonObject = {}
        self._completed_items: dict[int, JsonObject] = {}
        self._call_indexes: set[int] = set()
        self._next_sequence_number = 0

    def feed(self, event: Event, data: JsonObject) -> list[Event]:
        event_type, item = data.get("type"), data.get("item") or {}
        if item.get("type") in _LOCAL_CALL_ARGUMENT_KEYS:
            self._call_indexes.add(data["output_index"])
        if event_type == "response.output_item.done":
            self._completed_items[data["output_index"]] = item
        if event_type in _TERMINAL_EVENT_TYPES:
            self.is_complete, self._response = True, data["response"]
        elif any(
            output_item.get("type") in _LOCAL_CALL_ARGUMENT_KEYS
            for output_item in iter_dicts((data.get("response") or {}).get("output"))
        ):
            return []  # drop a progress event that contains an unevaluated call
        if data and event_type != "error" and (self._call_indexes or self.is_complete):
            self.buffered_events.append((event, data))
            return []
        self._next_sequence_number = data.get("sequence_number", self._next_sequence_number - 1) + 1
        return [] if self.is_complete and not data else [event]

    def build_response(self) -> JsonObject:
        # Some servers leave the output out of the last event.
        output = self._response.get("output") or [
            self._completed_items[index] for index in sorted(self._completed_items)
        ]
        return self._response | {"output": output}

    def release_events(self, body: JsonObject, calls: list[RequestedCall]) -> Iterator[Event]:
        if not self._call_indexes and not calls:
            yield from (event for event, _ in self.buffered_events)
            return
        # A call's events are rebuilt from the evaluated item, since its deltas may differ from it.
        events: list[JsonObject] = []
        for _, data in self.buffered_events:
            index = data.get("output_index", -1)
            if data["type"] in _TERMINAL_EVENT_TYPES:
                events.append(data | {"response": body})
            elif index not in self._call_indexes:
                events.append(data)
            elif data["type"] == "response.output_item.done" and index < len(body["output"]):
                events += _build_item_events(index, body["output"][index])
        for sequence_number, data in enumerate(events, self._next_sequence_number):
            yield build_event(data | {"sequence_number": sequence_number})


class ResponsesFormat(ApiFormat):
    history_key = "input"
    create_stream_buffer = _ResponsesStreamBuffer

    def parse_tool(self, tool: JsonObject) -> ToolDefinition | None:
        return ToolDefinition(tool["name"], tool, "parameters") if "name" in tool else None

    def iter_results(self, message: JsonObject) -> Iterator[ToolResult]:
        if (
            str(message.get("type")).removesuffix("_output") in _LOCAL_CALL_ARGUMENT_KEYS
            and "output" in message
        ):
            yield ToolResult(str(message.get("call_id") or message.get("id")), message, "output")

    def _get_local_calls(self, response: JsonObject) -> list[JsonObject]:
        items = list(iter_dicts(response.get("output")))
        # A shell call whose output is in the response has already run at the provider.
        hosted_shell_ids = {
            item.get("call_id") for item in items if item.get("type") == "shell_call_output"
        }
        return [
            item
            for item in items
            if item.get("type") in _LOCAL_CALL_ARGUMENT_KEYS
            and not (item["type"] == "shell_call" and item.get("call_id") in hosted_shell_ids)
        ]

    def parse_calls(self, response: JsonObject) -> list[RequestedCall]:
        calls = []
        for item in self._get_local_calls(response):
            key = "actions" if item.get("actions") else _LOCAL_CALL_ARGUMENT_KEYS[item["type"]]
            name = item.get("name") or item["type"].removesuffix("_call")
            calls.append(
                RequestedCall(str(item.get("call_id")), name, item, key, key == "arguments")
            )
        return calls

    def get_thread_id(self, request: JsonObject) -> str | None:
        thread = request.get("conversation") or request.get("previous_response_id")
        return thread.get("id") if isinstance(thread, dict) else thread

    def get_next_thread_id(self, request: JsonObject, response: JsonObject) -> str | None:
        return self.get_thread_id(request) if request.get("conversation") else response.get("id")

    def get_compaction_summary(self, items: object) -> str | None:
        compactions = [item for item in iter_dicts(items) if item.get("type") == "compaction"]
        return str(compactions[-1].get("encrypted_content")) if compactions else None

    def can_supply_result(self, call: RequestedCall) -> bool:
        return call.key == "arguments"

    def add_refused_results(self, request: JsonObject, refused_call_ids: list[str]) -> bool:
        request_input = request.get("input")
        refusal_items = [
            item
            for item in iter_dicts(request_input)
            if str(item.get("id")).startswith(_REFUSAL_ID_PREFIX)
        ]
        for item in refusal_items:  # the provider does not recognize the ids that Mizan generated
            text = "".join(extract_content_texts(item.get("content")))
            item.clear()
            item |= {"role": "assistant", "content": text}
        if refused_call_ids:
            input_items = (
                [{"role": "user", "content": request_input}]
                if request_input and isinstance(request_input, str)
                else request_input
            )
            outputs = [
                {"type": "function_call_output", "call_id": call_id, "output": REFUSED_CALL_RESULT}
                for call_id in refused_call_ids
            ]
            request["input"] = outputs + (input_items or [])
        return bool(refusal_items or refused_call_ids)

    def expects_json_output(self, request: JsonObject) -> bool:
        return is_json_format((request.get("text") or {}).get("format"))

    def iter_hosted_calls(self, response: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        local_item_ids = set(map(id, self._get_local_calls(response)))
        for item in iter_dicts(response.get("output")):
            item_type = str(item.get("type"))
            if item_type.endswith("_call") and id(item) not in local_item_ids:
                yield item.get("name") or item_type.removesuffix("_call"), item

    def get_answer_text(self, response: JsonObject) -> str:
        messages = [
            item for item in iter_dicts(response.get("output")) if item.get("type") == "message"
        ]
        return "".join(extract_content_texts(messages[-1].get("content"))) if messages else ""

    def replace_refused_calls(self, response: JsonObject, calls: list[RequestedCall]) -> None:
        refusal_items = {
            id(call.container): {
                "type": "message",
                "id": f"{_REFUSAL_ID_PREFIX}{call.call_id}",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": call.refusal, "annotations": []}],
            }
            for call in calls
            if call.refusal
        }
        response["output"] = [refusal_items.get(id(item), item) for item in response["output"]]


class CompactionFormat(ResponsesFormat):
    """The compaction endpoint. A model reads the history, so withheld results are replaced.

    The response has no new calls or answer.
    """

    def parse_calls(self, response: JsonObject) -> list[RequestedCall]:
        return []

    def iter_hosted_calls(self, response: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        return iter(())

    def get_answer_text(self, response: JsonObject) -> str:
        return ""
