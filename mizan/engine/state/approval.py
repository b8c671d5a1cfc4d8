"""`Approval`: one request for a person's decision, and its stored form."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import orjson

from mizan.core.values import escape_surrogates
from mizan.policy.result import HoldReason
from mizan.receipt.decoding import decode
from mizan.receipt.document import derive_pseudonym, format_timestamp
from mizan.store.approvals import ApprovalRow

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey

Status = Literal["pending", "approved", "rejected", "spent", "expired", "withdrawn"]


class Vote(NamedTuple):
    by: str
    at: str
    approved: bool
    comment: str


@dataclass(frozen=True)
class ApprovalRequest:
    """The immutable part of an approval. It is encrypted with the arguments and the votes."""

    tool: str
    rule_id: str | None
    reason: str
    run_id: str
    user: str | None
    agent: str | None
    created_at: str
    required_approver_count: int
    """How many different people must approve."""
    ttl_us: int
    hold_reasons: list[str]
    facts: list[str]
    """Granted to the run when the call is admitted."""


_REQUEST_FIELDS = tuple(ApprovalRequest.__dataclass_fields__)
# Fields whose key in the store and in JSON differs from their name.
_STORED_KEYS = {
    "required_approver_count": "needed",
    "ttl_us": "lasts_us",
    "hold_reasons": "grounds",
}


@dataclass(frozen=True)
class Approval(ApprovalRequest):
    """A snapshot of a held call's request for approval, from `guard.approvals`.

    Attributes:
        id: The id to pass to `approve` or `reject`.
        tool: The tool's name.
        rule_id: The rule that held the call, or None.
        reason: Why the call was held.
        run_id: The call's run.
        user: The call's user, or None.
        agent: The calling agent's id, or None.
        created_at: When the approval was opened, as a UTC timestamp.
        required_approver_count: How many different people must approve.
        facts: The facts that are granted to the run when the call is admitted.
        votes: The decisions so far, oldest first.
        receipt_id: The receipt of the call that spent the approval, or None.
    """

    id: str
    votes: tuple[Vote, ...]
    receipt_id: str | None
    expires_us: int = field(repr=False)
    expired: bool = field(repr=False)
    key: bytes = field(repr=False)
    encoded_args: bytes = field(repr=False)

    @classmethod
    def create(cls, request: ApprovalRequest, key: bytes, encoded_args: bytes, now_us: int) -> Self:
        """Return a pending approval of `request`, for the call with the lookup key `key`."""
        return cls(
            **asdict(request),
            id=f"apr_{now_us // 1000:011x}{os.urandom(6).hex()}",
            votes=(),
            receipt_id=None,
            expires_us=now_us + request.ttl_us,
            expired=False,
            key=key,
            encoded_args=encoded_args,
        )

    @cached_property
    def args(self) -> Any:
        """The held call's arguments, by name."""
        return decode(self.encoded_args)

    @property
    def expires_at(self) -> str:
        """When the approval or rejection expires, as a UTC timestamp."""
        return format_timestamp(self.expires_us)

    @property
    def verdict(self) -> Literal["pending", "approved", "rejected"]:
        """The result of the authenticated votes. The store's status column is never trusted."""
        if not all(vote.approved for vote in self.votes):
            return "rejected"
        return "approved" if len(self.votes) >= self.required_approver_count else "pending"

    @property
    def status(self) -> Status:
        """The `verdict`, or `spent`, `withdrawn` or `expired` once it can no longer be used."""
        if self.receipt_id is not None:
            # `withdrawn` means that the call ran because no rule held it any longer.
            return (
                "spent"
                if sum(vote.approved for vote in self.votes) >= self.required_approver_count
                else "withdrawn"
            )
        return "expired" if self.expired and self.verdict != "rejected" else self.verdict

    def covers(self, hold_reasons: tuple[HoldReason, ...], run_id: str, now_us: int) -> bool:
        """Return whether this approval satisfies all `hold_reasons` in `run_id` at `now_us`."""
        if self.facts and run_id != self.run_id:  # the facts were granted to that run only
            return False
        age_seconds = 0 if self.receipt_id else (now_us - self.expires_us + self.ttl_us) / 1e6
        return all(
            hold_reason.name in self.hold_reasons
            and hold_reason.approvers <= self.required_approver_count
            and age_seconds < hold_reason.expires
            for hold_reason in hold_reasons
        )

    def add_vote(self, vote: Vote, now_us: int) -> Self:
        """Return a copy with `vote` added. A rejection restarts the expiry at `now_us`."""
        expires_us = self.expires_us if vote.approved else now_us + self.ttl_us
        return replace(self, votes=(*self.votes, vote), expires_us=expires_us)

    def build_receipt_summary(self) -> dict[str, Any]:
        """Return who decided and when. Comments are omitted, as they may hold private data."""
        decisions = [
            {"by": vote.by, "at": vote.at, "approved": vote.approved} for vote in self.votes
        ]
        return {
            "id": self.id,
            "status": self.verdict,
            "needed": self.required_approver_count,
            "decisions": decisions,
        }

    def to_dict(self, *, with_payload: bool) -> dict[str, Any]:
        """Return the fields for orjson. `with_payload` adds the user, arguments and comments."""
        names = "id status tool reason rule_id facts run_id agent created_at expires_at"
        data = self._get_stored_fields([*names.split(), "required_approver_count", "receipt_id"])
        if not with_payload:
            return data | {"votes": self.build_receipt_summary()["decisions"]}
        votes = [vote._asdict() for vote in self.votes]
        return data | {
            "user": self.user,
            "args": orjson.Fragment(self.encoded_args),
            "votes": votes,
        }

    def _get_stored_fields(self, names: Iterable[str]) -> dict[str, Any]:
        return {_STORED_KEYS.get(name, name): getattr(self, name) for name in names}

    def to_row(self, key: "DataKey") -> ApprovalRow:
        """Return the row to store, encrypted with `key`."""
        request = self._get_stored_fields(_REQUEST_FIELDS)
        user = None if self.user is None else derive_pseudonym(key.mac, self.user)
        request["user"] = self.user and escape_surrogates(self.user)
        header = orjson.dumps([request, [list(vote) for vote in self.votes]])
        ciphertext = key.encrypt(
            header + b"\n" + self.encoded_args, _build_label(self.id, self.key)
        )
        columns = self.id, self.key, self.tool, self.run_id, user
        return ApprovalRow(*columns, self.verdict, self.expires_us, self.receipt_id, ciphertext)

    @classmethod
    def from_row(cls, row: ApprovalRow, key: "DataKey", now_us: int) -> Self:
        """Decrypt `row` with `key`. `now_us` determines whether it has expired."""
        header, _, encoded_args = key.decrypt(row.sealed, _build_label(row.id, row.key)).partition(
            b"\n"
        )
        request, votes = orjson.loads(header)
        return cls(
            **{name: request[_STORED_KEYS.get(name, name)] for name in _REQUEST_FIELDS},
            id=row.id,
            votes=tuple(map(Vote._make, votes)),
            receipt_id=row.receipt_id,
            expires_us=row.expires_us,
            expired=row.expires_us <= now_us,
            key=row.key,
            encoded_args=encoded_args,
        )


def _build_label(approval_id: str, key: bytes) -> str:
    return f"approval {approval_id} of call {key.hex()}"
