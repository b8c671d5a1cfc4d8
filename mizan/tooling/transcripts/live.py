"""Indexes the receipts that a hook recorded live, so that the importer does not duplicate them."""

from hashlib import sha256
from typing import NamedTuple

from mizan.engine.recording.store_recorder import StoreRecorder
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, get_call_outcome, truncate_name
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.filters import Filter
from mizan.tooling.transcripts.events import AnswerEvent, CallEvent


class LiveReceipt(NamedTuple):
    receipt_id: str
    outcome: str
    """`open` for a call that has not ended, and `ok` for an answer."""

    @property
    def is_final(self) -> bool:
        return self.outcome not in ("open", "held", "unknown")

    def needs_completion(self, ending: str) -> bool:
        """Return whether a transcript's `ending` adds information that this receipt lacks."""
        if ending in ("running", "unknown"):
            return False
        # A `held` outcome already records that the call did not run.
        return self.outcome == "unknown" or (self.outcome == "held" and ending != "refused")


def _hash_answer(answer: object) -> bytes:
    """Hash `answer` without whitespace, because hosts join text blocks differently."""
    return sha256(ascii("".join(str(answer).split())).encode()).digest()


class LiveReceiptIndex:
    def __init__(
        self, encrypted_store: EncryptedStore, recorder: StoreRecorder, run_id: str
    ) -> None:
        self._encrypted_store, self._recorder, self._run_id = encrypted_store, recorder, run_id
        self._receipts: dict[object, LiveReceipt] = {}
        self._next_seq = 0
        self.refresh()

    def refresh(self) -> None:
        store, recorder, run_id = self._encrypted_store.store, self._recorder, self._run_id
        # Read open calls first: a call that ends between the two reads then appears in the second.
        for draft in filter(
            None, map(recorder.load_leased_draft, recorder.list_leased_ids(run_id))
        ):
            self._add_receipt(draft.unsigned, is_open=True)
        start, end = self._next_seq, store.count_receipts()
        links = store.iter_links(Filter(run_id=truncate_name(run_id)), start=start, end=end)
        for receipt in map(store.parse_document, links):
            if receipt.get("observation") != "imported":
                self._add_receipt(receipt)
        self._next_seq = end

    def _add_receipt(self, receipt: Document, *, is_open: bool = False) -> None:
        receipt_id = receipt["receipt_id"]
        if receipt["kind"] == "call":
            current = LiveReceipt(receipt_id, "open" if is_open else get_call_outcome(receipt))
            earlier = self._receipts.get(receipt.get("call_id"))
            if earlier is None or current.is_final or not earlier.is_final:
                self._receipts[receipt.get("call_id")] = current
        elif receipt["kind"] == "answer" and (
            payload := self._encrypted_store.read_payload(receipt)
        ):
            self._receipts[_hash_answer(decode(payload.input or b"null"))] = LiveReceipt(
                receipt_id, "ok"
            )

    def __bool__(self) -> bool:
        return bool(self._receipts)

    def find_receipt(self, event: CallEvent | AnswerEvent) -> LiveReceipt | None:
        return self._receipts.get(
            truncate_name(event.call_id)
            if isinstance(event, CallEvent)
            else _hash_answer(event.text)
        )
