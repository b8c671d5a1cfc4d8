"""Base classes for the objects that replace the executors of tools and handoffs."""

from functools import cached_property
from typing import Any

from agents import RunContextWrapper, ToolApprovalItem

from mizan.middleware.attempt_group import GuardCalls

from .stack import AgentGuardStack


class GuardWrapper:
    """Replaces `inner`, the callable or object that executes a tool or a handoff."""

    def __init__(self, inner: Any, stack: AgentGuardStack) -> None:
        if isinstance(inner, GuardWrapper):
            inner, stack = inner.inner, stack.merge(inner.guard_stack)
        self.inner: Any = inner
        self.guard_stack: AgentGuardStack = stack


class ToolWrapper(GuardWrapper):
    """The wrapper of a tool whose calls can be previewed before they run."""

    def __init__(self, inner: Any, stack: AgentGuardStack, tool: Any) -> None:
        super().__init__(inner, stack)
        self.tool = tool

    @property
    def names(self) -> tuple[str, ...]:
        """Every name by which a rule can match the tool."""
        return (self.tool.name,)

    @cached_property
    def can_hold(self) -> bool:
        arguments = tuple(getattr(self.tool, "params_json_schema", {}).get("properties") or ())
        return any(
            guard.rules.can_hold(*self.names, arguments=arguments)
            for guard in self.guard_stack.guards
        )

    @property
    def call_name(self) -> str:
        """The `name` of the model's calls to the tool, or their `type` if they have no name."""
        return str(self.tool.name)

    def build_preview_calls(
        self, context: RunContextWrapper[Any], item: ToolApprovalItem
    ) -> list[GuardCalls]:
        """Return the calls that the guards will evaluate for each operation of `item`."""
        return []


def is_guarded(executor: object, stack: AgentGuardStack) -> bool:
    """Return whether `executor` is already wrapped with every guard of `stack`."""
    return (
        isinstance(executor, GuardWrapper)
        and stack.merge(executor.guard_stack) is executor.guard_stack
    )
