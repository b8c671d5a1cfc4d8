"""An HTTP reverse proxy that guards the model requests of a program in any language."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from urllib.parse import unquote

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.http_server import is_local_request, read_body
from mizan.core.threads import run_in_thread, run_in_thread_shielded
from mizan.engine.call import Call
from mizan.engine.guard import Guard
from mizan.middleware.adapter import Adapter
from mizan.middleware.callers import resolve_caller
from mizan.middleware.stack import ContextSetting, GuardBinding

from . import bodies, routes
from .exchange import Exchange, find_api_format
from .formats import ApiFormat
from .session import ClientState

# Hop-by-hop headers, and those that are addressed to the proxy.
_UNFORWARDED_HEADERS = frozenset(
    b"connection content-length expect host keep-alive mizan-run mizan-user proxy-authorization "
    b"proxy-connection te trailer transfer-encoding upgrade".split()
)
_TIMEOUT_EXTENSIONS = {"timeout": {"connect": 30.0}}


def _build_error_response(status: int, message: str) -> Response:
    return JSONResponse(
        {"type": "error", "error": {"type": "mizan_proxy", "message": message}}, status
    )


def _filter_response_headers(
    response: httpx.Response, *, is_decoded: bool
) -> list[tuple[bytes, bytes]]:
    stale_headers = bodies.STALE_HEADERS if is_decoded else ()
    pairs = ((name.lower(), value) for name, value in response.headers.raw)
    return [
        (name, value)
        for name, value in pairs
        if name not in _UNFORWARDED_HEADERS
        and name != b"date"
        and name.decode("latin-1") not in stale_headers
    ]


class Proxy:
    """An ASGI application that forwards to `target`.

    It stores no headers or cookies, and follows no redirects.
    """

    def __init__(
        self,
        guard: Guard,
        target: str,
        run_id: str | None = None,
        user: str | None = None,
        wait: float | None = None,
        context: ContextSetting = None,
    ) -> None:
        try:
            self._target = url = httpx.URL(target.strip())
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            raise MizanError("`target` must be an http or https URL, with no credentials or query")
        self._base_path = url.raw_path.rstrip(b"/")
        binding = GuardBinding(guard, run_id, user, wait, context=context)
        self.client_state, self._guard = ClientState(binding), guard
        self._has_blocking_io = guard.pipeline.has_blocking_io or bool(wait)
        try:
            guard.pipeline.deduplicator.enable_shared_offers()
        except (MizanError, OSError) as error:
            logging.getLogger("mizan").error("Calls will be refused: %s", error)
        self._transport = httpx.AsyncHTTPTransport(
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=100)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._handle_request(Request(scope, receive))
        except ClientDisconnect:
            return
        except httpx.HTTPError as error:
            response = _build_error_response(
                502, f"The target did not answer: {type(error).__name__}."
            )
        await response(scope, receive, send)

    async def _handle_request(self, request: Request) -> Response:
        headers, path = request.headers, request.scope["raw_path"]
        if not is_local_request(request):
            return _build_error_response(403, "Only this machine may connect.")
        segments = unquote(path.decode("latin-1")).split("/")
        if segments[0] or "" in segments[1:-1] or {".", ".."} & set(segments) or b";" in path:
            return _build_error_response(
                400, "The path must be absolute, with no `;` and no empty, `.` or `..` segment."
            )
        if (body := await read_body(request, limits.PAYLOAD_BYTES)) is None:
            return _build_error_response(
                413, f"The request is over {limits.PAYLOAD_BYTES:,} bytes."
            )
        # The proxy's own options override the request's headers.
        header_binding = GuardBinding(
            self._guard, headers.get("mizan-run"), headers.get("mizan-user")
        )
        binding = self.client_state.binding.with_defaults(header_binding)
        route = unquote(self._get_target_path(request).decode("latin-1"))
        api_format = find_api_format(request.method, route)
        if api_format is not None and not routes.is_unrelated_messages_route(route, body):
            return await self._forward_model_request(request, api_format, body, binding)
        if body and routes.is_tool_route(route, headers.get("content-type", "")):
            call = Call(f"{request.method} {routes.redact_path(route)}", {})
            resolve_caller(call, binding, Adapter[None](), None)
            return await self._forward_tool_request(request, body, call)
        upstream = await self._send_upstream(request, body, is_decoded=False)
        return _build_streaming_response(upstream, upstream.aiter_raw(), is_decoded=False)

    def _get_target_path(self, request: Request) -> bytes:
        path: bytes = request.scope["raw_path"]
        # The base URLs of the target and of the client may both end in /v1.
        return path if path.startswith(self._base_path + b"/") else self._base_path + path

    async def _send_upstream(
        self, request: Request, body: bytes, *, is_decoded: bool = True
    ) -> httpx.Response:
        path, query = self._get_target_path(request), request.scope["query_string"]
        headers = [
            (name, value)
            for name, value in request.scope["headers"]
            if name not in _UNFORWARDED_HEADERS and not (is_decoded and name == b"accept-encoding")
        ]
        url = self._target.copy_with(raw_path=path + b"?" * bool(query) + query)
        upstream_request = httpx.Request(
            request.method, url, headers=headers, content=body, extensions=_TIMEOUT_EXTENSIONS
        )
        return await self._transport.handle_async_request(upstream_request)

    async def _forward_model_request(
        self, request: Request, api_format: ApiFormat, body: bytes, binding: GuardBinding
    ) -> Response:
        try:
            exchange = Exchange(self.client_state, api_format, body, binding)
            body = await run_in_thread(exchange.request_may_block, exchange.prepare_request)
        except Exception as error:
            return Response(
                bodies.build_refusal_body(api_format, error),
                bodies.REFUSAL_STATUS,
                bodies.REFUSAL_HEADERS,
            )
        upstream = await self._send_upstream(request, body)
        if 300 <= upstream.status_code < 400:  # a client would follow it, bypassing the guard
            await upstream.aclose()
            return _build_error_response(
                502, "The target sent a redirect. Set `--target` to the final URL."
            )
        if not upstream.is_success:
            return _build_streaming_response(upstream, upstream.aiter_bytes())
        if bodies.is_stream(exchange, upstream.headers.get("content-type", "")):
            return _build_streaming_response(upstream, self._filter_stream(exchange, upstream))
        if (raw := await _read_response_body(upstream)) is None:
            return _build_error_response(
                502, f"The response is over {limits.RESPONSE_BYTES:,} bytes."
            )
        status, body = await run_in_thread(
            self._has_blocking_io,
            bodies.evaluate_response_body,
            exchange,
            raw,
            undo=lambda _: exchange.abandon(),
        )
        if exchange.admitted_attempts and await request.is_disconnected():
            await run_in_thread_shielded(self._has_blocking_io, exchange.abandon)
        if status == bodies.REFUSAL_STATUS:
            return Response(body, status, bodies.REFUSAL_HEADERS)
        response = Response(body, status)
        response.raw_headers += _filter_response_headers(upstream, is_decoded=True)
        return response

    async def _filter_stream(
        self, exchange: Exchange, upstream: httpx.Response
    ) -> AsyncIterator[bytes]:
        stream_filter = bodies.ResponseStreamFilter(exchange)
        async for chunk in (chunks := upstream.aiter_bytes()):
            if output := stream_filter.feed(chunk):
                yield output
            if stream_filter.is_finished:
                break
        yield await run_in_thread(
            self._has_blocking_io, stream_filter.end, undo=lambda _: exchange.abandon()
        )
        # Drain the response, so that the connection can be reused.
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1):
                async for _ in chunks:
                    pass

    async def _forward_tool_request(self, request: Request, body: bytes, call: Call) -> Response:
        record_request = partial(routes.record_request, self._guard, call, request.headers, body)
        try:
            upstream = await self._send_upstream(request, body)
        except httpx.HTTPError as error:
            if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                await run_in_thread_shielded(self._has_blocking_io, record_request, None, b"")
            raise

        async def relay_and_record() -> AsyncIterator[bytes]:
            response_body, status = bytearray(), None
            try:
                async for chunk in upstream.aiter_bytes():
                    response_body += chunk if len(response_body) < limits.PAYLOAD_BYTES else b""
                    yield chunk
                status = upstream.status_code
            finally:
                await run_in_thread_shielded(
                    self._has_blocking_io, record_request, status, bytes(response_body)
                )

        return _build_streaming_response(upstream, relay_and_record())


async def _read_response_body(upstream: httpx.Response) -> bytes | None:
    body = bytearray()
    async with aclosing(upstream):
        async for chunk in upstream.aiter_bytes():
            body += chunk
            if len(body) > limits.RESPONSE_BYTES:
                return None
    return bytes(body)


def _build_streaming_response(
    upstream: httpx.Response, chunks: AsyncIterator[bytes], *, is_decoded: bool = True
) -> Response:
    async def relay_and_close() -> AsyncIterator[bytes]:
        async with aclosing(upstream):
            async for chunk in chunks:
                yield chunk

    response = StreamingResponse(relay_and_close(), upstream.status_code)
    response.raw_headers = _filter_response_headers(upstream, is_decoded=is_decoded)
    return response
