"""Runs a call through the pipeline's stages. Adapters reach it as `guard.pipeline`."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from mizan.chain.sinks import Sink
from mizan.core.decision import Decision, build_error_decision
from mizan.core.errors import MizanError, PolicyError
from mizan.core.threads import run_in_thread
from mizan.engine.answer import Answer
from mizan.engine.call import AnswerContext, Call, Caller
from mizan.engine.events import Events
from mizan.engine.inspection.inspector import Inspector
from mizan.engine.pipeline.admission import Admission
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.deduplication import Deduplicator
from mizan.engine.pipeline.leases import Leases
from mizan.engine.pipeline.marker import MarkedPipeline, get_marker
from mizan.engine.pipeline.resolver import CallResolver
from mizan.engine.pipeline.rule_set import RuleSet
from mizan.engine.recording.recorder import Recorder
from mizan.engine.recording.sink_recorder import SinkRecorder
from mizan.engine.recording.store_recorder import StoreRecorder
from mizan.engine.state.key_value import KeyValueStore
from mizan.engine.state.reader import StateReader
from mizan.policy.policy import NO_FACTS
from mizan.receipt.document import Document, Outcome
from mizan.signing import Signer
from mizan.store.encrypted_store import EncryptedStore

if TYPE_CHECKING:
    from mizan.prompt.context import PreflightContext
    from mizan.prompt.rewriting import Preflight

logger = logging.getLogger("mizan")

_ANSWERS_NEED_STORE = (
    "answers are checked against the store, and a guard with a sink keeps no results"
)


class Pipeline:
    """Decides and records calls for one guard. `set_recorder` must be called before any use."""

    def __init__(
        self,
        rules: RuleSet,
        encrypted_store: EncryptedStore,
        state_reader: StateReader,
        events: Events,
        descriptions: dict[str, str],
    ) -> None:
        self.rules, self.events, self.state_reader = rules, events, state_reader
        self.encrypted_store = encrypted_store
        self.resolver = CallResolver(rules, state_reader)
        self.inspector = Inspector(rules.policy, state_reader, descriptions)
        self.key_values = KeyValueStore(encrypted_store)
        self.deduplicator = Deduplicator(rules, self.key_values, self.resolver)
        self._has_no_rules = rules.policy.digest is None and not rules.checks

    def set_recorder(self, signer: Signer | None, sink: Sink | None) -> None:
        """Send receipts to `sink`, or to the store if it is None."""
        if sink is not None and self.rules.policy.claims.action != "record":
            raise PolicyError(_ANSWERS_NEED_STORE)
        store = self.encrypted_store
        self.signer, self.sink = signer, sink
        self.key = self.rules.key, id(signer), id(sink)
        """Equal for two pipelines with the same rules, signer and sink."""
        self.recorder: Recorder = (
            StoreRecorder(store, signer, self.events)
            if sink is None
            else SinkRecorder(store, signer, self.events, sink)
        )
        self.admission = Admission(store, self.state_reader, self.recorder)
        self.has_blocking_io = self.recorder.has_blocking_io
        """Whether its methods may block on disk or network I/O, and so need a worker thread."""

    def get_store_recorder(self, feature: str) -> StoreRecorder:
        """Raises MizanError, naming `feature`, if receipts go to a sink."""
        if not isinstance(self.recorder, StoreRecorder):
            raise MizanError(f"{feature} need the store's log, and this guard has a sink")
        return self.recorder

    @property
    def leases(self) -> Leases:
        """Finishes calls that were begun with a `lease`."""
        recorder = self.get_store_recorder("leases")
        return Leases(self.encrypted_store, recorder, self.resolver, self.state_reader)

    @property
    def claim_action(self) -> str | None:
        """The policy's `claims.action`, or None if answers cannot be checked."""
        return None if self.sink is not None else self.rules.policy.claims.action

    def store_facts(self, run_id: str, facts: frozenset[str]) -> None:
        if self.rules.reads_facts:
            self.state_reader.store_facts(run_id, facts)

    def preview(self, call: Call) -> Decision:
        """Return the decision that `begin` would make, and record nothing. Never raises."""
        try:
            self._supersede_attempt(call)
            resolved = self.resolver.resolve_call(call)
            if resolved.needs_store or self.state_reader.has_open_approval(call.tool):
                result = self.admission.dry_run(resolved)
            else:
                result = resolved.evaluate_policy(NO_FACTS)
        except Exception as error:
            return build_error_decision("check this call", error)
        return self.rules.policy.apply_mode(result.decision)

    def begin(self, call: Call, mirrors: Iterable[MarkedPipeline] = ()) -> Attempt:
        """Decide `call`, and record its refusal or the intent to run it. Never raises.

        `mirrors` are pipelines with equal rules. Their sinks get the receipt too.
        """
        identity = self.resolver.resolve_caller(call)
        try:
            self.recorder.ensure_ready()
            self._supersede_attempt(call)
            if self._has_no_rules:
                _warn_of_missing_policy()
            if call.description:
                self.inspector.descriptions[call.tool] = call.description
            if identity.facts:
                self.store_facts(identity.run_id, identity.facts)
            resolved, admission = self.resolver.resolve_call(call, identity), self.admission
            sinks = self._prepare_mirror_sinks(resolved.call, mirrors)
            attempt = admission.admit_stateless_call(resolved) or admission.admit_stateful_call(
                resolved, only_to_hold=False
            )
            assert attempt is not None
        except Exception as error:
            logger.error("A call to %r was refused: it cannot be recorded: %s", call.tool, error)
            decision = build_error_decision("record this call", error)
            return Attempt(call, identity, decision, self.recorder, None)
        attempt.set_resolved_call(resolved)
        if sinks:
            attempt.set_mirrors(sinks)
        if not attempt.allowed:
            attempt.skip(attempt.message)
        elif self.events.listeners and call.lease is None:
            attempt.emit_started_event()
        return attempt

    async def abegin(self, call: Call, mirrors: Iterable[MarkedPipeline] = ()) -> Attempt:
        """Like `begin`, without blocking the event loop."""
        is_blocking = self.has_blocking_io
        return await run_in_thread(is_blocking, self.begin, call, mirrors, undo=Attempt.abandon)

    def screen(self, call: Call) -> Attempt | None:
        """Record and return the hold if `call` would be held, and otherwise do nothing."""
        try:
            self.recorder.ensure_ready()
            self._supersede_attempt(call)
            if not (resolved := self.resolver.resolve_call(call)).needs_store:
                return None
            attempt = self.admission.admit_stateful_call(resolved, only_to_hold=True)
        except Exception as error:
            logger.error("A call to %r could not be screened: %s", call.tool, error)
            return None
        if attempt is not None:
            attempt.skip(attempt.message)
        return attempt

    def observe(self, call: Call, result: object, outcome: Outcome) -> Document | None:
        """Record a call that has already run, and set its facts. Never raises."""
        try:
            resolved = self.resolver.resolve_observed_call(replace(call, observation="seen"))
            draft = self.admission.build_observed_draft(resolved, result, outcome)
        except Exception as error:
            logger.error("A call to %r ran, and cannot be recorded: %s", call.tool, error)
            return None
        self.recorder.record(draft)
        return draft.receipt

    def reevaluate_call(self, call: Call) -> Decision:
        """Decide an admitted call again with the current facts, without charging its limits."""
        result = self.admission.dry_run_without_charges(self.resolver.resolve_call(call))
        return self.rules.policy.apply_mode(result.decision)

    def get_missing_facts(self, call: Call) -> list[str]:
        """Return the facts that `call` needs to satisfy `requires`."""
        result = self.admission.dry_run(self.resolver.resolve_call(call))
        return list(() if result.decision.allowed else result.missing_facts)

    def has_reservation_conflict(self, call: Call, others: Iterable[Call]) -> bool:
        """Return whether `call` would exceed a limit or repeat a `once` after `others`."""
        resolved, *earlier = map(self.resolver.resolve_call, (call, *others))
        return self.admission.has_reservation_conflict(resolved, earlier)

    def scan_descriptor(
        self, descriptor: object, siblings: Collection[str] = ()
    ) -> Decision | None:
        """Return the refusal for a tool whose descriptor is poisoned. Each is scanned once."""
        identity = self.resolver.resolve_caller(Caller())._replace(receipt_lists=())
        return self.inspector.scan_descriptor(descriptor, siblings, identity, self.recorder)

    def run_preflight(
        self, text: str, context: "PreflightContext | None", caller: Caller
    ) -> "Preflight":
        """Check a request and record it in the run of `caller`. Raises Contradicted."""
        identity = self.resolver.resolve_caller(caller)
        return self.inspector.run_preflight(text, context, caller, identity, self.recorder)

    def check_answer(self, answer: object, caller: Caller, context: AnswerContext) -> Answer:
        """Verify the claims of `answer` against the run of `caller`, and record the result."""
        if self.sink is not None:
            raise MizanError(_ANSWERS_NEED_STORE)
        identity = self.resolver.resolve_caller(caller)
        return self.inspector.check_answer(answer, caller, identity, context, self.recorder)

    def _supersede_attempt(self, call: Call) -> None:
        resume = self._resume_lease if self.sink is None else None
        self.deduplicator.supersede_attempt(call, resume)

    def _resume_lease(self, receipt_id: str) -> Attempt | None:
        return self.leases.resume(receipt_id)

    def _prepare_mirror_sinks(
        self, call: Call, mirrors: Iterable[MarkedPipeline]
    ) -> list[Recorder]:
        """A sink must keep getting a tool's receipts when another guard decides its calls."""
        if call.function is not None and (marker := get_marker(call.function)) is not None:
            mirrors = (*mirrors, marker.get_pipeline())
        recorders = [mirror.recorder for mirror in mirrors if mirror.sink not in (None, self.sink)]
        for recorder in recorders:
            recorder.ensure_ready()
        return recorders


@cache
def _warn_of_missing_policy() -> None:
    logger.warning("Mizan found no policy, so only its built-in checks apply. See `mizan init`.")
