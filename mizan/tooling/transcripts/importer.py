"""Imports one host's transcripts into the log as signed receipts.

A receipt id is derived from its event's key, and the log accepts each id once. An import is
therefore idempotent: it can be interrupted, repeated or run concurrently with another.
"""

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from hashlib import sha256
from itertools import groupby

from mizan.claims.claim import filter_false_claims
from mizan.claims.recent import RecentEvidence
from mizan.core.catalog.records import IMPORTED_CALL, IMPORTED_REFUSAL
from mizan.core.decision import Decision
from mizan.engine.call import Call, Identity
from mizan.engine.events import Events
from mizan.engine.inspection.answers import decide_claims, finish_answer_draft
from mizan.engine.recording import builder
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.store_recorder import StoreRecorder
from mizan.engine.state.key_value import KeyValueStore
from mizan.policy.policy import Policy
from mizan.receipt.document import format_timestamp
from mizan.receipt.encoding import encode
from mizan.signing import Signer
from mizan.store.encrypted_store import EncryptedStore
from mizan.tooling.transcripts.events import (
    AnswerEvent,
    CallEvent,
    ContextEvent,
    Origin,
    Transcript,
    UnparsedEntry,
)
from mizan.tooling.transcripts.live import LiveReceipt, LiveReceiptIndex
from mizan.tooling.transcripts.pairing import PairedCall, pair_calls
from mizan.tooling.transcripts.tally import ImportStats

_EXECUTED_DECISION = Decision("allow", None, IMPORTED_CALL)
_REFUSED_DECISION = Decision("block", None, IMPORTED_REFUSAL)
_OUTCOME_QUERY = "SELECT coalesce(outcome, 'blocked') FROM receipts WHERE id = ?"
_LIVE_INDEX_CACHE_SIZE = 64


def _hash_answers(transcript: Transcript) -> bytes:
    digest = sha256()
    for event in transcript.read():
        if isinstance(event, AnswerEvent):
            # The digest is part of a stored key, so this format must not change.
            text = f"Answered(key={event.key!a}, origin={event.origin!a}, text={event.text!a})"
            digest.update(text.encode())
    return digest.digest()


class Importer:
    """Writes the receipts. `policy` supplies only `claims.words` and `failed_when`, no rules."""

    def __init__(
        self,
        host: str,
        encrypted_store: EncryptedStore,
        signer: Signer | None,
        policy: Policy,
        stats: ImportStats,
    ) -> None:
        self._host, self._encrypted_store, self._policy, self._stats = (
            host,
            encrypted_store,
            policy,
            stats,
        )
        self._recorder = StoreRecorder(encrypted_store, signer, Events())  # no listeners
        self._key_value_store = KeyValueStore(encrypted_store)
        self._get_live_index = lru_cache(_LIVE_INDEX_CACHE_SIZE)(
            partial(LiveReceiptIndex, encrypted_store, self._recorder)
        )
        self._refreshed_runs: set[str] = set()
        self._now_us = time.time_ns() // 1000

    def run(self, transcripts: Sequence[Transcript]) -> None:
        self._recorder.open()
        # A fork repeats live-recorded events under another run id, so match all of those first.
        for transcript in transcripts:
            if any(map(self._get_live_index, transcript.run_ids)):
                self._match_live_receipts(transcript)
        with_unknowns = [
            transcript for transcript in transcripts if self._import_transcript(transcript)
        ]
        # A fork may lack a result that the original has, so write unknown outcomes last.
        for transcript in with_unknowns:
            for step in self._read_steps(transcript):
                if isinstance(step, PairedCall) and step.ending == "unknown":
                    receipt_id = self._derive_receipt_id(step.call)
                    if self._find_live_receipt(step.call, receipt_id) is None:
                        self._write_call(step, receipt_id)

    def _read_steps(
        self, transcript: Transcript
    ) -> Iterator[ContextEvent | AnswerEvent | PairedCall | UnparsedEntry]:
        return map(self._classify_step, pair_calls(transcript.read(), self._now_us))

    def _classify_step[T](self, step: T) -> T | PairedCall:
        if not isinstance(step, PairedCall) or step.ending != "ok":
            return step
        call = step.call
        ending = self._policy.classify_result(call.tool, call.args, step.result.text)
        return step._replace(ending=ending)

    def _match_live_receipts(self, transcript: Transcript) -> None:
        events = (event for event in transcript.read() if not isinstance(event, UnparsedEntry))
        # An answer's key starts with its response id. A hook receives all the blocks of a response
        # as one text.
        for _, group in groupby(
            events, lambda event: isinstance(event, AnswerEvent) and event.key[:1]
        ):
            blocks: list[AnswerEvent] = []
            for event in group:
                if isinstance(event, CallEvent | AnswerEvent):
                    self._find_live_receipt(event, self._derive_receipt_id(event))
                if isinstance(event, AnswerEvent):
                    blocks.append(event)
            if len(blocks) > 1:
                joined = blocks[0]._replace(text="".join(block.text for block in blocks))
                for block in blocks:
                    self._find_live_receipt(joined, self._derive_receipt_id(block))

    def _import_transcript(self, transcript: Transcript) -> bool:
        """Import `transcript`. Return whether it has an unwritten call with an unknown outcome."""
        self._refreshed_runs.clear()
        # Claim verification dominates the run time, and an answer with no claims leaves no receipt,
        # so store a marker for answers that were already verified.
        verified_key = ("weighed", self._host, _hash_answers(transcript))
        evidence = (
            None
            if self._key_value_store.get(verified_key)
            else RecentEvidence(self._policy.claims.get_tool_words)
        )
        has_unknown = has_parsed_event = False
        for step in self._read_steps(transcript):
            if isinstance(step, UnparsedEntry):
                self._stats.record_unparsed(step)
                continue
            has_parsed_event = True
            if isinstance(step, AnswerEvent):
                self._import_answer(step, evidence)
            elif isinstance(step, PairedCall):
                has_unknown |= self._import_call(step, evidence)
            elif evidence is not None:
                evidence.add_source_message(step.text, from_user=step.from_user)
            del step  # release a large result before the next is read
        if evidence is not None:
            self._key_value_store.put(verified_key, "yes")
        self._stats.transcripts += has_parsed_event
        return has_unknown

    def _derive_receipt_id(self, event: CallEvent | AnswerEvent, *suffixes: str) -> str:
        name = ("import", self._host, isinstance(event, CallEvent), event.key, *suffixes)
        return f"rcpt_{self._recorder.mac(ascii(name).encode()).hex()[:27]}"

    def _find_live_receipt(
        self, event: CallEvent | AnswerEvent, receipt_id: str
    ) -> LiveReceipt | None:
        live_index = self._get_live_index(run_id := event.origin.run_id)
        # Refresh after the file is opened, so that the index is at least as recent.
        if run_id not in self._refreshed_runs:
            self._refreshed_runs.add(run_id)
            live_index.refresh()
        stored = self._key_value_store.get(key := ("recorded live", receipt_id))
        receipt = LiveReceipt(*stored.partition(" ")[::2]) if stored else None
        if (
            not (receipt and receipt.is_final)
            and (current := live_index.find_receipt(event))
            and current != receipt
        ):
            self._key_value_store.put(key, " ".join(receipt := current))
        return receipt

    def _get_stored_outcome(self, receipt_id: str) -> str | None:
        """Return the outcome of receipt `receipt_id`, or None if it does not exist."""
        rows = self._encrypted_store.store.database.query(_OUTCOME_QUERY, (receipt_id,))
        return rows[0][0] if rows else None

    def _import_call(self, paired_call: PairedCall, evidence: RecentEvidence | None) -> bool:
        call, result, ending = paired_call
        live_receipt = self._find_live_receipt(call, receipt_id := self._derive_receipt_id(call))
        outcome: str = (
            "blocked" if ending == "refused" else "unknown" if ending == "running" else ending
        )
        if live_receipt is not None and not live_receipt.needs_completion(ending):
            self._stats.recorded_live += 1
            receipt_id = live_receipt.receipt_id
        elif ending == "running":
            self._stats.running += 1
        elif ending != "unknown":
            # Prefer the stored outcome: compaction may have removed the failure from a copy's
            # result.
            outcome = self._write_call(paired_call, receipt_id, live_receipt) or outcome
        if evidence is not None:
            evidence.add(receipt_id, call.tool, call.args, result.text, outcome)
        return live_receipt is None and ending == "unknown"

    def _write_call(
        self, paired_call: PairedCall, receipt_id: str, live_receipt: LiveReceipt | None = None
    ) -> str | None:
        """Write the call's receipt and return None, or return the outcome of an existing one."""
        call_event, result, ending = paired_call
        assert ending != "running"
        stored = self._get_stored_outcome(receipt_id)
        extra_fields = {} if live_receipt is None else {"completes": live_receipt.receipt_id}
        if stored == "unknown" != ending:
            extra_fields, receipt_id = (
                {"completes": receipt_id},
                self._derive_receipt_id(call_event, "completed"),
            )
            stored = self._get_stored_outcome(receipt_id)
        if stored is not None:
            self._stats.already_imported += 1
            return stored
        call = Call(call_event.tool, {}, call_event.call_id)
        decision = _REFUSED_DECISION if ending == "refused" else _EXECUTED_DECISION
        draft = self._start_draft(receipt_id, call, call_event.origin, decision, call_event.args)
        draft.unsigned |= extra_fields
        draft.end(result.encoded, None if ending == "refused" else ending)
        self._stats.calls += self._commit_draft(draft)
        return None

    def _import_answer(self, answer: AnswerEvent, evidence: RecentEvidence | None) -> None:
        # Verify even an answer that has a receipt, because it is context for later answers.
        claims = [] if evidence is None else evidence.verify_reply(answer.text)
        if evidence is not None and not claims:
            return
        if (
            self._find_live_receipt(answer, receipt_id := self._derive_receipt_id(answer))
            is not None
        ):
            self._stats.recorded_live += 1
        elif self._get_stored_outcome(receipt_id) is not None:
            self._stats.already_imported += 1
        elif evidence is not None:
            decision = decide_claims(claims)
            draft = self._start_draft(
                receipt_id, Call("", {}), answer.origin, decision, answer.text
            )
            finish_answer_draft(draft, claims, evidence.request)
            if self._commit_draft(draft):
                self._stats.answers += 1
                self._stats.claims += len(claims)
                self._stats.false_claims += len(filter_false_claims(claims))

    def _start_draft(
        self, receipt_id: str, call: Call, origin: Origin, decision: Decision, input_value: object
    ) -> ReceiptDraft:
        call.agent, call.model, call.observation = origin.agent, origin.model, "imported"
        identity = Identity(origin.run_id, None, frozenset(), ())
        draft = builder.start_draft(
            self._recorder, self._policy, call, identity, decision, encode(input_value)
        )
        draft.unsigned |= {"receipt_id": receipt_id, "created_at": format_timestamp(origin.at_us)}
        draft.unsigned["policy"]["digest"] = None
        return draft

    def _commit_draft(self, draft: ReceiptDraft) -> bool:
        """Return False if a concurrent import, with another salt, committed the id first."""
        was_inserted: bool = self._recorder.commit(draft)["input"] == draft.unsigned["input"]
        self._stats.already_imported += not was_inserted
        return was_inserted
