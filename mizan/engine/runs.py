"""Runs: the conversation and user that calls belong to."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, Self, cast

from mizan.core.errors import MizanError
from mizan.core.generators import StepScope, adrive_generator, drive_generator
from mizan.core.threads import run_in_thread
from mizan.engine.answer import Answer
from mizan.engine.call import AnswerContext, Caller
from mizan.receipt.document import Document

# A linked list of entered runs. It is per context, so a run can be entered in many threads.
type _Scope = tuple[Run, _Scope] | None
_scope: ContextVar[_Scope] = ContextVar("mizan_run", default=None)
_is_forked_in_scope = False


def _reset_scope_after_fork() -> None:
    """Clear the scope: a pool's worker outlives it, and runs other callers' tasks."""
    global _is_forked_in_scope
    _is_forked_in_scope = _is_forked_in_scope or _scope.get() is not None
    _scope.set(None)


os.register_at_fork(after_in_child=_reset_scope_after_fork)


def is_forked_in_scope() -> bool:
    """Return whether this process lost a scope, with its run and user, when it was forked."""
    return _is_forked_in_scope


def generate_run_id() -> str:
    return f"run_{os.urandom(12).hex()}"


def is_generated_run_id(run_id: str) -> bool:
    return re.fullmatch("run_[0-9a-f]{24}", run_id) is not None


def get_current_run() -> "Run | None":
    scope = _scope.get()
    return None if scope is None else scope[0]


def get_fallback_run_id() -> str:
    """Return the run id for a conversation that has no id of its own."""
    run = get_current_run()
    return run.id if run is not None and run.has_run else generate_run_id()


def copy_context_mapping(context: object) -> dict[str, Any]:
    if context is not None and not isinstance(context, Mapping):
        raise TypeError(f"`context` must be a mapping, got {type(context).__name__}")
    return dict(context or {})


class _ContextSource(Protocol):
    @property
    def user(self) -> object: ...

    @property
    def context(self) -> Mapping[str, Any] | None: ...


def merge_contexts(user: str | None, *sources: _ContextSource | None) -> dict[str, Any] | None:
    """Merge the contexts of `sources`, in order. One user's role must not pass to another."""
    merged: dict[str, Any] = {}
    for source in sources:
        if source and source.context and (source.user is None or str(source.user) == user):
            merged.update(source.context)
    return merged or None


class Run:
    """The scope of one conversation, from `Guard.run`. Enter it with `with` or `async with`.

    Other threads and processes do not inherit it: use `bind`.

    Attributes:
        id: The run id.
        user: The user that the calls are made for, or None.
        facts: The facts that hold from the start of the run.
        input: The user's message, which a refusal may quote.
        context: The application's data for conditions.
        receipts: The receipts that were recorded in this scope, in this process.
    """

    def __init__(
        self,
        id: str | None,
        user: str | None,
        facts: Iterable[str],
        store_facts: Callable[[str, frozenset[str]], None],
        check_answer: Callable[[object, Caller, AnswerContext], Answer],
        input: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        if id == "":
            raise ValueError("`id` must not be empty; pass None to generate a run id")
        self._check_answer = check_answer
        self.has_run = True
        """If false, the scope gives its calls only a user."""
        self._store_facts = store_facts
        self._has_untracked_history: bool | None = None
        self.facts: frozenset[str] = frozenset(facts)
        if isinstance(facts, str) or not all(isinstance(fact, str) for fact in self.facts):
            raise TypeError("`facts` must be a list of names as strings, such as ['SignedIn']")
        outer = get_current_run()
        self.receipts: list[Document] = []
        self.receipt_lists: tuple[list[Document], ...] = (self.receipts,)
        self.id: str = generate_run_id() if id is None else str(id)
        self.has_explicit_id: bool = id is not None
        """If false, a conversation that has its own id keeps that id, and the limits tied to it."""
        if id is None and outer is not None and outer.has_run:
            self.id, self.has_explicit_id = outer.id, outer.has_explicit_id
            self.facts |= outer.facts
            self.receipt_lists += outer.receipt_lists
        self.input: str = str(input) if input else outer.input if outer else ""
        if user is None and outer is not None:
            user = outer.user
        self.user: str | None = None if user is None else str(user)
        inherited_context = merge_contexts(self.user, outer) or {}
        self.context: Mapping[str, Any] = inherited_context | copy_context_mapping(context)

    def check_answer(
        self, text: object, *, agent: str | None = None, model: str | None = None, context: str = ""
    ) -> Answer:
        """Verify an answer's claims against all receipts of the run, and record the result.

        Args:
            text: The agent's answer, as a string or as structured output.
            agent: The agent's id. Defaults to that of the run's latest call.
            model: The model's name. Defaults to that of the run's latest call.
            context: Other text that the answer may quote, such as the system prompt.

        Returns:
            An `Answer` with the claims and the action that the policy requires.

        Raises:
            MizanError: The guard has a sink, or this run was unpickled and has no guard.
        """
        caller = Caller(agent=agent, model=model, run_id=self.id)
        with self:
            return self._check_answer(
                text, caller, AnswerContext(context=(context,), always_record=True)
            )

    def resolve_id(self, conversation_id: str | None) -> str:
        """Return the run id for a call in this scope.

        Args:
            conversation_id: The framework's id for the conversation, or None. It takes precedence
                over a generated run id.
        """
        if self.has_explicit_id or conversation_id is None:
            return self.id
        if not self.receipts:
            self.id = conversation_id
        return conversation_id

    def track_history(self, run_id: str, *, is_lost: bool) -> bool:
        """Return whether the conversation has turns that neither an id nor this scope accounts for.

        Args:
            run_id: The call's resolved run id.
            is_lost: Whether the adapter found such turns. For this scope's own run, the first value
                is kept.
        """
        if self.has_explicit_id:
            return False
        if run_id != self.id or not self.has_run:
            return is_lost
        if self._has_untracked_history is None:
            self._has_untracked_history = is_lost
        return self._has_untracked_history

    def bind[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        """Return a callable that runs `function` in this run, in any thread, task or process.

        It can be pickled if `function` can. In another process, receipts go only to the store.

        Args:
            function: A function, coroutine function, or sync or async generator function.
        """
        call = _await_in_run if inspect.iscoroutinefunction(function) else _call_in_run
        return cast(Callable[P, T], partial(call, self, function))

    def __reduce__(self) -> tuple[Any, ...]:
        state = {
            name: vars(self)[name]
            for name in ("has_explicit_id", "has_run", "_has_untracked_history", "context")
        }
        return _restore_run, (self.id, self.user, self.facts, self.input), state

    def __enter__(self) -> Self:
        if self.facts:
            self._store_facts(self.id, self.facts)
        return self._enter()

    def _enter(self) -> Self:
        _scope.set((self, _scope.get()))
        return self

    def __exit__(self, *_: object) -> None:
        scope = _scope.get()
        # A generator can be closed in another context than the one that entered the run.
        if scope is not None and scope[0] is self:
            _scope.set(scope[1])

    async def __aenter__(self) -> Self:
        if self.facts:
            await run_in_thread(True, self._store_facts, self.id, self.facts)
        return self._enter()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def _call_in_run(run: Run, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with run:
        result = function(*args, **kwargs)
    # The body of a coroutine or a generator has not started yet.
    if inspect.iscoroutine(result):
        return _await_in_run(run, lambda: result)
    if inspect.isgenerator(result):
        return drive_generator(lambda: result, _GeneratorScope(run))
    if inspect.isasyncgen(result):
        return adrive_generator(lambda: result, _GeneratorScope(run))
    return result


async def _await_in_run(
    run: Run, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    async with run:
        return await function(*args, **kwargs)


class _GeneratorScope(StepScope):
    """Holds a generator's scopes between its steps, so that they never reach its consumer."""

    def __init__(self, run: Run) -> None:
        self._inactive: _Scope = (run, None)

    def __enter__(self) -> None:
        active = _scope.get()
        _scope.set(self._inactive)
        self._inactive = active

    def __exit__(self, *_: object) -> None:
        self.__enter__()  # the swap is its own inverse


def _restore_run(id: str, user: str | None, facts: frozenset[str], input: str) -> Run:
    """Unpickle a run without its guard. Any guard stores the facts when it decides a call."""
    return Run(id, user, facts, lambda run_id, facts: None, _refuse_answer_check, input)


def _refuse_answer_check(answer: object, caller: Caller, context: AnswerContext) -> Answer:
    raise MizanError("an unpickled run has no guard: call `guard.run(run.id).check_answer(...)`")
