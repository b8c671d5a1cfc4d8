"""Translates a run's context and a tool's result for the interceptor."""

from collections.abc import Collection
from typing import Any

from agents import ApplyPatchResult, RunContextWrapper, ShellResult

from mizan.core.content import get_field
from mizan.engine.call import AnswerContext, Call, Caller, Conversation
from mizan.middleware.adapter import Adapter
from mizan.middleware.execution import is_deferred
from mizan.middleware.messages import get_context_texts, get_user_texts
from mizan.receipt.document import Outcome

from .internals import ERROR_TEXT_ATTRIBUTE
from .run_metadata import RunMetadata
from .turns import get_agent_and_model

type RunContext = RunContextWrapper[Any]

LAST_REQUEST_ATTRIBUTE = "_mizan_last_request"
"""The context attribute that stores the system prompt and input items of the last request."""
CAN_RETRY_ATTRIBUTE = "_mizan_can_retry"


class OpenAIAdapter(Adapter[RunContext]):
    scans_calls = False  # a poisoned tool is left out of each turn's tools, so it cannot be called

    def get_caller(self, context: RunContext) -> Caller:
        metadata, (agent, model) = RunMetadata(context), get_agent_and_model(context)
        return Caller(agent=agent, model=model, run_id=metadata.run_id, receipts=metadata)

    def save_run_id(self, context: RunContext, run_id: str) -> None:
        RunMetadata(context).run_id = run_id

    def has_untracked_history(self, context: RunContext) -> bool:
        return RunMetadata(context).has_untracked_history

    def get_sibling_tools(self, context: RunContext, call: Call) -> Collection[str]:
        return RunMetadata(context).get_sibling_tools(call.tool, call.call_id)

    def get_conversation(self, context: RunContext) -> Conversation:
        items = context.turn_input
        user_messages = get_user_texts([items] if isinstance(items, str) else items)
        return Conversation(user_messages, RunMetadata(context).turn)

    def get_answer_context(self, context: RunContext) -> AnswerContext:
        prompt, items = vars(context).get(LAST_REQUEST_ATTRIBUTE) or ("", context.turn_input)
        usage = context.usage
        return AnswerContext(
            get_user_texts(items),
            [prompt, *get_context_texts(items)],
            RunMetadata(context).take_token_usage(usage.input_tokens, usage.output_tokens),
            vars(context)[CAN_RETRY_ATTRIBUTE],
        )

    def classify_result(self, context: RunContext, result: Any) -> Outcome:
        if is_deferred(result):
            return "unknown"  # the SDK takes it as the result, and does not run it
        if isinstance(result, ShellResult):
            has_timed_out = any(
                get_field(output, "status") == "timeout" for output in result.output
            )
            return "unknown" if has_timed_out else "ok"
        has_failed = isinstance(result, ApplyPatchResult) and result.status == "failed"
        return "error" if has_failed or getattr(context, ERROR_TEXT_ATTRIBUTE, False) else "ok"


class DecoratedToolAdapter(OpenAIAdapter):
    def save_run_id(self, context: RunContext, run_id: str) -> None:
        """One function's `run_id=` must not become the run of the agent's other tools."""


OPENAI_ADAPTER = OpenAIAdapter()
DECORATED_TOOL_ADAPTER = DecoratedToolAdapter()
