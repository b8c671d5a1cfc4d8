"""OpenAI's Chat Completions API, which many other servers also implement."""

from collections.abc import Iterator

from mizan.core.content import extract_content_texts
from mizan.core.sse import Event

from .formats import (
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

_CALL_FINISH_REASONS = ("tool_calls", "function_call")
# Deltas may repeat these fields, so they are replaced instead of concatenated.
_NON_INCREMENTAL_KEYS = ("id", "type")


def _merge_delta(target: JsonObject, delta: JsonObject) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _merge_delta(target.setdefault(key, {}), value)
        elif (
            isinstance(value, str)
            and key not in _NON_INCREMENTAL_KEYS
            and isinstance(target.get(key), str)
        ):
            target[key] += value
        elif value is not None and (value != "" or key not in target):
            target[key] = value


class _ChatStreamBuffer(StreamBuffer):
    def __init__(self) -> None:
        super().__init__()
        self._first_chunk: JsonObject = {}
        self._usage: JsonObject | None = None
        self._texts: dict[int, list[str]] = {}
        self._calls: dict[int, dict[object, JsonObject]] = {}
        self._legacy_calls: dict[int, JsonObject] = {}

    def feed(self, event: Event, data: JsonObject) -> list[Event]:
        if not data:  # [DONE]
            self.is_complete = True
            self.buffered_events.append((event, data))
            return []
        self._first_chunk, self._usage = self._first_chunk or data, data.get("usage") or self._usage
        choices = list(iter_dicts(data.get("choices")))
        if [choice for choice in choices if self._extract_call_deltas(choice)]:
            event = build_event(data, has_name=False)
        if self.buffered_events or any(choice.get("finish_reason") for choice in choices):
            self.is_complete |= any(choice.get("finish_reason") for choice in choices)
            self.buffered_events.append((event, data))
            return []
        return [event]

    def _extract_call_deltas(self, choice: JsonObject) -> bool:
        """Move the tool call deltas of `choice` into the buffer, and return whether it had any."""
        choice_index, delta = choice.get("index") or 0, choice.get("delta") or {}
        self._texts.setdefault(choice_index, []).extend(extract_content_texts(delta.get("content")))
        call_deltas, legacy_call = delta.pop("tool_calls", None), delta.pop("function_call", None)
        for call_delta in iter_dicts(call_deltas):
            calls = self._calls.setdefault(choice_index, {})
            # Some servers omit `index`, and send each call in one delta.
            key = call_delta.pop("index", None)
            key = key if key is not None else call_delta.get("id") or next(reversed(calls), None)
            _merge_delta(calls.setdefault(key, {}), call_delta)
        if legacy_call:
            _merge_delta(self._legacy_calls.setdefault(choice_index, {}), legacy_call)
        return bool(call_deltas or legacy_call or choice.pop("message", None))

    def build_response(self) -> JsonObject:
        choices = []
        for choice_index, texts in self._texts.items():
            message: JsonObject = {
                "content": "".join(texts),
                "function_call": self._legacy_calls.get(choice_index),
            }
            message["tool_calls"] = list(self._calls.get(choice_index, {}).values())
            choices.append(
                {"index": choice_index, "message": message, "finish_reason": "tool_calls"}
            )
        return {"id": self._first_chunk.get("id"), "choices": choices, "usage": self._usage}

    def release_events(self, body: JsonObject, calls: list[RequestedCall]) -> Iterator[Event]:
        stopped_indexes = set()
        for choice in body["choices"]:
            message, choice_index = choice["message"], choice["index"]
            delta: JsonObject = {
                "content": message["content"][len("".join(self._texts[choice_index])) :]
            }
            delta["tool_calls"] = [
                {"index": position} | call
                for position, call in enumerate(message.get("tool_calls") or ())
            ]
            delta["function_call"] = message.get("function_call")
            if delta := {key: value for key, value in delta.items() if value}:
                delta_choice = {"index": choice_index, "delta": delta, "finish_reason": None}
                yield build_event(
                    self._first_chunk | {"choices": [delta_choice], "usage": None}, has_name=False
                )
            if choice["finish_reason"] == "stop":
                stopped_indexes.add(choice_index)
        for event, data in self.buffered_events:
            for choice in iter_dicts(data.get("choices")):
                if (
                    choice.get("finish_reason") in _CALL_FINISH_REASONS
                    and (choice.get("index") or 0) in stopped_indexes
                ):
                    choice["finish_reason"] = "stop"
                    event = build_event(data, has_name=False)
            yield event


class ChatFormat(ApiFormat):
    create_stream_buffer = _ChatStreamBuffer

    def parse_tool(self, tool: JsonObject) -> ToolDefinition | None:
        definition = tool.get("function") or tool.get("custom") or tool
        return (
            ToolDefinition(definition["name"], definition, "parameters")
            if "name" in definition
            else None
        )

    def iter_results(self, message: JsonObject) -> Iterator[ToolResult]:
        if message.get("role") in ("tool", "function"):
            yield ToolResult(
                str(message.get("tool_call_id") or message.get("name")), message, "content"
            )

    def parse_calls(self, response: JsonObject) -> list[RequestedCall]:
        calls = []
        for message in (
            choice.get("message") or {} for choice in iter_dicts(response.get("choices"))
        ):
            for call in message.get("tool_calls") or ():
                container = _get_call_container(call)
                key = "arguments" if "function" in call else "input"
                calls.append(
                    RequestedCall(
                        str(call.get("id")), container["name"], container, key, key == "arguments"
                    )
                )
            if legacy_call := message.get("function_call"):
                calls.append(
                    RequestedCall(
                        legacy_call["name"], legacy_call["name"], legacy_call, "arguments", True
                    )
                )
        return calls

    def get_answer_text(self, response: JsonObject) -> str:
        first_choice = next(iter_dicts(response.get("choices")), {})
        return "\n".join(extract_content_texts((first_choice.get("message") or {}).get("content")))

    def replace_refused_calls(self, response: JsonObject, calls: list[RequestedCall]) -> None:
        refusals = {id(call.container): call.refusal for call in calls if call.refusal}
        for choice in iter_dicts(response.get("choices")):
            message = choice.get("message") or {}
            tool_calls = message.get("tool_calls") or []
            containers = [*map(_get_call_container, tool_calls), message.get("function_call")]
            choice_refusals = [refusals[key] for key in map(id, containers) if key in refusals]
            if not choice_refusals:
                continue
            text = "".join(extract_content_texts(message.get("content")))
            message["content"] = "\n\n".join(filter(None, [text, *choice_refusals]))
            message["tool_calls"] = [
                call for call in tool_calls if id(_get_call_container(call)) not in refusals
            ]
            if id(message.get("function_call")) in refusals:
                del message["function_call"]
            if not message["tool_calls"]:
                del message["tool_calls"]
                choice["finish_reason"] = "stop"

    def expects_json_output(self, request: JsonObject) -> bool:
        return is_json_format(request.get("response_format"))

    def build_error_body(self, message: str) -> JsonObject:
        return {"error": super().build_error_body(message)["error"]}


def _get_call_container(call: JsonObject) -> JsonObject:
    container: JsonObject = call.get("function") or call["custom"]
    return container
