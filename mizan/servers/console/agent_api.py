"""API operations for remote agents, which hold no signing key."""

from typing import Any

from cachetools import FIFOCache
from starlette.requests import Request

from mizan.core.decision import build_withheld_message
from mizan.core.threads import run_in_thread, run_in_thread_shielded
from mizan.core.values import escape_surrogates
from mizan.engine.call import Call
from mizan.middleware.approval_wait import await_approval
from mizan.receipt.document import Document, Outcome, get_call_outcome, truncate_name
from mizan.servers.console.access import HttpProblem
from mizan.servers.console.service import ConsoleService

Data = dict[str, Any]

_OWNED_RUN_CACHE_SIZE = 10_000


class AgentApi:
    """Each public method is named after its `operationId` in openapi.yaml."""

    def __init__(self, service: ConsoleService) -> None:
        self._guard, self._records = service.guard, service.records
        self._shares_runs = service.shares_runs
        self._owned_runs = FIFOCache[tuple[str, str], bool](_OWNED_RUN_CACHE_SIZE)

    async def _resolve_run_id(self, agent_name: str, run_id: str | None) -> str:
        if (default_run_id := f"api:{agent_name}") == run_id or run_id is None:
            return default_run_id
        if run_id.startswith("api:"):
            raise HttpProblem(
                403, "A run id that starts with `api:` belongs to the token of that name."
            )
        if self._shares_runs or (agent_name, run_id) in self._owned_runs:
            return run_id
        # Two programs may pick the same run id, and must not gain each other's facts.
        if not await run_in_thread(True, self._claim_run, truncate_name(agent_name), run_id):
            raise HttpProblem(
                403,
                "Another token or program began that run. Give another `run_id`, or start the "
                "console with --shared-runs.",
            )
        self._owned_runs[agent_name, run_id] = True
        return run_id

    def _claim_run(self, agent_name: str | None, run_id: str) -> bool:
        key_values, key = self._guard.pipeline.key_values, ("began the run", run_id)
        if (owner := key_values.get(key)) is None:
            first_receipt = next(self._guard.receipts(run_id), None)
            initial_owner = ascii(
                agent_name if first_receipt is None else first_receipt["subject"]["agent_id"]
            )
            owner = key_values.update(key, lambda stored: stored or initial_owner)
        return owner == ascii(agent_name)

    async def begin(
        self,
        request: Request,
        tool: str,
        wait: float,
        args: Data | None = None,
        facts: Any = (),
        run_id: str | None = None,
        **options: Any,
    ) -> Data:
        guard, agent_name = self._guard, request.state.holder.name
        if undeclarable := set(facts) - guard.policy.declarable:
            raise HttpProblem(
                403, f"The policy does not list {min(undeclarable)!r} as `declarable`."
            )
        plan = guard.policy.get_plan(tool)
        # One conversation's facts would otherwise count in all the others.
        if not run_id and (facts or plan.reads_facts or plan.grants):
            raise HttpProblem(
                400, "The policy reads or sets facts at this call: give its `run_id`."
            )
        call = Call(tool, args or {}, agent=agent_name, observation="reported", **options)
        async with guard.run(await self._resolve_run_id(agent_name, run_id), facts=facts):
            attempt = await await_approval(guard, await guard.abegin(call), wait)
        if attempt.allowed and await request.is_disconnected():
            # The client never receives the decision, so it will not run the tool.
            await run_in_thread_shielded(True, attempt.abandon)
        decision = attempt.decision
        return {
            "id": attempt.receipt_id,
            "action": decision.action,
            "rule_id": decision.rule_id,
            "reason": decision.reason,
            "approval_id": decision.approval_id,
            "message": None if attempt.allowed else escape_surrogates(attempt.message),
            "receipt": attempt.receipt,
        }

    async def finish(self, request: Request, id: str, outcome: Outcome, result: Any = None) -> Data:
        agent_name = truncate_name(request.state.holder.name)
        receipt = await run_in_thread_shielded(
            True, self._finish_call, agent_name, id, result, outcome
        )
        withheld = receipt.get("withheld")
        model_message = withheld and build_withheld_message(
            receipt["subject"]["tool"], withheld["reason"]
        )
        return {"receipt": receipt, "withheld": model_message}

    def _finish_call(
        self, agent_name: str | None, id: str, result: Any, outcome: Outcome
    ) -> Document:
        if (
            attempt := self._guard.pipeline.leases.resume(id)
        ) is not None and attempt.call.agent == agent_name:
            if (new_receipt := attempt.finish(result, outcome)) is None:
                raise HttpProblem(
                    503, "It is not recorded yet. Send this again; do not run the tool again."
                )
            return new_receipt
        receipt = self._records.get_receipt(id)
        is_owner, recorded = receipt["subject"]["agent_id"] == agent_name, get_call_outcome(receipt)
        if is_owner and recorded in ("held", "blocked"):
            raise HttpProblem(
                409, "That call was not allowed to run, so there is nothing to finish."
            )
        if not is_owner or receipt.get("observation") != "reported":
            raise HttpProblem(404, "There is no such receipt.")
        if recorded == "unknown" != outcome:
            raise HttpProblem(
                409, "Its lease ran out, and it was sealed as unknown. Do not run it again."
            )
        if recorded != outcome:
            raise HttpProblem(409, f"It has already been recorded as `{recorded}`.")
        return receipt

    async def answer(
        self,
        request: Request,
        /,
        text: str,
        run_id: str | None = None,
        user: str | None = None,
        **options: Any,
    ) -> Data:
        agent_name = request.state.holder.name
        run = self._guard.run(
            await self._resolve_run_id(agent_name, run_id), user=user, input=options.get("request")
        )
        result = await run_in_thread(
            True, lambda: run.check_answer(text, agent=agent_name, model=options.get("model"))
        )
        feedback = None if result.action == "allow" else escape_surrogates(result.feedback)
        return {
            "ok": result.ok,
            "action": result.action,
            "feedback": feedback,
            "receipt": result.receipt,
        }
