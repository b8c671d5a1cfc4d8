"""A claim in a reply, and its verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from mizan.receipt.claim_records import VERDICTS

Verdict = Literal["verified", "unverified", "tampered"]
Kind = Literal["action", "identifier", "amount", "date", "address", "quote", "result"]

ACTION_TYPE_KEY = "deed"
ANSWER_FEEDBACK_PREFIX = "Mizan sent your answer back"
"""Prefix of the feedback message. That message quotes false claims, so it is never evidence."""


@dataclass(frozen=True, slots=True)
class Claim:
    """One verifiable assertion in a reply.

    Attributes:
        kind: What is asserted, such as an `action` or an `amount`.
        text: The part of the reply that makes the claim.
        start: The offset of `text` in the reply.
        end: The offset just past `text`.
        verdict: `verified`, `unverified` (no evidence) or `tampered` (contradicted).
        reason: The explanation of `verdict`. It quotes nothing from the reply, so it can be signed.
        receipts: The ids of the supporting or contradicting receipts. For a transcript, the ids of
            the tool calls.
        tool: The tool of the last of those calls.
        message_index: The index of the reply in a transcript.
        action_type: The type of an action, such as `cancel`.
    """

    kind: Kind
    text: str
    start: int
    end: int
    verdict: Verdict
    reason: str
    receipts: tuple[str, ...] = ()
    tool: str | None = None
    message_index: int | None = None
    action_type: str | None = None

    def signed(self) -> dict[str, Any]:
        """Return the fields that a receipt signs. They exclude the reply's text."""
        fields = {name: getattr(self, name) for name in ("kind", "verdict", "reason", "tool")}
        return fields | {ACTION_TYPE_KEY: self.action_type, "receipts": list(self.receipts)}

    def to_dict(self) -> dict[str, Any]:
        """Return every field, under the keys that receipts and JSON output use."""
        fields = asdict(self)
        fields[ACTION_TYPE_KEY] = fields.pop("action_type")
        return fields


def count_claim_verdicts(claims: Sequence[Claim]) -> dict[str, int]:
    """Count `claims` by verdict.

    A claim that only repeats the user earns no trust and is skipped.
    """
    scored_claims = [claim for claim in claims if claim.receipts or claim.verdict != "verified"]
    return {
        verdict: sum(claim.verdict == verdict for claim in scored_claims) for verdict in VERDICTS
    }


def filter_false_claims(claims: Iterable[Claim]) -> list[Claim]:
    """Return the `claims` whose verdict is not `verified`."""
    return [claim for claim in claims if claim.verdict != "verified"]
