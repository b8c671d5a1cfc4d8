"""Builds timeline steps from receipts and from calls that are still running."""

from mizan.engine.recording.draft import ReceiptDraft
from mizan.receipt.document import Document
from mizan.tooling.reports.timelines import Step


def build_receipt_step(receipt: Document) -> Step:
    return Step.from_receipt(receipt["position"]["seq"], receipt)


def build_running_step(draft: ReceiptDraft) -> Step:
    return Step.from_receipt(-1, draft.unsigned)._replace(event="call.started")


def filter_running(drafts: list[ReceiptDraft], receipts: list[Document]) -> list[ReceiptDraft]:
    """Drop the drafts that have a receipt.

    Drafts are read first, so a call may be in both lists.
    """
    ended = {receipt["receipt_id"] for receipt in receipts}
    return [draft for draft in drafts if draft.unsigned["receipt_id"] not in ended]
