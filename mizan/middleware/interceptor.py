"""The logic that every adapter shares: deciding and running calls, and checking tools and text."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from mizan.core.decision import Decision, build_error_decision
from mizan.core.threads import run_in_thread
from mizan.engine.answer import Answer
from mizan.engine.call import Call, Caller
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.middleware import execution
from mizan.middleware.adapter import Adapter
from mizan.middleware.attempt_group import AttemptGroup, GuardCalls
from mizan.middleware.callers import describe_call, resolve_caller
from mizan.middleware.default_guard import resolve_guard
from mizan.middleware.messages import rewrite_content
from mizan.middleware.stack import (
    ContextSetting,
    GuardBinding,
    GuardStack,
    Setting,
    deduplicate_guards,
)
from mizan.middleware.tools import ToolSpec, is_scanned, scan_tool
from mizan.receipt.document import Outcome

if TYPE_CHECKING:
    from mizan.prompt.context import PreflightContext

logger = logging.getLogger("mizan")


class Interceptor[Context]:
    """Applies a guard to the framework that `adapter` translates. Threads can share one.

    Args:
        adapter: The framework's adapter.
        guard: The guard, or None for the one that a bare `@receipt_tool` uses.
        run_id: The run's id, or a function of the context. It overrides the adapter's.
        user: The user's id, or a function of the context. It overrides the adapter's.
        context: The data that conditions read as `context`, or a function like that of `user`.
        wait: How many seconds a held call waits for its approval before it is refused.

    Raises:
        TypeError: `guard` is not a `Guard`, or `wait` is not a number of seconds.
    """

    def __init__(
        self,
        adapter: Adapter[Context],
        guard: Guard | None,
        *,
        run_id: Setting = None,
        user: Setting = None,
        context: ContextSetting = None,
        wait: float | None = None,
    ) -> None:
        self.adapter = adapter
        self.stack = GuardStack(
            GuardBinding(resolve_guard(guard), run_id, user, wait, context=context)
        )

    @classmethod
    def from_stack(cls, adapter: Adapter[Context], stack: GuardStack) -> Self:
        """Return an interceptor that lets a call run only if every guard of `stack` allows it."""
        interceptor = cls.__new__(cls)
        interceptor.adapter, interceptor.stack = adapter, stack
        return interceptor

    def run_tool(self, context: Context, call: Call, execute: Callable[[], Any]) -> Any:
        """Decide `call`, run `execute()` if it is allowed, and record the outcome.

        Returns:
            The tool's result, or the adapter's `render_refusal` if the call is blocked or held, or
            if its result is withheld.

        Raises:
            BaseException: Whatever `execute` raises, after it has been recorded.
        """
        return self.execute_call(context, self.begin_call(context, call), execute)

    async def arun_tool(self, context: Context, call: Call, execute: Callable[[], Any]) -> Any:
        """Like `run_tool`, without blocking the event loop. It awaits what `execute` returns."""
        return await self.aexecute_call(context, await self.abegin_call(context, call), execute)

    def build_calls(self, context: Context, call: Call) -> GuardCalls:
        """Return a copy of `call` for each guard, with its caller and its conversation."""
        calls = []
        for binding in self.stack.bindings:
            copy = replace(call, redact=call.redact and binding.redact)
            if names := self.stack.tool_names:
                copy.tool = binding.tool_name or call.tool
                copy.aliases = tuple({call.tool, *call.aliases, *names} - {copy.tool})
            if copy.problem is None and (tool := self._get_tool_to_scan(call)) is not None:
                try:
                    copy.problem = scan_tool(binding.guard, tool)
                except Exception as error:
                    copy.problem = build_error_decision("check this call", error)
            describe_call(copy, binding, self.adapter, context)
            calls.append((binding, copy))
        return calls

    def begin_call(self, context: Context, call: Call, *, can_wait: bool = True) -> AttemptGroup:
        """Decide `call`, for a framework that has separate hooks before and after a tool.

        Args:
            context: The adapter's context.
            call: The tool and its arguments. The adapter supplies the caller.
            can_wait: If false, a held call is refused at once even if `wait` is set.

        Returns:
            The attempts. If they are `allowed`, activate them, run the tool, and then call
            `finish_call` or `fail_call`. Otherwise give the model `refused.message`.
        """
        return self._create_group(context).begin(self.build_calls(context, call), can_wait=can_wait)

    async def abegin_call(
        self, context: Context, call: Call, *, can_wait: bool = True
    ) -> AttemptGroup:
        """Like `begin_call`, without blocking the event loop."""
        # A tool's first scan may write a receipt.
        tool = self._get_tool_to_scan(call)
        is_blocking = tool is not None and any(
            guard.pipeline.has_blocking_io and not is_scanned(guard, tool)
            for guard in self.stack.guards
        )
        calls = await run_in_thread(is_blocking, self.build_calls, context, call)
        return await self._create_group(context).abegin(calls, can_wait=can_wait)

    def execute_call(
        self, context: Context, attempts: AttemptGroup, execute: Callable[[], Any]
    ) -> Any:
        """Do what `run_tool` does after `begin_call`."""
        if attempts.refused is not None:
            return self.adapter.render_refusal(context, attempts.refused)
        return execution.execute_call(self.adapter, context, attempts, execute)

    async def aexecute_call(
        self, context: Context, attempts: AttemptGroup, execute: Callable[[], Any]
    ) -> Any:
        """Do what `arun_tool` does after `abegin_call`."""
        if attempts.refused is not None:
            return self.adapter.render_refusal(context, attempts.refused)
        return await execution.aexecute_call(
            self.adapter, context, attempts, execute, can_defer=True
        )

    def finish_call(self, context: Context, attempts: AttemptGroup, result: Any) -> Any:
        """Record `result`, and return it, or the adapter's `render_refusal` if it is withheld."""
        attempts.deactivate()
        if attempts.refused is not None:
            return self.adapter.render_refusal(context, attempts.refused)
        return execution.finish_call(self.adapter, context, attempts, result)

    async def afinish_call(self, context: Context, attempts: AttemptGroup, result: Any) -> Any:
        """Like `finish_call`, without blocking the event loop."""
        attempts.deactivate()
        if attempts.refused is not None:
            return self.adapter.render_refusal(context, attempts.refused)
        return await execution.afinish_call(self.adapter, context, attempts, result)

    def fail_call(self, context: Context, attempts: AttemptGroup, error: BaseException) -> None:
        """Record that the tool raised `error`."""
        attempts.deactivate()
        execution.fail_call(self.adapter, context, attempts, error)

    async def afail_call(
        self, context: Context, attempts: AttemptGroup, error: BaseException
    ) -> None:
        """Like `fail_call`, without blocking the event loop."""
        attempts.deactivate()
        await execution.afail_call(self.adapter, context, attempts, error)

    def screen_call(self, context: Context, call: Call) -> list[Attempt]:
        """Request the approvals that `call` needs, for a framework that can pause before a tool.

        Returns:
            The held attempts, each with a `decision.approval_id`. Nothing is recorded for a guard
            that would not hold the call.
        """
        return screen_calls(self.build_calls(context, call))

    async def ascreen_call(self, context: Context, call: Call) -> list[Attempt]:
        """Like `screen_call`, without blocking the event loop."""
        return await run_in_thread(self.stack.has_blocking_io, self.screen_call, context, call)

    def observe_call(
        self, context: Context, call: Call, result: object, outcome: Outcome = "ok"
    ) -> None:
        """Record `call`, which has already run where no guard could stop it."""
        for binding, guard_call in self.build_calls(context, call):
            binding.guard.observe(guard_call, result, outcome)

    def filter_tools(self, tools: Iterable[ToolSpec]) -> list[ToolSpec]:
        """Return the `tools` that the model may be shown, without any that is poisoned."""
        return [tool for tool in tools if not self.is_withheld(tool)]

    def is_withheld(self, tool: ToolSpec) -> bool:
        """Return whether `filter_tools` would remove `tool`."""
        return any(
            scan_tool(guard, tool) is not None and not guard.rules.is_shadow
            for guard in self.stack.guards
        )

    def check_input[Content](
        self, context: Context, content: Content, preflight: "PreflightContext | None" = None
    ) -> Content:
        """Run the preflight on a user's message, and return the content to give to the model.

        Args:
            context: The adapter's context.
            content: A string, or a list of content parts.
            preflight: The date and other facts that references in the text are resolved against.

        Raises:
            Contradicted: The text contradicts itself, and the policy refuses such requests.
        """
        for binding, _, _ in deduplicate_guards((each, None) for each in self.stack.bindings):
            pipeline, caller = binding.guard.pipeline, self._resolve_caller(context, binding)
            content = rewrite_content(
                content,
                lambda text: pipeline.run_preflight(text, preflight, caller).output,  # noqa: B023
            )
        return content

    async def acheck_input[Content](
        self, context: Context, content: Content, preflight: "PreflightContext | None" = None
    ) -> Content:
        """Like `check_input`, without blocking the event loop."""
        is_blocking = self.stack.has_blocking_io
        return await run_in_thread(is_blocking, self.check_input, context, content, preflight)

    def check_answer(self, context: Context, answer: object) -> Answer:
        """Verify the claims in the agent's final `answer` against the receipts of its run.

        Returns:
            An `Answer` whose `action` is "allow" (show it), "retry" (send its `feedback` to the
            model) or "block" (raise its `build_error()`).

        Raises:
            Exception: The check failed under a policy that refuses false answers.
        """
        checked = Answer(answer if isinstance(answer, str) else "", (), "allow", None)
        bindings = (each for each in self.stack.bindings if each.guard.pipeline.claim_action)
        for binding, _, _ in deduplicate_guards((each, None) for each in bindings):
            pipeline = binding.guard.pipeline
            caller = Caller()
            try:
                resolve_caller(caller, binding, self.adapter, context)
            except Exception:
                # The same error refused the run's calls, so a claim about them is still found.
                logger.exception("The caller of an answer could not be resolved")
            try:
                checked = pipeline.check_answer(
                    answer, caller, self.adapter.get_answer_context(context)
                )
            except Exception:
                if pipeline.claim_action != "record":
                    raise
                # The tools have had their effects, and this policy refuses no answer.
                logger.exception("An answer could not be checked")
            if checked.action != "allow":
                break
        return checked

    async def acheck_answer(self, context: Context, answer: object) -> Answer:
        """Like `check_answer`, without blocking the event loop."""
        return await run_in_thread(self.stack.has_blocking_io, self.check_answer, context, answer)

    def _create_group(self, context: Context) -> AttemptGroup:
        return AttemptGroup(partial(execution.classify_error, self.adapter, context))

    def _resolve_caller(self, context: Context, binding: GuardBinding) -> Caller:
        resolve_caller(caller := Caller(), binding, self.adapter, context)
        return caller

    def _get_tool_to_scan(self, call: Call) -> ToolSpec | None:
        if call.description is None or not self.adapter.scans_calls:
            return None
        return ToolSpec(call.tool, call.description, next(iter(call.schemas), None))


def screen_calls(calls: GuardCalls) -> list[Attempt]:
    """Guards with equal rules share their approvals, so only the first of them is asked."""
    attempts = (binding.guard.screen(call) for binding, call, _ in deduplicate_guards(calls))
    return [attempt for attempt in attempts if attempt is not None]


def find_early_refusal(
    calls: GuardCalls, is_refusal: Callable[[Decision], bool]
) -> tuple[GuardBinding, Attempt] | None:
    """Record and return the first decision for which `is_refusal` is true, and admit nothing."""
    for binding, call, mirrors in deduplicate_guards(calls):
        pipeline = binding.guard.pipeline
        if is_refusal(pipeline.preview(call)):
            if is_refusal((attempt := pipeline.begin(call, mirrors)).decision):
                return binding, attempt
            attempt.skip("The state changed after the preview. The call is decided again.")
    return None
