"""Strict JSON-RPC parsing. Input that two parsers could read differently is rejected."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from mizan.core import limits
from mizan.core.strict_json import TOO_DEEP, is_too_deep, loads

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
CONNECTION_CLOSED = -32000
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022
SESSION_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
STATELESS_VERSION = "2026-07-28"
SERVER_DISCONNECTED = "The server has gone."
META_PREFIX = "io.modelcontextprotocol/"

RequestId = str | int

_INSPECTED_KEYS = frozenset(
    ("jsonrpc", "id", "method", "params", "result", "error", "name", "arguments")
)


class BadMessage(Exception):
    def __init__(self, code: int, text: str, id: RequestId | None = None) -> None:
        super().__init__(text)
        self.response = build_error_response(id, code, text)


@dataclass(slots=True)
class Message:
    data: dict[str, Any]
    raw: bytes
    """The encoded message, without line breaks."""
    related_request_id: RequestId | None = None
    """The request on whose stream the message arrived, if the transport reports it."""
    sender: Any = None
    """The token holder, if the transport authenticated the sender."""
    run_id: str | None = None
    """The run of a request that has no session."""
    shares_run: bool = False
    """Whether other conversations may be using the same `run_id`."""
    delivery_failure: Literal["lost", "unsent"] | None = None
    """Set on a synthetic error that replaces a missing server response."""

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Message":
        data = {"jsonrpc": "2.0"} | data
        return cls(data, json.dumps(data, separators=(",", ":")).encode())

    @property
    def id(self) -> Any:
        return self.data.get("id")

    @property
    def method(self) -> str | None:
        return self.data.get("method")

    @property
    def params(self) -> dict[str, Any]:
        return _coerce_dict(self.data.get("params"))

    @property
    def result(self) -> dict[str, Any]:
        return _coerce_dict(self.data.get("result"))

    @property
    def meta(self) -> dict[str, Any]:
        return _coerce_dict(self.params.get("_meta"))

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def cancelled_id(self) -> RequestId | None:
        """The id of the request that this notification cancels."""
        id = self.params.get("requestId") if self.method == "notifications/cancelled" else None
        return id if isinstance(id, str | int) else None

    @property
    def protocol_version(self) -> Any:
        """The version in `_meta`, which only the stateless protocol sends with each request."""
        return self.meta.get(f"{META_PREFIX}protocolVersion")

    def replace_members(self, **members: Any) -> "Message":
        updated = Message.from_data(self.data | members)
        return replace(self, data=updated.data, raw=updated.raw)


def _coerce_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


Receiver = Callable[[Message | None], None]
"""Called with each server message, then with None when the server disconnects."""


class Connection(Protocol):
    async def send(self, message: Message) -> None: ...

    async def close(self) -> None: ...


ConnectionFactory = Callable[[Receiver], Connection]


def build_error_response(id: RequestId | None, code: int, text: str) -> Message:
    return Message.from_data({"id": id, "error": {"code": code, "message": text}})


def build_connection_error(
    id: RequestId | None, text: str, delivery_failure: Literal["lost", "unsent"] = "lost"
) -> Message:
    return replace(
        build_error_response(id, CONNECTION_CLOSED, text), delivery_failure=delivery_failure
    )


def build_unrelayable_error(raw: bytes, error: BadMessage) -> Message | None:
    """Build an error for an unrelayable response, so that its request does not hang."""
    try:
        data = json.loads(raw.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return None
    if isinstance(data, dict) and "method" not in data and isinstance(data.get("id"), str | int):
        return build_connection_error(data["id"], f"The server's answer cannot be relayed. {error}")
    return None


def build_result_response(request: Message, result: dict[str, Any]) -> Message:
    result_type = {"resultType": "complete"} if request.protocol_version else {}
    return Message.from_data({"id": request.id, "result": result_type | result})


def build_tool_error(request: Message, text: str) -> Message:
    if "task" in request.params:  # the client would interpret any result as a task
        return build_error_response(request.id, INVALID_REQUEST, text)
    return build_result_response(request, build_error_result(text))


def build_error_result(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "isError": True}


TOO_LARGE = f"The message is over {limits.MESSAGE_BYTES:,} bytes."


def parse(raw: bytes) -> Message:
    if len(raw) > limits.MESSAGE_BYTES:
        raise BadMessage(INVALID_REQUEST, TOO_LARGE)
    try:
        data = loads(raw)
    except RecursionError:
        raise BadMessage(INVALID_REQUEST, TOO_DEEP) from None
    except ValueError as cause:
        raise BadMessage(PARSE_ERROR, f"The message is not valid JSON: {cause}") from None
    if not isinstance(data, dict):
        raise BadMessage(
            INVALID_REQUEST, "A message must be one JSON object. Batches are not relayed."
        )
    if type(id := data.get("id")) not in (str, int, type(None)):
        raise BadMessage(INVALID_REQUEST, "An id must be text or a whole number.")
    if is_too_deep(raw, data):
        raise BadMessage(INVALID_REQUEST, TOO_DEEP, id)
    is_response = "result" in data or "error" in data
    if is_response == ("method" in data) or not isinstance(data.get("method", ""), str):
        raise BadMessage(INVALID_REQUEST, "A message needs one of method, result and error.", id)
    # Some servers match keys case-insensitively, and would run a call that was not checked.
    for key in (*data, *_coerce_dict(data.get("params"))):
        if key not in _INSPECTED_KEYS and key.casefold() in _INSPECTED_KEYS:
            raise BadMessage(INVALID_REQUEST, f"The key {key!r} must be in lower case.", id)
    # Valid JSON has line breaks only between tokens.
    return Message(data, raw.strip().replace(b"\n", b" ").replace(b"\r", b" "))
