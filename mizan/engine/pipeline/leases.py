"""Resumes calls that were begun with a lease, possibly by another process."""

import time
from datetime import datetime

from mizan.core.decision import Decision
from mizan.engine.call import Call, Identity
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.resolver import CallResolver
from mizan.engine.recording.builder import restore_call_fields
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.store_recorder import StoreRecorder
from mizan.engine.state.evaluation import StatefulEvaluation
from mizan.engine.state.reader import StateReader
from mizan.engine.state.reservation import Reservation
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, generate_receipt_id, get_call_outcome, truncate_name
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.filters import Filter

_FIELDS_SET_ON_APPEND = ("signature", "key_id", "position")


class Leases:
    def __init__(
        self,
        encrypted_store: EncryptedStore,
        recorder: StoreRecorder,
        resolver: CallResolver,
        state_reader: StateReader,
    ) -> None:
        self._encrypted_store, self._recorder = encrypted_store, recorder
        self._resolver, self._state_reader = resolver, state_reader

    def list_open_ids(self, run_id: str, call_id: str | None = None) -> list[str]:
        """Return the receipt ids of a run's unfinished calls, optionally filtered by `call_id`."""
        return self._recorder.list_leased_ids(run_id, *([] if call_id is None else [call_id]))

    def resume(self, receipt_id: str) -> Attempt | None:
        """Return the call's attempt, or None unless it is leased and unfinished."""
        self._recorder.open()
        draft = self._recorder.load_leased_draft(receipt_id)
        return None if draft is None else self._restore_attempt(draft, receipt_id)

    def resume_call(self, run_id: str, call_id: str) -> Attempt | None:
        """Like `resume`, for a caller that knows `call_id` but not the receipt id."""
        open_ids = self.list_open_ids(run_id, call_id)
        return self.resume(open_ids[0]) if open_ids else None

    def finalize_expired(self) -> None:
        """Flush the backlog, and finalize calls whose process died or whose lease expired."""
        self._recorder.ensure_ready()
        self._recorder.finalize_orphaned_calls()

    def reopen_unknown_call(self, run_id: str, call_id: str) -> Attempt | None:
        """Reopen a call finalized as `unknown`. It keeps its decision, and is not charged again."""
        self._recorder.open()
        store, run, finalized = self._encrypted_store.store, truncate_name(run_id), None
        if (first := next(store.iter_links(Filter(run_id=run, outcome="unknown")), None)) is None:
            return None
        for receipt in map(
            store.parse_document, store.iter_links(Filter(run_id=run), start=first.seq)
        ):
            if (
                receipt.get("call_id") == truncate_name(call_id)
                and receipt["observation"] != "imported"
            ):
                finalized = receipt if get_call_outcome(receipt) == "unknown" else None
        payload = finalized and self._encrypted_store.read_payload(finalized)
        if not (finalized and payload and payload.input):
            return None
        original_id: str = finalized.get("completes") or finalized["receipt_id"]
        unsigned = {
            name: value for name, value in finalized.items() if name not in _FIELDS_SET_ON_APPEND
        }
        unsigned |= {"receipt_id": generate_receipt_id(), "completes": original_id}
        redact = finalized["input"]["summary"] is None
        draft = ReceiptDraft.start(
            unsigned, self._recorder.create_salt(unsigned["receipt_id"]), payload.input, redact
        )
        draft.context = payload.context
        return self._restore_attempt(draft, original_id)

    def find_finished(self, call: Call) -> Document | None:
        """Return the receipt of a call that ran with this run id, call id and tool."""
        store, call_id = self._encrypted_store.store, truncate_name(call.call_id)
        receipt_filter = Filter(run_id=truncate_name(call.run_id), kind="call")
        for receipt in map(store.parse_document, store.iter_links(receipt_filter)):
            is_live = receipt["execution"] and receipt["observation"] != "imported"
            names = receipt.get("call_id"), receipt["subject"]["tool"]
            if is_live and names == (call_id, truncate_name(call.tool)):
                return receipt
        return None

    def _restore_attempt(self, draft: ReceiptDraft, reserving_receipt_id: str) -> Attempt:
        """Rebuild the attempt of `draft`. The current policy determines the facts that it sets."""
        unsigned, context = draft.unsigned, decode(draft.context or b"{}")
        subject, reserved = unsigned["subject"], context.get("reserved")
        call = Call(
            subject["tool"],
            decode(draft.input),
            unsigned["call_id"],
            subject["agent_id"],
            lease=0,
            **restore_call_fields(context),
        )
        facts = frozenset(context.get("facts", ()))
        identity = Identity(subject["run_id"], context.get("user"), facts, (), context=call.context)
        resolved = self._resolver.resolve_call(call, identity)
        resolved.is_inspected = False  # the built-in checks ran when the call began
        evaluation = StatefulEvaluation(
            call,
            identity,
            draft.input,
            self._encrypted_store.open(),
            self._state_reader.get_time_us(),
        )
        evaluation.facts = dict.fromkeys(reserved["facts"] if reserved else identity.facts, "")
        evaluation.policy_result = resolved.evaluate_policy(frozenset(evaluation.facts))
        reservation = reserved and Reservation.deserialize(
            evaluation, reserving_receipt_id, reserved
        )
        decision = Decision("allow", unsigned["policy"]["rule_id"], unsigned["decision"]["reason"])
        attempt = Attempt(resolved.call, identity, decision, self._recorder, draft, reservation)
        attempt.set_resolved_call(resolved)
        attempt.backdate(time.time() - datetime.fromisoformat(unsigned["created_at"]).timestamp())
        return attempt
