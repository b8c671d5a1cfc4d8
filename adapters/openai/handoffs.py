"""Guards a handoff as a tool call, and guards its target agent."""

import copy
import inspect
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from agents import Agent, Handoff, RunContextWrapper, handoff

from mizan.core.arguments import build_invalid_arguments_refusal
from mizan.core.errors import Refused

from .arguments import get_input_fields, parse_arguments, parse_unvalidated
from .attribute_forwarding import forward_attributes, register_derived_attributes
from .function_tools import GuardAgent
from .guarded_call import GuardedCall
from .internals import (
    AGENT_REFERENCE_ATTRIBUTE,
    get_closure_value,
    get_private_attribute,
    rebind_closure,
)
from .stack import AgentGuardStack
from .turns import get_turn
from .wrappers import GuardWrapper, is_guarded

_DERIVED_ATTRIBUTES = ("on_invoke_handoff", AGENT_REFERENCE_ATTRIBUTE)
_NAME_ATTRIBUTES = ("tool_name", "tool_description", "agent_name")
_HAS_FAILURE_HANDLER = "failure_error_function" in Handoff.__dataclass_fields__

# The runner invokes a handoff and reads its attributes in one task.
_refusal: ContextVar[Refused | None] = ContextVar("mizan_refused_handoff", default=None)


def clear_refusal() -> None:
    _refusal.set(None)


def guard_handoff(item: Any, stack: AgentGuardStack, guard_agent: GuardAgent) -> Any:
    if isinstance(item, Agent):
        agent, item = item, handoff(item)
        item._original = agent
        register_derived_attributes(
            item, ("name", "handoff_description"), _NAME_ATTRIBUTES, handoff
        )
    if not isinstance(item, Handoff) or is_guarded(item.on_invoke_handoff, stack):
        return item
    guarded = forward_attributes(copy.copy(item), item, *_DERIVED_ATTRIBUTES, mixin=_GuardedHandoff)
    register_derived_attributes(
        guarded,
        _DERIVED_ATTRIBUTES,
        _DERIVED_ATTRIBUTES,
        lambda original: guard_handoff(original, stack, guard_agent),
    )
    guarded.on_invoke_handoff = invoker = _Invoker(guarded, stack, guard_agent)
    if invoker.target is not None:
        # RunState resolves the target agent through this reference.
        setattr(guarded, AGENT_REFERENCE_ATTRIBUTE, weakref.ref(invoker.target))
    return guarded


class _Invoker(GuardWrapper):
    def __init__(
        self, item: Handoff[Any, Any], stack: AgentGuardStack, guard_agent: GuardAgent
    ) -> None:
        super().__init__(item.on_invoke_handoff, stack)
        self._handoff = item
        self._guard_agent = guard_agent
        reference = get_private_attribute(item, AGENT_REFERENCE_ATTRIBUTE)
        target = None if reference is None else reference()
        self.target = None if target is None else guard_agent(target, self.guard_stack)
        previous = item.on_invoke_handoff
        self.original_target: object = (
            previous.original_target if isinstance(previous, _Invoker) else target
        )
        self._type_adapter = None
        if isinstance(self.inner, partial) and self.inner.func.__module__ == handoff.__module__:
            self._type_adapter = get_closure_value(self.inner.args[0], "type_adapter")
            self._on_handoff = get_closure_value(self.inner.args[0], "on_handoff")

    async def __call__(self, context: RunContextWrapper[Any], text: str) -> Any:
        clear_refusal()
        guarded_call = GuardedCall(
            self.guard_stack, context, self._handoff.tool_name, raw_arguments=text
        )
        invoke = self._invoke_typed if self._type_adapter else self._invoke_untyped
        try:
            agent = await invoke(guarded_call, text)
        except Refused as error:
            if error is not guarded_call.refusal:
                raise
            if guarded_call.has_replayed_result and self.target is not None:
                return self.target
            _refusal.set(error)
            source = get_turn(context)[0]
            if _HAS_FAILURE_HANDLER or source is None:
                raise
            return source  # on older SDKs a handoff that raises ends the run
        await guarded_call.afinish({"assistant": agent.name})
        return (
            self.target
            if agent is self.original_target
            else self._guard_agent(agent, self.guard_stack)
        )

    async def _invoke_untyped(self, guarded_call: GuardedCall, text: str) -> Any:
        # If the schema has no properties, the SDK ignores `text`.
        schema = self._handoff.input_json_schema
        args, problem = parse_arguments(text, schema) if schema.get("properties") else ({}, None)
        await guarded_call.aadmit(args, problem=problem)
        async with guarded_call.attempts:
            return await self.inner(guarded_call.context, text)

    async def _invoke_typed(self, guarded_call: GuardedCall, text: str) -> Any:
        async def on_handoff(context: RunContextWrapper[Any], value: object) -> None:
            await guarded_call.aadmit(get_input_fields(value))
            async with guarded_call.attempts:
                if inspect.isawaitable(result := self._on_handoff(context, value)):
                    await result

        invoke = rebind_closure(self.inner.args[0], on_handoff=on_handoff)
        try:
            return await self.inner.func(invoke, guarded_call.context, text)
        except Exception as error:
            if not guarded_call.is_evaluated:
                await guarded_call.aadmit(
                    parse_unvalidated(text), problem=build_invalid_arguments_refusal(error)
                )
                await guarded_call.afail(error)  # shadow mode
            raise


class _RefusalOverride:
    """An attribute that is overridden while the runner handles a refused handoff."""

    def __init__(self, get_override: Callable[[Refused], object]) -> None:
        self._get_override = get_override

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, item: object, owner: type) -> object:
        if item is None:
            return self
        if (refusal := _refusal.get()) is not None:
            return self._get_override(refusal)
        values = vars(item)
        return values.get(self._name, getattr(values.get("_original"), self._name, None))

    def __set__(self, item: object, value: object) -> None:
        vars(item)[self._name] = value


class _GuardedHandoff(Handoff[Any, Any]):
    """Reports a refusal to the model, and leaves the history unchanged.

    It can replace an `Agent` in `handoffs`, so it forwards attribute access to its target agent.
    """

    failure_error_function: Any = _RefusalOverride(lambda refusal: lambda *_: str(refusal))
    input_filter: Any = _RefusalOverride(lambda _: lambda history: history)
    nest_handoff_history: Any = _RefusalOverride(lambda _: False)

    def get_transfer_message(self, agent: Any) -> str:
        refusal = _refusal.get()
        return super().get_transfer_message(agent) if refusal is None else str(refusal)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (target := self._get_target()) is None:
            raise AttributeError(name)
        return getattr(target, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in Agent.__dataclass_fields__ and (target := self._get_target()) is not None:
            setattr(target, name, value)
        else:
            super().__setattr__(name, value)

    def _get_target(self) -> Agent[Any] | None:
        return getattr(vars(self).get("on_invoke_handoff"), "target", None)
