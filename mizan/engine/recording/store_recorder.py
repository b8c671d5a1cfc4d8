"""Records receipts in the store."""

import logging
from collections.abc import Callable
from functools import partial

from mizan.chain.checkpoint_files import read_latest_head
from mizan.core.errors import BrokenChain, LogTruncated, Malformed, MizanError
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.recorder import Recorder
from mizan.engine.state.lookup_keys import derive_lookup_key
from mizan.receipt import document
from mizan.receipt.document import Document, get_call_outcome
from mizan.signing import HMAC, Signer, wrap_custom_signer
from mizan.store.appending import KeysChanged, PendingReceipt
from mizan.store.approvals import ToolAtTime
from mizan.store.database import Connection
from mizan.store.keyring import Keyring
from mizan.store.receipts import Intent
from mizan.store.secret import check_store_secret, register_secret
from mizan.store.truncation import Head

logger = logging.getLogger("mizan")


class StoreRecorder(Recorder):
    """Appends receipts and encrypted payloads to the store, after a write-ahead intent."""

    hash_scheme = document.RANDOM_SALT

    def _open(self) -> None:
        self._key = self._encrypted_store.open()
        self.mac = self._key.mac
        self._store.track_head()
        self._check_latest_checkpoint()
        self._load_keys()
        is_hmac = self.signer.algorithm == HMAC
        self._must_register_secret = is_hmac and not check_store_secret(self._store, self.signer)
        self.finalize_orphaned_calls()
        self._store.owners.schedule_maintenance(self._run_maintenance)

    def _check_latest_checkpoint(self) -> None:
        store, directory = self._store, self._encrypted_store.checkpoint_directory
        try:
            head = directory and read_latest_head(directory, store.read_meta()["log_id"])
        except Malformed as error:
            logger.error("The log cannot be compared with its latest checkpoint: %s", error)
            return
        if not head:
            return
        try:
            store.check_extends(head)
        except BrokenChain as error:
            if head.size > store.count_receipts():
                store.database.save_lost_head(Head(head.size, ""))
            raise LogTruncated(
                f"{store.name}: {error}. Restore the store from a backup, or accept the loss: move "
                f"the checkpoints out of {directory}, and run `mizan store reindex "
                "--accept-truncation`"
            ) from None

    def _register_secret(self) -> None:
        """Not in `_open`, so that a guard which signs nothing does not choose the log's secret."""
        if self._must_register_secret:
            self._store.database.transaction(partial(register_secret, self._store, self.signer))
            self._must_register_secret = False

    def ensure_ready(self) -> None:
        super().ensure_ready()
        self._store.owners.get_owner_name()  # it cannot be created inside a transaction

    def _load_keys(self) -> None:
        # Read the version first, so that a concurrent key change is detected later.
        version = self._store.read_meta().get("keys", "")
        self._key.reload()
        signer = wrap_custom_signer(self._custom_signer or self._home.load_signer())
        Keyring(self._encrypted_store).register_signer(signer, is_given=self._has_external_signer)
        self.signer, self._signer_and_key_version = signer, (signer, version)

    def get_current_signer(self) -> Signer:
        if self._store.read_meta().get("keys", "") != self._signer_and_key_version[1]:
            self._load_keys()
        return self.signer

    def revert_intent(self, draft: ReceiptDraft, undo: Callable[[Connection], None] | None) -> None:
        draft.end(b'"The store failed as the call began, and the tool did not run."', None)
        draft.is_in_doubt, draft.on_commit, draft.receipt_lists = True, undo, ()
        self.postpone(draft)

    def _run_maintenance(self) -> None:
        self.flush_backlog()
        self.finalize_orphaned_calls()

    def finalize_orphaned_calls(self) -> None:
        for receipt_id, ciphertext in self._store.iter_orphaned_intents():
            try:
                draft = ReceiptDraft.decrypt(self._key, receipt_id, ciphertext)
            except MizanError as error:
                logger.error("An unfinished call cannot be sealed: %s", error)
                continue
            draft.end(b"null", "unknown")
            self.commit(draft)
            logger.warning("Call %s never finished, and is sealed as unknown", receipt_id)

    def create_salt(self, receipt_id: str) -> bytes:
        return document.generate_salt()

    def write_intent(self, db: Connection, draft: ReceiptDraft) -> None:
        if self._must_register_secret:
            register_secret(self._store, self.signer, db)
        self._store.write_intent(db, self._build_intent(draft))

    def write_intent_if_no_approval(self, draft: ReceiptDraft, subject: ToolAtTime) -> bool:
        self._register_secret()
        return self._store.write_intent_if_no_approval(self._build_intent(draft), subject)

    def _build_intent(self, draft: ReceiptDraft) -> Intent:
        receipt_id, ciphertext = draft.unsigned["receipt_id"], draft.encrypt(self._key)
        if draft.lease is None:
            return Intent(receipt_id, ciphertext, None)
        tag = self._build_lease_tag(draft.unsigned["subject"]["run_id"], draft.unsigned["call_id"])
        return Intent(receipt_id, ciphertext, draft.lease, tag)

    def _build_lease_tag(self, *names: str | None) -> str:
        return "".join(derive_lookup_key(self.mac, ("lease", name), 12).hex() for name in names)

    def list_leased_ids(self, *names: str) -> list[str]:
        self.open()
        return self._store.list_leased_ids(
            self._build_lease_tag(*map(document.truncate_name, names))
        )

    def load_leased_draft(self, receipt_id: str) -> ReceiptDraft | None:
        ciphertext = self._store.read_leased_intent(receipt_id)
        return (
            None if ciphertext is None else ReceiptDraft.decrypt(self._key, receipt_id, ciphertext)
        )

    def _write(self, draft: ReceiptDraft) -> Document:
        self._register_secret()
        payload = draft.build_payload().encrypt(self._key, draft.unsigned["receipt_id"])
        try:
            receipt = self._store.append(
                PendingReceipt(
                    draft.unsigned,
                    *self._signer_and_key_version,
                    payload,
                    draft.on_commit,
                    draft.is_in_doubt,
                )
            )
        except KeysChanged:
            self._load_keys()
            return self._write(draft)
        was_finalized_elsewhere = (
            get_call_outcome(receipt) == "unknown" != get_call_outcome(draft.unsigned)
        )
        if not was_finalized_elsewhere:
            return receipt
        draft.is_in_doubt = False
        # This host was disconnected for so long that another finalized the call as unknown.
        draft.unsigned |= {
            "receipt_id": document.generate_receipt_id(),
            "completes": receipt["receipt_id"],
        }
        return self._write(draft)
