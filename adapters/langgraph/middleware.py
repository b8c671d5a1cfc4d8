"""`GuardMiddleware`, which guards a `create_agent` agent from any position in its middleware list.

LangChain nests middleware in list order, so later middleware could edit an allowed call, replace
its tool or repeat it. `GuardMiddleware` therefore unpacks the handler that it receives, and inserts
the guard between the last middleware and the tool node.
"""

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langsmith.utils import tracing_is_enabled

from mizan.core.errors import MizanError
from mizan.core.threads import run_in_thread
from mizan.engine.guard import Guard
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.messages import get_message_texts
from mizan.middleware.options import warn_not_gated
from mizan.middleware.stack import ContextSetting, Setting
from mizan.receipt.document import Document

from .adapter import GRAPH_ADAPTER, get_tool_spec
from .answers import build_answer_feedback
from .node import aexecute, execute, finalize_node_output
from .state import add_message_receipts, merge_receipts

Handler = Callable[[ToolCallRequest], Any]

_instance_numbers = itertools.count(1)


class ReceiptsState(AgentState[Any]):
    receipts: NotRequired[Annotated[list[Document], OmitFromInput, merge_receipts]]


class GuardMiddleware(AgentMiddleware[Any, Any]):
    """Middleware that checks an agent's tool calls and answers, and adds receipts to its state.

    Args:
        guard: The guard to use. The default is a shared one, configured as `Guard()` is.
        run_id: The run id, or a function of the call's `ToolRuntime` that returns it.
        user: The user id, or a function of the call's `ToolRuntime` that returns it.
        context: The data that conditions read as `context`, or a function like that of `user`.

    Raises:
        TypeError: `guard` is not a `Guard`.
    """

    state_schema = ReceiptsState

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        run_id: Setting = None,
        user: Setting = None,
        context: ContextSetting = None,
    ) -> None:
        self._interceptor = Interceptor(
            GRAPH_ADAPTER, guard, run_id=run_id, user=user, context=context
        )
        (self._binding,) = self._interceptor.stack.bindings
        self._number = next(_instance_numbers)

    @property
    def name(self) -> str:
        # `create_agent` requires unique names, and an agent may have two guards.
        return f"{type(self).__name__}-{self._number}"

    @property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        """An empty sequence. When `create_agent` reads it, this warns of any provider tools."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_name != "create_agent":
            frame = frame.f_back
        for tool in (frame and frame.f_locals.get("tools")) or ():
            if isinstance(tool, dict):
                name = tool.get("name") or tool.get("type") or next(iter(tool), "")
                warn_not_gated(name, "it runs at the model's provider.")
        return ()

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        """Call the model without poisoned tools, and verify the claims in a final answer.

        Args:
            request: The model request.
            handler: Calls the model. It is called again if the answer must be retried.

        Returns:
            The model's last response.

        Raises:
            FalseClaim: The answer is refused.
        """
        request, new_receipts = self._remove_poisoned_tools(request), list[Document]()
        while True:
            response = handler(request)
            request = self._build_retry_request(request, response, new_receipts)
            if not request:
                return response

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        """The async form of `wrap_model_call`."""
        request, new_receipts = self._remove_poisoned_tools(request), list[Document]()
        while True:
            response = await handler(request)
            is_answer = not any(getattr(message, "tool_calls", None) for message in response.result)
            has_blocking_io = is_answer and self._binding.guard.pipeline.has_blocking_io
            request = await run_in_thread(
                has_blocking_io, self._build_retry_request, request, response, new_receipts
            )
            if not request:
                return response

    def _remove_poisoned_tools(self, request: Any) -> Any:
        safe_tools = [
            tool
            for tool in request.tools
            if isinstance(tool, dict) or not self._interceptor.is_withheld(get_tool_spec(tool))
        ]
        if len(safe_tools) == len(request.tools):
            return request
        return request.override(tools=safe_tools)

    def _build_retry_request(
        self, request: Any, response: Any, new_receipts: list[Document]
    ) -> Any:
        """Return the next request if the answer must be retried. That answer is not stored."""
        messages = [*request.messages, *response.result]
        prompt = "\n".join(get_message_texts(request.system_message))
        feedback = build_answer_feedback(self._interceptor, messages, prompt, new_receipts)
        if feedback is not None:
            return request.override(messages=[*messages, feedback])
        if new_receipts:
            add_message_receipts(response.result[0], new_receipts)
        return None

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        """Run the remaining middleware, and check each call that it passes to the tool.

        Args:
            request: The tool call request.
            handler: LangChain's handler for the remaining middleware and the tool.

        Returns:
            The tool's output, or a `ToolMessage` with the refusal.

        Raises:
            MizanError: `handler` is not LangChain's own. The tool does not run.
        """
        return self._run_innermost(execute, request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        """The async form of `wrap_tool_call`."""
        return await self._run_innermost(aexecute, request, handler)

    def _run_innermost(
        self, execute_request: Callable[..., Any], request: ToolCallRequest, handler: Any
    ) -> Any:
        inner_middleware = None
        if _is_factory_function(handler, ".call_inner"):
            cells = _get_closure_values(handler)
            inner_middleware = cells.get("inner")
            handler = cells.get("execute") if "inner" in cells else None
        node = _find_tool_node(handler)
        self._patch_node(node)
        guarded_handler = partial(execute_request, self._binding, node, handler=handler)
        if inner_middleware is None:
            return guarded_handler(request)
        return inner_middleware(request, guarded_handler)

    def _patch_node(self, node: ToolNode) -> None:
        """Make `node` add the receipts to its output, and pause for held calls.

        Returning receipts in a Command would hide each ToolMessage from the outer middleware.
        """
        if "_combine_tool_outputs" in vars(node):
            return
        combine = node._combine_tool_outputs
        vars(node)["_combine_tool_outputs"] = lambda *args: finalize_node_output(combine(*args))
        for attribute in ("_wrap_tool_call", "_awrap_tool_call"):
            traced = getattr(node, attribute, None)
            untraced = getattr(traced, "__wrapped__", None)
            is_guard_method = getattr(untraced, "__self__", None) is self
            if is_guard_method and hasattr(traced, "__langsmith_traceable__"):
                setattr(node, attribute, partial(_call_with_optional_tracing, traced, untraced))


def _call_with_optional_tracing(
    traced: Any, untraced: Any, request: ToolCallRequest, handler: Handler
) -> Any:
    """Skip the middleware's LangSmith span if tracing is off, since it still costs time."""
    return (traced if tracing_is_enabled() else untraced)(request, handler)


def _find_tool_node(handler: Any) -> ToolNode:
    """Return the node, or raise if anything but other guards is between `handler` and the tool."""
    while isinstance(handler, partial) and handler.func in (execute, aexecute):
        handler = handler.keywords["handler"]
    if getattr(handler, "__module__", None) == ToolNode.__module__:
        node = _get_closure_values(handler).get("self")
        if isinstance(node, ToolNode):
            return node
    raise MizanError(
        "GuardMiddleware expected LangChain's own `handler` and got an unknown one, so the call "
        "did not run. Put it directly in create_agent's middleware list, last, or use wrap_tools."
    )


def _is_factory_function(function: object, suffix: str) -> bool:
    """Return whether `function` is from LangChain's agent factory and is named `*suffix`."""
    return getattr(function, "__module__", None) == "langchain.agents.factory" and getattr(
        function, "__qualname__", ""
    ).endswith(suffix)


def _get_closure_values(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}
