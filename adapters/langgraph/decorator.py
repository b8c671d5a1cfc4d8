"""`@receipt_tool` for use under LangChain's `@tool`. This module does not import LangChain."""

import inspect
import sys
from inspect import Parameter
from types import CodeType, FrameType
from typing import Any

from mizan.engine.call import Call
from mizan.engine.pipeline.attempt import Attempt
from mizan.middleware.adapter import ErrorOutcome
from mizan.middleware.callers import describe_call
from mizan.middleware.decorator import Decorator
from mizan.middleware.stack import GuardBinding
from mizan.middleware.wrappers import Invocation, is_execution_frame, is_wrapper_frame
from mizan.receipt.document import Outcome

from .injection import is_injected

_FUNCTION_ATTRIBUTES = {"_run": "func", "_arun": "coroutine"}
_RUNNER_MODULES = ("langchain_core.", "asyncio.")  # `_arun` runs in a separate task.


class _ReceiptTool(Decorator):
    def is_injected(self, parameter: Parameter, type_names: frozenset[str]) -> bool:
        return is_injected(parameter, type_names)

    def describe_call(self, call: Call, binding: GuardBinding, invocation: Invocation) -> None:
        if "langgraph.config" not in sys.modules:
            return
        from langchain_core.runnables.config import var_child_runnable_config

        from .adapter import GRAPH_ADAPTER, GraphContext
        from .identity import get_graph_messages

        if config := var_child_runnable_config.get():
            call.call_id = config.get("metadata", {}).get("lc_tool_call_id")
            context = GraphContext(config, get_graph_messages(config))
            describe_call(call, binding, GRAPH_ADAPTER, context)

    def classify_result(self, context: Invocation, result: Any) -> Outcome:
        is_message = type(result).__name__ == "ToolMessage"
        return "error" if is_message and result.status == "error" else "ok"

    def classify_error(self, context: Invocation, error: BaseException) -> ErrorOutcome:
        errors = sys.modules.get("langgraph.errors")
        if errors is None or not isinstance(error, errors.GraphBubbleUp):
            return super().classify_error(context, error)
        # A handoff is a completed call. After `interrupt()`, the tool restarts on resume.
        return "ok" if isinstance(error, errors.ParentCommand) else "cancelled"

    def render_refusal(self, context: Invocation, attempt: Attempt) -> Any:
        """Return a message for the model if the framework is the caller, and otherwise raise."""
        if attempt.withheld:
            raise attempt.build_error()
        tool, caller = _find_calling_tool(context, sys._getframe(1))
        if tool is None:
            raise attempt.build_error()
        from langchain_core.messages import ToolMessage

        # In a synchronous call, the frame of `BaseTool.run` has the id, whatever called the tool.
        call_id = (caller.f_locals if caller else {}).get("tool_call_id", attempt.call.call_id)
        refusal: Any = attempt.message
        if call_id is not None:
            refusal = ToolMessage(refusal, name=tool.name, tool_call_id=call_id, status="error")
        return (refusal, None) if tool.response_format == "content_and_artifact" else refusal


def _find_calling_tool(
    invocation: Invocation, refusal_frame: FrameType
) -> tuple[Any, FrameType | None]:
    """Return the tool whose function was refused and the frame that called it, or `(None, None)`.

    Only that function's decorators may be on the stack between them. Any other caller would mistake
    a returned refusal for a result, and continue.
    """
    if (tools := sys.modules.get("langchain_core.tools.base")) is None:
        return None, None
    frame, code_stack = refusal_frame.f_back, [refusal_frame.f_code]
    tool = next(iter(invocation.args), None)
    if isinstance(tool, tools.BaseTool):  # The function may be a subclass's `_run` or `_arun`.
        tool_functions = [
            getattr(method, "__wrapped__", None) for method in (tool._run, tool._arun)
        ]
        caller_module = str(frame.f_globals.get("__name__")) if frame else ""
        is_tool_function = invocation.function in tool_functions
        return (
            (tool, frame)
            if is_tool_function and caller_module.startswith(_RUNNER_MODULES)
            else (None, None)
        )
    while frame is not None:
        attribute = _FUNCTION_ATTRIBUTES.get(frame.f_code.co_name)
        if attribute and isinstance(tool := frame.f_locals.get("self"), tools.BaseTool):
            is_tool_function = (
                _list_decorator_code(getattr(tool, attribute, None))[: len(code_stack)]
                == code_stack
            )
            return (tool, frame.f_back) if is_tool_function else (None, None)
        if is_wrapper_frame(frame) or not is_execution_frame(frame):
            code_stack.insert(0, frame.f_code)
        frame = frame.f_back
    return None, None


def _list_decorator_code(function: Any) -> list[CodeType | None]:
    """Return the code objects of the decorators of `function`, outermost first, then its own."""
    code_objects = []
    while function is not None:
        if not inspect.isroutine(function) and hasattr(function, "func"):  # functools.partial
            function = function.func
        code_objects.append(getattr(function, "__code__", None))
        function = getattr(function, "__wrapped__", None)
    return code_objects


receipt_tool = _ReceiptTool()
"""Guards a function that LangChain's `@tool` then wraps.

It takes the options of `mizan.receipt_tool`. A refusal is returned to the model if LangChain called
the function. Any other caller gets `Blocked` or `Held`.
"""
