"""A connection to an MCP server over streamable HTTP."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from mizan.core import limits, sse
from mizan.servers.gateway import headers
from mizan.servers.gateway.messages import (
    INVALID_REQUEST,
    TOO_LARGE,
    BadMessage,
    Message,
    Receiver,
    RequestId,
    build_connection_error,
    parse,
)

_CONNECT_TIMEOUT_SECONDS = 30
_MAX_RESUME_ATTEMPTS = 5


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: Mapping[str, str]

    def __call__(self, receive: Receiver) -> "HttpConnection":
        return HttpConnection(self, receive)


class HttpConnection:
    def __init__(self, endpoint: Endpoint, receive: Receiver) -> None:
        self._url, self._receive = endpoint.url, receive
        self._client = httpx.AsyncClient(
            headers={"accept": "application/json, text/event-stream", **endpoint.headers},
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
            limits=httpx.Limits(max_connections=None),
        )
        self._session_headers: dict[str, str] = {}
        self._schemas: dict[str, Any] = {}
        self._tasks: dict[object, asyncio.Future[None]] = {}
        self._stateless_ids: set[RequestId] = set()
        self._send_lock = asyncio.Lock()

    def _start_task(self, key: object, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks[key] = task = asyncio.ensure_future(coroutine)
        task.add_done_callback(lambda _: self._tasks.get(key) is task and self._tasks.pop(key))

    async def send(self, message: Message) -> None:
        if (cancelled_id := message.cancelled_id) in self._stateless_ids:
            # The stateless protocol cancels a request by disconnecting.
            self._tasks[cancelled_id].cancel()
            return
        async with self._send_lock:
            if message.is_request:
                self._start_task(message.id, self._post_message(message))
                return
            await self._post_message(message)
        if message.method == "notifications/initialized":
            self._start_task(None, self._receive_unsolicited())

    async def _post_message(self, message: Message) -> None:
        request_headers = {"content-type": "application/json"} | self._session_headers
        if message.protocol_version:
            routing = headers.build_routing_headers(message, self._schemas)
            request_headers = {"content-type": "application/json"} | {
                name: headers.encode_value(value) for name, value in routing.items()
            }
            self._stateless_ids.add(message.id)
        reason, may_have_arrived = "it did not answer", True
        sse_fields: dict[str, str] = {}
        try:
            async with self._client.stream(
                "POST", self._url, content=message.raw, headers=request_headers
            ) as response:
                if message.method == "initialize" and headers.SESSION_ID in response.headers:
                    self._session_headers[headers.SESSION_ID] = response.headers[headers.SESSION_ID]
                if response.status_code == 404 and headers.SESSION_ID in request_headers:
                    self._receive(
                        build_connection_error(
                            message.id, "The server ended the session.", "unsent"
                        )
                    )
                    self._receive(None)
                    return
                if not message.is_request or await self._forward_messages(
                    response, message, sse_fields
                ):
                    return
                if not response.is_success:
                    location = response.headers.get("location", "")
                    reason = f"it answered with HTTP {response.status_code} {location}".strip()
                    may_have_arrived = not (
                        response.is_redirect or response.status_code in (401, 403, 404)
                    )
            for _ in range(_MAX_RESUME_ATTEMPTS if "id" in sse_fields else 0):
                await asyncio.sleep(min(int(sse_fields.get("retry", "0") or 0), 10_000) / 1000)
                resume_headers = self._session_headers | {"last-event-id": sse_fields["id"]}
                async with self._client.stream(
                    "GET", self._url, headers=resume_headers
                ) as response:
                    if await self._forward_messages(response, message, sse_fields):
                        return
        except (httpx.HTTPError, httpx.InvalidURL, BadMessage, ValueError) as cause:
            reason = f"{type(cause).__name__}: {cause}"
            is_connect_error = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
            may_have_arrived = bool(sse_fields) or not is_connect_error
        finally:
            self._stateless_ids.discard(message.id)
        if message.is_request:
            text = f"The server was lost: {reason}."
            self._receive(
                build_connection_error(message.id, text, "lost" if may_have_arrived else "unsent")
            )

    async def _forward_messages(
        self, response: httpx.Response, request: Message | None, sse_fields: dict[str, str]
    ) -> bool:
        """Forward the messages in `response`. Return whether `request` was answered."""
        async for raw in _iter_payloads(response, sse_fields):
            try:
                message = parse(raw)
            except BadMessage:
                continue
            if request is not None and message.method is None and message.id is None:
                message = message.replace_members(id=request.id)  # a transport-level error
            message.related_request_id = request.id if request else None
            headers.record_schemas(message, self._schemas)
            if (
                request is not None
                and request.method == "initialize"
                and "protocolVersion" in message.result
            ):
                self._session_headers[headers.PROTOCOL_VERSION] = str(
                    message.result["protocolVersion"]
                )
            self._receive(message)
            if request is not None and message.method is None and message.id == request.id:
                return True
        return False

    async def _receive_unsolicited(self) -> None:
        with suppress(httpx.HTTPError, BadMessage):
            async with self._client.stream(
                "GET", self._url, headers=self._session_headers
            ) as response:
                if response.is_success:
                    await self._forward_messages(response, None, {})

    async def close(self) -> None:
        for task in list(self._tasks.values()):
            task.cancel()
        if headers.SESSION_ID in self._session_headers:
            with suppress(httpx.HTTPError):
                await self._client.delete(self._url, headers=self._session_headers, timeout=2)
        await self._client.aclose()
        self._receive(None)


async def _iter_payloads(
    response: httpx.Response, sse_fields: dict[str, str]
) -> AsyncIterator[bytes]:
    """Yield the whole body, or each SSE event's data. Other fields go to `sse_fields`."""
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > limits.MESSAGE_BYTES:
                raise BadMessage(INVALID_REQUEST, TOO_LARGE)
        yield bytes(body)
        return
    reader = sse.Reader(limits.MESSAGE_BYTES)
    reader.last_fields = sse_fields
    async for chunk in response.aiter_bytes():
        try:
            events = reader.feed(chunk)
        except sse.TooLarge:
            raise BadMessage(INVALID_REQUEST, TOO_LARGE) from None
        for event in events:
            yield event.data
