"""The guarded copy of an agent, which also guards the tools and handoffs that are added later."""

from collections.abc import Callable
from operator import is_
from typing import Any, ClassVar, cast

from agents import Agent, FunctionTool, OutputGuardrail, RunContextWrapper, Tool

from mizan.engine.guard import Guard
from mizan.middleware.default_guard import resolve_guard
from mizan.middleware.options import PreflightSetting, warn_not_gated, warn_when_dropped
from mizan.middleware.stack import ContextSetting, GuardBinding, Setting
from mizan.middleware.tools import ToolSpec

from .answers import ANSWER_GUARDRAIL_NAME, build_answer_guardrail
from .attribute_forwarding import (
    create_delegating_class,
    delegate_settings,
    get_setting_names,
    refresh_derived_attributes,
)
from .function_tools import get_invoker, guard_function_tool
from .handoffs import clear_refusal, guard_handoff
from .holds import get_hold_manager, install_hold_manager
from .local_tools import get_tool_executor, guard_local_tool
from .preflight import PREFLIGHT_GUARDRAIL_NAME, build_preflight_guardrail
from .responses import ResponseHooks
from .run_metadata import has_batch
from .stack import AgentGuardStack
from .turns import capture_runner_options, start_turn
from .wrappers import ToolWrapper

ItemGuard = Callable[[Any, AgentGuardStack], Any]


def protect[A: Agent[Any]](
    agent: A,
    guard: Guard | None = None,
    *,
    run_id: Setting = None,
    user: Setting = None,
    context: ContextSetting = None,
    preflight: PreflightSetting = None,
) -> A:
    """Return a guarded copy of `agent`. `dispatch.protect` documents the parameters."""
    if not isinstance(agent, Agent):
        raise TypeError(
            f"`agent` must be an Agent or a supported client, got {type(agent).__name__}"
        )
    guard = resolve_guard(guard)
    stack = AgentGuardStack(GuardBinding(guard, run_id, user, context=context))
    stack.rewrites_input = bool(preflight)
    guarded = _guard_agent(agent, stack)
    if preflight:
        guarded = guarded.clone() if guarded is agent else guarded
        binding = cast(_GuardedAgent, guarded)._guard_stack.bindings_by_guard[guard]
        others = [
            item for item in guarded.input_guardrails if item.name != PREFLIGHT_GUARDRAIL_NAME
        ]
        if len(others) < len(guarded.input_guardrails):
            guarded.input_guardrails = others
        guarded.input_guardrails.append(build_preflight_guardrail(binding, preflight))
    if guarded is not agent:
        _warn_if_unused(guarded)
    return cast(A, guarded)


def _warn_if_unused(guarded: Agent[Any]) -> None:
    """Warn if `guarded` is collected unused, since the caller may expect `protect` to mutate."""
    message = (
        f"The guarded copy of `{guarded.name}` was never used, and the original is not guarded. "
        "Keep what `protect` returns: agent = protect(agent, guard)"
    )
    warning = warn_when_dropped(guarded, message, stacklevel=4)
    warning.atexit = False
    agent_class: Any = type(guarded)

    def disarm_warning(agent: object, name: str) -> Any:
        if warning.detach():
            del agent_class.__getattribute__  # later attribute reads have no overhead
        return super(agent_class, agent).__getattribute__(name)

    agent_class.__getattribute__ = disarm_warning


def _guard_agent(agent: Agent[Any], stack: AgentGuardStack) -> Agent[Any]:
    base: type = type(agent)
    if isinstance(agent, _GuardedAgent):
        stack, base = stack.merge(agent._guard_stack), agent._base
        if stack is agent._guard_stack:
            return agent
    if (existing := stack.agent_copies.get(id(agent))) is not None:
        return existing
    # The stack is a class attribute, so `clone` and every other kind of copy keep it.
    names = get_setting_names(agent)
    agent_class = create_delegating_class(
        base, _GuardedAgent, names, _guard_stack=stack, _base=base
    )
    guarded: Agent[Any] = object.__new__(agent_class)
    vars(guarded).update(
        vars(agent), _guarded_tools=_GuardedList(), _guarded_handoffs=_GuardedList()
    )
    vars(guarded).update(
        _guarded_input_guardrails=_GuardedList(), _guarded_output_guardrails=_GuardedList()
    )
    delegate_settings(agent, guarded, names)
    stack.agent_copies[id(agent)] = guarded  # first, because handoffs can form a cycle
    _ = guarded.tools, guarded.handoffs  # raise warnings and errors now, not during a run
    return guarded


def _guard_tool(tool: Any, stack: AgentGuardStack) -> Any:
    if isinstance(tool, FunctionTool):
        return guard_function_tool(tool, stack, _guard_agent)
    if (guarded := guard_local_tool(tool, stack)) is not None:
        return guarded
    name = getattr(tool, "name", type(tool).__name__)
    if name not in stack.hosted_tool_names:
        warn_not_gated(name, "it runs at the provider, so its calls are only recorded afterwards.")
        stack.hosted_tool_names.add(name)
    return tool


class _GuardedList:
    """The guarded items of a source list, which it tracks and never modifies."""

    def __init__(self, source: list[Any] | None = None) -> None:
        self.items: list[Any] = []
        self.source = source
        """If None, the source is the original agent's current list."""
        self.snapshot: list[Any] = []
        """The source's items, None, and then `items`, as of the last refresh."""
        self._copies: dict[int, Any] = {}

    def refresh(self, source: list[Any], guard_item: ItemGuard, stack: AgentGuardStack) -> None:
        source, old_copies = list(source), self._copies
        new_copies = {
            id(item): old_copies.get(id(item)) or guard_item(item, stack) for item in source
        }
        removed_ids = {id(item) for key, item in old_copies.items() if key not in new_copies}
        retained = [guard_item(item, stack) for item in self.items if id(item) not in removed_ids]
        added = [item for key, item in new_copies.items() if key not in old_copies]
        self.items[:] = retained + added
        self._copies, self.snapshot = new_copies, [*source, None, *self.items]


def _create_list_property(name: str, guard_item: ItemGuard) -> Any:
    key = f"_guarded_{name}"

    def get_items(agent: "_GuardedAgent") -> Any:
        items = agent.__dict__[key]
        source = getattr(agent._original, name) if items.source is None else items.source
        current, snapshot = [*source, None, *items.items], items.snapshot
        # Compare by identity, because a guarded copy equals its original.
        if len(current) != len(snapshot) or not all(map(is_, current, snapshot)):
            items.refresh(source, guard_item, agent._guard_stack)
        return items.items

    def set_items(agent: "_GuardedAgent", source: Any) -> None:
        if not isinstance(source, list):
            raise TypeError(f"Agent {name} must be a list, got {type(source).__name__}")
        agent.__dict__[key] = _GuardedList(source)

    return property(get_items, set_items)


def _replace_answer_guardrail(item: Any, stack: AgentGuardStack) -> Any:
    """Replace an inner stack's answer guardrail with that of `stack`, which includes its guards."""
    is_answer_guardrail = getattr(item, "name", None) == ANSWER_GUARDRAIL_NAME
    return _get_answer_guardrail(stack) if is_answer_guardrail else item


class _GuardedAgent:
    _guard_stack: ClassVar[AgentGuardStack]
    _base: ClassVar[type]
    _original: Agent[Any]

    tools = _create_list_property("tools", _guard_tool)
    _input_guardrails = _create_list_property("input_guardrails", lambda item, _: item)
    _output_guardrails = _create_list_property("output_guardrails", _replace_answer_guardrail)
    handoffs = _create_list_property(
        "handoffs", lambda item, stack: guard_handoff(item, stack, _guard_agent)
    )

    @property
    def input_guardrails(self) -> Any:
        if self._guard_stack.rewrites_input:
            capture_runner_options()  # the runner reads this just before it starts the guardrails
        return self._input_guardrails

    @input_guardrails.setter
    def input_guardrails(self, guardrails: Any) -> None:
        self._input_guardrails = guardrails

    @property
    def output_guardrails(self) -> Any:
        stack = self._guard_stack
        guardrails, required = self._output_guardrails, _get_answer_guardrail(stack)
        if stack.can_refuse_answers and not any(item is required for item in guardrails):
            guardrails.append(required)
        return guardrails

    @output_guardrails.setter
    def output_guardrails(self, guardrails: Any) -> None:
        self._output_guardrails = guardrails

    @property
    def hooks(self) -> Any:
        values, stack = self.__dict__, self._guard_stack
        hooks = (
            values["hooks"] if "hooks" in values else _get_application_hooks(self._original.hooks)
        )
        return ResponseHooks(hooks, stack)

    @hooks.setter
    def hooks(self, hooks: Any) -> None:
        self.__dict__["hooks"] = _get_application_hooks(hooks)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """Return all tools, including MCP tools. The runner calls this at each turn and resume."""
        stack, handoffs = self._guard_stack, self.handoffs
        start_turn(run_context, cast(Agent[Any], self))
        clear_refusal()
        for item in (*self.tools, *handoffs):
            refresh_derived_attributes(item)
        if handoffs:  # `on_invoke_handoff` may have been replaced
            handoffs[:] = [guard_handoff(item, stack, _guard_agent) for item in handoffs]
        tools = await cast(Agent[Any], super()).get_all_tools(run_context)
        return _prepare_turn_tools(run_context, tools, stack)


def _get_application_hooks(hooks: Any) -> Any:
    return hooks.application_hooks if isinstance(hooks, ResponseHooks) else hooks


def _prepare_turn_tools(
    context: RunContextWrapper[Any], turn_tools: list[Tool], stack: AgentGuardStack
) -> list[Tool]:
    """Guard `turn_tools`, and install a hold manager if approvals or batches must be tracked."""
    tools, wrappers, needs_approval = [], [], False
    for tool in turn_tools:
        if isinstance(tool, FunctionTool) and stack.interceptor.is_withheld(
            ToolSpec(tool.name, tool.description, tool.params_json_schema)
        ):
            continue
        wrapper = _get_tool_wrapper(tool)
        if getattr(wrapper, "guard_stack", None) is not stack:
            wrapper = _get_tool_wrapper(tool := _guard_tool(tool, stack))
        tools.append(tool)
        if isinstance(wrapper, ToolWrapper):
            wrappers.append((tool, wrapper))
            needs_approval = needs_approval or getattr(tool, "needs_approval", False) is not False
            # The wrapper may have more guards, or arguments that a built-in check can hold.
            stack.tracks_batches |= wrapper.guard_stack.tracks_batches or wrapper.can_hold
    # A run that has a batch may have been paused under a policy that has since been relaxed.
    stack.tracks_batches |= has_batch(context)
    if needs_approval or stack.tracks_batches or get_hold_manager(context):
        install_hold_manager(context, wrappers)
    return tools


def _get_tool_wrapper(tool: Tool) -> Any:
    return get_invoker(tool) if isinstance(tool, FunctionTool) else get_tool_executor(tool)


def _get_answer_guardrail(stack: AgentGuardStack) -> OutputGuardrail[Any]:
    stack.answer_guardrail = stack.answer_guardrail or build_answer_guardrail(stack)
    return stack.answer_guardrail
