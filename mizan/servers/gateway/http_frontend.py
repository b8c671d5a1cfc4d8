"""Serves a connection over streamable HTTP, to clients of both protocol generations."""

import asyncio
import hashlib
import secrets
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from mizan.core import limits, sse
from mizan.core.http_server import (
    create_listening_socket,
    get_bearer_token,
    is_local_request,
    read_body,
    run_server,
)
from mizan.servers.gateway import headers
from mizan.servers.gateway.background import BackgroundTasks
from mizan.servers.gateway.messages import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    PARSE_ERROR,
    TOO_LARGE,
    UNSUPPORTED_VERSION,
    BadMessage,
    ConnectionFactory,
    Message,
    build_error_response,
    parse,
)
from mizan.servers.gateway.sessions import MessageQueue, Session
from mizan.store.tokens import Holder

Authenticate = Callable[[str], Holder | None]

_STATUS_BY_ERROR_CODE = {
    METHOD_NOT_FOUND: 404,
    **dict.fromkeys((PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS), 400),
    **dict.fromkeys((HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION), 400),
}
_IDLE_TIMEOUT_SECONDS = 30 * 60
_KEEPALIVE_SECONDS = 15


def _build_json_response(
    message: Message, status: int = 200, extra_headers: dict[str, str] | None = None
) -> Response:
    return Response(message.raw, status, extra_headers, "application/json")


def _build_rejection(
    status: int, text: str, extra_headers: dict[str, str] | None = None
) -> Response:
    return _build_json_response(
        build_error_response(None, INVALID_REQUEST, text), status, extra_headers
    )


class HttpFrontend:
    def __init__(self, connect: ConnectionFactory, authenticate: Authenticate | None) -> None:
        self._connect, self._authenticate = connect, authenticate
        self._sessions: dict[object, Session] = {}
        self._secret = secrets.token_hex(16)
        self._close_tasks = BackgroundTasks()

    async def handle_request(self, request: Request) -> Response:
        request_headers, holder = request.headers, None
        if self._authenticate is not None:
            if (holder := self._authenticate(get_bearer_token(request) or "")) is None:
                return _build_rejection(
                    401, "A bearer token is needed.", {"www-authenticate": "Bearer"}
                )
            if holder.role == "viewer":
                return _build_rejection(403, "A viewer's token cannot make calls.")
        elif not is_local_request(request):
            return _build_rejection(403, "Only this machine may connect.")
        session = self._sessions.get(request_headers.get(headers.SESSION_ID))
        if headers.SESSION_ID in request_headers and (
            session is None or session.is_closed or session.owner != holder
        ):
            return _build_rejection(404, "There is no such session.")
        if request.method == "POST":
            return await self._handle_post(request, session, holder)
        if session is None:
            return _build_rejection(405, "Only a session takes this method.", {"allow": "POST"})
        if request.method == "DELETE":
            self._close_session(request_headers[headers.SESSION_ID])
            return Response()
        return _build_sse_response(self._stream_unsolicited(session))

    async def _handle_post(
        self, request: Request, session: Session | None, holder: Holder | None
    ) -> Response:
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            return _build_rejection(415, "The body must be application/json.")
        try:
            if (body := await read_body(request, limits.MESSAGE_BYTES)) is None:
                return _build_rejection(413, TOO_LARGE)
            message = parse(body)
        except BadMessage as error:
            return _build_json_response(error.response, 400)
        except ClientDisconnect:
            return Response(status_code=400)
        message.sender, extra_headers = holder, {}
        is_shared = session is None and message.method != "initialize"
        if is_shared and not message.is_request:
            # Without a session, the request that this message refers to cannot be identified.
            return Response(status_code=202)
        if is_shared and not message.protocol_version:
            return _build_rejection(
                400, "Send initialize first, or give the protocol version in _meta."
            )
        if is_shared:
            # Like the model's context, a named run survives server and gateway restarts.
            run_name = request.headers.get("mizan-run")
            run_key = [holder and holder.name, run_name or self._secret]
            message.run_id = f"run_{hashlib.sha256(ascii(run_key).encode()).hexdigest()[:32]}"
            message.shares_run = not run_name
        if session is None:
            key = ("shared", holder) if is_shared else secrets.token_hex(16)
            if (session := self._get_or_create_session(key, holder, is_shared=is_shared)) is None:
                return _build_rejection(
                    503, f"There are already {limits.GATEWAY_SESSIONS} sessions."
                )
            extra_headers = {} if is_shared else {headers.SESSION_ID: str(key)}
        if is_shared and (
            header_name := headers.find_mismatch(request.headers, message, session.schemas)
        ):
            text = f"The header {header_name} does not match the body."
            return _build_json_response(
                build_error_response(message.id, HEADER_MISMATCH, text), 400
            )
        if not message.is_request:
            session.send(message)
            return Response(status_code=202)
        if not is_shared and message.id in session.pending_requests:
            return _build_json_response(
                build_error_response(message.id, INVALID_REQUEST, "That id is in use."), 400
            )
        return await self._forward_request(
            request, session, message, extra_headers, is_shared=is_shared
        )

    async def _forward_request(
        self,
        request: Request,
        session: Session,
        message: Message,
        extra_headers: dict[str, str],
        *,
        is_shared: bool,
    ) -> Response:
        id, pending = session.start_request(message)
        first_message = None
        if is_shared or "text/event-stream" not in request.headers.get("accept", ""):
            # Stateless errors map to HTTP statuses, so wait for the first message.
            message_task = asyncio.ensure_future(pending.stream.get())
            disconnect_task = asyncio.ensure_future(request.receive())
            await asyncio.wait([message_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
            disconnect_task.cancel()
            if message_task.cancel() or (first_message := message_task.result()) is None:
                session.abandon_request(id)
                return Response(status_code=202)
            if first_message.method is None:
                return _build_json_response(
                    first_message,
                    _get_http_status(first_message) if is_shared else 200,
                    extra_headers,
                )

        async def stream_events() -> AsyncIterator[bytes]:
            try:
                if first_message is not None:
                    yield _encode_event(first_message)
                async for event in _stream_until_response(pending.stream):
                    yield event
            finally:
                session.abandon_request(id)

        return _build_sse_response(stream_events(), extra_headers)

    async def _stream_unsolicited(self, session: Session) -> AsyncIterator[bytes]:
        session.listener_count += 1
        try:
            async for event in _stream_until_response(session.unsolicited_messages):
                yield event
        finally:
            session.listener_count -= 1

    def _get_or_create_session(
        self, key: object, holder: Holder | None, *, is_shared: bool
    ) -> Session | None:
        if (existing := self._sessions.get(key)) is not None and not existing.is_closed:
            return existing
        evictable = sorted(
            (session.last_used_at, index, session_key)
            for index, (session_key, session) in enumerate(self._sessions.items())
            if session.is_closed
            or not (
                session.pending_requests or session.listener_count or isinstance(session_key, tuple)
            )
        )
        # Many clients never delete their sessions, and each session has its own server.
        for last_used_at, _, session_key in evictable:
            is_full = len(self._sessions) >= limits.GATEWAY_SESSIONS
            if (
                is_full
                or self._sessions[session_key].is_closed
                or time.monotonic() - last_used_at > _IDLE_TIMEOUT_SECONDS
            ):
                self._close_session(session_key)
        if len(self._sessions) >= limits.GATEWAY_SESSIONS:
            return None
        self._sessions[key] = Session(self._connect, holder, is_shared=is_shared)
        return self._sessions[key]

    def _close_session(self, key: object) -> None:
        self._close_tasks.start(self._sessions.pop(key).connection.close())

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        yield
        for key in list(self._sessions):
            self._close_session(key)
        await asyncio.gather(*self._close_tasks)


def _get_http_status(response: Message) -> int:
    match response.data:
        case {"error": {"code": int(code)}}:
            return _STATUS_BY_ERROR_CODE.get(code, 200)
    return 200


def _encode_event(message: Message) -> bytes:
    return sse.Event(b"message", message.raw).encode()


async def _stream_until_response(stream: MessageQueue) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(_KEEPALIVE_SECONDS):
                message = await stream.get()
        except TimeoutError:
            yield b": still here\n\n"
            continue
        if message is not None:
            yield _encode_event(message)
        if message is None or message.method is None:
            return


def _build_sse_response(
    events: AsyncIterator[bytes], extra_headers: dict[str, str] | None = None
) -> Response:
    return StreamingResponse(
        events, 200, {"cache-control": "no-cache"} | (extra_headers or {}), "text/event-stream"
    )


def serve_http(
    connect: ConnectionFactory, host: str, port: int, authenticate: Authenticate | None
) -> None:
    frontend = HttpFrontend(connect, authenticate)
    app = Starlette(
        routes=[Route("/mcp", frontend.handle_request, methods=["GET", "POST", "DELETE"])],
        lifespan=frontend.lifespan,
    )
    listener, address = create_listening_socket(host, port)
    print(f"Listening on http://{address}/mcp", file=sys.stderr, flush=True)
    run_server(app, listener)
