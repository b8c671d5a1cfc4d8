"""The state and request helpers that the pages and the API share."""

import asyncio
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request

from mizan.core import limits
from mizan.core.http_server import read_body
from mizan.core.strict_json import TOO_DEEP, is_too_deep, loads
from mizan.engine.call import Call
from mizan.engine.guard import Guard
from mizan.servers.console.access import AccessControl, HttpProblem
from mizan.servers.console.chain_monitor import ChainMonitor
from mizan.servers.console.receipt_poller import ReceiptPoller
from mizan.servers.console.records import StoreQueries, can_view_payloads
from mizan.store.tokens import Holder
from mizan.tooling.authoring.explain import Explanation, explain
from mizan.tooling.authoring.loading import PolicyFile


@dataclass(frozen=True)
class ConsoleService:
    guard: Guard
    policy: PolicyFile
    access: AccessControl
    records: StoreQueries
    poller: ReceiptPoller
    verifier: ChainMonitor
    shares_runs: bool
    """Whether an agent's token may join a run that it did not start."""

    def explain_call(self, holder: Holder, call: Call, facts: list[str]) -> Explanation:
        # The state of limits and `once` would let a viewer test guesses of past arguments.
        nonexistent_store = self.guard.home / "receipts.db-none"
        store = (
            self.records.encrypted_store.home.store
            if can_view_payloads(holder)
            else nonexistent_store
        )
        return explain(self.policy, self.guard.home, call, facts, store)


async def read_request_body(request: Request, limit: int) -> bytes:
    try:
        async with asyncio.timeout(limits.REQUEST_SECONDS):
            body = await read_body(request, limit)
    except (TimeoutError, ClientDisconnect):
        raise HttpProblem(408, "The request was not sent in time.") from None
    if body is None:
        raise HttpProblem(413, f"The request is over {limit:,} bytes.")
    return body


def parse_json_body(raw: bytes) -> Any:
    try:
        data = loads(raw)
    except RecursionError:
        raise HttpProblem(400, TOO_DEEP) from None
    except ValueError as error:
        raise HttpProblem(400, f"The input is not valid JSON: {error}") from None
    if is_too_deep(raw, data):
        raise HttpProblem(400, TOO_DEEP)
    return data
