"""Creates checkpoints of a store, on demand and at intervals."""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mizan.chain import checkpoint
from mizan.chain.checkpoint_files import get_file_name, read_latest_head
from mizan.chain.links import check_digest
from mizan.core.errors import BrokenChain, LogTruncated, StoreError
from mizan.core.files import StrPath, make_absolute, write_private
from mizan.core.forks import ProcessLocal
from mizan.engine.events import Event
from mizan.signing import TreeHead
from mizan.store.index import TILE_SIZE
from mizan.store.receipts import Store

if TYPE_CHECKING:
    from mizan.engine.recording.store_recorder import StoreRecorder

logger = logging.getLogger("mizan")

Destination = StrPath | Callable[[str], object]

_pending_schedules: set["Schedule"] = set()


def compute_current_head(store: Store, *earlier: TreeHead) -> TreeHead:
    """Return the log's tree head. Raises unless it extends `earlier`, so no fork is signed."""
    size = store.count_receipts()
    store.database.ensure_durable()
    head = store.compute_tree_head(size)
    if not head.log_id:
        raise StoreError(f"{store.name} has no log yet")
    for earlier_head in earlier:
        store.check_extends(earlier_head)
    store.check_not_truncated()
    # No stored tree node covers these receipts yet, so verify their hashes before signing.
    for link in store.iter_links(start=size - size % TILE_SIZE, end=size):
        try:
            check_digest(link)
        except BrokenChain as error:
            raise BrokenChain(f"receipt {link.seq}: {error}") from None
    return head


def create_checkpoint(store: Store, recorder: "StoreRecorder", *earlier: TreeHead) -> str:
    recorder.ensure_ready()
    return checkpoint.sign_checkpoint(
        compute_current_head(store, *earlier), recorder.get_current_signer()
    )


class Schedule(ProcessLocal):
    """A listener that checkpoints each receipt within `interval_seconds`, or at process exit."""

    def __init__(
        self,
        create_checkpoint: Callable[..., str],
        destination: Destination,
        interval_seconds: float,
    ) -> None:
        super().__init__()
        if not 0 < interval_seconds < threading.TIMEOUT_MAX:
            raise ValueError(
                f"`checkpoint_every` must be a positive, finite number of seconds, "
                f"got {interval_seconds!r}"
            )
        self._create_checkpoint, self._interval_seconds = create_checkpoint, interval_seconds
        self._destination = destination if callable(destination) else make_absolute(destination)
        self._last_head: TreeHead | None = None
        self._timer: threading.Timer | None = None
        self._timer_lock, self._flush_lock = threading.Lock(), threading.RLock()

    def __call__(self, event: Event | None) -> None:
        with self._timer_lock:
            if self._timer is None:
                _pending_schedules.add(self)
                self._timer = threading.Timer(self._interval_seconds, self._handle_timer)
                self._timer.daemon = True
                self._timer.start()

    def _handle_timer(self) -> None:
        if not self.flush():
            self(None)

    def flush(self) -> bool:
        """Publish the pending checkpoint, if any. Return False if it failed and can be retried."""
        with self._flush_lock:
            with self._timer_lock:
                timer, self._timer = self._timer, None
            try:
                if timer is not None:
                    timer.cancel()
                    self._publish_checkpoint()
            except Exception as error:
                logger.error("A checkpoint could not be published: %s", error)
                return isinstance(error, BrokenChain | LogTruncated)
            finally:
                if self._timer is None:
                    _pending_schedules.discard(self)
        return True

    def _publish_checkpoint(self) -> None:
        note = self._create_checkpoint(*filter(None, [self._last_head]))
        if self._last_head is None and isinstance(self._destination, Path):
            log_id = checkpoint.parse_unverified_head(note).log_id
            if saved_head := read_latest_head(self._destination, log_id):
                note = self._create_checkpoint(saved_head)
        if (head := checkpoint.parse_unverified_head(note)) == self._last_head:
            return
        if isinstance(self._destination, Path):
            self._destination.mkdir(parents=True, exist_ok=True)
            # Never overwrite a checkpoint of the same size: one that differs proves a fork.
            if not os.path.lexists(path := self._destination / get_file_name(head)):
                write_private(path, note.encode())
                path.chmod(0o644)
        else:
            self._destination(note)
        self._last_head = head

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._timer = None
            self._timer_lock, self._flush_lock = threading.Lock(), threading.RLock()


@atexit.register
def _flush_at_exit() -> None:
    for schedule in list(_pending_schedules):
        schedule.flush()
