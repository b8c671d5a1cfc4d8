"""Builds the evidence for a run from its receipts, and caches it in bounded memory."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cachetools import LRUCache

from mizan.claims.evidence import Evidence
from mizan.claims.recent import EvidenceBudget
from mizan.core import limits
from mizan.engine.state.reader import StateReader
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, get_call_outcome, truncate_name
from mizan.receipt.payload import Payload
from mizan.store.filters import Filter

_MAX_CACHED_RUNS = 256
_CACHE_BYTES = 32 * limits.MIB
_RECEIPT_OVERHEAD_BYTES = 1024


class RunEvidence:
    """The evidence of one run. Hold `lock` while using it."""

    def __init__(
        self, run_id: str, state_reader: StateReader, create_evidence: Callable[[], Evidence]
    ) -> None:
        self.lock = threading.Lock()
        self._run_id, self._state_reader = truncate_name(run_id), state_reader
        self._create_evidence = create_evidence
        self._reset()

    def _reset(self) -> None:
        self.evidence = self._create_evidence()
        self.budget = EvidenceBudget(limits.RUN_EVIDENCE_BYTES, _RECEIPT_OVERHEAD_BYTES)
        self.retry_count = self._next_seq = 0
        self.agent: str | None = None
        self.model: str | None = None
        self.user: str | None = None
        self.credited_receipt_ids: set[str] = set()

    def load_new_receipts(self) -> None:
        """Add the receipts since the last call. Over budget, reload only the newest ones."""
        budget = self.budget
        if is_new := not budget.size:
            self._next_seq = self._state_reader.find_window_start(
                self._run_id, budget.window_size, budget.entry_overhead
            )
        receipt_filter = Filter(run_id=self._run_id)
        for seq, receipt, payload in self._state_reader.read_payloads(
            receipt_filter, self._next_seq
        ):
            if budget.is_exceeded and not is_new:
                self._reset()
                return self.load_new_receipts()
            self._add_receipt(receipt, payload)
            budget.add_entry(sum(map(len, payload or ())))
            self._next_seq = seq + 1
        if is_new:
            budget.baseline_size = budget.size
        return None

    def _add_receipt(self, receipt: Document, payload: Payload | None) -> None:
        if receipt.get("observation") == "imported":
            return  # an agent can forge its transcript, so imports are not evidence
        args, result = (decode(encoded or b"null") for encoded in (payload or (b"",) * 3)[1:3])
        kind = receipt["kind"]
        if kind == "call" and "replay_of" not in receipt:
            outcome = get_call_outcome(receipt)
            subject = receipt["subject"]
            tool = subject["tool"] or ""
            self.evidence.add(receipt["receipt_id"], tool, args, result, outcome)
            if payload and payload.context:
                self.user = decode(payload.context).get("user", self.user)
            self.agent, self.model = subject["agent_id"], subject["model"]
        elif kind == "preflight" and result:
            self.evidence.add_source_message(result["output"], from_user=True)
        elif kind == "answer":
            self.retry_count = self.retry_count + 1 if receipt.get("sent_back") else 0
            self.evidence.add_source_message((result or {}).get("request", ""), from_user=True)
            self.credited_receipt_ids.update(
                receipt_id
                for claim in receipt["claims"]
                if claim["verdict"] == "verified"
                for receipt_id in claim["receipts"]
            )
            has_action_claim = any(claim["kind"] == "action" for claim in receipt["claims"])
            self.evidence.turn += has_action_claim and receipt["decision"]["action"] == "allowed"


class RunEvidenceCache:
    """An LRU cache of evidence by run id. An evicted run is reloaded from the store."""

    def __init__(self, state_reader: StateReader, create_evidence: Callable[[], Evidence]) -> None:
        self._state_reader, self._create_evidence = state_reader, create_evidence
        self._runs = LRUCache[str, RunEvidence](_CACHE_BYTES, _get_cache_weight)
        self._lock = threading.Lock()

    def get_evidence(self, run_id: str) -> RunEvidence:
        with self._lock:
            if (run_evidence := self._runs.get(run_id)) is None:
                run_evidence = RunEvidence(run_id, self._state_reader, self._create_evidence)
                self._runs[run_id] = run_evidence
        return run_evidence

    @contextmanager
    def lock_evidence(self, run_id: str) -> Iterator[RunEvidence]:
        """Yield the run's up-to-date evidence, with its lock held."""
        run_evidence = self.get_evidence(run_id)
        with run_evidence.lock:
            try:
                run_evidence.load_new_receipts()
            finally:
                with self._lock:
                    self._runs[run_id] = run_evidence  # the cache measures an entry on assignment
            yield run_evidence


def _get_cache_weight(run_evidence: RunEvidence) -> int:
    """The minimum bounds the number of runs. The maximum lets an oversized run be cached."""
    return min(max(run_evidence.budget.size, _CACHE_BYTES // _MAX_CACHED_RUNS), _CACHE_BYTES)
