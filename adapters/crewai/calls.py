"""One tool call, from CrewAI's before hook to its after hook.

Hooks alone cannot enforce a policy: they get raw arguments that a later hook may edit, get errors
only as text, and fire once for up to six executions. A call is therefore decided at the tool's
body, on its final arguments. The before hook screens it only if a refusal there would be too late.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from crewai.hooks.tool_hooks import ToolCallHookContext

from mizan.core.arguments import build_invalid_arguments_refusal
from mizan.core.catalog import adapters as messages
from mizan.core.decision import Decision, build_error_decision
from mizan.core.threads import run_in_thread
from mizan.engine.call import Call
from mizan.engine.pipeline.attempt import Attempt
from mizan.middleware.attempt_group import AttemptGroup, GuardCalls
from mizan.middleware.interceptor import Interceptor, find_early_refusal
from mizan.middleware.options import warn_not_gated
from mizan.middleware.stack import GuardStack
from mizan.middleware.tools import scan_tool

from . import executors, internals, mcp, tools
from .adapter import CREW_ADAPTER, CrewContext
from .batches import get_current_call_id
from .cancellation import was_cancelled
from .holds import ApprovalWait, warn_if_approval_unusable
from .schemas import get_tool_schemas
from .scopes import Scope
from .tool_patching import ToolPatch, patch_tool, pending_calls

_UNKNOWN_TOOL = Decision("block", None, messages.UNKNOWN_TOOL)
_AMBIGUOUS_TOOL = Decision("block", None, messages.AMBIGUOUS_TOOL)
_CREW_STOPPED = Decision("block", None, messages.CREW_STOPPED)
_HELD_CALL_STOPPED = Decision("block", None, messages.HELD_CALL_STOPPED)
_BLOCKED_BY_HOOK = "Tool execution blocked by hook."


class ToolCall:
    def __init__(
        self, context: ToolCallHookContext, stack: GuardStack, scope: Scope | None
    ) -> None:
        self.raw_args = context.tool_input
        self.tool: Any = None
        self.patches: list[ToolPatch] = []
        self.is_finalized = False
        self.replay_outcome: Callable[[], Any] | None = None
        self._interceptor = Interceptor.from_stack(CREW_ADAPTER, stack)
        self._scope = scope
        self._task = context.task
        has_wait = any(binding.wait for binding in stack.bindings)
        self._wait = ApprovalWait(scope, self._task) if has_wait else None
        self._is_screened = False
        self._is_decided = False
        self._refused_attempt: Attempt | None = None
        call = Call(context.tool_name, {})
        try:
            call.problem = self._resolve_tool(context)
            call.call_id = get_current_call_id()
            if self.tool is not None:
                call.tool, *aliases = tools.get_tool_names(self.tool)
                call.aliases, call.function = tuple(aliases), tools.get_tool_body(self.tool)
                call.schemas, call.description = get_tool_schemas(self.tool), self.tool.description
        except Exception as error:
            call.problem = build_error_decision("prepare this call", error)
        self._context = CrewContext(context, scope, self.tool)
        # Built now, because the body may run in a thread whose stack has no agent frame.
        self._calls = self._interceptor.build_calls(self._context, call)
        problems = (call.problem for _, call in self._calls if call.problem is not None)
        self._problem = next(problems, None)

    def _resolve_tool(self, context: ToolCallHookContext) -> Decision | None:
        if context.tool is None:
            return _UNKNOWN_TOOL
        tool = internals.get_original_tool(context.tool)
        if tool is None:
            raise TypeError("the result of the tool's `to_structured_tool` has no `_original_tool`")
        self.patches = patch_tool(tool, context.tool)
        self.tool = tool
        if mcp.is_mcp_tool(tool):
            mcp.disable_retries(tool)
        for guard in self._interceptor.stack.guards:
            if (poison_decision := scan_tool(guard, tools.build_tool_spec(tool))) is not None:
                return poison_decision
        return _AMBIGUOUS_TOOL if executors.is_shadowed(tool, context) else None

    def screen(self, context: ToolCallHookContext) -> bool:
        """Return whether CrewAI may continue with the call.

        A refusal here precedes CrewAI's cache, the tool's usage count and an overridden `run`.
        """
        is_simple = self._problem is None and len(self._calls) == 1
        if is_simple and executors.can_refuse_at_body(self.tool, context):
            return True
        self._is_screened = True
        args, problem = self._build_preview_arguments()
        if self._problem is None and problem is not None and not tools.overrides_run(self.tool):
            return True  # a later hook may complete the arguments; if not, CrewAI rejects them
        while refusal := find_early_refusal(
            self._build_guard_calls(args, problem), lambda decision: not decision.allowed
        ):
            if self._wait is None or not self._wait.wait_for_decision(*refusal):
                self._is_decided, self._refused_attempt = True, refusal[1]
                return False
        return True

    def record_hook_failure(self, error: Exception) -> None:
        self._problem = build_error_decision("check this call", error)
        # The call is skipped in shadow mode too, because its state may be inconsistent.
        self._begin_attempts(self.raw_args, None).skip(_BLOCKED_BY_HOOK)

    def execute(self, body: Callable[[], Any], args: dict[str, Any]) -> Any:
        if (attempts := self._admit_call(args)).refused is not None:
            return self._save_refusal(attempts.refused.message)
        with self._track_execution(attempts):
            result = self._interceptor.execute_call(self._context, attempts, body)
        return (
            self._await_result(attempts, result)
            if inspect.iscoroutine(result)
            else self._save_result(result)
        )

    async def aexecute(self, body: Callable[[], Any], args: dict[str, Any]) -> Any:
        has_blocking_io = self._wait is not None or self._interceptor.stack.has_blocking_io
        attempts = await run_in_thread(
            has_blocking_io, self._admit_call, args, undo=AttemptGroup.abandon
        )
        if attempts.refused is not None:
            return self._save_refusal(attempts.refused.message)
        execution = self._interceptor.aexecute_call(self._context, attempts, body)
        return await self._await_result(attempts, execution)

    def _admit_call(self, args: dict[str, Any]) -> AttemptGroup:
        received = self._resolve_arguments(args)
        while (refused := (attempts := self._begin_attempts(*received)).refused) is not None:
            if self._wait is None or not self._wait.wait_for_decision(
                attempts.refused_binding, refused
            ):
                break
        return attempts

    def _save_refusal(self, message: str) -> Any:
        # A string does not trigger `tool_failure_policy`, but is safe only for an unscreened call.
        result = tools.build_refusal(message) if self._is_screened else message
        self.replay_outcome = lambda: result
        return result

    async def _await_result(self, attempts: AttemptGroup, execution: Awaitable[Any]) -> Any:
        with self._track_execution(attempts):
            return self._save_result(await execution)

    @contextmanager
    def _track_execution(self, attempts: AttemptGroup) -> Iterator[None]:
        running_attempts = set() if self._scope is None else self._scope.running_attempts
        running_attempts.add(attempts)
        token = pending_calls.set(())  # nested tool calls must not match this call
        try:
            yield
        except Exception as error:
            self.replay_outcome = _build_raiser(error)
            raise
        finally:
            pending_calls.reset(token)
            running_attempts.discard(attempts)

    def _save_result(self, result: Any) -> Any:
        self.replay_outcome = lambda: result
        return result

    def finalize(self, context: ToolCallHookContext) -> str | None:
        """Record the call if it never reached the body. Return the refusal message, if any."""
        if self.is_finalized:
            return None
        self.is_finalized = True
        if not self._is_decided:
            self._record_unexecuted_call(context)
        if self._refused_attempt is None:
            return None
        executors.allow_repeated_call(context)
        warn_if_approval_unusable(self._refused_attempt, self._task)
        return self._refused_attempt.message

    def _record_unexecuted_call(self, context: ToolCallHookContext) -> None:
        result = context.raw_tool_result
        args, problem = self._build_preview_arguments()
        is_cached = executors.is_cached(context)
        is_skipped = is_cached or (isinstance(result, str) and result.startswith(_BLOCKED_BY_HOOK))
        if self.tool is not None and tools.overrides_run(self.tool) and not is_skipped:
            for binding, call in self._build_guard_calls(args, None):
                binding.guard.observe(call, result, "unknown")
            warn_not_gated(context.tool_name, "its `run` did not call `_run`.")
            return
        calls = () if is_cached else self._build_guard_calls(args, problem)
        if any(binding.guard.pipeline.preview(call).action == "hold" for binding, call in calls):
            problem = _HELD_CALL_STOPPED  # the call cannot run, so no approval is requested
        self._begin_attempts(args, problem).skip(result, cached=is_cached)

    def _build_preview_arguments(self) -> tuple[dict[str, Any], Decision | None]:
        """Return the arguments that the body would get now, and a refusal if they are invalid."""
        if self.tool is None:
            return self.raw_args, None
        try:
            args = self.patches[0].bind((), tools.validate_arguments(self.tool, self.raw_args))
        except Exception as error:
            return self.raw_args, build_invalid_arguments_refusal(error)
        return self._resolve_arguments(args)

    def _resolve_arguments(self, args: dict[str, Any]) -> tuple[dict[str, Any], Decision | None]:
        try:
            if mcp.is_mcp_tool(self.tool):
                return mcp.build_server_arguments(self.tool, args), None
            return args, None
        except Exception as error:
            return args, build_error_decision("read the arguments", error)

    def _build_guard_calls(self, args: dict[str, Any], problem: Decision | None) -> GuardCalls:
        if self._problem is not None:
            problem = self._problem
        elif was_cancelled() or (self._scope is not None and self._scope.has_ended):
            problem = _CREW_STOPPED  # agent threads outlive a timeout or cancellation
        return [
            (binding, replace(call, args=args, problem=problem)) for binding, call in self._calls
        ]

    def _begin_attempts(self, args: dict[str, Any], problem: Decision | None) -> AttemptGroup:
        attempts = AttemptGroup().begin(self._build_guard_calls(args, problem), can_wait=False)
        self._is_decided, self._refused_attempt = True, attempts.refused
        return attempts


def _build_raiser(error: Exception) -> Callable[[], Any]:
    def raise_error() -> Any:
        raise error

    return raise_error
