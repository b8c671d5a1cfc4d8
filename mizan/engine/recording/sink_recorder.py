"""Records receipts in a sink."""

import inspect
from typing import TYPE_CHECKING

from mizan.chain.log import ReceiptLog
from mizan.chain.sinks import JsonlSink, Sink
from mizan.core.files import FileMonitor
from mizan.engine.events import Events
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.recorder import Recorder
from mizan.receipt import document
from mizan.receipt.document import Document
from mizan.signing import HmacSigner, Signer, wrap_custom_signer
from mizan.store.approvals import ToolAtTime
from mizan.store.database import Connection
from mizan.store.encrypted_store import EncryptedStore

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey


class SinkRecorder(Recorder):
    """Sends receipts to a sink, with no write-ahead intent and no payload."""

    hash_scheme = document.DERIVED_SALT

    def __init__(
        self, encrypted_store: EncryptedStore, signer: Signer | None, events: Events, sink: Sink
    ) -> None:
        super().__init__(encrypted_store, signer, events)
        if not callable(sink) or inspect.iscoroutinefunction(sink):
            actual = "an async function" if callable(sink) else type(sink).__name__
            raise TypeError(
                f"`sink` must be a plain function, such as chain_sink(path), got {actual}"
            )
        self._sink = sink
        self._key: DataKey | None = None
        self._public_keys_monitor = FileMonitor(self._home.public_keys_path)

    def _open(self) -> None:
        self._load_signer()
        if isinstance(self._custom_signer, HmacSigner):
            self.mac = self._custom_signer.mac
        else:
            self._key = self._home.load_data_key(create=not self._encrypted_store.exists())
            self.mac = self._key.mac
        if isinstance(self._sink, JsonlSink):
            self._sink.prepare()

    def _load_signer(self) -> None:
        signer = wrap_custom_signer(self._custom_signer or self._home.load_signer())
        self._home.register_signer(signer, is_given=self._has_external_signer)
        self.signer = signer

    def ensure_ready(self) -> None:
        super().ensure_ready()
        if self._key is not None:
            self._key.check_file()
            self._public_keys_monitor.run_if_changed(self._load_signer)  # rotation or revocation
        if isinstance(self._sink, ReceiptLog):
            self._sink.prepare(self.signer)

    def create_salt(self, receipt_id: str) -> bytes:
        return document.derive_salt(self.mac, receipt_id)

    def write_intent(self, db: Connection, draft: ReceiptDraft) -> None:
        """A sink takes only finished receipts."""

    def write_intent_if_no_approval(self, draft: ReceiptDraft, subject: ToolAtTime) -> bool:
        return not self._encrypted_store.exists() or self._store.has_no_open_approval(subject)

    def _write(self, draft: ReceiptDraft) -> Document:
        if draft.on_commit is not None:
            self._store.database.transaction(draft.on_commit)
            draft.on_commit = None
        if isinstance(self._sink, ReceiptLog):
            return self._sink.sign_and_append(draft.unsigned, self.signer)
        receipt = document.sign_receipt(draft.unsigned, self.signer)
        self._sink(receipt)
        return receipt
