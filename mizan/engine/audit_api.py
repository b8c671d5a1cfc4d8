"""The methods of `Guard` that read, prove and erase recorded receipts."""

from collections.abc import Iterator
from datetime import datetime

from mizan.engine.audit.checkpoints import create_checkpoint
from mizan.engine.pipeline.runner import Pipeline
from mizan.receipt.document import Document, truncate_name
from mizan.store.filters import Filter
from mizan.store.keyring import Keyring
from mizan.store.receipts import Store


class AuditMixin:
    pipeline: Pipeline
    _store: Store

    def receipts(self, run_id: str | None = None) -> Iterator[Document]:
        """Yield the store's receipts, oldest first. `run_id` selects those of one run."""
        self.pipeline.recorder.flush_backlog()
        if self._store.exists():
            receipt_filter = Filter(run_id=truncate_name(run_id))
            yield from map(self._store.parse_document, self._store.iter_links(receipt_filter))

    def checkpoint(self) -> str:
        """Return a signed checkpoint of the log, to keep where the store's owner cannot write.

        Raises:
            MizanError: The guard has a sink, or the log is missing or inconsistent.
        """
        return create_checkpoint(self._store, self.pipeline.get_store_recorder("checkpoints"))

    def disclose(self, receipt_id: str) -> str:
        """Return the receipt `receipt_id` with its payload and inclusion proof, as JSON.

        Raises:
            StoreError: The store has no such receipt.
            MizanError: The guard has a sink.
        """
        from mizan.engine.audit.disclosure import disclose

        pipeline, checkpoint = self.pipeline, self.checkpoint()
        receipt, payload = pipeline.state_reader.read_receipt(receipt_id)
        signer = pipeline.get_store_recorder("disclosures").signer
        keys = Keyring(pipeline.encrypted_store).build_trusted_keys(None, signer)
        return disclose(self._store, receipt, payload, checkpoint, keys).decode()

    def erase(
        self,
        receipt_id: str | None = None,
        *,
        user: str | None = None,
        run_id: str | None = None,
        before: datetime | None = None,
        by: str = "application",
    ) -> list[Document]:
        """Erase the payloads of the receipts that match every given filter.

        Args:
            receipt_id: Selects one receipt.
            user: Selects by user id or pseudonym.
            run_id: Selects by run.
            before: Selects receipts that were created before this time.
            by: Who requested the erasure, for its receipts.

        Returns:
            The receipts that record the erasure.

        Raises:
            ValueError: No filter was given.
            StoreError: The store has no receipt `receipt_id`.
            MizanError: The guard has a sink.
        """
        from mizan.engine.audit.erasure import Selection, erase

        pipeline, selection = self.pipeline, Selection.create(receipt_id, user, run_id, before)
        if receipt_id is not None:
            pipeline.state_reader.read_receipt(receipt_id)  # raises if there is no such receipt
        pipeline.inspector.clear_evidence()
        return erase(
            pipeline.encrypted_store, pipeline.get_store_recorder("erasures"), selection, by
        )
