"""Implements the governance tools. A step is an ordinary call that the agent executes itself."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cachetools import LRUCache

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.threads import run_in_thread_shielded
from mizan.engine.call import Call
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.runs import generate_run_id
from mizan.receipt.document import Outcome
from mizan.servers.gateway.background import BackgroundTasks

Data = dict[str, Any]


class _IssuedCertificate(NamedTuple):
    attempt: Attempt
    run_id: str
    step_id: str
    expires_at: float


@dataclass
class _Run:
    id: str
    owner: str | None
    agent: str | None
    steps: dict[str, Call] = field(default_factory=dict)
    certified_steps: set[str] = field(default_factory=set)
    """The ids of the steps that have been issued a certificate."""


class GovernanceService:
    """Each `agent_*` method implements the tool of that name in tools.json."""

    def __init__(self, guard: Guard, user: str | None) -> None:
        self.guard, self._user = guard, user
        self._runs = LRUCache[str, _Run](limits.GOVERNED_RUNS)
        self._issued: dict[str, _IssuedCertificate] = {}
        self._lock = threading.Lock()
        self._expiry_tasks = BackgroundTasks()

    async def dispatch(self, method_name: str, *args: Any, **kwargs: Any) -> Data:
        """Call the method `method_name` under the lock, in a thread if it may block."""

        def call_locked() -> Any:
            with self._lock:
                return getattr(self, method_name)(*args, **kwargs)

        data: Data = await run_in_thread_shielded(self.guard.pipeline.has_blocking_io, call_locked)
        return data

    def schedule_expiry(self) -> None:
        self._expiry_tasks.start(self.dispatch("expire_certificates"))

    def _get_run(self, owner: str | None, run_id: str) -> _Run:
        if (run := self._runs.get(run_id)) is None or run.owner != owner:
            raise MizanError("There is no such run. Call agent_start.")
        return run

    def _get_step(self, run: _Run, step_id: str) -> Call:
        if step_id not in run.steps:
            raise MizanError("The plan has no such step. Declare it with agent_check.")
        return replace(run.steps[step_id])

    def agent_start(
        self,
        owner: str | None,
        agent: str | None = None,
        facts: Sequence[str] = (),
        policies: Sequence[str] = (),
    ) -> Data:
        policy = self.guard.policy
        if undeclarable := [fact for fact in facts if fact not in policy.declarable]:
            allowed = ", ".join(sorted(policy.declarable)) or "none"
            raise MizanError(
                f"The policy does not let an agent declare {undeclarable[0]!r}. It lets it "
                f"declare: {allowed}."
            )
        if unknown := set(policies) - {rule.id for rule in policy.rules}:
            raise MizanError(
                f"The operator's policy has no rule {min(unknown)!r}, and an agent cannot add one."
            )
        # An agent that chose its own name could impersonate one that a rule trusts.
        run = _Run(generate_run_id(), owner, owner or (None if policy.reads_agent else agent))
        self._runs[run.id] = run
        with self.guard.run(run.id, facts=facts):
            self._record_report(run, "agent_start", {"agent": agent, "facts": list(facts)})
        return {"run_id": run.id, "facts": list(facts), "policy_digest": policy.digest}

    def _record_report(self, run: _Run, tool: str, args: Data) -> str:
        call = Call(tool, args, agent=run.agent, run_id=run.id, user=self._user, is_reported=True)
        if (receipt := self.guard.observe(call, None)) is None:
            raise MizanError(f"The receipt for {tool} could not be recorded.")
        return str(receipt["receipt_id"])

    def agent_observe(self, owner: str | None, run_id: str, statement: str) -> Data:
        run = self._get_run(owner, run_id)
        return {"receipt_id": self._record_report(run, "agent_observe", {"statement": statement})}

    def agent_check(self, owner: str | None, run_id: str, plan: Sequence[Data]) -> Data:
        run = self._get_run(owner, run_id)
        steps = {
            step["step_id"]: Call(
                step["action"],
                step.get("arguments", {}),
                step["step_id"],
                run.agent,
                None,
                run.id,
                self._user,
                is_reported=True,
            )
            for step in plan
        }
        if len(steps) < len(plan):
            raise MizanError("Two steps have the same step_id.")
        run.steps = steps
        self._record_report(run, "agent_check", {"plan": list(plan)})
        decisions = {step_id: self.guard.pipeline.preview(call) for step_id, call in steps.items()}
        return {
            "steps": [
                {"step_id": step_id, "would": decision.action, "reason": decision.reason}
                for step_id, decision in decisions.items()
            ]
        }

    def agent_guard(self, owner: str | None, run_id: str, step_id: str) -> Data:
        run = self._get_run(owner, run_id)
        call = self._get_step(run, step_id)
        if step_id in run.certified_steps:
            raise MizanError(
                "This step has had its certificate. To do it again, declare a new step."
            )
        if not (attempt := self.guard.begin(call)).allowed:
            decision = attempt.decision
            reason = decision.model_reason
            missing = self.guard.pipeline.get_missing_facts(call)
            if missing and decision.action == "block":
                reason += (
                    " A step that an agent reports grants no fact: a guarded tool must run it."
                )
            return {
                "decision": "BLOCK",
                "reason": reason,
                "missing_facts": missing,
                "approval_id": decision.approval_id,
            }
        ttl_seconds = self.guard.policy.certificate_seconds
        certificate = attempt.sign_certificate(ttl_seconds)
        run.certified_steps.add(step_id)
        self._issued[certificate["receipt_id"]] = _IssuedCertificate(
            attempt, run.id, step_id, time.monotonic() + ttl_seconds
        )
        return {
            "decision": "ALLOW",
            "certificate_id": certificate["receipt_id"],
            "certificate": certificate,
        }

    def agent_request_approval(
        self, owner: str | None, run_id: str, step_id: str | None = None, fact: str | None = None
    ) -> Data:
        run = self._get_run(owner, run_id)
        if step_id is None:
            matching_steps = (
                name
                for name, call in run.steps.items()
                if fact in self.guard.pipeline.get_missing_facts(call)
            )
            if (step_id := next(matching_steps, None)) is None:
                raise MizanError("Give the step_id, or a fact that a step of the plan lacks.")
        call = self._get_step(run, step_id)
        if (held := self.guard.screen(call)) is None:
            raise MizanError(
                "There is nothing that a person could approve. "
                + self.guard.pipeline.preview(call).reason
            )
        return {
            "approval_id": held.decision.approval_id,
            "status": "pending",
            "reason": held.decision.reason,
        }

    def agent_record_execution(
        self,
        owner: str | None,
        run_id: str,
        step_id: str,
        certificate_id: str,
        outcome: Outcome = "ok",
        result: str | None = None,
    ) -> Data:
        run = self._get_run(owner, run_id)
        self.expire_certificates()
        issued = self._issued.get(certificate_id)
        if issued is None or (issued.run_id, issued.step_id) != (run.id, step_id):
            raise MizanError("The certificate is spent, has expired, or is for another step.")
        receipt = self._issued.pop(certificate_id).attempt.finish(result, outcome)
        return {"recorded": receipt is not None, "receipt": receipt}

    def agent_audit(self, owner: str | None, run_id: str) -> Data:
        return {"receipts": list(self.guard.receipts(self._get_run(owner, run_id).id))}

    def expire_certificates(self) -> None:
        """Record expired certificates as unknown, since the agent was authorized to act."""
        now = time.monotonic()
        while (
            self._issued
            and self._issued[certificate_id := next(iter(self._issued))].expires_at <= now
        ):
            self._issued.pop(certificate_id).attempt.finish(
                "The certificate expired unspent.", "unknown"
            )
