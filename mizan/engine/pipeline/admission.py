"""Admits or refuses a call: evaluates stored state, and writes the intent ahead of the tool."""

from typing import TYPE_CHECKING, Any

from mizan.core.decision import NOT_GATED, Decision
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.evaluation import ResolvedCall
from mizan.engine.recording import builder
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.recorder import Recorder
from mizan.engine.state.evaluation import StatefulEvaluation
from mizan.engine.state.reader import StateReader
from mizan.engine.state.reservation import Reservation, record_hint, request_approval
from mizan.policy.policy import NO_FACTS
from mizan.policy.result import Grant, PolicyResult
from mizan.receipt.document import Outcome
from mizan.receipt.encoding import encode
from mizan.store.database import Connection
from mizan.store.encrypted_store import EncryptedStore

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey

_MAX_BYTES_INSPECTED_UNDER_LOCK = 1000


def _get_enforced_decision(resolved: ResolvedCall, policy_result: PolicyResult) -> Decision:
    has_already_run = resolved.call.observation == "seen"
    return NOT_GATED if has_already_run else resolved.policy.apply_mode(policy_result.decision)


class Admission:
    def __init__(
        self, encrypted_store: EncryptedStore, state_reader: StateReader, recorder: Recorder
    ) -> None:
        self._encrypted_store, self._state_reader = encrypted_store, state_reader
        self._recorder = recorder

    def evaluate_state(
        self, db: Connection, key: "DataKey", resolved: ResolvedCall
    ) -> StatefulEvaluation:
        evaluation = self._create_evaluation(key, resolved)
        evaluation.evaluate(db, resolved.evaluate_policy, reads_facts=resolved.plan.reads_facts)
        if (
            resolved.call.observation == "seen"
            and evaluation.policy_result.decision.action == "block"
        ):
            # The call ran anyway, and a refusal lists no grants, so each fact becomes uncertain.
            uncertain_grants = tuple(Grant(fact, None) for fact in sorted(resolved.plan.grants))
            evaluation.policy_result = evaluation.policy_result._replace(grants=uncertain_grants)
        return evaluation

    def dry_run(self, resolved: ResolvedCall) -> PolicyResult:
        return self._state_reader.dry_run(
            lambda db, key: self.evaluate_state(db, key, resolved)
        ).policy_result

    def dry_run_without_charges(self, resolved: ResolvedCall) -> PolicyResult:
        def evaluate_without_charges(*facts: Any) -> PolicyResult:
            return resolved.evaluate_policy(*facts)._replace(charges=(), once_checks=(), repairs=())

        def evaluate_call(db: Connection, key: "DataKey") -> PolicyResult:
            evaluation = self._create_evaluation(key, resolved)
            evaluation.evaluate(db, evaluate_without_charges, reads_facts=True)
            return evaluation.policy_result

        return self._state_reader.dry_run(evaluate_call)

    def has_reservation_conflict(self, resolved: ResolvedCall, others: list[ResolvedCall]) -> bool:
        def detect_conflict(db: Connection, key: "DataKey") -> bool:
            evaluations = [self.evaluate_state(db, key, other) for other in others]
            return self.evaluate_state(db, key, resolved).has_reservation_conflict(db, evaluations)

        return self._state_reader.dry_run(detect_conflict)

    def admit_stateless_call(self, resolved: ResolvedCall) -> Attempt | None:
        """The fast path. Return None if the decision may depend on stored state."""
        if resolved.needs_store:
            return None
        policy_result = resolved.evaluate_policy(NO_FACTS)
        decision = _get_enforced_decision(resolved, policy_result)
        draft = self._start_draft(resolved, decision, policy_result)
        subject = draft.unsigned["subject"]["tool"], self._state_reader.get_time_us()
        try:
            if decision.allowed and not self._recorder.write_intent_if_no_approval(draft, subject):
                return None
        except BaseException:
            self._recorder.revert_intent(draft, None)
            raise
        return Attempt(resolved.call, resolved.identity, decision, self._recorder, draft)

    def admit_stateful_call(self, resolved: ResolvedCall, *, only_to_hold: bool) -> Attempt | None:
        key = self._encrypted_store.open()
        if (
            not resolved.plan.reads_facts
            or len(resolved.encoded_args) > _MAX_BYTES_INSPECTED_UNDER_LOCK
        ):
            # Cache the slow part of the evaluation before acquiring the store's lock.
            resolved.evaluate_policy(resolved.identity.facts)

        reserved: list[tuple[ReceiptDraft, Reservation]] = []

        def admit_call(
            db: Connection,
        ) -> tuple[StatefulEvaluation, Decision, ReceiptDraft, Reservation | None] | None:
            evaluation = self.evaluate_state(db, key, resolved)
            decision = _get_enforced_decision(resolved, evaluation.policy_result)
            if decision.action == "hold":
                decision = decision._replace(approval_id=request_approval(db, evaluation))
            elif only_to_hold:
                return None
            elif decision.allowed and not evaluation.policy_result.decision.allowed:
                evaluation.approval = None  # the call runs regardless, so no approval is requested
            draft = self._start_draft(resolved, decision, evaluation.policy_result)
            builder.add_state(draft.unsigned, evaluation, resolved.plan.facts)
            if evaluation.is_first_attempt:
                record_hint(db, evaluation, draft.unsigned["receipt_id"])
            if not decision.allowed or evaluation.replay is not None:
                return evaluation, decision, draft, None
            reservation = Reservation.take(db, evaluation, draft.unsigned["receipt_id"])
            if resolved.call.lease is not None:
                builder.add_reservation(draft, reservation.serialize())
            self._recorder.write_intent(db, draft)
            reserved[:] = [(draft, reservation)]
            return evaluation, decision, draft, reservation

        try:
            if (admitted := self._encrypted_store.store.database.transaction(admit_call)) is None:
                return None
        except BaseException:
            for reserved_draft, pending_reservation in reserved:
                self._recorder.revert_intent(reserved_draft, pending_reservation.undo)
            raise
        evaluation, decision, draft, reservation = admitted
        replay = evaluation.replay and self._state_reader.load_replay_result(evaluation.replay)
        call, identity = resolved.call, resolved.identity
        return Attempt(call, identity, decision, self._recorder, draft, reservation, replay)

    def build_observed_draft(
        self, resolved: ResolvedCall, result: object, outcome: Outcome
    ) -> ReceiptDraft:
        """Build the complete draft of a call that has run. Its commit also sets the facts."""
        self._recorder.open()
        draft = self._start_draft(resolved, NOT_GATED, PolicyResult(NOT_GATED))
        outcome = resolved.classify_result(result, outcome)
        draft.end(encode(result), outcome)
        if resolved.plan.grants and not resolved.call.is_reported:
            key, receipt_id = self._encrypted_store.open(), draft.unsigned["receipt_id"]

            def set_facts(db: Connection) -> None:
                evaluation = self.evaluate_state(db, key, resolved)
                evaluation.policy_result = PolicyResult(
                    NOT_GATED, grants=evaluation.policy_result.grants
                )
                evaluation.approval = evaluation.unneeded_approval = None
                reservation = Reservation.take(db, evaluation, receipt_id)
                if finish := reservation.prepare_finish(outcome, result):
                    finish(db)

            draft.on_commit = set_facts
        return draft

    def _create_evaluation(self, key: "DataKey", resolved: ResolvedCall) -> StatefulEvaluation:
        return StatefulEvaluation(
            resolved.call,
            resolved.identity,
            resolved.encoded_args,
            key,
            self._state_reader.get_time_us(),
            resolved.approval_scope,
        )

    def _start_draft(
        self, resolved: ResolvedCall, decision: Decision, policy_result: PolicyResult
    ) -> ReceiptDraft:
        draft = builder.start_draft(
            self._recorder,
            resolved.policy,
            resolved.call,
            resolved.identity,
            decision,
            resolved.encoded_args,
        )
        builder.add_proofs(draft.unsigned, policy_result)
        return draft
