"""A tool call, as an adapter describes it to the guard."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from mizan.core.decision import Decision
from mizan.receipt.document import Document, Observation

type ReplayMode = Literal["none", "returned", "started"]


class Slot(NamedTuple):
    """Identifies a call in a batch that the framework can pause and resume.

    `batch` and `name` are the same each time that one saved state is resumed, and at no other time.
    """

    batch: str
    name: str
    """Distinguishes the call from the others in its batch, and from an edited version of itself."""
    replay_mode: ReplayMode = "none"
    """Which earlier calls are not run again, if Mizan did not pause the batch itself."""


class Conversation(NamedTuple):
    """The part of a conversation that argument constraints read."""

    user_messages: Sequence[str] = ()
    """Oldest first."""
    turn: object = None
    """Equal for the calls of one model response, and for no others. None if it is unknown."""


class AnswerContext(NamedTuple):
    """What an answer may rely on besides the receipts of its run, and how it was produced."""

    user_messages: Sequence[str] = ()
    """Oldest first."""
    context: Sequence[str] = ()
    """The system prompt, and the tool results in the conversation."""
    tokens: tuple[int, int] | None = None
    """The input and output token counts for this answer."""
    can_retry: bool = True
    """Whether the framework can send the answer back to the model."""
    always_record: bool = False
    """Whether to write a receipt even if the answer has no claims."""


class ClaimStats(NamedTuple):
    """The counts of an agent's claims so far. The field names are stored."""

    verified_claims: int = 0
    false_claims: int = 0
    verified_streak: int = 0
    """The number verified since the agent's last answer with a false claim."""

    def build_variables(self) -> dict[str, float]:
        total = self.verified_claims + self.false_claims
        return self._asdict() | {"trust": self.verified_claims / total if total else 0.0}


class Identity(NamedTuple):
    """The run and user of a call, after enclosing scopes have been applied."""

    run_id: str
    user: str | None
    facts: frozenset[str]
    receipt_lists: tuple[list[Document], ...]
    has_run: bool = True
    """If false, `run_id` only labels the receipt, and may be shared by unrelated callers."""
    context: Mapping[str, Any] | None = None


@dataclass(slots=True)
class Call:
    """One call of a tool. Only `tool` and `args` are required."""

    tool: str
    args: Mapping[str, Any]
    """By name, as the tool will get them, without injected context."""
    call_id: str | None = None
    """The framework's id for the call. It can repeat, so it is not a unique key."""
    agent: str | None = None
    model: str | None = None
    run_id: str | None = None
    """An enclosing `guard.run` overrides this and `user`. Checks get the resolved values."""
    user: str | None = None
    aliases: tuple[str, ...] = ()
    """Other names for the tool. A rule that names any of them applies."""
    function: object = None
    """The callable that runs. If it has `@receipt_tool`, the decorator does not decide again."""
    problem: Decision | None = None
    """A refusal that the adapter found, such as for arguments that the tool would reject."""
    receipts: list[Document] | None = None
    """A list that gets this call's receipt, and those of guarded calls made inside it."""
    redact: bool = True
    """If false, the receipt has a summary of the arguments and the result."""
    slot: Slot | None = None
    siblings: Collection[str] = ()
    """The tool names of the other calls in its batch. Only a policy with facts reads them."""
    has_untracked_history: bool = False
    """Whether the conversation has earlier turns, but no id under which its facts are stored."""
    schemas: tuple[object, ...] = ()
    """JSON Schemas, or classes with fields, that may declare `x-mtg` constraints."""
    description: str | None = None
    """The tool's description, which helps to match claims with the call."""
    is_reported: bool = False
    """Whether the agent runs the tool and reports the outcome, which then grants no fact."""
    observation: Observation = "gated"
    """Recorded if the call is allowed. A "seen" call has run: it is charged and never refused."""
    is_decorated: bool = False
    """Whether a decorator made it, so that only its arguments can match a client's attempt."""
    lease: float | None = None
    """The seconds within which the outcome must be reported, perhaps by another process."""
    claim_stats: ClaimStats | None = None
    """The guard sets it if a rule reads it."""
    conversation: Callable[[], Conversation] | None = None
    """Called only when a constraint refuses the call."""
    context: Mapping[str, Any] | None = None
    """The application's data for conditions. An enclosing `guard.run` overrides its keys."""
    now: datetime | None = None
    """The time for conditions. The guard sets it from its clock if a rule reads it."""

    def build_variables(self, user: str | None, facts: frozenset[str]) -> dict[str, object]:
        """Return the variables that a rule's expressions can read, apart from `args`."""
        variables: dict[str, object] = {
            "tool": self.tool,
            "agent": self.agent,
            "user": user,
            "facts": facts,
            "context": self.context or {},
            "now": self.now,
        }
        if self.claim_stats is not None:
            variables |= self.claim_stats.build_variables()
        return variables


@dataclass(slots=True, kw_only=True)
class Caller:
    """The source of a call, a request or an answer. The fields are the same as those of `Call`."""

    agent: str | None = None
    model: str | None = None
    run_id: str | None = None
    user: str | None = None
    receipts: list[Document] | None = None
    context: Mapping[str, Any] | None = None

    def build_call(self) -> Call:
        """Return a call with no tool, as the subject of a receipt."""
        return Call("", {}, agent=self.agent, model=self.model)
