"""The interface that each provider API format implements, and the types that it uses."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from mizan.core.content import join_text_parts
from mizan.core.sse import Event

JsonObject = dict[str, Any]

REFUSED_CALL_RESULT = "Mizan refused this call, and it did not run."


class ToolDefinition(NamedTuple):
    """A tool in a request. Its JSON Schema is `definition[schema_key]`."""

    name: str
    definition: JsonObject
    schema_key: str


class ToolResult(NamedTuple):
    """A tool result that the application reports. Its value is `container[key]`."""

    call_id: str
    container: JsonObject
    key: str

    @property
    def value(self) -> Any:
        return join_text_parts(self.container.get(self.key))

    @property
    def is_flagged_error(self) -> bool:
        return bool(self.container.get("is_error")) or self.container.get("status") == "failed"

    @property
    def is_running(self) -> bool:
        """Anthropic's format lets a later message send another result for the same call."""
        return self.container.get("status") == "running"


@dataclass
class RequestedCall:
    """A tool call in a response. Its arguments are `container[key]`."""

    call_id: str
    name: str
    container: JsonObject
    key: str
    is_json_text: bool = False
    refusal: str | None = None
    is_changed: bool = False
    run_key: tuple[str, ...] = ()
    """The store key under which the next request looks up this call's run id."""

    def set_arguments(self, args: JsonObject) -> None:
        self.container[self.key] = (
            json.dumps(args, ensure_ascii=False) if self.is_json_text else args
        )
        self.is_changed = True


def iter_dicts(value: object) -> Iterator[JsonObject]:
    return (item for item in (value if isinstance(value, list) else ()) if isinstance(item, dict))


def is_json_format(value: object) -> bool:
    return isinstance(value, dict) and str(value.get("type")).startswith("json_")


def build_event(data: JsonObject, *, has_name: bool = True) -> Event:
    return Event(
        data["type"].encode() if has_name else None,
        json.dumps(data, separators=(",", ":")).encode(),
    )


class StreamBuffer(ABC):
    """Forwards a response's events until the first tool call, and buffers the rest."""

    def __init__(self) -> None:
        self.is_complete = False
        self.buffered_events: list[tuple[Event, JsonObject]] = []

    @abstractmethod
    def feed(self, event: Event, data: JsonObject) -> list[Event]: ...

    @abstractmethod
    def build_response(self) -> JsonObject:
        """Assemble the equivalent non-streamed response."""

    @abstractmethod
    def release_events(self, body: JsonObject, calls: list[RequestedCall]) -> Iterator[Event]:
        """Yield the buffered events, updated to match the decided `calls` and rewritten `body`."""


class ApiFormat(ABC):
    """Reads and rewrites the requests and responses of one provider API."""

    history_key = "messages"
    create_stream_buffer: Callable[[], StreamBuffer]

    @abstractmethod
    def parse_tool(self, tool: JsonObject) -> ToolDefinition | None: ...

    @abstractmethod
    def iter_results(self, message: JsonObject) -> Iterator[ToolResult]: ...

    @abstractmethod
    def parse_calls(self, response: JsonObject) -> list[RequestedCall]: ...

    @abstractmethod
    def get_answer_text(self, response: JsonObject) -> str: ...

    @abstractmethod
    def replace_refused_calls(self, response: JsonObject, calls: list[RequestedCall]) -> None:
        """Replace each refused call in `response` with its refusal, as assistant text."""

    def get_thread_id(self, request: JsonObject) -> str | None:
        """Return the id of the history that `request` continues, if the provider stores it."""
        return None

    def get_next_thread_id(self, request: JsonObject, response: JsonObject) -> str | None:
        """Return the thread id that the request after `response` will carry."""
        return None

    def get_compaction_summary(self, items: object) -> str | None:
        """Return the last compaction item's content in a request's or a response's `items`."""
        return None

    def has_stored_tools(self, request: JsonObject) -> bool:
        return False

    def can_supply_result(self, call: RequestedCall) -> bool:
        return True

    def add_refused_results(self, request: JsonObject, refused_call_ids: list[str]) -> bool:
        """Add a result for each refused call, and return whether `request` changed.

        A provider that stores the conversation requires a result for every call.
        """
        return False

    @abstractmethod
    def expects_json_output(self, request: JsonObject) -> bool: ...

    def iter_hosted_calls(self, response: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        """Yield the name and item of each call that the provider has already run."""
        return iter(())

    def build_error_body(self, message: str) -> JsonObject:
        return {"type": "error", "error": {"type": "mizan_refusal", "message": message}}
