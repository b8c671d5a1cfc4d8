"""The result of verifying an agent's answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from mizan.claims.claim import ANSWER_FEEDBACK_PREFIX, Claim, filter_false_claims
from mizan.core.catalog import engine as messages
from mizan.core.decision import Decision
from mizan.core.errors import FalseClaim
from mizan.receipt.document import Document

_MAX_QUOTED_CLAIMS = 8
_QUOTED_CHARS = 200
UNSUPPORTED = Decision("allow", None, messages.ANSWER_UNSUPPORTED)


@dataclass(frozen=True)
class Answer:
    """The result of verifying an agent's answer. It is truthy if `ok`, and iterates over `claims`.

    Attributes:
        text: The text that was verified.
        claims: Every claim in `text`, with its verdict.
        action: What the policy requires: deliver the answer, ask the model again, or block it.
        receipt: The answer's receipt, or None if there was nothing to record.
    """

    text: str
    claims: Sequence[Claim]
    action: Literal["allow", "retry", "block"]
    receipt: Document | None

    @property
    def ok(self) -> bool:
        """Whether the run's receipts support every claim."""
        return not filter_false_claims(self.claims)

    @property
    def problems(self) -> str:
        """The first unsupported claims, each quoted with the reason for its verdict."""
        false_claims = filter_false_claims(self.claims)[:_MAX_QUOTED_CLAIMS]
        return " ".join(f'"{claim.text[:_QUOTED_CHARS]}": {claim.reason}' for claim in false_claims)

    @property
    def feedback(self) -> str:
        """The message to send to the model when `action` is `retry`."""
        return (
            f"{ANSWER_FEEDBACK_PREFIX}, and the user has not seen it. {self.problems} "
            "Answer again, and say only what the tool results show. "
            "Do not repeat a call that already worked."
        )

    def build_error(self) -> FalseClaim:
        """Return the `FalseClaim` to raise when `action` is `block`."""
        message = f"Mizan refused the agent's answer. {self.problems}"
        return FalseClaim(message, UNSUPPORTED._replace(action="block"), self.receipt)

    def __bool__(self) -> bool:
        return self.ok

    def __iter__(self) -> Iterator[Claim]:
        return iter(self.claims)
