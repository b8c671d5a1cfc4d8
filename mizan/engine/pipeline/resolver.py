"""Stage 2: resolves a call's run and user, and collects every check that applies to it."""

from dataclasses import replace
from datetime import UTC, datetime

from mizan.engine.call import Call, Caller, Identity
from mizan.engine.pipeline.attempt import get_awaited_run_id, get_running_attempt
from mizan.engine.pipeline.evaluation import ResolvedCall
from mizan.engine.pipeline.marker import get_marker
from mizan.engine.pipeline.rule_set import RuleSet
from mizan.engine.runs import generate_run_id, get_current_run, merge_contexts
from mizan.engine.state.reader import StateReader
from mizan.policy.policy import NO_FACTS
from mizan.receipt.document import Document


class CallResolver:
    def __init__(self, rules: RuleSet, state_reader: StateReader) -> None:
        self.rules = rules
        self._state_reader = state_reader
        self._shared_run_id = generate_run_id()

    def resolve_caller(self, caller: Call | Caller) -> Identity:
        """Apply the enclosing tool call and the enclosing `guard.run` to what `caller` gives."""
        run_id, user, facts = caller.run_id, caller.user, NO_FACTS
        receipt_lists: tuple[list[Document], ...] = (
            () if caller.receipts is None else (caller.receipts,)
        )
        if (outer := get_running_attempt()) is not None:
            inherited = outer.identity
            run_id = inherited.run_id if run_id is None and inherited.has_run else run_id
            user = inherited.user if user is None else user
            receipt_lists += tuple(
                other for other in inherited.receipt_lists if other is not caller.receipts
            )
        if (run := get_current_run()) is not None:
            if run.has_run:
                run_id, facts = run.resolve_id(None if run_id is None else str(run_id)), run.facts
            user = user if run.user is None else run.user
            receipt_lists += tuple(
                receipts
                for receipts in run.receipt_lists
                if all(receipts is not other for other in receipt_lists)
            )
        if not (has_run := run_id is not None):
            run_id = outer.identity.run_id if outer else get_awaited_run_id() or self._shared_run_id
        user = None if user is None else str(user)
        context = caller.context
        if context or outer is not None or run is not None:
            context = merge_contexts(user, outer.identity if outer else None, caller, run)
        return Identity(str(run_id), user, facts, receipt_lists, has_run, context)

    def resolve_call(self, call: Call, identity: Identity | None = None) -> ResolvedCall:
        rules, identity = self.rules, identity or self.resolve_caller(call)
        policy, checks = rules.policy, rules.checks
        call = self._add_variables(call, identity)
        if checks or rules.result_checks:
            run_id = identity.run_id if identity.has_run else None
            call = replace(call, run_id=run_id, user=identity.user)
        if (call.has_untracked_history or call.conversation) and (run := get_current_run()):
            is_untracked = run.track_history(identity.run_id, is_lost=call.has_untracked_history)
            if is_untracked != call.has_untracked_history:
                call = replace(call, has_untracked_history=is_untracked)
        if policy.global_plan.reads_claim_stats and call.claim_stats is None:
            call = replace(call, claim_stats=self._state_reader.read_claim_stats(call.agent))
        declarations = call.schemas if call.function is None else (*call.schemas, call.function)
        # The tool's decorator will not decide again, so its name and its rules apply here.
        if call.function is not None and (marker := get_marker(call.function)) is not None:
            if marker.tool != call.tool:
                call = replace(call, aliases=(*call.aliases, marker.tool))
            inner = marker.get_pipeline()
            if self._must_decide_separately(inner.rules, call):
                call = replace(call, function=None)
            else:
                declarations += inner.rules.get_constraints(call)
                if inner.rules.policy.digest not in (None, policy.digest):
                    checks += (lambda call: inner.preview(replace(call, function=None)),)
        if rules.constraints:
            declarations += rules.get_constraints(call)
        resolved = ResolvedCall(policy, checks, rules.protected, call, identity, declarations)
        resolved.result_checks = rules.result_checks
        return resolved

    def resolve_observed_call(self, call: Call) -> ResolvedCall:
        """Resolve a call that has already run. Only the policy applies, to set its facts."""
        rules, identity = self.rules, self.resolve_caller(call)
        call = self._add_variables(call, identity)
        resolved = ResolvedCall(rules.policy, (), rules.protected, call, identity)
        resolved.is_inspected = False
        return resolved

    def _add_variables(self, call: Call, identity: Identity) -> Call:
        if identity.context is not call.context:
            call = replace(call, context=identity.context)
        if self.rules.policy.global_plan.reads_time and call.now is None:
            seconds = self._state_reader.get_time_us() / 1e6
            call = replace(call, now=datetime.fromtimestamp(seconds, UTC))
        return call

    def _must_decide_separately(self, inner: RuleSet, call: Call) -> bool:
        """Return whether a decorator's rules have checks or state that a preview cannot apply."""
        if inner.application_checks not in ((), self.rules.application_checks):
            return True
        if inner.policy.digest in (None, self.rules.policy.digest):
            return False
        return inner.checks_results or inner.policy.get_plan(call.tool, *call.aliases).has_state
