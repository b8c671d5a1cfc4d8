"""Verifies the claims in a task's answer, from a hook or from the task's last guardrail."""

from collections.abc import Callable, Iterable
from typing import Any

from mizan.middleware.interceptor import Interceptor

from . import internals
from .adapter import CREW_ADAPTER, build_context_without_tool
from .scopes import get_active_stack, get_current_scope


def _check_task_output(task: Any, output: Any) -> Any:
    scope = get_current_scope()
    crew = None if scope is None else scope.owner
    agents = [*getattr(crew, "agents", ()), getattr(crew, "manager_agent", None)]
    agent = next((agent for agent in agents if agent and agent.role == output.agent), task.agent)
    context = build_context_without_tool(scope, crew, agent, task, output)
    interceptor = Interceptor.from_stack(CREW_ADAPTER, get_active_stack())
    answer = interceptor.check_answer(context, output.raw)
    return None if answer.action == "allow" else answer


def after_step(context: Any) -> None:
    """Verify the answer if no guard can refuse it. A guardrail would delay structured output."""
    if context.kind == "task" and not get_active_stack().can_refuse_answers:
        _check_task_output(context.task, context.output)


def _build_guardrail(task: Any) -> Callable[[Any], tuple[bool, Any]]:
    def mizan_claims(output: Any) -> tuple[bool, Any]:
        if not get_active_stack().can_refuse_answers:
            return True, output
        if (answer := _check_task_output(task, output)) is None:
            return True, output
        if answer.action == "retry":
            return False, answer.feedback
        raise answer.build_error()

    return mizan_claims


def add_claims_guardrails(tasks: Iterable[Any]) -> None:
    """Make Mizan's guardrail the last of each task. It stays, but acts only in guarded kickoffs."""
    for task in tasks if get_active_stack().can_refuse_answers else ():
        internals.set_last_guardrail(task, _build_guardrail(task))
