"""The ASGI app: pages and API, with the origin check and security headers for every request."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from mizan.core.errors import ApprovalError, MizanError
from mizan.core.values import escape_surrogates
from mizan.servers.console import api
from mizan.servers.console.access import HttpProblem
from mizan.servers.console.service import ConsoleService
from mizan.servers.console.views import routing
from mizan.servers.console.views.renderer import PAGES_DIRECTORY, PageRenderer
from mizan.servers.console.views.sessions import render_error
from mizan.store.tokens import ROLES
from mizan.tooling.html import rendering

logger = logging.getLogger("mizan")

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (name.encode(), value.encode())
    for name, value in {
        "content-security-policy": _CONTENT_SECURITY_POLICY,
        "x-content-type-options": "nosniff",
        "x-frame-options": "DENY",
        "referrer-policy": "same-origin",
        "cross-origin-opener-policy": "same-origin",
        "cross-origin-resource-policy": "same-origin",
        "cache-control": "no-store",
    }.items()
]
_ASSETS = {
    "/console.css": (
        "text/css",
        [rendering.TEMPLATE_DIRECTORY / "pages.css", PAGES_DIRECTORY / "console.css"],
    ),
    "/console.js": ("text/javascript", [PAGES_DIRECTORY / "console.js"]),
    "/icon.svg": ("image/svg+xml", [PAGES_DIRECTORY / "icon.svg"]),
}


def _build_asset_route(path: str) -> Route:
    media_type, files = _ASSETS[path]
    return Route(
        path, Response(b"".join(file.read_bytes() for file in files), media_type=media_type)
    )


class Console:
    def __init__(self, service: ConsoleService) -> None:
        self._service, self._renderer = service, PageRenderer(service)
        self._app = Starlette(
            routes=[
                *api.build_routes(service),
                *routing.build_routes(self._renderer),
                *map(_build_asset_route, _ASSETS),
            ],
            exception_handlers=dict.fromkeys(
                (HttpProblem, MizanError, HTTPException), self._handle_error
            ),
            lifespan=self._lifespan,
        )
        self._app.router.redirect_slashes = False

    @asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[None]:
        poll_task = asyncio.create_task(self._service.poller.poll_forever())
        yield
        poll_task.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *_SECURITY_HEADERS]}
            await send(message)

        try:
            self._service.access.check_origin(Request(scope))
        except HttpProblem as http_error:
            response = api.build_json_response({"error": str(http_error)}, 403)
            return await response(scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)

    async def _handle_error(self, request: Request, error: Exception) -> Response:
        http_error = self._convert_error(request, error)
        if request.scope["path"].startswith(("/api/", "/openapi.json")):
            return api.build_json_response(
                {"error": escape_surrogates(str(http_error))}, http_error.status, http_error.headers
            )
        response = render_error(self._renderer, request, http_error)
        response.headers.update(http_error.headers or {})
        return response

    def _convert_error(self, request: Request, error: Exception) -> HttpProblem:
        if isinstance(error, HttpProblem):
            return error
        if isinstance(error, HTTPException):
            try:  # Authenticate first, so that anonymous clients cannot probe which paths exist.
                holder = self._service.access.authorize_request(request, ROLES)
                request.state.holder = None if holder.role == "agent" else holder
            except HttpProblem as http_error:
                return http_error
            except MizanError as cause:
                return self._convert_error(request, cause)
            return HttpProblem(error.status_code, error.detail, dict(error.headers or {}))
        if isinstance(error, ApprovalError):
            return HttpProblem(409, str(error))
        logger.error("A request failed: %s", error)
        return HttpProblem(503, "The store cannot be used just now. The console's log says why.")
