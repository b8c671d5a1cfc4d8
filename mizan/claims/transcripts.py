"""Parses a conversation in OpenAI's or Anthropic's format into one sequence of events."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from mizan.core.content import extract_content_texts, get_field, join_text_parts
from mizan.core.errors import TranscriptError
from mizan.core.outcomes import classify_result

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "tool": "tool",
    "function": "tool",
}
_CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call")
_TEXT_TYPES = ("text", "input_text", "output_text")


class TranscriptMessage(NamedTuple):
    index_: int
    role: str
    text: str


@dataclass
class TranscriptToolCall:
    message_index: int
    id: str
    tool: str
    args: Any
    result: Any = None
    outcome: str = "unknown"


def parse_transcript_events(
    messages: Iterable[Any],
) -> Iterator[TranscriptMessage | TranscriptToolCall]:
    """Yield messages and calls.

    A call is yielded at its result, or else before the next message.
    """
    pending: dict[str, deque[TranscriptToolCall]] = {}  # ids are reused

    def resolve_result(
        key: object, result: Any, is_error: object, index: int
    ) -> TranscriptMessage | TranscriptToolCall:
        text = join_text_parts(result) if isinstance(result, list) else result
        if not (calls := pending.get(str(key))):
            return TranscriptMessage(index, "system", text if isinstance(text, str) else str(text))
        call = calls.popleft()
        call.result, call.outcome = text, "error" if is_error else classify_result(text, call.tool)
        return call

    for index, message in enumerate(messages):
        if get_field(message, "content") is None:  # LangChain's and Claude Code's formats
            message = get_field(message, "message") or _unwrap_data(message)
        kind, content = get_field(message, "type"), get_field(message, "content")
        role = _ROLES.get(str(get_field(message, "role") or kind).strip().lower())
        if role is None and (not isinstance(kind, str) or get_field(message, "role")):
            raise TranscriptError(f"message {index} needs a role: system, user, assistant or tool")
        blocks = (
            [message]
            if role is None
            else []
            if isinstance(content, str)
            else coerce_to_list(content)
        )
        if role == "tool":
            key = get_field(message, "tool_call_id") or get_field(message, "name")
            yield resolve_result(key, content, get_field(message, "status") == "error", index)
            continue
        texts: list[str] = [content] if isinstance(content, str) and role else []
        for block in blocks:
            block_type = str(get_field(block, "type"))
            if block_type.endswith(("tool_result", "_call_output")):
                key = get_field(block, "tool_use_id") or get_field(block, "call_id")
                result = get_field(block, "content" if block_type.endswith("result") else "output")
                yield resolve_result(key, result, get_field(block, "is_error"), index)
            elif isinstance(block, str) or block_type in _TEXT_TYPES:
                texts += extract_content_texts(block)
        if role is not None and any(texts):
            yield from (call for calls in pending.values() for call in calls)
            pending.clear()
            yield TranscriptMessage(index, role, "\n".join(texts))
        requested = [block for block in blocks if get_field(block, "type") in _CALL_TYPES]
        requested += coerce_to_list(
            get_field(message, "tool_calls") or get_field(message, "function_call")
        )
        for call in (_parse_call(raw_call, index) for raw_call in requested):
            pending.setdefault(call.id, deque()).append(call)
    yield from (call for calls in pending.values() for call in calls)


def coerce_to_list(value: Any) -> list[Any]:
    """Return `value` as a list. PowerShell, for example, serializes a one-item list as the item."""
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _unwrap_data(message: Any) -> Any:
    data = get_field(message, "data")
    return {"type": get_field(message, "type"), **data} if isinstance(data, Mapping) else message


def _parse_call(raw_call: Any, index: int) -> TranscriptToolCall:
    function = get_field(raw_call, "function") or raw_call
    if not isinstance(name := get_field(function, "name"), str):
        raise TranscriptError(f"message {index} has a tool call with no name")
    args: Any = next(
        (
            value
            for key in ("arguments", "input", "args")
            if (value := get_field(function, key)) is not None
        ),
        {},
    )
    if isinstance(args, str):
        try:
            args = json.loads(args or "{}")
        except (ValueError, RecursionError):
            args = {"input": args}
    return TranscriptToolCall(
        index, str(get_field(raw_call, "call_id") or get_field(raw_call, "id") or name), name, args
    )


def extract_descriptions(tools: Iterable[Any]) -> dict[str, str]:
    functions = (get_field(tool, "function") or tool for tool in tools)
    return {
        str(get_field(tool, "name")): str(get_field(tool, "description") or "")
        for tool in functions
    }
