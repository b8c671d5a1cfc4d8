"""`Recorder`: the base class that turns drafts into signed receipts.

Once a tool has run, a failure to record it must not reach the agent, which would retry. The draft
is queued in a backlog instead, and no new call starts until the backlog is written.
"""

import atexit
import logging
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from mizan.core.forks import ProcessLocal
from mizan.engine.events import Events
from mizan.engine.recording.draft import ReceiptDraft
from mizan.receipt import document
from mizan.receipt.document import Document
from mizan.receipt.event_names import classify_receipt
from mizan.signing import Mac, Signer, is_builtin_signer
from mizan.store.appending import DELETE_INTENT, IntentNotFound
from mizan.store.approvals import ToolAtTime
from mizan.store.database import Connection
from mizan.store.encrypted_store import EncryptedStore

logger = logging.getLogger("mizan")

# Keeps a recorder with a backlog alive even if its guard is dropped.
_recorders_with_backlog: set["Recorder"] = set()


class Recorder(ProcessLocal, ABC):
    hash_scheme: str
    mac: Mac
    """The MAC for pseudonyms and lookup keys. `open` sets it."""

    signer: Signer

    def __init__(
        self, encrypted_store: EncryptedStore, signer: Signer | None, events: Events
    ) -> None:
        super().__init__()
        self.events = events
        self.has_blocking_io = encrypted_store.has_blocking_io or not is_builtin_signer(signer)
        """Whether it may block on disk or network I/O, and so needs a worker thread."""
        self._encrypted_store = encrypted_store
        self._home, self._store = encrypted_store.home, encrypted_store.store
        self._custom_signer = signer
        self._has_external_signer = (
            signer is not None or encrypted_store.home.has_environment_signer
        )
        self._is_open = False
        self._backlog: deque[ReceiptDraft] = deque()
        self._lock = threading.RLock()

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _write(self, draft: ReceiptDraft) -> Document: ...

    @abstractmethod
    def create_salt(self, receipt_id: str) -> bytes: ...

    @abstractmethod
    def write_intent(self, db: Connection, draft: ReceiptDraft) -> None: ...

    @abstractmethod
    def write_intent_if_no_approval(self, draft: ReceiptDraft, subject: ToolAtTime) -> bool:
        """Write the intent. Return False, writing nothing, if an approval may affect the call."""

    def open(self) -> None:
        with self._lock:
            if not self._is_open:
                self._open()
                self._is_open = True

    def ensure_ready(self) -> None:
        """Raise unless a new call can be recorded."""
        if not self._is_open:
            self.open()
        if self._backlog:
            self._flush_backlog()
        self._encrypted_store.check_key_file()

    def _flush_backlog(self) -> None:
        written: list[ReceiptDraft] = []
        try:
            self._write_backlog(written)
        finally:
            for draft in written:  # outside the lock, since a listener may make calls
                self._emit_receipt_event(draft)

    def _write_backlog(self, written: list[ReceiptDraft]) -> None:
        with self._lock:
            while self._backlog:
                with suppress(IntentNotFound):
                    if self._write_once(self._backlog[0]):
                        written.append(self._backlog[0])
                self._backlog.popleft()
            _recorders_with_backlog.discard(self)
            if self._backlog:  # another thread added one just now
                _recorders_with_backlog.add(self)

    def sign(self, unsigned: Document) -> Document:
        """Sign a document that is returned to the caller and not appended to the log."""
        return document.sign_receipt(unsigned, self.signer)

    def record(self, draft: ReceiptDraft) -> None:
        try:
            self.commit(draft)
        except Exception as error:
            self.postpone(draft)
            logger.error(
                "Receipt %s is not recorded yet, and new calls are refused until it is: %s",
                draft.unsigned["receipt_id"],
                error,
            )
        except BaseException:
            self.postpone(draft)
            raise

    def postpone(self, draft: ReceiptDraft) -> None:
        """Add `draft` to the backlog. It takes no lock and does no I/O, so `__del__` can use it."""
        self._backlog.append(draft)
        _recorders_with_backlog.add(self)

    def flush_backlog(self) -> None:
        """Write the backlog, if there is one and it can be written."""
        if self._backlog:
            try:
                self.open()
                self._flush_backlog()
            except Exception as error:
                logger.error("Receipts still not recorded: %d. %s", len(self._backlog), error)

    def commit(self, draft: ReceiptDraft) -> Document:
        """Like `record`, but raise on failure instead of adding `draft` to the backlog."""
        if self._write_once(draft):
            self._emit_receipt_event(draft)
        assert draft.receipt is not None
        return draft.receipt

    def _write_once(self, draft: ReceiptDraft) -> bool:
        if is_new := draft.receipt is None:
            draft.receipt = receipt = self._write(draft)
            for receipts in draft.receipt_lists:
                receipts.append(receipt)
        return is_new

    def _emit_receipt_event(self, draft: ReceiptDraft) -> None:
        if self.events.listeners and draft.receipt is not None and not draft.is_mirrored:
            self.events.emit(classify_receipt(draft.receipt), draft.receipt)

    def revert_intent(self, draft: ReceiptDraft, undo: Callable[[Connection], None] | None) -> None:
        """Undo a call that was refused because its intent may or may not have been committed."""

    def drop_intent(self, draft: ReceiptDraft, undo: Callable[[Connection], None] | None) -> None:
        """Delete the call's intent and run `undo` in one transaction, without a receipt."""

        def delete_intent(db: Connection) -> None:
            db.execute(DELETE_INTENT, (draft.unsigned["receipt_id"],))
            if undo is not None:
                undo(db)

        if self._encrypted_store.exists():
            self._store.database.transaction(delete_intent)

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._lock = threading.RLock()
            self._backlog.clear()


@atexit.register
def _flush_backlogs_at_exit() -> None:
    for recorder in list(_recorders_with_backlog):
        recorder.flush_backlog()
