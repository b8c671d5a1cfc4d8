"""`receipt_tool`, for use under `@function_tool`. This module does not import the SDK."""

import sys
from inspect import Parameter
from types import FrameType
from typing import Any

from mizan.engine.call import Call
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.marker import get_marker
from mizan.middleware.callers import describe_call
from mizan.middleware.decorator import Decorator
from mizan.middleware.stack import GuardBinding
from mizan.middleware.wrappers import Invocation, is_execution_frame

_CALLABLE_VARIABLE_BY_MODULE = {
    "agents.tool": "the_func",
    "agents.run_internal.run_cancellation": "callback",
}


class OpenAIDecorator(Decorator):
    """Returns a refusal to the SDK as the result, since it hides exception text from the model."""

    def is_injected(self, parameter: Parameter, type_names: frozenset[str]) -> bool:
        return not type_names.isdisjoint(("RunContextWrapper", "ToolContext"))

    def describe_call(self, call: Call, binding: GuardBinding, invocation: Invocation) -> None:
        if (runner_locals := _get_runner_locals(call.tool)) is None:
            return
        from agents.tool_context import ToolContext

        from .adapter import DECORATED_TOOL_ADAPTER
        from .run_metadata import RunMetadata
        from .turns import get_group_id, has_history

        context = runner_locals.get("ctx", next(iter(invocation.args), None))
        if not isinstance(context, ToolContext):
            return
        group_id = get_group_id(context.run_config)
        metadata = RunMetadata(context, group_id)
        if metadata.is_new and not group_id and has_history(context.turn_input):
            metadata.mark_history_untracked()
        call.call_id = context.tool_call_id
        describe_call(call, binding, DECORATED_TOOL_ADAPTER, context)

    def render_refusal(self, context: Invocation, attempt: Attempt) -> Any:
        if attempt.withheld or _get_runner_locals(attempt.call.tool) is None:
            raise attempt.build_error()
        return attempt.message


def _get_runner_locals(tool: str) -> dict[str, Any] | None:
    """Return the SDK's locals if it called this function as a tool, or None for any other caller.

    Application code must never mistake a refusal for a result, even inside a tool. So the SDK's
    tool must be a guarded function, and no other guarded function may be on the stack.
    """
    if "agents" not in sys.modules:
        return None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_execution_frame(frame):
        frame = frame.f_back
    caller = frame = None if frame is None else frame.f_back
    while frame is not None and not is_execution_frame(frame):
        module = frame.f_globals.get("__name__")
        if module in _CALLABLE_VARIABLE_BY_MODULE:
            variables = frame.f_locals
            return (
                variables
                if get_marker(variables.get(_CALLABLE_VARIABLE_BY_MODULE[module]))
                else None
            )
        if module == "concurrent.futures.thread":  # older SDKs leave no frame in the tool's thread
            return {} if frame is caller and _get_running_tool() == tool else None
        frame = frame.f_back
    return None


def _get_running_tool() -> str | None:
    from agents import FunctionSpanData, get_current_span

    data = getattr(get_current_span(), "span_data", None)
    return data.name if isinstance(data, FunctionSpanData) else None


receipt_tool = OpenAIDecorator()
"""Guard one function. Apply it below `@function_tool`.

Args:
    function: The sync or async function. If it is omitted, a decorator is returned.
    **options: The options of `mizan.receipt_tool`.

Returns:
    The guarded function. For a refused call it returns the reason if the SDK called it, and raises
    `Blocked` or `Held` if other code did.

Raises:
    TypeError: `function` is not a function, or an option is unknown.
"""
