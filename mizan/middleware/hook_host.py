"""Guards a host: a program that runs its own tools and reports each call through hooks.

The events before and after a call may reach different processes, so a call is identified by its
`run_id` and `call_id`.

The user's answer to an approval prompt may be reported only after the call has run. While a prompt
is open, no other host call may consume the `limit` or `once` capacity that the prompted call needs.
"""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mizan.core import limits
from mizan.core.catalog import adapters as messages
from mizan.core.decision import Action, Decision, build_error_decision, build_withheld_message
from mizan.core.errors import MizanError, NoSuchApproval
from mizan.engine.answer import Answer
from mizan.engine.call import AnswerContext, Call, Caller
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.state.approval import Approval
from mizan.middleware.adapter import StaticAdapter, StaticContext
from mizan.middleware.interceptor import Interceptor
from mizan.receipt.document import Outcome
from mizan.receipt.encoding import encode

_PROMPTS_KEY = "open questions"  # existing stores use this key


class Reply(NamedTuple):
    action: Action
    """`hold` means that the host must prompt its user for approval."""
    message: str = ""


class _Prompt(NamedTuple):
    run_id: str
    call_id: str
    approval_id: str
    asked_at: float

    def matches_call(self, call: Call) -> bool:
        return (self.run_id, self.call_id) == _get_call_key(call)


def _get_call_key(call: Call) -> tuple[str, str]:
    return str(call.run_id), str(call.call_id)


def _parse_prompts(stored_json: str | None) -> list[_Prompt]:
    """Parse the stored prompts, omitting those that are older than the call lease."""
    cutoff = time.time() - limits.CALL_LEASE_SECONDS
    return [
        prompt
        for prompt in map(_Prompt._make, json.loads(stored_json or "[]"))
        if prompt.asked_at > cutoff
    ]


class HookHost:
    def __init__(self, guard: Guard, name: str) -> None:
        self.guard, self._name = guard, name
        self._interceptor = Interceptor(StaticAdapter(), guard)

    def find_refused_answer(
        self, text: object, caller: Caller, context: AnswerContext
    ) -> Answer | None:
        """Return None if the answer may be shown."""
        answer = self._interceptor.check_answer(StaticContext(caller, context), text)
        return None if answer.action == "allow" else answer

    def _begin_attempt(self, call: Call) -> Attempt:
        return self._interceptor.begin_call(StaticContext(Caller()), call).last_attempt

    def begin_call(self, call: Call, *, can_ask: bool = True) -> Reply:
        """Decide `call` before it runs. If `can_ask` is false, a hold is returned as a block."""
        call, earlier_prompts = replace(call, lease=limits.CALL_LEASE_SECONDS), []
        has_state = self.guard.policy.get_plan(call.tool).has_state
        try:
            if (
                has_state
                and (earlier_prompts := self._load_prompts())
                and self.guard.pipeline.preview(call)
            ):
                call.problem = self._check_prompt_conflict(call, earlier_prompts)
        except (MizanError, OSError) as error:
            call.problem = build_error_decision("read the open questions", error)
        attempt = self._begin_attempt(call)
        if attempt.allowed:
            return (
                self._recheck_new_prompts(attempt, earlier_prompts) if has_state else Reply("allow")
            )
        decision = attempt.decision
        if can_ask and decision.action == "hold" and self._open_prompt(call, decision):
            return Reply("hold", f"Mizan holds this call for you. {decision.model_reason}")
        return Reply("block", attempt.message)

    def finish_call(
        self, call: Call, result: object, outcome: Outcome = "ok", *, can_withhold: bool = True
    ) -> str | None:
        """Record a call that ran. Return the model's message if the result is withheld."""
        attempt = self._resume_attempt(call)
        if attempt is None and not self.has_open_prompt(call):
            attempt = self.guard.pipeline.leases.reopen_unknown_call(*_get_call_key(call))
            if (
                attempt is None
                and (receipt := self.guard.pipeline.leases.find_finished(call)) is not None
            ):
                withheld = receipt.get("withheld")  # this event is a duplicate
                return build_withheld_message(call.tool, withheld["reason"]) if withheld else None
        attempt = attempt or self.begin_confirmed_call(call)
        if not can_withhold:
            attempt.record_failure(result, outcome)
        return _finish_attempt(attempt, result, outcome)

    def withdraw_call(self, call: Call) -> None:
        """Undo an open call with this id, for a host with unique ids that can repeat an event."""
        if (attempt := self._resume_attempt(call)) is not None:
            attempt.withdraw()

    def finish_late_call(self, call: Call, result: object, outcome: Outcome) -> str | None:
        """Like `finish_call`, but ignore the event unless the call was finalized as `unknown`."""
        attempt = (
            None
            if outcome == "unknown"
            else self.guard.pipeline.leases.reopen_unknown_call(*_get_call_key(call))
        )
        return None if attempt is None else _finish_attempt(attempt, result, outcome)

    def skip_call(self, call: Call, result: object) -> None:
        """Record that the host or its user refused `call`, so that it did not run."""
        self._close_prompts(lambda prompt: prompt.matches_call(call))
        if (attempt := self._resume_attempt(call)) is not None:
            attempt.skip(result)

    def is_open(self, call: Call) -> bool:
        return bool(self.guard.pipeline.leases.list_open_ids(*_get_call_key(call)))

    def has_open_prompt(self, call: Call) -> bool:
        return any(prompt.matches_call(call) for prompt in self._load_prompts())

    def close_rejected_prompts(self, run_id: str, has_ended: Callable[[str], bool]) -> None:
        """Close rejected prompts, for a host that does not report a rejection.

        `has_ended` takes a call id and returns whether that call has ended.
        """
        self._close_prompts(lambda prompt: prompt.run_id == run_id and has_ended(prompt.call_id))

    def begin_confirmed_call(self, call: Call) -> Attempt:
        """Begin a call that Mizan can no longer stop, such as one that the user approved."""
        call, is_approved = replace(call, lease=limits.CALL_LEASE_SECONDS), False
        prompt = next(
            (candidate for candidate in self._load_prompts() if candidate.matches_call(call)), None
        )
        approval = prompt and self._find_approval(prompt)
        # Vote only for identical arguments: an unused approval would admit a later call.
        if approval is not None and encode(approval.args) == encode(call.args):
            if (decision := self.guard.pipeline.preview(call)).action == "hold":
                approver = f"the user of {self._name}"
                self.guard.approvals.record_vote(approval.id, approved=True, by=approver)
                decision = self.guard.pipeline.preview(call)
            is_approved = decision.allowed
        attempt = self._begin_attempt(call if is_approved else replace(call, observation="seen"))
        with suppress(MizanError, OSError):  # must not prevent recording the result
            # The prompt reserves capacity, so it is closed only after the call is charged.
            self._close_prompts(lambda candidate: candidate == prompt)
        return attempt

    def end_turn(self, run_id: str) -> None:
        """Close the run's prompts, and finalize its unreported calls as `unknown`.

        A call is unreported if, for example, the host's own permission rules refused it.
        """
        self._close_prompts(lambda prompt: prompt.run_id == run_id)
        for receipt_id in self.guard.pipeline.leases.list_open_ids(run_id):
            if (attempt := self.guard.pipeline.leases.resume(receipt_id)) is not None:
                attempt.finish(f"{self._name} never reported how it ended.", "unknown")

    def _resume_attempt(self, call: Call) -> Attempt | None:
        return self.guard.pipeline.leases.resume_call(*_get_call_key(call))

    def _find_approval(self, prompt: _Prompt) -> Approval | None:
        try:
            return self.guard.approvals.get(prompt.approval_id)
        except NoSuchApproval:
            return None

    def _open_prompt(self, call: Call, decision: Decision) -> bool:
        """Register an approval prompt, and return whether the host may show it.

        The prompt is stored before the conflict check, so that concurrent calls can see it.
        """
        # A host prompts one user, whose vote must not count towards several required approvers.
        if (
            not decision.approval_id
            or self.guard.approvals.get(decision.approval_id).required_approver_count > 1
        ):
            return False
        new_prompt = _Prompt(*_get_call_key(call), decision.approval_id, time.time())
        prompts = self._update_prompts(
            lambda prompts: [
                *(prompt for prompt in prompts if not prompt.matches_call(call)),
                new_prompt,
            ]
        )
        is_safe = self._check_prompt_conflict(call, prompts) is None
        # A competing call may have been charged, and its prompt closed, since `decision`.
        if is_safe and self.guard.pipeline.preview(call)[:3] == decision[:3]:
            return True
        self._close_prompts(lambda prompt: prompt == new_prompt)
        return False

    def _recheck_new_prompts(self, attempt: Attempt, earlier_prompts: list[_Prompt]) -> Reply:
        """Check against prompts opened during `begin`, which may have missed this call's charge."""
        new_prompts = [prompt for prompt in self._load_prompts() if prompt not in earlier_prompts]
        refusal = self._check_prompt_conflict(attempt.call, new_prompts)
        if refusal is None or self.guard.rules.is_shadow:
            return Reply("allow")
        attempt.skip(message := refusal.explain(attempt.call.tool))
        return Reply("block", message)

    def _check_prompt_conflict(self, call: Call, prompts: Sequence[_Prompt]) -> Decision | None:
        approvals = (
            self._find_approval(prompt) for prompt in prompts if not prompt.matches_call(call)
        )
        competing_approvals = [
            approval
            for approval in approvals
            if approval is not None and approval.verdict != "rejected"
        ]
        calls = [
            Call(other.tool, other.args, agent=other.agent, run_id=other.run_id, user=other.user)
            for other in competing_approvals
        ]
        if not (calls and self.guard.pipeline.has_reservation_conflict(call, calls)):
            return None
        approval_ids = ", ".join(dict.fromkeys(approval.id for approval in competing_approvals))
        detail = messages.PENDING_APPROVALS.format(approval_ids=approval_ids)
        return Decision("block", None, messages.CONFLICTS_WITH_PROMPT, detail)

    def _load_prompts(self) -> list[_Prompt]:
        return _parse_prompts(self.guard.pipeline.key_values.get(_PROMPTS_KEY))

    def _update_prompts(self, update: Callable[[list[_Prompt]], list[_Prompt]]) -> list[_Prompt]:
        def update_json(stored_json: str | None) -> str:
            return json.dumps(update(_parse_prompts(stored_json)))

        return _parse_prompts(self.guard.pipeline.key_values.update(_PROMPTS_KEY, update_json))

    def _close_prompts(self, should_close: Callable[[_Prompt], bool]) -> None:
        if closed_prompts := list(filter(should_close, self._load_prompts())):
            self._update_prompts(
                lambda prompts: [prompt for prompt in prompts if prompt not in closed_prompts]
            )


def _finish_attempt(attempt: Attempt, result: object, outcome: Outcome) -> str | None:
    attempt.finish(result, outcome)
    return attempt.message if attempt.withheld else None
