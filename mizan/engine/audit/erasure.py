"""Erases payloads, and signs a receipt that lists them."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

from mizan.core.catalog import engine as messages
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.store_recorder import StoreRecorder
from mizan.receipt import document
from mizan.receipt.document import Document, derive_pseudonym, truncate_name
from mizan.receipt.encoding import encode
from mizan.store import erasure
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.filters import Filter


class Selection(NamedTuple):
    """The filters of an erasure, all of which must match. `before` is a UTC timestamp."""

    receipt_id: str | None = None
    user: str | None = None
    run_id: str | None = None
    before: str | None = None

    @classmethod
    def create(
        cls, receipt_id: str | None, user: str | None, run_id: str | None, before: datetime | None
    ) -> Self:
        if not isinstance(before, datetime | None):
            raise TypeError(f"`before` must be a datetime, got {type(before).__name__}")
        timestamp = (
            None if before is None else document.format_timestamp(int(before.timestamp() * 1e6))
        )
        return cls(receipt_id, user, run_id, timestamp)

    def build_filter(self, encrypted_store: EncryptedStore) -> Filter:
        user = None if self.user is None else str(self.user)
        if user is not None:
            # Accept a pseudonym too, since that is what `show` and the CSV export display.
            is_pseudonym = encrypted_store.store.find_newest_positions(
                1, Filter(user_id=truncate_name(user))
            )
            user = (
                user
                if is_pseudonym
                else derive_pseudonym(encrypted_store.load_data_key().mac, user)
            )
        return Filter(
            id=self.receipt_id, user_id=user, run_id=truncate_name(self.run_id), before=self.before
        )

    def iter_pages(self, encrypted_store: EncryptedStore) -> Iterator[list[tuple[int, str, int]]]:
        if all(value is None for value in self):
            raise ValueError("say what to erase: pass at least one of a receipt, user, run or age")
        receipt_filter = self.build_filter(encrypted_store)
        pages = erasure.find_erasable(encrypted_store.store, receipt_filter)
        if receipt_filter.user_id is None:
            return pages
        return chain(pages, erasure.find_unattributed(encrypted_store.store, receipt_filter))


def erase(
    encrypted_store: EncryptedStore, recorder: StoreRecorder, selection: Selection, by: str
) -> list[Document]:
    """Erase each page in the same transaction as its receipt, so no erasure goes unrecorded."""
    recorder.ensure_ready()
    store, erasure_receipts, erased_bytes = encrypted_store.store, [], 0
    for page in selection.iter_pages(encrypted_store):
        positions, receipt_ids, sizes = map(list, zip(*page, strict=True))
        links = (
            link for seq in positions for link in store.iter_links(Filter(seq=seq), end=seq + 1)
        )
        candidates = [
            store.parse_document(link) for link in links if b'"approval":' in link.receipt
        ]
        approval_ids = [
            receipt["approval"]["id"] for receipt in candidates if "approval" in receipt
        ]
        draft = _build_erasure_draft(receipt_ids, selection, by)
        draft.on_commit = partial(
            erasure.erase_payloads,
            seqs=positions,
            approvals=approval_ids,
            remote=store.database.is_remote,
        )
        erasure_receipts.append(recorder.commit(draft))
        erased_bytes += sum(sizes)
    erasure.scrub_database(store, erased_bytes)
    return erasure_receipts


def _build_erasure_draft(receipt_ids: list[str], selection: Selection, by: str) -> ReceiptDraft:
    subject = dict.fromkeys(("agent_id", "model", "run_id", "tool"))
    template = messages.ERASED_ONE if len(receipt_ids) == 1 else messages.ERASED_MANY
    reason = template.format(count=f"{len(receipt_ids):,}")
    unsigned = document.build_unsigned_receipt("erasure", "gated", subject, "allowed", reason)
    filter_names = [name for name, value in selection._asdict().items() if value is not None]
    unsigned["erased"] = {
        "by": truncate_name(by),
        "chosen_by": filter_names,
        "receipts": receipt_ids,
    }
    unsigned |= {"user": None, "hash_scheme": document.RANDOM_SALT}
    draft = ReceiptDraft.start(unsigned, document.generate_salt(), encode(None), redact=True)
    draft.end(encode(None), None)
    return draft
