"""API operations for viewers and approvers."""

from typing import Any

import orjson
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from mizan.core.values import escape_surrogates
from mizan.engine.call import Call
from mizan.engine.state.approval import Approval
from mizan.servers.console.access import HttpProblem
from mizan.servers.console.records import Page, can_view_payloads
from mizan.servers.console.service import ConsoleService

Data = dict[str, Any]


def _serialize_page(page: Page[Any]) -> Data:
    return {"items": page.items, "next": page.next}


def _serialize_approval(approval: Approval, request: Request) -> Data:
    return approval.to_dict(with_payload=can_view_payloads(request.state.holder))


class ReviewerApi:
    """Each public method is named after its `operationId` in openapi.yaml."""

    def __init__(self, service: ConsoleService) -> None:
        self._service, self._records = service, service.records

    def status(self, request: Request) -> Data:
        poller = self._service.poller
        poller.refresh()
        chain = self._service.verifier.get_status(poller.size)
        with poller.lock:
            return {
                "receipts": poller.size,
                "pending": poller.pending[0],
                "unfinished": self._records.store.count_intents(),
                "chain": chain._asdict(),
                "trust": poller.overview.trust.total.to_dict(),
                "decisions": dict(poller.overview.decisions),
                "outcomes": dict(poller.overview.outcomes),
                "policy": self._service.guard.policy.digest,
            }

    def receipts(
        self, request: Request, limit: int, cursor: str | None = None, **query: str
    ) -> Data:
        receipt_filter = self._records.build_filter(query, request.state.holder)
        return _serialize_page(self._records.list_receipts(receipt_filter, limit, cursor))

    def receipt(self, request: Request, id: str) -> Data:
        return self._records.get_receipt(id)

    def payload(self, request: Request, id: str) -> Data:
        if (
            payload := self._records.encrypted_store.read_payload(self._records.get_receipt(id))
        ) is None:
            raise HttpProblem(404, "Its payload is no longer in the store.")
        sides = {"input": payload.input, "output": payload.output}
        return {name: orjson.Fragment(side) for name, side in sides.items() if side}

    def runs(self, request: Request, limit: int, cursor: str | None = None) -> Data:
        page = self._records.list_runs(limit, cursor)
        items = [
            {
                "run_id": run.run_id,
                "receipts": run.receipts,
                "need_attention": run.attention_count,
                "last_at": last_receipt["created_at"],
                "agent": last_receipt["subject"]["agent_id"],
            }
            for run, last_receipt in page.items
        ]
        return _serialize_page(Page(items, page.next))

    def run(self, request: Request, run_id: str, limit: int, cursor: str | None = None) -> Data:
        if not ((page := self._records.list_run_receipts(run_id, limit, cursor)).items or cursor):
            raise HttpProblem(404, "There is no such run.")
        return _serialize_page(page)

    def approvals(
        self, request: Request, status: str, limit: int, cursor: str | None = None
    ) -> Data:
        page = self._records.list_approvals(limit, cursor, pending=status == "pending")
        return _serialize_page(
            Page([_serialize_approval(approval, request) for approval in page.items], page.next)
        )

    def approval(self, request: Request, id: str) -> Data:
        return _serialize_approval(self._records.get_approval(id), request)

    def approve(self, request: Request, id: str, **body: str | None) -> Data:
        return self._decide_approval(request, id, body, approved=True)

    def reject(self, request: Request, id: str, **body: str | None) -> Data:
        return self._decide_approval(request, id, body, approved=False)

    def _decide_approval(self, request: Request, id: str, body: Data, *, approved: bool) -> Data:
        comment = body.get("comment") or body.get("reason") or ""
        return _serialize_approval(
            self._records.decide_approval(id, request.state.holder, comment, approved=approved),
            request,
        )

    async def events(
        self, request: Request, only: str | None = None, after: int | None = None
    ) -> Response:
        access, poller = self._service.access, self._service.poller
        poller.check_stream_limit()
        if (last_event_id := request.headers.get("last-event-id", "")).isdecimal() and len(
            last_event_id
        ) < 19:
            after = int(last_event_id)
        stream = poller.stream_events(
            after, lambda: access.resolve_holder(request) is not None, include_receipts=only is None
        )
        return StreamingResponse(stream, 200, {"x-accel-buffering": "no"}, "text/event-stream")

    def check(
        self,
        request: Request,
        tool: str,
        args: Data | None = None,
        facts: Any = (),
        **call_fields: Any,
    ) -> Data:
        explanation = self._service.explain_call(
            request.state.holder, Call(tool, args or {}, **call_fields), facts
        )
        decision = explanation.decision
        return {
            "action": decision.action,
            "rule_id": decision.rule_id,
            "reason": decision.reason,
            "rules": [
                rule._asdict() | {"why": escape_surrogates(rule.why)} for rule in explanation.rules
            ],
        }
