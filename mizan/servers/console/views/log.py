"""The pages that show the receipt log: overview, runs and receipts."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from mizan.core.errors import StoreError
from mizan.engine.recording.draft import ReceiptDraft
from mizan.logic.display import render
from mizan.receipt.document import Document
from mizan.servers.console.access import HttpProblem
from mizan.servers.console.records import can_view_payloads
from mizan.servers.console.views.renderer import PageRenderer
from mizan.servers.console.views.steps import build_receipt_step, build_running_step, filter_running
from mizan.tooling.html import payloads

_PAGE_SIZE = 50
_MAX_LIST_PAYLOAD_BYTES = 4000
_MAX_PAGE_PAYLOAD_BYTES = 200_000


def show_overview(renderer: PageRenderer, request: Request) -> Response:
    poller = renderer.service.poller
    poller.refresh()
    chain = renderer.service.verifier.get_status(poller.size)
    unfinished = renderer.records.store.count_intents()
    with poller.lock:
        context = {"overview": poller.overview, "size": poller.size}
        return renderer.render_page(
            request, "overview", chain=chain, unfinished=unfinished, **context
        )


def show_runs(renderer: PageRenderer, request: Request) -> Response:
    page = renderer.records.list_runs(_PAGE_SIZE, request.query_params.get("cursor"))
    return renderer.render_page(request, "runs", page=page)


def show_run(renderer: PageRenderer, request: Request) -> Response:
    run_id, cursor = request.query_params.get("id", ""), request.query_params.get("cursor")
    running = renderer.records.get_running_calls({run_id})[run_id]
    page = renderer.records.list_run_receipts(run_id, _PAGE_SIZE, cursor)
    if not (page.items or running or cursor):
        raise HttpProblem(404, "There is no such run.")
    details = [
        _build_detail(renderer, request, item, _MAX_LIST_PAYLOAD_BYTES) for item in page.items
    ]
    if page.next is None:
        details += [
            _build_running_detail(request, item)
            for item in filter_running(running, page.items)[-_PAGE_SIZE:]
        ]
    return renderer.render_page(request, "run", run_id=run_id, page=page, details=details)


def show_receipts(renderer: PageRenderer, request: Request) -> Response:
    query = dict(request.query_params)
    # A single select offers decisions, outcomes and false claims, encoded as `name:value`.
    name, _, value = query.get("show", "").partition(":")
    receipt_filter = renderer.records.build_filter(query | {name: value}, request.state.holder)
    page = renderer.records.list_receipts(receipt_filter, _PAGE_SIZE, query.get("cursor"))
    return renderer.render_page(
        request, "receipts", page=page, steps=list(map(build_receipt_step, page.items))
    )


def show_receipt(renderer: PageRenderer, request: Request, id: str) -> Response:
    receipt = renderer.records.get_receipt(id)
    verification_error = renderer.records.find_verification_error(receipt)
    proof_entries = () if verification_error else receipt.get("proofs", ())
    proofs = [(entry["rule_id"], list(render(entry["proof"]))) for entry in proof_entries]
    detail = _build_detail(renderer, request, receipt, _MAX_PAGE_PAYLOAD_BYTES)
    return renderer.render_page(
        request,
        "receipt",
        receipt=receipt,
        verification_error=verification_error,
        proofs=proofs,
        detail=detail,
    )


def _build_detail(
    renderer: PageRenderer, request: Request, receipt: Document, max_bytes: int
) -> dict[str, Any]:
    sides, payload = None, None
    if can_view_payloads(request.state.holder):
        try:
            payload = renderer.records.encrypted_store.read_payload(receipt)
            sides = payloads.get_payload_sections(receipt, payload, max_bytes)
        except StoreError:
            sides = payloads.DAMAGED
    answer = payloads.annotate_answer(receipt, payload) if receipt["kind"] == "answer" else None
    sides = None if answer and payload else sides
    return {"step": build_receipt_step(receipt), "sides": sides, "answer": answer}


def _build_running_detail(request: Request, draft: ReceiptDraft) -> dict[str, Any]:
    arguments = payloads.get_payload_sections(
        draft.unsigned, draft.build_payload(), _MAX_LIST_PAYLOAD_BYTES
    )[:1]
    sides = arguments if can_view_payloads(request.state.holder) else None
    return {"step": build_running_step(draft), "sides": sides, "answer": None}
