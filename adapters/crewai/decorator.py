"""`receipt_tool` for use under CrewAI's `@tool` or on a tool's `_run`. CrewAI is optional."""

import sys
from types import FrameType
from typing import Any

from mizan.engine.call import Call
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.marker import get_marker
from mizan.middleware.callers import describe_call
from mizan.middleware.decorator import Decorator
from mizan.middleware.stack import GuardBinding
from mizan.middleware.wrappers import Invocation, is_wrapper_frame
from mizan.receipt.document import Outcome

from .internals import get_original_tool

_RUN_METHOD = "_run"
_TOOL_MODULES = ("crewai.tools.base_tool", "crewai.tools.structured_tool")


class CrewDecorator(Decorator):
    """Guards a function that is the body of a CrewAI tool.

    A refused call returns a `ToolFailure` to an agent, and raises `Blocked` or `Held` in any other
    caller.

    Args:
        function: The function or `_run` method to guard. Omit it to get a decorator.
        **options: The options of `mizan.receipt_tool`, which docs/python.md lists.

    Returns:
        The guarded function, with its most recent receipt in `last_receipt`.

    Raises:
        TypeError: `function` is not a function, or an option is unknown.
    """

    def describe_call(self, call: Call, binding: GuardBinding, invocation: Invocation) -> None:
        if (tool := _find_running_tool(call.tool)) is None:
            return
        from .adapter import DECORATED_TOOL_ADAPTER
        from .schemas import get_tool_schemas
        from .tools import get_tool_names

        name, *aliases = get_tool_names(tool)
        # `_run` does not identify a tool, so the tool's name is used instead.
        call.aliases = (
            (name, *aliases, _RUN_METHOD) if call.tool == _RUN_METHOD else (name, *aliases)
        )
        call.tool = name if call.tool == _RUN_METHOD else call.tool
        call.schemas = (*call.schemas, *get_tool_schemas(tool))
        describe_call(call, binding, DECORATED_TOOL_ADAPTER, None)

    def render_refusal(self, context: Invocation, attempt: Attempt) -> Any:
        call = attempt.call
        if _find_running_tool(_RUN_METHOD if _RUN_METHOD in call.aliases else call.tool) is None:
            raise attempt.build_error()
        from .holds import warn_if_approval_unusable
        from .tools import build_refusal

        warn_if_approval_unusable(attempt)
        return build_refusal(attempt.message)

    def classify_result(self, context: Invocation, result: object) -> Outcome:
        if "crewai" not in sys.modules:
            return "ok"
        from .tools import classify_tool_result

        return classify_tool_result(result)


def _find_running_tool(name: str) -> Any:
    """Return the tool that CrewAI is running, if its body is the function decorated as `name`.

    CrewAI passes no context to a tool, so only the stack distinguishes the body from a helper that
    it calls. A helper's refusal must be raised, or the body would treat it as a result.
    """
    if "crewai" not in sys.modules:
        return None
    frame: FrameType | None = sys._getframe(1)
    wrapper_count = 0
    while frame is not None and _get_module_name(frame) not in _TOOL_MODULES:
        wrapper_count += is_wrapper_frame(frame)
        frame = frame.f_back
    if frame is None or wrapper_count > 1:
        return None
    caller = frame.f_back
    while caller is not None and _get_module_name(caller).startswith("mizan."):
        caller = caller.f_back
    if caller is None or not _get_module_name(caller).startswith("crewai."):
        return None  # application code called `tool.run`
    tool = frame.f_locals.get("self")
    tool = get_original_tool(tool) or tool
    markers = (get_marker(getattr(tool, attribute, None)) for attribute in ("func", "_run"))
    return tool if any(marker is not None and marker.tool == name for marker in markers) else None


def _get_module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


receipt_tool = CrewDecorator()
