"""`install`, which registers global hooks for every crew, Flow and agent in the process."""

import threading
from typing import Any, Self

from crewai import Agent, Crew, Flow
from crewai.hooks.contexts import InterceptionContext
from crewai.hooks.dispatch import InterceptionPoint, get_hooks, register, unregister

from mizan.engine.guard import Guard
from mizan.middleware.stack import ContextSetting, GuardBinding, Setting

from .answers import add_claims_guardrails
from .cancellation import track_cancellation
from .hooks import GUARD_HOOKS, warn_about_provider_tools
from .outputs import attach_receipts
from .schemas import prepare_tools
from .scopes import Scope, create_guard_binding, get_current_scope, installed_bindings

_lock = threading.Lock()

# No hook fires when one of these is cancelled, so they are wrapped while a guard is installed.
_ASYNC_KICKOFFS = [(cls, "kickoff_async") for cls in (Crew, Agent, Flow)] + [(Crew, "akickoff")]
_wrapped_methods: list[tuple[type, str, Any]] = []


class Installation:
    """The result of `install`. Call `uninstall`, or use it as a context manager."""

    def __init__(self, binding: GuardBinding) -> None:
        self._binding = binding
        prepare_tools()
        with _lock:
            if not installed_bindings:
                _wrap_kickoffs()
            installed_bindings.append(binding)
            for point, hook in _HOOKS.items():
                if hook not in get_hooks(point):
                    register(point, hook)

    def uninstall(self) -> None:
        """Remove the guard, and the hooks if no other guard is installed. It is idempotent."""
        with _lock:
            installed_bindings[:] = [
                other for other in installed_bindings if other is not self._binding
            ]
            if not installed_bindings:
                for point, hook in _HOOKS.items():
                    unregister(point, hook)
                _unwrap_kickoffs()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()


def install(
    guard: Guard | None = None,
    *,
    run_id: Setting = None,
    user: Setting = None,
    context: ContextSetting = None,
    wait: float | None = None,
) -> Installation:
    """Guard every tool call of every crew, Flow and standalone agent in the process.

    Args:
        guard: The guard that decides each tool call. Defaults to a shared guard for the nearest
            policy file.
        run_id: The run id, or a function of CrewAI's `ToolCallHookContext` that returns it. By
            default each kickoff is a run, and crews in a Flow use the Flow's id.
        user: The user id, or a function of the `ToolCallHookContext` that returns it.
        context: The data that conditions read as `context`, or a function like that of `user`.
        wait: The seconds that a held call waits for a decision before it is refused. By default
            it is refused immediately.

    Returns:
        An `Installation`, which is active until `uninstall` is called or its `with` block ends.

    Raises:
        TypeError: `guard` is not a `Guard`, or `wait` is not a number of seconds.
    """
    return Installation(create_guard_binding(guard, run_id, user, context, wait))


def _wrap_kickoffs() -> None:
    for cls, name in _ASYNC_KICKOFFS:
        owner = next(base for base in cls.__mro__ if name in vars(base))
        wrapper = track_cancellation(vars(owner)[name])
        setattr(owner, name, wrapper)
        _wrapped_methods.append((owner, name, wrapper))


def _unwrap_kickoffs() -> None:
    while _wrapped_methods:
        owner, name, wrapper = _wrapped_methods.pop()
        if vars(owner)[name] is wrapper:  # otherwise a tracer has wrapped it since
            setattr(owner, name, wrapper.__wrapped__)


def _on_execution_start(context: InterceptionContext) -> None:
    owner = context.flow if context.crew is None else context.crew
    scope = get_current_scope()
    if scope is None or scope.owner is not owner:  # a protected crew already has a scope
        attach_receipts(owner, Scope(owner).receipts)
    crew = context.crew
    agents = [vars(owner).get("agent")] if crew is None else [crew.manager_agent, *crew.agents]
    warn_about_provider_tools(crew, *agents)
    add_claims_guardrails(crew.tasks if crew else ())
    prepare_tools(*agents, *(crew.tasks if crew else ()))


def _on_execution_end(context: InterceptionContext) -> None:
    owner = context.flow if context.crew is None else context.crew
    scope = get_current_scope()
    if scope is not None and scope.owner is owner and scope.is_opened_by_hook:
        scope.close()
        attach_receipts(context.payload, scope.receipts)


_HOOKS = GUARD_HOOKS | {
    InterceptionPoint.EXECUTION_START: _on_execution_start,
    InterceptionPoint.EXECUTION_END: _on_execution_end,
}
