"""Store access outside a call's admission transaction."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING

from mizan.core.decision import build_withheld_message
from mizan.core.errors import MizanError, StoreError
from mizan.engine.call import ClaimStats
from mizan.engine.state.approvals import Clock
from mizan.engine.state.claim_stats import add_claim_stats, read_claim_stats
from mizan.engine.state.evaluation import Replay
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, truncate_name
from mizan.receipt.payload import Payload
from mizan.store import approvals, state
from mizan.store.database import Connection
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.filters import Filter
from mizan.store.sqlite import read_empty

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey


logger = logging.getLogger("mizan")

_APPROVAL_CACHE_SECONDS = 0.05


class StateReader:
    def __init__(self, encrypted_store: EncryptedStore, clock: Clock) -> None:
        self._encrypted_store = encrypted_store
        self._clock = clock
        self._decided_tools: set[str] = set()
        self._cache_expiry = 0.0

    def get_time_us(self) -> int:
        return int(self._clock() * 1e6)

    def dry_run[T](self, operation: Callable[[Connection, "DataKey"], T]) -> T:
        if not self._encrypted_store.exists():
            return read_empty(lambda db: operation(db, _get_placeholder_key()))
        key = self._encrypted_store.open()
        return self._encrypted_store.store.database.read(lambda db: operation(db, key))

    def has_open_approval(self, tool: str) -> bool:
        """Return whether `tool` has a decided approval in effect. Only dry runs use this.

        The result is cached briefly to save a query per dry run, so it can lag other processes.
        """
        if time.monotonic() >= self._cache_expiry:
            if self._encrypted_store.exists():
                database, now = self._encrypted_store.store.database, self.get_time_us()
                self._decided_tools = database.read(
                    lambda db: approvals.list_tools_with_decided_approvals(db, now)
                )
            self._cache_expiry = time.monotonic() + _APPROVAL_CACHE_SECONDS
        return tool in self._decided_tools

    def invalidate_cache(self) -> None:
        self._cache_expiry = 0.0

    def store_facts(self, run_id: str, facts: frozenset[str]) -> None:
        self._encrypted_store.open()
        database, run = self._encrypted_store.store.database, truncate_name(run_id) or ""
        if not facts <= database.read(lambda db: state.read_run_facts(db, run))[0].keys():
            database.transaction(lambda db: state.add_facts(db, run, facts, "run"))

    def read_claim_stats(self, agent: str | None) -> ClaimStats:
        return self.dry_run(lambda db, key: read_claim_stats(db, key, agent))

    def add_claim_stats(self, agent: str | None, counts: Mapping[str, int], db: Connection) -> None:
        add_claim_stats(db, self._encrypted_store.open(), agent, counts, self.get_time_us())

    def read_payloads(
        self, receipt_filter: Filter, start: int | None = None
    ) -> Iterator[tuple[int, Document, Payload | None]]:
        """Yield each match's sequence number, receipt and payload. A corrupt one raises."""
        if self._encrypted_store.exists():
            self._encrypted_store.open()
            for link in self._encrypted_store.store.iter_links(receipt_filter, start=start):
                receipt = self._encrypted_store.store.parse_document(link)
                yield link.seq, receipt, self._encrypted_store.read_payload(receipt)

    def find_window_start(self, run_id: str | None, size: int, overhead: int) -> int:
        store = self._encrypted_store.store
        return (
            store.find_window_start(run_id, size, overhead) if self._encrypted_store.exists() else 0
        )

    def read_receipt(self, receipt_id: str) -> tuple[Document, Payload | None]:
        for _, receipt, payload in self.read_payloads(Filter(id=truncate_name(receipt_id))):
            return receipt, payload
        raise StoreError(f"the store has no receipt {receipt_id}")

    def load_replay_result(self, replay: Replay) -> Replay:
        try:
            for _, receipt, payload in self.read_payloads(Filter(id=replay.receipt_id)):
                if withheld := receipt.get("withheld"):
                    message = build_withheld_message(receipt["subject"]["tool"], withheld["reason"])
                    return replay._replace(has_result=True, result=message)
                if payload and payload.output and replay.outcome != "unknown":
                    return replay._replace(has_result=True, result=decode(payload.output))
        except MizanError as error:
            logger.error("The result of %s cannot be read: %s", replay.receipt_id, error)
        return replay


@cache
def _get_placeholder_key() -> "DataKey":
    from mizan.receipt.data_key import DataKey

    return DataKey(lambda: [bytes(32)])
