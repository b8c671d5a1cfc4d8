"""`protect`, which returns a crew that runs every kickoff under scoped hooks."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple, Self, cast

from crewai import Crew
from crewai.hooks.dispatch import InterceptionPoint, get_scoped_hooks, scoped_hooks
from crewai.state.checkpoint_config import CheckpointConfig, apply_checkpoint

from mizan.engine.guard import Guard
from mizan.engine.runs import Run, get_current_run
from mizan.middleware.options import PreflightSetting, warn_when_dropped
from mizan.middleware.stack import ContextSetting, GuardBinding, GuardStack, Setting

from .answers import add_claims_guardrails
from .cancellation import track_cancellation
from .hooks import GUARD_HOOKS, warn_about_provider_tools
from .outputs import attach_receipts
from .preflight import InputPreflight
from .schemas import prepare_tools
from .scopes import Scope, create_guard_binding

_HOOK_POINTS = tuple(InterceptionPoint)
_PROTECTION_KEY = "_mizan_protection"
_UNUSED_CREW_WARNING = (
    "The crew that `protect` returned was never started, and the original crew is not "
    "guarded. Write `crew = protect(crew, guard)`."
)


def protect[C: Crew](
    crew: C,
    guard: Guard | None = None,
    *,
    run_id: Setting = None,
    user: Setting = None,
    context: ContextSetting = None,
    wait: float | None = None,
    preflight: PreflightSetting = None,
) -> C:
    """Return a guarded copy of `crew`, which shares its agents and tasks.

    Args:
        crew: The crew to copy. It stays unguarded. If it is a result of `protect`, the copy keeps
            its guards too.
        guard: The guard that decides each tool call. Defaults to a shared guard for the nearest
            policy file.
        run_id: The run id, or a function of CrewAI's `ToolCallHookContext` that returns it. By
            default each kickoff is a run, and crews in a Flow use the Flow's id.
        user: The user id, or a function of the `ToolCallHookContext` that returns it.
        context: The data that conditions read as `context`, or a function like that of `user`.
        wait: The seconds that a held call waits for a decision before it is refused. By default
            it is refused immediately.
        preflight: Runs the preflight on each string in a kickoff's inputs. Pass True, a
            `PreflightContext`, or a function of the inputs that returns one.

    Returns:
        The crew to start. If it is discarded unstarted, an `UnguardedToolWarning` is issued.

    Raises:
        TypeError: `crew` is not a `Crew`, `guard` is not a `Guard`, or `wait` is not a number of
            seconds.
    """
    if not isinstance(crew, Crew):
        raise TypeError(
            f"`crew` must be a Crew, got {type(crew).__name__}. For a @CrewBase class, pass "
            "`.crew()`. For a Flow or a standalone agent, use `install`."
        )
    bindings: tuple[GuardBinding, ...] = (create_guard_binding(guard, run_id, user, context, wait),)
    input_preflight = InputPreflight(bindings[0], preflight) if preflight else None
    if isinstance(crew, _ProtectedCrewMixin):
        bindings = GuardStack(*crew._protection.bindings, *bindings).bindings
        input_preflight = input_preflight or crew._protection.input_preflight
        crew._protection.unused_warning.dismiss()
    warn_about_provider_tools(
        crew, crew.manager_agent, *crew.agents, *(task.agent for task in crew.tasks)
    )
    protection = _Protection(bindings, _UnusedCrewWarning(), input_preflight)
    return cast(C, _apply_protection(crew.model_copy(), protection))


class _UnusedCrewWarning:
    """Warns at the line that called `protect` if neither the crew nor a copy is ever started."""

    def __init__(self) -> None:
        self.dismiss = warn_when_dropped(self, _UNUSED_CREW_WARNING, stacklevel=3).detach

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Protection(NamedTuple):
    bindings: tuple[GuardBinding, ...]
    unused_warning: _UnusedCrewWarning
    input_preflight: InputPreflight | None
    run: Run | None = None
    """The `guard.run` in which a stream was created. The stream may be consumed outside it."""


class _ProtectedCrewMixin:
    """Precedes the crew's class in the MRO. CrewAI's other kickoff methods delegate to these."""

    __slots__ = ()

    @property
    def _protection(self: Any) -> _Protection:
        return cast(_Protection, self.__pydantic_private__[_PROTECTION_KEY])

    def copy(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _apply_protection(_get_super(self).copy(*args, **kwargs), self._protection)

    def _interpolate_inputs(self: Any, inputs: dict[str, Any]) -> None:
        # CrewAI calls this after the before-kickoff callbacks, once the kickoff has its id.
        if (input_preflight := self._protection.input_preflight) is not None:
            self._inputs = inputs = input_preflight.check_inputs(self, inputs)
        _get_super(self)._interpolate_inputs(inputs)

    def kickoff(
        self: Any, inputs: Any = None, input_files: Any = None, from_checkpoint: Any = None
    ) -> Any:
        crew = _resolve_kickoff_crew(self, from_checkpoint)
        with _open_guarded_scope(crew) as scope:  # a stream re-enters when it is consumed
            return _attach_scope_receipts(_get_super(crew).kickoff(inputs, input_files), scope)

    async def akickoff(
        self: Any, inputs: Any = None, input_files: Any = None, from_checkpoint: Any = None
    ) -> Any:
        crew = _resolve_kickoff_crew(self, from_checkpoint)
        with _open_guarded_scope(crew) as scope:
            output = await _get_super(crew).akickoff(inputs, input_files)
            return _attach_scope_receipts(output, scope)

    @track_cancellation
    async def kickoff_async(
        self: Any, inputs: Any = None, input_files: Any = None, from_checkpoint: Any = None
    ) -> Any:
        crew = _resolve_kickoff_crew(self, from_checkpoint)
        return await _get_super(crew).kickoff_async(inputs, input_files)

    async def kickoff_for_each_async(self: Any, *args: Any, **kwargs: Any) -> Any:
        crew = _resolve_kickoff_crew(self, None)
        return await _get_super(crew).kickoff_for_each_async(*args, **kwargs)

    async def akickoff_for_each(self: Any, *args: Any, **kwargs: Any) -> Any:
        crew = _resolve_kickoff_crew(self, None)
        return await _get_super(crew).akickoff_for_each(*args, **kwargs)

    def replay(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _open_guarded_scope(self, replay=True) as scope:
            return _attach_scope_receipts(_get_super(self).replay(*args, **kwargs), scope)


def _get_super(crew: Any) -> Any:
    return super(_ProtectedCrewMixin, crew)


@cache
def _build_protected_class(crew_class: type) -> type:
    return type(crew_class.__name__, (_ProtectedCrewMixin, crew_class), {"__module__": __name__})


def _apply_protection(crew: Any, protection: _Protection) -> Any:
    """Modify `crew`, which must be a copy. A new `Crew` would drop its agents' MCP servers."""
    if not isinstance(crew, _ProtectedCrewMixin):
        object.__setattr__(crew, "__class__", _build_protected_class(crew.__class__))
    crew.__pydantic_private__[_PROTECTION_KEY] = protection
    return crew


def _resolve_kickoff_crew(crew: Any, checkpoint: CheckpointConfig | None) -> Any:
    """Return the crew to run: `crew`, one restored from `checkpoint`, or a copy for a stream."""
    protection = crew._protection
    if checkpoint is not None and checkpoint.restore_from is not None:
        # CrewAI searches the checkpoint for the class of its argument, so pass a plain `Crew`.
        crew = _apply_protection(apply_checkpoint(Crew.model_construct(), checkpoint), protection)
    else:
        apply_checkpoint(crew, checkpoint)
    if crew.stream and (run := get_current_run()) is not None:
        return _apply_protection(crew.model_copy(), protection._replace(run=run))
    return crew


@contextmanager
def _open_guarded_scope(crew: Any, *, replay: bool = False) -> Iterator[Scope]:
    bindings, unused_warning, _, run = crew._protection
    unused_warning.dismiss()
    prepare_tools(
        crew.manager_agent, *crew.agents, *crew.tasks, *(task.agent for task in crew.tasks)
    )
    # `scoped_hooks` replaces the caller's scoped hooks, so they are copied into the new scope.
    hooks = {point: get_scoped_hooks(point) for point in _HOOK_POINTS}
    for point, hook in GUARD_HOOKS.items():
        if hook not in hooks[point]:
            hooks[point].append(hook)
    with run or nullcontext(), scoped_hooks(hooks):
        scope = Scope(crew, bindings, replay=replay)
        attach_receipts(crew, scope.receipts)
        try:
            add_claims_guardrails(crew.tasks)
            yield scope
        finally:
            scope.close()


def _attach_scope_receipts(output: Any, scope: Scope) -> Any:
    attach_receipts(output, scope.receipts)
    return output
