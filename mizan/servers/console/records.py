"""Paginated store queries for the pages and the API. Payloads are read only on request."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from mizan.core.errors import NoSuchApproval, StoreError, VerificationError
from mizan.engine.audit.disclosure import verify_stored_receipt
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.state.approval import Approval
from mizan.engine.state.approvals import Approvals
from mizan.receipt.document import ACTIONS, Document, derive_pseudonym, truncate_name
from mizan.receipt.verification import check_consistency
from mizan.servers.console.access import HttpProblem
from mizan.store import corruption
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.filters import Filter
from mizan.store.keyring import Keyring
from mizan.store.runs import RunRow
from mizan.store.tokens import Holder

_MAX_SEQ = 2**62
_PSEUDONYM = re.compile("usr_[0-9a-f]{32}")
_INVALID_CURSOR_MESSAGE = "`cursor` must be the `next` of an earlier page."


class Page[T](NamedTuple):
    items: list[T]
    next: str | None


def can_view_payloads(holder: Holder) -> bool:
    return holder.role == "approver"


def _parse_cursor(cursor: str | None) -> int | None:
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 19):
        raise HttpProblem(400, _INVALID_CURSOR_MESSAGE)
    return int(cursor) if cursor else None


def _parse_timestamp(text: str | None) -> str | None:
    try:
        timestamp = datetime.fromisoformat(text.strip().upper()) if text else None
        if timestamp and timestamp.tzinfo:
            timestamp = timestamp.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise HttpProblem(
            400, "A time must be as in RFC 3339, such as 2027-01-31T09:00:00Z."
        ) from None
    return None if timestamp is None else timestamp.isoformat(timespec="microseconds")


class StoreQueries:
    def __init__(
        self, encrypted_store: EncryptedStore, approvals: Approvals, secret: str | None
    ) -> None:
        self.encrypted_store, self.store, self.approvals = (
            encrypted_store,
            encrypted_store.store,
            approvals,
        )
        self._secret = secret

    def build_filter(self, query: Mapping[str, Any], holder: Holder) -> Filter:
        params = {name: truncate_name(value) for name, value in query.items() if value != ""}
        decision, user = params.get("decision"), params.get("user")
        if user is not None and not _PSEUDONYM.fullmatch(user):
            # Otherwise a viewer could test guesses of the user behind a pseudonym.
            if not can_view_payloads(holder):
                raise HttpProblem(403, "A viewer can search by a user's pseudonym only.")
            user = derive_pseudonym(self.encrypted_store.open().mac, query["user"])
        receipt_filter = Filter(
            run_id=params.get("run_id"),
            tool=params.get("tool"),
            agent=params.get("agent"),
            user_id=user,
            action=decision and ACTIONS.get(decision, decision),
            outcome=params.get("outcome"),
            kind=params.get("kind"),
            since=_parse_timestamp(params.get("since")),
            before=_parse_timestamp(params.get("before")),
            is_false=params.get("claims") == "false",
        )
        text = (params.get("q") or "").strip()
        return self._apply_search(receipt_filter, text, holder) if text else receipt_filter

    def _apply_search(self, receipt_filter: Filter, text: str, holder: Holder) -> Filter:
        candidates = [(name, text) for name in ("id", "run_id", "user_id")]
        if can_view_payloads(holder):
            candidates.append(("user_id", derive_pseudonym(self.encrypted_store.open().mac, text)))
        for name, value in candidates:
            exact: dict[str, Any] = {name: value}
            if getattr(receipt_filter, name) is None and self.store.find_newest_positions(
                1, Filter(**exact)
            ):
                return replace(receipt_filter, **exact)
        return replace(receipt_filter, text=text)

    def list_receipts(
        self, receipt_filter: Filter, limit: int, cursor: str | None = None
    ) -> Page[Document]:
        """Return a page of matching receipts, newest first."""
        positions = self.store.find_newest_positions(
            limit + 1, receipt_filter, _parse_cursor(cursor)
        )
        next_cursor = str(positions[limit - 1]) if len(positions) > limit else None
        return Page(self._read_receipts(positions[:limit]), next_cursor)

    def _read_receipts(self, positions: list[int]) -> list[Document]:
        return list(
            map(corruption.read_link_or_placeholder, reversed(self.store.get_links(positions)))
        )

    def list_run_receipts(self, run_id: str, limit: int, cursor: str | None) -> Page[Document]:
        """Return a page of the run's receipts, oldest first."""
        links = self.store.iter_links(
            Filter(run_id=truncate_name(run_id)), start=_parse_cursor(cursor)
        )
        page_links = list(islice(links, limit + 1))
        next_cursor = str(page_links[limit].seq) if len(page_links) > limit else None
        return Page(list(map(corruption.read_link_or_placeholder, page_links[:limit])), next_cursor)

    def get_running_calls(self, run_ids: Collection[str]) -> dict[str, list[ReceiptDraft]]:
        """Return the unfinished calls of each run, oldest first."""
        drafts_by_run: dict[str | None, list[ReceiptDraft]] = {
            truncate_name(run_id): [] for run_id in run_ids
        }
        for receipt_id, sealed in self.store.list_intents():
            with suppress(StoreError):  # the sweep logs a damaged intent
                draft = ReceiptDraft.decrypt(self.encrypted_store.open(), receipt_id, sealed)
                drafts_by_run.get(draft.unsigned["subject"]["run_id"], []).append(draft)
        return {run_id: drafts_by_run[truncate_name(run_id)] for run_id in run_ids}

    def list_runs(self, limit: int, cursor: str | None) -> Page[tuple[RunRow, Document]]:
        """Return a page of runs, each with its last receipt, most recently active first."""
        end = _parse_cursor(cursor)
        rows = self.store.index.list_newest_runs(
            limit + 1, self.store.count_receipts(), _MAX_SEQ if end is None else end
        )
        next_cursor = str(rows[limit - 1].last_seq) if len(rows) > limit else None
        last_receipts = self._read_receipts([row.last_seq for row in rows[:limit]])
        return Page(list(zip(rows, last_receipts, strict=False)), next_cursor)

    def get_receipt(self, receipt_id: str) -> Document:
        for link in self.store.iter_links(Filter(id=truncate_name(receipt_id))):
            if (receipt := corruption.read_link_or_placeholder(link)).get(
                "kind"
            ) == corruption.KIND:
                raise HttpProblem(422, "It is damaged, and failed verification: it is no receipt.")
            return receipt
        raise HttpProblem(404, "There is no such receipt.")

    def find_verification_error(self, receipt: Document) -> str | None:
        try:
            verify_stored_receipt(
                self.store, receipt, Keyring(self.encrypted_store).build_trusted_keys(self._secret)
            )
            check_consistency(receipt)
        except VerificationError as error:
            return str(error)
        return None

    def list_approvals(self, limit: int, cursor: str | None, *, pending: bool) -> Page[Approval]:
        if cursor and not re.fullmatch("apr_[0-9a-f]+", cursor):
            raise HttpProblem(400, _INVALID_CURSOR_MESSAGE)
        approvals = self.approvals.list_page(limit + 1, cursor, pending=pending)
        return Page(approvals[:limit], approvals[limit - 1].id if len(approvals) > limit else None)

    def get_approval(self, approval_id: str) -> Approval:
        try:
            return self.approvals.get(approval_id)
        except NoSuchApproval:
            raise HttpProblem(404, "There is no such approval.") from None

    def decide_approval(
        self, approval_id: str, holder: Holder, comment: str, *, approved: bool
    ) -> Approval:
        """Approve or reject as `holder`. The request cannot choose the name in the receipt."""
        approval_id = self.get_approval(approval_id).id
        if approved:
            return self.approvals.approve(approval_id, by=holder.name, comment=comment)
        return self.approvals.reject(approval_id, by=holder.name, reason=comment)
