"""Polls the store once for all clients, so store load does not grow with open event streams."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable

import orjson
from starlette.concurrency import run_in_threadpool

from mizan.core import limits
from mizan.receipt.document import Document
from mizan.receipt.event_names import classify_receipt
from mizan.servers.console.access import HttpProblem
from mizan.store import approvals, corruption
from mizan.store.filters import Filter
from mizan.store.index import compute_tallies
from mizan.store.receipts import Store
from mizan.tooling.reports.overview import Overview

logger = logging.getLogger("mizan")

_POLL_SECONDS = 0.25
_MAINTENANCE_SECONDS = 5
_REAUTHORIZE_SECONDS = 2
_MAX_BATCH_SIZE = 2000


def _encode_event(name: str, data: object, id: int | None = None) -> bytes:
    id_line = b"" if id is None else b"id: %d\n" % id
    return b"%bevent: %b\ndata: %b\n\n" % (id_line, name.encode(), orjson.dumps(data))


def _encode_receipt_events(start: int, receipts: list[Document]) -> bytes:
    return b"".join(
        _encode_event(
            "receipt",
            {
                "receipt_id": receipt["receipt_id"],
                "event": classify_receipt(receipt),
                "tool": receipt["subject"]["tool"],
                "run_id": receipt["subject"]["run_id"],
            },
            seq,
        )
        for seq, receipt in enumerate(receipts, start)
    )


class ReceiptPoller:
    def __init__(self, store: Store, maintenance_task: Callable[[], None]) -> None:
        self._store, self._maintenance_task = store, maintenance_task
        self.lock = threading.RLock()
        """Hold this lock while reading `overview`."""
        self.overview, self.size = Overview(), 0
        self.pending = (0, "")
        self._latest_batch = (0, 0, b"")
        self._poll_event = asyncio.Event()
        self._stream_count = 0
        self.is_closing = False

    def start(self) -> None:
        self._store.index.index_new_tiles(self._store.count_receipts())
        self.size = self._store.index.count_indexed()
        self.overview.add(self._store.index.sum_tallies(self.size))
        for link in self._store.iter_links(Filter(has_claims=True), end=self.size):
            self.overview.trust.add(corruption.read_link_or_placeholder(link))
        self.refresh()

    def refresh(self) -> None:
        with self.lock:
            self.pending = self._store.database.read(
                lambda db: approvals.summarize_pending_approvals(db, time.time_ns() // 1000)
            )
            end = self._store.count_receipts()
            while (start := self.size) < end:
                receipts = self._read_receipts(start, stop := min(end, start + _MAX_BATCH_SIZE))
                intact = [receipt for receipt in receipts if receipt.get("kind") != corruption.KIND]
                self.overview.add(compute_tallies(start, intact))
                for receipt in intact:
                    self.overview.trust.add(receipt)
                self._latest_batch = (
                    start,
                    stop,
                    _encode_receipt_events(start, receipts) if self._stream_count else b"",
                )
                self.size = stop

    def _read_receipts(self, start: int, end: int) -> list[Document]:
        return list(
            map(corruption.read_link_or_placeholder, self._store.iter_links(start=start, end=end))
        )

    async def poll_forever(self) -> None:
        maintenance_due_at, was_failing = 0.0, False
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if time.monotonic() > maintenance_due_at:
                    maintenance_due_at = time.monotonic() + _MAINTENANCE_SECONDS
                    await run_in_threadpool(self._maintenance_task)
                await run_in_threadpool(self.refresh)
                was_failing = False
            except Exception as error:
                if not was_failing:
                    logger.error("The console cannot follow the store: %s", error)
                was_failing = True
            poll_event, self._poll_event = self._poll_event, asyncio.Event()
            poll_event.set()

    def check_stream_limit(self) -> None:
        if self._stream_count >= limits.EVENT_STREAMS:
            raise HttpProblem(429, "Too many event streams are open.", {"retry-after": "5"})

    async def stream_events(
        self, after: int | None, is_authorized: Callable[[], bool], *, include_receipts: bool
    ) -> AsyncIterator[bytes]:
        """Yield SSE events. A slow client is served from the store, so nothing is buffered."""
        self._stream_count += 1
        try:
            last_pending, checked_at = None, time.monotonic()
            next_seq = (
                await run_in_threadpool(self._store.count_receipts) if after is None else after + 1
            )
            while not self.is_closing:
                if last_pending != self.pending:
                    yield _encode_event("approvals", {"pending": (last_pending := self.pending)[0]})
                elif include_receipts and next_seq < self.size:
                    start, end, events = self._latest_batch
                    if start != next_seq or not events:
                        end = min(self.size, next_seq + _MAX_BATCH_SIZE)
                        events = _encode_receipt_events(
                            next_seq, await run_in_threadpool(self._read_receipts, next_seq, end)
                        )
                    next_seq = end
                    yield events
                else:
                    await self._poll_event.wait()
                if time.monotonic() - checked_at > _REAUTHORIZE_SECONDS:
                    if not is_authorized():
                        return
                    checked_at = time.monotonic()
                    yield b": still here\n\n"
        finally:
            self._stream_count -= 1
