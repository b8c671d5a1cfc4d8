"""The guards of an agent, and the state that its tools share."""

from typing import Any, Self
from weakref import WeakValueDictionary

from agents import Agent, OutputGuardrail

from mizan.middleware.interceptor import Interceptor
from mizan.middleware.stack import GuardBinding, GuardStack

from .adapter import OPENAI_ADAPTER


class AgentGuardStack(GuardStack):
    """The guards of an agent. It has several if it was protected more than once."""

    def __init__(self, *bindings: GuardBinding) -> None:
        super().__init__(*bindings)
        self.interceptor = Interceptor.from_stack(OPENAI_ADAPTER, self)
        self.bindings_by_guard = {binding.guard: binding for binding in self.bindings}
        self.can_hold = any(guard.rules.can_hold() for guard in self.guards)
        self.tracks_batches = self.can_hold or any(guard.rules.reads_facts for guard in self.guards)
        self.rewrites_input = False
        """Whether a preflight may have rewritten the run's input."""
        self.answer_guardrail: OutputGuardrail[Any] | None = None
        self.hosted_tool_names: set[str] = set()
        self.agent_copies: WeakValueDictionary[int, Agent[Any]] = WeakValueDictionary()
        """Keyed by the `id` of the original agent, which each copy keeps alive."""
        self._merged_stacks: dict[AgentGuardStack, AgentGuardStack] = {}

    def merge(self, inner: "AgentGuardStack") -> "AgentGuardStack":
        """Return a stack with the guards of both. It is `inner` if this stack adds nothing."""
        if inner is self:
            return self
        merged = self._merged_stacks.get(inner) or self._create_merged(inner)
        merged.rewrites_input |= self.rewrites_input or inner.rewrites_input
        return merged

    def _create_merged(self, inner: "AgentGuardStack") -> "AgentGuardStack":
        merged = AgentGuardStack(*inner.bindings, *self.bindings)
        for existing in (inner, self):
            if merged.bindings_by_guard == existing.bindings_by_guard:
                return existing
        return self._merged_stacks.setdefault(inner, merged)

    def __deepcopy__(self, memo: object) -> Self:
        return self
