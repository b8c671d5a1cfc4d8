"""Translates a tool's output, errors and refusals for the interceptor."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from mizan.engine.pipeline.attempt import Attempt, classify_error
from mizan.middleware.adapter import ErrorOutcome
from mizan.middleware.attempt_group import AttemptGroup
from mizan.receipt.document import Outcome

from .adapter import GraphAdapter, GraphContext
from .pausing import PauseState
from .replay import build_replayed_output
from .state import add_message_receipts, iter_tool_messages


@dataclass
class ToolCallContext(GraphContext):
    tool_name: str = ""
    call_id: str | None = None
    pause_state: PauseState | None = None
    attempts: AttemptGroup = field(default_factory=AttemptGroup)
    handled_error: ToolException | None = None
    """An error that the tool's `handle_tool_error` has turned into text."""
    is_remote: bool = False
    outlives_cancellation: bool = True

    def find_tool_message(self, output: Any) -> ToolMessage | None:
        """Return this call's message in `output`, which may be a Command."""
        if isinstance(output, ToolMessage):
            return output
        if self.call_id is None:
            return None
        messages = [
            message
            for message in iter_tool_messages(output)
            if message.tool_call_id == self.call_id
        ]
        return messages[-1] if messages else None

    def attach_receipts(self, output: Any) -> None:
        if self.receipts and (message := self.find_tool_message(output)) is not None:
            add_message_receipts(message, self.receipts)


class ToolAdapter(GraphAdapter[ToolCallContext]):
    def get_result_content(self, context: ToolCallContext, result: Any) -> object:
        return result.content if isinstance(result, ToolMessage) else result

    def classify_result(self, context: ToolCallContext, result: Any) -> Outcome:
        if context.handled_error is not None:
            return _classify_tool_error(context, context.handled_error)
        if (message := context.find_tool_message(result)) is None:
            return "ok"
        if message.status == "error":
            return "error"
        # A Command is recorded whole, but the model reads only its message.
        return "ok" if message is result else context.attempts.classify_result(message.content)

    def classify_error(self, context: ToolCallContext, error: BaseException) -> ErrorOutcome:
        return (
            "paused" if isinstance(error, GraphInterrupt) else _classify_tool_error(context, error)
        )

    def render_refusal(self, context: ToolCallContext, attempt: Attempt) -> Any:
        name, call_id, node_context = context.tool_name, context.call_id, context.node_context
        if call_id is None:
            if attempt.withheld:
                raise attempt.build_error()  # plain code must not take the message for a result
            return attempt.message
        if attempt.replay is not None and node_context is not None:
            shows_errors = node_context.node._handle_tool_errors is True
            return build_replayed_output(attempt.replay, name, call_id, shows_errors=shows_errors)
        if context.pause_state is not None and attempt.decision.action == "hold":
            context.pause_state.add_held_call(attempt)
        return ToolMessage(attempt.message, name=name, tool_call_id=call_id, status="error")


TOOL_ADAPTER = ToolAdapter()


def _classify_tool_error(context: ToolCallContext, error: BaseException) -> Outcome:
    if isinstance(error, asyncio.CancelledError) and context.outlives_cancellation:
        return "unknown"
    if context.is_remote and _is_unanswered_request(error):
        return "unknown"
    return "cancelled" if isinstance(error, GraphBubbleUp) else classify_error(error)


def _is_unanswered_request(error: BaseException) -> bool:
    """Return whether an MCP call timed out or lost its connection, so the server may have acted."""
    if (cause := error.__cause__) is None:
        return False
    from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT

    return getattr(cause, "code", None) in (None, CONNECTION_CLOSED, REQUEST_TIMEOUT)
