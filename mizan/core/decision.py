"""The decision on one call, and the messages that report it to the model."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from mizan.core.catalog import decisions as messages

Action = Literal["allow", "hold", "block"]

STRICTNESS: dict[Action, int] = {"allow": 0, "hold": 1, "block": 2}


class Decision(NamedTuple):
    """The action to take on a call, and the reason. It is truthy only if the call is allowed."""

    action: Action
    rule_id: str | None
    """The rule that decided, or None if no rule did."""
    reason: str
    """Signed into the receipt, so it never contains a value from the call."""
    detail: str = ""
    """Unsigned text for the model or, after a fault, for the developer. It may quote the call."""
    would: Action | None = None
    """In shadow mode, the action that enforcement would have taken."""
    approval_id: str | None = None
    """The approval that a held call waits for, or that admitted or rejected the call."""
    stages: tuple[dict[str, Any], ...] = ()
    """Receipt stages from a check. Like `reason`, they contain no values."""
    is_fault: bool = False
    """The cause is in the application or in Mizan, so the model cannot correct the call."""

    @property
    def allowed(self) -> bool:
        """Whether `action` is `allow`."""
        return self.action == "allow"

    def __bool__(self) -> bool:
        # A non-empty tuple is truthy, which would make `if guard.check(...)` admit everything.
        return self.allowed

    @property
    def full_reason(self) -> str:
        """The reason and detail, for people. It includes a fault's detail."""
        return f"{self.reason} {self.detail}".strip()

    @property
    def model_reason(self) -> str:
        """The reason and detail. A fault's detail is left out, since it can name server paths."""
        return self.reason if self.is_fault else self.full_reason

    def explain(self, tool: str) -> str:
        """Build the message that the model receives instead of a refused call's result.

        Args:
            tool: The name of the tool that was called.

        Returns:
            The action, `model_reason`, and what the model should do next.
        """
        reason = self.model_reason
        if self.action == "hold":
            suffix = f", {self.approval_id}" if self.approval_id else ""
            return (
                f"Mizan held this call to `{tool}`, and it did not run. {reason} "
                f"Tell the user that it needs a person's approval{suffix}. "
                "Once approved, make the same call again."
            )
        advice = (
            "The call itself is not at fault: tell the user that it could not be done for now."
            if self.is_fault
            else "Do not repeat it unchanged: correct it, or tell the user that it was not done."
        )
        return f"Mizan blocked this call to `{tool}`, and it did not run. {reason} {advice}"


NOT_GATED = Decision("allow", None, messages.NOT_GATED)


def run_check(check: Callable[..., object], *arguments: object) -> Decision | None:
    result = check(*arguments)
    if result is None or (isinstance(result, Decision) and result.action in STRICTNESS):
        return result
    actual = repr(result.action) if isinstance(result, Decision) else type(result).__name__
    raise TypeError(f"a check must return None or a Decision to allow, hold or block, not {actual}")


def build_error_decision(operation: str, error: BaseException) -> Decision:
    """Build the refusal for an internal `error`, whose text may contain values and is not signed.

    `operation` is a verb phrase from `mizan.core.catalog.decisions`.
    """
    detail = f"{type(error).__name__}: {error}"
    reason = messages.OPERATION_FAILED.format(operation=operation)
    return Decision("block", None, reason, detail, is_fault=True)


def build_withheld_message(tool: object, reason: str) -> str:
    return (
        f"The call to `{tool}` ran, and Mizan withheld its result. {reason.strip()} "
        "Do not make the call again: tell the user that it was made."
    )
