"""The pages for approving and rejecting held calls."""

from itertools import groupby
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from mizan.core.errors import ApprovalError
from mizan.engine.state.approval import Approval
from mizan.servers.console.access import HttpProblem
from mizan.servers.console.records import StoreQueries
from mizan.servers.console.views.renderer import PageRenderer
from mizan.servers.console.views.steps import build_receipt_step, build_running_step, filter_running
from mizan.store.filters import Filter

_PAGE_SIZE = 20
_MAX_CARD_ARGUMENT_BYTES = 4000
_MAX_HISTORY_STEPS = 6
_MAX_HISTORY_RECEIPTS = 30


def show_inbox(renderer: PageRenderer, request: Request) -> Response:
    query, records = request.query_params, renderer.records
    is_inbox = query.get("status") != "all"
    # Refresh first, so that the event stream reports any change after this page is rendered.
    renderer.service.poller.refresh()
    page = records.list_approvals(_PAGE_SIZE, query.get("cursor"), pending=is_inbox)
    cards = (
        _build_cards(records, page.items, _MAX_CARD_ARGUMENT_BYTES)
        if is_inbox and page.items
        else []
    )
    decided = records.get_approval(query["decided"]) if "decided" in query else None
    return renderer.render_page(
        request, "approvals", is_inbox=is_inbox, page=page, cards=cards, decided=decided
    )


def show_approval(renderer: PageRenderer, request: Request, id: str, status: int = 200) -> Response:
    renderer.service.poller.refresh()
    (card,) = _build_cards(renderer.records, [renderer.records.get_approval(id)], float("inf"))
    return renderer.render_page(request, "approval", status, card=card, has_conflict=status == 409)


def decide_approval(renderer: PageRenderer, request: Request, id: str) -> Response:
    form = request.state.form
    if form.get("verdict") not in ("approve", "reject"):
        raise HttpProblem(400, "Choose to approve or to reject.")
    comment, approved = form.get("comment", "").strip(), form["verdict"] == "approve"
    try:
        decided = renderer.records.decide_approval(
            id, request.state.holder, comment, approved=approved
        )
    except ApprovalError:
        return show_approval(renderer, request, id, 409)
    renderer.service.poller.refresh()
    return RedirectResponse(f"/approvals?decided={decided.id}", 303)


def _build_cards(
    records: StoreQueries, approvals: list[Approval], max_bytes: float
) -> list[dict[str, Any]]:
    running = records.get_running_calls({approval.run_id for approval in approvals})
    history_by_run = {}
    for run_id, drafts in running.items():
        finished = records.list_receipts(Filter(run_id=run_id), _MAX_HISTORY_RECEIPTS)
        started = filter_running(drafts, finished.items)[::-1]
        newest_first = [*map(build_running_step, started), *map(build_receipt_step, finished.items)]
        # Collapse repeats, so that an agent's retries cannot hide its earlier steps.
        groups = groupby(newest_first, lambda step: (step.event, step.tool))
        steps = [(newest, 1 + len(older)) for _, (newest, *older) in groups]
        has_earlier = finished.next is not None or len(steps) > _MAX_HISTORY_STEPS
        history_by_run[run_id] = {
            "steps": steps[:_MAX_HISTORY_STEPS][::-1],
            "has_earlier": has_earlier,
        }
    return [
        {
            "approval": approval,
            "has_full_arguments": len(approval.encoded_args) <= max_bytes,
            **history_by_run[approval.run_id],
        }
        for approval in approvals
    ]
