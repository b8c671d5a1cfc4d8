"""The attempts that the guards of a stack make for one call."""

from collections.abc import Callable
from typing import Self

from mizan.core.decision import Decision
from mizan.core.threads import run_in_thread_shielded
from mizan.engine.call import Call
from mizan.engine.pipeline.attempt import Attempt, can_await, classify_error, describe_error
from mizan.middleware.adapter import ErrorOutcome
from mizan.middleware.approval_wait import await_approval, wait_for_approval
from mizan.middleware.stack import GuardBinding, deduplicate_guards
from mizan.receipt.document import Outcome

type GuardCalls = list[tuple[GuardBinding, Call]]
"""One call, as each guard gets it."""


class AttemptGroup:
    """The attempts for one call, from `Interceptor.begin_call`.

    Run the tool only if `allowed`, and inside `with attempts:` or after `activate()`. Guarded code
    in the tool then joins the call's run, and a `@receipt_tool` on it does not decide again.

    Attributes:
        refused: The attempt of the first guard that blocked or held the call, or None.
        refused_binding: The binding of that guard.
    """

    def __init__(self, classifier: Callable[[BaseException], ErrorOutcome] | None = None) -> None:
        self.refused: Attempt | None = None
        self.refused_binding: GuardBinding | None = None
        self._classify_error = classifier or classify_error
        self._allowed: list[Attempt] = []
        self._active: Attempt | None = None

    @property
    def allowed(self) -> bool:
        """Whether every guard allows the call."""
        return self.refused is None

    def __bool__(self) -> bool:
        return self.allowed

    def begin(self, calls: GuardCalls, *, can_wait: bool = True) -> Self:
        """Have each guard decide its call, until one refuses. It replaces earlier attempts."""
        self.refused, self.refused_binding, self._allowed = None, None, []
        for binding, call, mirrors in deduplicate_guards(calls):
            attempt = binding.guard.pipeline.begin(call, mirrors)
            if can_wait and binding.wait:
                attempt = wait_for_approval(binding.guard, attempt, binding.wait, mirrors)
            if not self._add(binding, attempt):
                break
        return self

    async def abegin(self, calls: GuardCalls, *, can_wait: bool = True) -> Self:
        """Like `begin` on a new group, without blocking the event loop."""
        import asyncio  # slow to import, and already loaded if this is running

        for binding, call, mirrors in deduplicate_guards(calls):
            guard = binding.guard
            try:
                attempt = await guard.pipeline.abegin(call, mirrors)
                if can_wait and binding.wait:
                    attempt = await await_approval(guard, attempt, binding.wait, mirrors)
            except asyncio.CancelledError:
                await self.run_finalizer(self.abandon)
                raise
            if attempt.allowed:
                self._allowed.append(attempt)
            else:
                await self.run_finalizer(self._add, binding, attempt)
                break
        return self

    def _add(self, binding: GuardBinding, attempt: Attempt) -> bool:
        if attempt.allowed:
            self._allowed.append(attempt)
        else:
            self.refused, self.refused_binding = attempt, binding
            self.skip(attempt.message)
        return attempt.allowed

    @property
    def last_attempt(self) -> Attempt:
        """The refused attempt, or else the innermost guard's."""
        return self.refused or self._allowed[-1]

    @property
    def has_blocking_io(self) -> bool:
        return any(attempt.has_blocking_io for attempt in self._allowed)

    @property
    def withheld(self) -> Attempt | None:
        """The attempt of the first guard that withheld the result."""
        return next((attempt for attempt in self._allowed if attempt.withheld), None)

    async def run_finalizer[T](self, finalize: Callable[..., T], *args: object) -> T:
        """Call `finalize`, which ends these attempts, without blocking the event loop."""
        return await run_in_thread_shielded(self.has_blocking_io, finalize, *args)

    def finish(self, result: object, outcome: Outcome = "ok", *, is_returned: bool = False) -> None:
        outcome = self._get_outcome(outcome)
        for attempt in self._allowed:
            attempt.finish(result, outcome, is_returned=is_returned)

    def withhold_result(self, refusal: Decision) -> None:
        for attempt in self._allowed:
            attempt.withhold_result(refusal)

    def classify_result(self, result: object) -> Outcome:
        return self._allowed[-1].classify_result(result, "ok") if self._allowed else "ok"

    def _get_outcome(self, reported: Outcome) -> Outcome:
        # An adapter inside the tool may have ended the innermost attempt, always as `unknown`.
        # It cannot reach the other guards' attempts, so they get that outcome here.
        return "unknown" if self._allowed and self._allowed[-1].finished else reported

    def fail(self, error: BaseException, outcome: Outcome | None = None) -> None:
        if (error_outcome := outcome or self._classify_error(error)) == "paused":
            self.pause(describe_error(error))
        else:
            self.record_failure(describe_error(error), error_outcome)

    def record_failure(self, description: object, outcome: Outcome = "error") -> None:
        outcome = self._get_outcome(outcome)
        for attempt in self._allowed:
            attempt.record_failure(description, outcome)

    def pause(self, model_message: object = None, /) -> None:
        for attempt in self._allowed:
            attempt.pause(model_message)

    def skip(self, model_message: object, *, cached: bool = False) -> None:
        for attempt in self._allowed:
            attempt.skip(model_message, cached=cached)

    def abandon(self) -> None:
        for attempt in self._allowed:
            attempt.abandon()

    def activate(self) -> None:
        """Mark the current thread or task as running the tool, until the call is finished.

        Raises:
            Refused: The call is not allowed.
        """
        if self.refused is not None:
            raise self.refused.build_error()
        self._active = self._allowed[-1].__enter__() if self._allowed else None

    def deactivate(self) -> None:
        active, self._active = self._active, None
        if active is not None:
            active.__exit__(None, None, None)

    def __enter__(self) -> Self:
        self.activate()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.deactivate()
        if error is not None:
            self.fail(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.deactivate()
        if error is not None:
            is_blocking = self.has_blocking_io and can_await(error)
            await run_in_thread_shielded(is_blocking, self.fail, error)
