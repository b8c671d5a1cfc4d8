"""Shared page handling: authentication, language and theme selection, and the layout."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from mizan.core import limits
from mizan.servers.console.service import ConsoleService, read_request_body
from mizan.tooling.html.rendering import render
from mizan.tooling.html.words import LANGUAGES

PAGES_DIRECTORY = Path(__file__).parent.with_name("pages")

View = Callable[..., Response]
"""Called with the renderer, the request and the path parameters."""

_PREFERENCES = {"lang": LANGUAGES, "theme": ("light", "dark")}
_YEAR_SECONDS = 365 * 86_400
_LOG_PAGES = ("runs", "run", "receipts", "receipt")


def _get_preference(request: Request, name: str) -> str | None:
    candidates = (request.query_params.get(name), request.cookies.get(f"mizan_{name}"))
    return next((value for value in candidates if value in _PREFERENCES[name]), None)


async def read_form(request: Request) -> dict[str, str]:
    body = await read_request_body(request, limits.REQUEST_BYTES)
    return dict(parse_qsl(body.decode(errors="replace"), max_num_fields=len(body) + 1))


class PageRenderer:
    def __init__(self, service: ConsoleService) -> None:
        self.service, self.records, self.access = service, service.records, service.access

    def protect_view(
        self, view: View, roles: tuple[str, ...] = ("viewer", "approver")
    ) -> Callable[[Request], Awaitable[Response]]:
        async def handle_request(request: Request) -> Response:
            request.state.holder, request.state.form = (
                self.access.authorize_request(request, roles),
                {},
            )
            if request.method == "POST":
                request.state.form = await read_form(request)
                self.access.check_csrf(request, request.state.form.get("csrf"))
            return await run_in_threadpool(view, self, request, **request.path_params)

        return handle_request

    def render_page(
        self, request: Request, name: str, status: int = 200, /, **values: Any
    ) -> Response:
        browser_language = request.headers.get("accept-language", "")[:2].lower()
        language = _get_preference(request, "lang") or (
            browser_language if browser_language in LANGUAGES else LANGUAGES[0]
        )
        holder, session = getattr(request.state, "holder", None), self.access.get_session(request)

        def build_link(**changes: str | None) -> str:
            query = {**request.query_params, "lang": None, "theme": None, "code": None, **changes}
            return "?" + urlencode({key: value for key, value in query.items() if value})

        verifier, poller = self.service.verifier, self.service.poller
        chain = verifier.get_status(poller.size) if name in _LOG_PAGES else verifier.last_status
        html = render(
            f"{name}.html",
            language,
            PAGES_DIRECTORY,
            holder=holder,
            is_chain_broken=holder is not None and chain.status == "failed" and name != "overview",
            may_decide=holder is not None and holder.role == "approver",
            csrf=session.csrf if session else "",
            theme=_get_preference(request, "theme"),
            pending=poller.pending[0],
            query=request.query_params,
            build_link=build_link,
            **values,
        )
        response = HTMLResponse(html.encode(errors="replace"), status)
        for preference, allowed_values in _PREFERENCES.items():
            if (value := request.query_params.get(preference)) in allowed_values:
                response.set_cookie(f"mizan_{preference}", value, _YEAR_SECONDS, httponly=True)
        return response
