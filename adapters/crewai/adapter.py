"""Translates CrewAI's hook contexts, results and refusals for the interceptor."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, cast

from crewai.hooks.tool_hooks import ToolCallHookContext

from mizan.engine.call import AnswerContext, Call, Caller, Conversation
from mizan.engine.pipeline.attempt import classify_error
from mizan.middleware.adapter import Adapter, ErrorOutcome
from mizan.middleware.execution import is_deferred
from mizan.receipt.document import Outcome

from . import internals, mcp
from .batches import get_current_conversation, get_sibling_tool_names, has_kickoff_history
from .scopes import Scope, get_conversation_id, get_current_scope, is_untracked_continuation
from .tools import classify_tool_result, normalize_role

_NO_NEW_REQUEST = "."
"""Stands for the latest user message, so that a task can report on an earlier task's calls."""
_COUNTED_TOKENS = "_mizan_tokens"


@dataclass
class CrewContext:
    hook_context: ToolCallHookContext
    scope: Scope | None
    tool: Any = None
    task_output: Any = None


def build_context_without_tool(
    scope: Scope | None, crew: Any, agent: Any = None, task: Any = None, task_output: Any = None
) -> CrewContext:
    """The application's `run_id=` and `user=` functions always get a tool hook's context."""
    hook_context = ToolCallHookContext("", {}, cast(Any, None), agent, task, crew)
    return CrewContext(hook_context, scope, task_output=task_output)


class CrewAdapter(Adapter[CrewContext]):
    scans_calls = False  # the hook scans before it knows the arguments

    def get_caller(self, context: CrewContext) -> Caller:
        agent, scope, output = context.hook_context.agent, context.scope, context.task_output
        return Caller(
            agent=normalize_role(getattr(agent, "role", None) if output is None else output.agent),
            model=getattr(getattr(agent, "llm", None), "model", None),
            run_id=get_conversation_id(scope, context.hook_context.task),
            receipts=None if scope is None else scope.receipts,
        )

    def get_option_context(self, context: CrewContext) -> object:
        return context.hook_context

    def has_untracked_history(self, context: CrewContext) -> bool:
        return is_untracked_continuation(context.scope, context.hook_context.task)

    def get_sibling_tools(self, context: CrewContext, call: Call) -> Collection[str]:
        if (names := get_sibling_tool_names()) is None:
            raise LookupError("the turn's other calls cannot be read in this CrewAI version")
        return names

    def get_conversation(self, context: CrewContext) -> Conversation:
        return get_current_conversation(context.hook_context.task)

    def get_answer_context(self, context: CrewContext) -> AnswerContext:
        task: Any = context.hook_context.task
        # The prompt has the agent's knowledge and memory too. On a retry, it is ignored as Mizan's.
        messages = context.task_output.messages[:2]
        prompts = [str(m.get("content")) for m in messages if m.get("role") != "assistant"]
        # CrewAI raises its own error if a retry exceeds `guardrail_max_retries`.
        retry_count = internals.get_last_guardrail_retry_count(task)
        return AnswerContext(
            [task.description, _NO_NEW_REQUEST],
            [task.expected_output, *prompts],
            _count_new_tokens(context.hook_context.agent),
            can_retry=retry_count < task.guardrail_max_retries,
        )

    def classify_result(self, context: CrewContext, result: Any) -> Outcome:
        # CrewAI awaits a coroutine, but takes a generator or a future as the result.
        is_never_run = is_deferred(result) and not inspect.iscoroutine(result)
        return "unknown" if is_never_run else classify_tool_result(result)

    def classify_error(self, context: CrewContext, error: BaseException) -> ErrorOutcome:
        # An MCP server that gave no response may still have acted.
        is_unanswered = isinstance(error, Exception) and mcp.is_mcp_tool(context.tool)
        return "unknown" if is_unanswered else classify_error(error)


class DecoratedToolAdapter(Adapter[None]):
    """For a decorated tool that runs without hooks. Its caller is read from the call stack."""

    def get_caller(self, context: None) -> Caller:
        return Caller(run_id=get_conversation_id(get_current_scope()))

    def has_untracked_history(self, context: None) -> bool:
        return has_kickoff_history()

    def get_sibling_tools(self, context: None, call: Call) -> Collection[str]:
        return get_sibling_tool_names() or ()  # there are none under `LLM.call`, which has no agent

    def get_conversation(self, context: None) -> Conversation:
        return get_current_conversation()


CREW_ADAPTER = CrewAdapter()
DECORATED_TOOL_ADAPTER = DecoratedToolAdapter()


def _count_new_tokens(agent: Any) -> tuple[int, int] | None:
    """CrewAI's counts cover the lifetime of a model's client."""
    llm: Any = getattr(agent, "llm", None)
    if not hasattr(llm, "get_token_usage_summary"):
        return None
    usage, private = llm.get_token_usage_summary(), llm.__pydantic_private__
    current = usage.prompt_tokens, usage.completion_tokens
    previous, private[_COUNTED_TOKENS] = private.get(_COUNTED_TOKENS, (0, 0)), current
    return (current[0] - previous[0], current[1] - previous[1]) if current > previous else None
