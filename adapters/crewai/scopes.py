"""The state of a running kickoff: its guards, run id and receipts."""

from contextvars import ContextVar
from typing import Any

from crewai import Crew
from crewai.agents.agent_executor import AgentExecutor
from crewai.execution import get_execution_uuid
from crewai.flow.flow_context import current_flow_id
from crewai.utilities.crew.crew_context import get_crew_context
from opentelemetry import baggage

from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import get_running_attempt
from mizan.engine.runs import get_current_run
from mizan.middleware.attempt_group import AttemptGroup
from mizan.middleware.default_guard import resolve_guard
from mizan.middleware.stack import ContextSetting, GuardBinding, GuardStack, Setting
from mizan.receipt.document import Document

from .batches import has_history
from .internals import get_kickoff_event_id
from .tools import is_instance


def create_guard_binding(
    guard: Guard | None, run_id: Setting, user: Setting, context: ContextSetting, wait: float | None
) -> GuardBinding:
    return GuardBinding(resolve_guard(guard), run_id, user, wait, context=context)


installed_bindings: list[GuardBinding] = []
"""The bindings from `install`, which apply to every crew in the process."""

_current_scope: ContextVar["Scope | None"] = ContextVar("mizan_crewai_scope", default=None)


class Scope:
    """One kickoff. CrewAI copies its context variable into every thread and task that it starts."""

    def __init__(
        self, owner: Any, bindings: tuple[GuardBinding, ...] = (), *, replay: bool = False
    ) -> None:
        self.owner = owner
        self.receipts: list[Document] = []
        self.running_attempts: set[AttemptGroup] = set()
        self.has_ended = False
        self._is_crew = is_instance(owner, Crew)
        self._previous_scope = _current_scope.get()
        outer = get_current_scope()
        if outer is not None and outer._is_crew and self._is_crew and get_running_attempt() is None:
            outer = None  # started by a callback of that crew, not by one of its tools
        self._outer_scope = outer
        self.root: Scope = self if outer is None else outer.root
        self.bindings: tuple[GuardBinding, ...] = (
            (*outer.bindings, *bindings) if outer else bindings
        )
        # Read now, because inside an agent CrewAI replaces the Flow's id with the executor's.
        self._flow_id = _get_flow_id() if self._is_crew else None
        is_standalone_agent = outer is None and is_instance(owner, AgentExecutor)
        self.has_persistent_id = self._flow_id is not None or not (
            self._is_crew or is_standalone_agent
        )
        """Whether the run id is a Flow's id, which a later kickoff can reuse."""
        self.has_history = replay or (is_standalone_agent and has_history(owner.state.messages))
        self._crew_ids = (None, _get_crew_id(), str(owner.id)) if self._is_crew else None
        # A scope that a hook opened is not closed if the run is interrupted or paused.
        self.is_opened_by_hook = not bindings
        self._execution_uuid = get_execution_uuid() if self.is_opened_by_hook else None
        _current_scope.set(self)

    def get_run_id(self) -> object:
        root = self.root
        if root._is_crew:
            return root._flow_id or _get_kickoff_id(root.owner)
        # An agent reuses its executor, and therefore its `flow_id`, across tasks.
        task = None if root.has_persistent_id else root.owner.task
        return root.owner.flow_id if task is None else _get_task_execution_id(task)

    def close(self) -> None:
        _current_scope.set(self._previous_scope)
        if self._is_crew:
            self.has_ended = True
            for attempts in list(self.running_attempts):
                attempts.finish("The crew stopped while the tool was running.", "unknown")
        if self._outer_scope is not None:
            self._outer_scope.receipts.extend(self.receipts)


def get_current_scope() -> Scope | None:
    scope = _current_scope.get()
    while scope is not None and scope._execution_uuid not in (None, get_execution_uuid()):
        scope = scope._previous_scope
    if scope is None or scope._crew_ids is None or get_running_attempt() is not None:
        return scope
    # A crew that a callback starts inherits this context, but is outside the scope.
    return scope if _get_crew_id() in scope._crew_ids else None


def get_active_stack() -> GuardStack:
    scope = get_current_scope()
    return GuardStack(*installed_bindings, *(scope.bindings if scope else ()))


def _get_kickoff_id(crew: Any) -> str | None:
    """Return an id that is new for each kickoff, and that a checkpoint restores."""
    return get_kickoff_event_id(crew) or get_execution_uuid()


def _get_task_execution_id(task: Any) -> str:
    return f"{task.id}@{task.start_time}"


def _has_persistent_id(scope: Scope | None) -> bool:
    return scope is not None and scope.root.has_persistent_id


def get_conversation_id(scope: Scope | None, task: Any = None) -> str | None:
    """Return CrewAI's id for the execution. A `guard.run` overrides any id except a Flow's."""
    if (run := get_current_run()) is not None and not _has_persistent_id(scope):
        return run.id
    if scope is not None:
        crewai_id = scope.get_run_id()
    elif task is not None:  # replayed, or executed outside a kickoff
        crew = getattr(task.agent, "crew", None)
        crewai_id = _get_kickoff_id(crew) or _get_task_execution_id(task)
    else:
        crewai_id = get_execution_uuid() or _get_flow_id()
    return None if crewai_id is None else str(crewai_id)


def get_transient_run_id(task: Any) -> str | None:
    """Return the conversation id, or None if a later kickoff can reuse it."""
    scope = get_current_scope()
    is_persistent = get_current_run() is not None or _has_persistent_id(scope)
    return None if is_persistent else get_conversation_id(scope, task)


def is_untracked_continuation(scope: Scope | None, task: Any) -> bool:
    """Return whether the execution continues an earlier run whose id is unknown."""
    if scope is None:
        return getattr(getattr(task, "agent", None), "crew", None) is not None
    return scope.root.has_history and not scope.root.has_persistent_id


def _get_flow_id() -> object:
    if (flow_id := current_flow_id.get()) is None:
        return None
    # A persisted Flow adopts the id in its inputs only after it has published a new one.
    inputs = baggage.get_baggage("flow_inputs")
    return (inputs.get("id") if isinstance(inputs, dict) else None) or flow_id


def _get_crew_id() -> str | None:
    context = get_crew_context()
    return None if context is None else context.id
