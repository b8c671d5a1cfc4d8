"""`guard.approvals`: lists held calls, and records people's decisions on them."""

import logging
import unicodedata
from collections.abc import Callable

from mizan.core.errors import ApprovalError, NoSuchApproval
from mizan.core.values import escape_surrogates
from mizan.engine.state.approval import Approval, Vote
from mizan.receipt.document import format_timestamp, truncate_name
from mizan.store import approvals as rows
from mizan.store.database import Connection
from mizan.store.encrypted_store import EncryptedStore

logger = logging.getLogger("mizan")

Clock = Callable[[], float]


class Approvals:
    """The approvals in a guard's store. Any method raises StoreError if the store fails."""

    def __init__(
        self,
        encrypted_store: EncryptedStore,
        clock: Clock,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self._encrypted_store = encrypted_store
        self._clock = clock
        self._on_change = on_change

    def pending(self) -> list[Approval]:
        """Return the approvals that await a decision, oldest first."""
        return self._load_approvals(lambda db: rows.list_pending_rows(db, self._get_time_us()))

    def recent(self, count: int = 50) -> list[Approval]:
        """Return the newest `count` approvals of any status, oldest first."""
        return self._load_approvals(lambda db: rows.list_latest_approvals(db, count))

    def list_page(
        self, count: int, after: str | None = None, *, pending: bool = True
    ) -> list[Approval]:
        """Return one page of approvals.

        Args:
            count: The maximum page size.
            after: The id of the last approval on the previous page.
            pending: If true, list pending approvals, oldest first. Otherwise list all, newest
                first.
        """
        return self._load_approvals(
            lambda db: rows.list_approval_page(
                db, self._get_time_us() if pending else None, after, count
            )
        )

    def get(self, approval_id: str) -> Approval:
        """Return the approval with the id `approval_id`.

        Raises:
            NoSuchApproval: No approval has this id.
        """
        normalized_id = escape_surrogates(str(approval_id)).strip()
        matches = self._load_approvals(
            lambda db: list(filter(None, [rows.find_approval_row(db, normalized_id)]))
        )
        if not matches:
            raise NoSuchApproval(f"there is no approval {normalized_id}")
        return matches[0]

    def is_pending(self, approval_id: str) -> bool:
        """Return whether `approval_id` awaits a decision. Cheap to poll: it decrypts nothing."""
        state = self._encrypted_store.store.database.read(
            lambda db: rows.get_approval_state(db, approval_id)
        )
        return (
            state is not None and state[::2] == ("pending", None) and state[1] > self._get_time_us()
        )

    def approve(self, approval_id: str, *, by: str, comment: str = "") -> Approval:
        """Vote to approve a held call. It is admitted once, when enough different people have.

        Args:
            approval_id: The approval's id.
            by: The approver's name, which is signed into the call's receipt.
            comment: A comment, which is stored encrypted and appears in no receipt.

        Returns:
            The updated approval. It is still `pending` if it needs more approvers.

        Raises:
            NoSuchApproval: No approval has this id.
            ApprovalError: `by` is empty, or the approval is rejected, spent, withdrawn or expired.
        """
        approval = self._cast_vote(approval_id, Vote(_validate_approver(by), "", True, comment))
        if approval.status not in ("pending", "approved"):
            raise ApprovalError(f"approval {approval.id} is already {approval.status}")
        return approval

    def reject(self, approval_id: str, *, by: str, reason: str = "") -> Approval:
        """Reject a held call. One rejection overrides any approvals.

        Args:
            approval_id: The approval's id.
            by: The approver's name, which is signed into the call's receipt.
            reason: An explanation, which the model receives.

        Returns:
            The updated approval.

        Raises:
            NoSuchApproval: No approval has this id.
            ApprovalError: `by` is empty, or the call has already run.
        """
        approval = self._cast_vote(approval_id, Vote(_validate_approver(by), "", False, reason))
        if approval.status != "rejected":
            raise ApprovalError(f"approval {approval.id} is already {approval.status}")
        return approval

    def record_vote(
        self, approval_id: str, *, approved: bool, by: str | None = None, comment: str = ""
    ) -> None:
        """Record a decision from a framework's own API. A late or repeated one is not an error.

        Args:
            approval_id: The approval's id.
            approved: Whether the call was approved.
            by: The approver's name. An unnamed approval is ignored if several are required.
            comment: A comment, or the reason for a rejection.

        Raises:
            NoSuchApproval: No approval has this id.
            ApprovalError: `by` is blank.
        """
        # An unnamed approval probably relays the vote of someone who is already counted.
        if by is None and approved and self.get(approval_id).required_approver_count > 1:
            logger.warning("Approval %s needs named approvers: use guard.approvals", approval_id)
            return
        self._cast_vote(
            approval_id, Vote(_validate_approver(by or "application"), "", approved, comment)
        )

    def _cast_vote(self, approval_id: str, vote: Vote) -> Approval:
        approval_id, key = self.get(approval_id).id, self._encrypted_store.open()
        comment = escape_surrogates(str(vote.comment or ""))

        def save_vote(db: Connection) -> Approval:
            now_us, row = self._get_time_us(), rows.find_approval_row(db, approval_id)
            if row is None:
                raise NoSuchApproval(f"there is no approval {approval_id}")
            approval = Approval.from_row(row, key, now_us)
            if vote.approved:
                has_voted = any(
                    _normalize_approver(other.by) == _normalize_approver(vote.by)
                    for other in approval.votes
                )
                is_counted = approval.status == "pending" and not has_voted
            else:
                # Store a rejection even if an identical call has spent the approval, since the call
                # that was paused for it may still be waiting.
                is_counted = approval.verdict != "rejected"
            if is_counted:
                approval = approval.add_vote(
                    vote._replace(at=format_timestamp(now_us), comment=comment), now_us
                )
                rows.save_approval(db, approval.to_row(key))
            return approval

        updated = self._encrypted_store.store.database.transaction(save_vote)
        self._on_change()
        return updated

    def _get_time_us(self) -> int:
        return int(self._clock() * 1e6)

    def _load_approvals(
        self, query_rows: Callable[[Connection], list[rows.ApprovalRow]]
    ) -> list[Approval]:
        if not self._encrypted_store.exists():
            return []
        key, now_us = self._encrypted_store.open(), self._get_time_us()
        return [
            Approval.from_row(row, key, now_us)
            for row in self._encrypted_store.store.database.read(query_rows)
        ]


def _validate_approver(name: object) -> str:
    if not isinstance(name, str) or not _normalize_approver(name):
        raise ApprovalError(f"`by` must be a non-empty approver name, got {name!r}")
    return truncate_name(name.strip()) or ""


def _normalize_approver(name: str) -> str:
    """One person must not count twice by changing case, spacing or invisible marks."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("\u0640", "")
    return "".join(char for char in folded if unicodedata.category(char)[0] not in "CMZ")
