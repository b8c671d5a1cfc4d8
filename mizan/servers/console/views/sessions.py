"""The sign-in, sign-out and error pages."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mizan.servers.console.access import HttpProblem
from mizan.servers.console.views.renderer import PageRenderer, read_form


def _sanitize_redirect(path: str | None) -> str:
    """Return `path` if it is local, and otherwise "/", to prevent an open redirect."""
    return path if path and path[:1] == "/" and path[1:2].isalnum() else "/"


async def sign_in(renderer: PageRenderer, request: Request) -> Response:
    access, request.state.redirect_path = renderer.access, "/"
    if request.method == "POST":
        form = await read_form(request)
        request.state.redirect_path = _sanitize_redirect(form.get("going"))
        cookie = access.sign_in(request, token=form.get("token"))
    elif request.method == "GET" and (code := request.query_params.get("code")):
        cookie = access.sign_in(request, code=code)
    else:
        return renderer.render_page(request, "sign_in", failed=False, redirect_path="/")
    response = RedirectResponse(request.state.redirect_path, 303)
    name, secure = access.get_cookie_name(request), access.is_secure(request)
    response.set_cookie(name, cookie, httponly=True, secure=secure, samesite="lax")
    return response


def sign_out(renderer: PageRenderer, request: Request) -> Response:
    renderer.access.sign_out(request)
    return RedirectResponse("/sign-in", 303)


def render_error(renderer: PageRenderer, request: Request, error: HttpProblem) -> Response:
    is_sign_in, status = request.url.path == "/sign-in", error.status
    if status == 401 or (is_sign_in and status == 403):
        redirect_path = getattr(
            request.state, "redirect_path", f"{request.scope['path']}?{request.url.query}"
        )
        return renderer.render_page(
            request,
            "sign_in",
            status,
            failed=is_sign_in,
            redirect_path=_sanitize_redirect(redirect_path),
        )
    return renderer.render_page(request, "problem", status, code=status, message=str(error))
