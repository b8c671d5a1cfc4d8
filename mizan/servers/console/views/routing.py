"""Maps each path of the console to its view."""

from collections.abc import Iterator
from functools import partial

from starlette.routing import Route

from mizan.servers.console.views import approvals, dry_run, log, sessions
from mizan.servers.console.views.renderer import PageRenderer, View

_GET_VIEWS: dict[str, View] = {
    "/": log.show_overview,
    "/approvals": approvals.show_inbox,
    "/approvals/{id}": approvals.show_approval,
    "/runs": log.show_runs,
    "/run": log.show_run,
    "/receipts": log.show_receipts,
    "/receipts/{id}": log.show_receipt,
}


def build_routes(renderer: PageRenderer) -> Iterator[Route]:
    for path, view in _GET_VIEWS.items():
        yield Route(path, renderer.protect_view(view))
    yield Route("/try", renderer.protect_view(dry_run.show_dry_run), methods=["GET", "POST"])
    yield Route(
        "/approvals/{id}",
        renderer.protect_view(approvals.decide_approval, ("approver",)),
        methods=["POST"],
    )
    yield Route("/sign-out", renderer.protect_view(sessions.sign_out), methods=["POST"])
    yield Route("/sign-in", partial(sessions.sign_in, renderer), methods=["GET", "POST"])
