"""Evaluates and rewrites a response body between the provider and the application."""

import json
import logging

from mizan.core import limits, sse
from mizan.core.strict_json import loads

from .exchange import Exchange, ExchangeRefusedError
from .formats import ApiFormat, build_event

logger = logging.getLogger("mizan")

REFUSAL_STATUS = 422
REFUSAL_HEADERS = {"content-type": "application/json", "x-should-retry": "false"}
# These headers are invalid once the body has been decoded and rewritten.
STALE_HEADERS = frozenset(("content-length", "content-encoding", "transfer-encoding", "etag"))


def _describe_error(error: Exception) -> str:
    if isinstance(error, ExchangeRefusedError):
        return str(error)
    logger.error("A model's request or response could not be guarded: %r", error)
    return f"Mizan could not read this exchange, and so stopped it: {type(error).__name__}."


def build_refusal_body(api_format: ApiFormat, error: Exception) -> bytes:
    return json.dumps(api_format.build_error_body(_describe_error(error))).encode()


def is_stream(exchange: Exchange, content_type: str) -> bool:
    return "event-stream" in content_type or (exchange.is_streamed and "json" not in content_type)


def evaluate_response_body(exchange: Exchange, raw: bytes) -> tuple[int, bytes]:
    """Evaluate the non-streamed body `raw`, and return the status and body for the application."""
    try:
        calls = exchange.evaluate_response(response := loads(raw))
    except Exception as error:
        exchange.abandon()
        return REFUSAL_STATUS, build_refusal_body(exchange.api_format, error)
    is_changed = any(call.refusal or call.is_changed for call in calls)
    return 200, json.dumps(response).encode() if is_changed else raw


class ResponseStreamFilter:
    """Filters a streamed response. `feed` never blocks. `end` evaluates the calls, so it may."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._buffer = exchange, exchange.api_format.create_stream_buffer()
        self._reader, self._byte_count = sse.Reader(limits.PAYLOAD_BYTES), 0
        self.is_finished = False
        """Whether the caller can stop reading from the provider."""
        self._failure: Exception | None = None

    def feed(self, chunk: bytes) -> bytes:
        forwarded_events: list[sse.Event] = []
        try:
            for event in self._reader.feed(chunk):
                forwarded_events += self._process_event(event)
        except Exception as error:
            self._failure, self.is_finished = error, True
        return b"".join(event.encode() for event in forwarded_events)

    def _process_event(self, event: sse.Event) -> list[sse.Event]:
        if self.is_finished:
            return []
        if not event.data:
            return [event]
        self._byte_count += len(event.data)
        if self._byte_count > limits.RESPONSE_BYTES:
            raise ExchangeRefusedError(
                f"Mizan stopped a response of over {limits.RESPONSE_BYTES:,} bytes."
            )
        is_done = event.data.startswith(b"[DONE]")
        data = {} if is_done else loads(event.data)
        if event.name is not None and data:
            data.setdefault("type", event.name.decode())  # as Anthropic's client does
        if not (data or is_done):
            return []
        forwarded_events = self._buffer.feed(event, data)
        self.is_finished = is_done or (self._buffer.is_complete and "type" in data)
        return forwarded_events

    def end(self) -> bytes:
        """Return the remaining events. The calls of a truncated stream are dropped."""
        buffer = self._buffer
        try:
            if self._failure is not None:
                raise self._failure
            self._flush_reader()
            if not buffer.is_complete:
                return b""
            calls = self._exchange.evaluate_response(body := buffer.build_response())
            return b"".join(event.encode() for event in buffer.release_events(body, calls))
        except Exception as error:
            self._exchange.abandon()
            error_body = self._exchange.api_format.build_error_body(_describe_error(error))
            return build_event(error_body, has_name="type" in error_body).encode()

    def _flush_reader(self) -> None:
        for event in self._reader.feed(b"\n\n"):  # a last event may lack its blank line
            self._process_event(event)
