"""Every exception that Mizan raises."""

from typing import Any

from mizan.core.decision import Decision


class MizanError(Exception):
    """The base class of Mizan's exceptions.

    Attributes:
        exit_status: The status that a command exits with when it fails with this error.
    """

    exit_status = 1


class PolicyError(MizanError, ValueError):
    """The policy is invalid, and was not loaded."""


class ConstraintError(MizanError, ValueError):
    """An `x-mtg` block, or the tool definition that contains it, is invalid.

    Args:
        problem: What is invalid.
        where: The keys and indexes that lead to the invalid value, stored as `location`.
    """

    def __init__(self, problem: str, where: tuple[str | int, ...] = ()) -> None:
        super().__init__(problem, where)
        self.problem, self.location = problem, where

    def with_parent(self, *outer: str | int) -> "ConstraintError":
        """Return a copy of this error with the keys in `outer` prepended to its `location`."""
        return ConstraintError(self.problem, (*outer, *self.location))

    def __str__(self) -> str:
        return ": ".join(filter(None, (".".join(map(str, self.location)), self.problem)))


class TranscriptError(MizanError, ValueError):
    """The input is not a valid conversation or list of claims."""


class StoreError(MizanError):
    """The store or a log could not be read or written."""


class Unavailable(StoreError):
    """The store is unreachable, full or locked, so every operation on it fails."""


class LogTruncated(StoreError):
    """The log is missing receipts that it once had, so appending to it is refused."""


class BadKey(MizanError, ValueError):
    """A key is missing, corrupt, or different from the one that the store was created with."""

    exit_status = 4


class Refused(MizanError):
    """The base class of refusals of a call, result, request or answer.

    Args:
        message: The explanation, written for the model.
        decision: The decision that caused the refusal.
        receipt: The refusal's receipt, or None if none was written.
    """

    def __init__(
        self, message: str, decision: Decision, receipt: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.decision = decision
        self.receipt = receipt

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.decision), self.__dict__


class Blocked(Refused):
    """The call was blocked, and the tool did not run."""


class Held(Refused):
    """The call needs a person's approval, and the tool did not run."""

    @property
    def approval_id(self) -> str | None:
        """The id to pass to `guard.approvals.approve` or `guard.approvals.reject`."""
        return self.decision.approval_id


class Withheld(Refused):
    """The tool ran, and a result check withheld its result."""


class Contradicted(Refused):
    """A request has two mutually exclusive instructions. The message is written for the user."""


class FalseClaim(Refused):
    """The policy refused an answer with a claim that the run's receipts do not support."""


class ApprovalError(MizanError):
    """The approval is missing or can no longer be decided, or the approver's name is invalid."""


class NoSuchApproval(ApprovalError, LookupError):
    """No approval has this id, or the approval was erased."""


class VerificationError(MizanError):
    """The base class of failures to verify a receipt, log, checkpoint or disclosure."""


class Malformed(VerificationError, ValueError):
    """The input is not a well-formed receipt, log line or JSON document."""


class BrokenChain(VerificationError):
    """A log's hash links, signed positions or anchor are inconsistent."""


class BadSignature(VerificationError):
    """The signature is not valid for this content under any trusted key."""

    exit_status = 2


class Revoked(BadSignature):
    """The signing key had already been revoked when it signed."""


class Unsigned(VerificationError):
    """The evidence has no signature."""

    exit_status = 3


class NoKey(VerificationError):
    """The verifier has no key of the type that the evidence requires."""

    exit_status = 4


class ClaimMismatch(VerificationError):
    """The receipt is authentic, and records that the claim differs from what ran."""

    exit_status = 5
