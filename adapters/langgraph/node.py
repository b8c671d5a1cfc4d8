"""`GuardNode`, and the interception of a call where a `ToolNode` invokes its tool."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from mizan.core.catalog import adapters as messages
from mizan.core.decision import Decision
from mizan.engine.call import Call
from mizan.engine.guard import Guard
from mizan.middleware.default_guard import resolve_guard
from mizan.middleware.stack import ContextSetting, GuardBinding, Setting

from .adapter import NodeCallContext
from .execution import Execution, require_attributes
from .pausing import get_pause_state, pause_if_held
from .state import add_output_receipts
from .tools import ainvoke_tool, invoke_tool

require_attributes(
    ToolNode, "_execute_tool_sync", "_execute_tool_async", "_combine_tool_outputs", "_parse_input"
)

_current_batch: ContextVar[Sequence[ToolCall]] = ContextVar("mizan_batch", default=())


@dataclass(frozen=True)
class _GuardedToolProxy:
    """Replaces the tool in a request, so that the guard sees the call after injection."""

    tool: BaseTool
    bindings: tuple[GuardBinding, ...]
    node_context: NodeCallContext

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tool, name)

    def invoke(self, call: Any, config: RunnableConfig) -> Any:
        try:
            return invoke_tool(self.tool, self.bindings, call, config, {}, self.node_context)
        except GraphInterrupt as interrupt:
            return self._defer_interrupt(interrupt, config)

    async def ainvoke(self, call: Any, config: RunnableConfig) -> Any:
        try:
            return await ainvoke_tool(self.tool, self.bindings, call, config, {}, self.node_context)
        except GraphInterrupt as interrupt:
            return self._defer_interrupt(interrupt, config)

    def _defer_interrupt(self, interrupt: GraphInterrupt, config: RunnableConfig) -> ToolMessage:
        pause_state = get_pause_state(config)
        if pause_state is None or not pause_state.defer_interrupts(interrupt.args[0]):
            raise interrupt
        content = "Mizan held a call inside this tool."
        return ToolMessage(content, tool_call_id=self.node_context.call["id"], status="error")


def execute(
    binding: GuardBinding, node: ToolNode, request: ToolCallRequest, handler: Callable[..., Any]
) -> Any:
    """Run `request` under the guard. `handler` must be the node's executor, or another guard."""
    if request.tool is not None:
        return handler(_build_guarded_request(binding, node, request))
    execution = _build_execution(binding, node, request)
    return execution.run_call(_build_unknown_tool_call(request), lambda: handler(request))


async def aexecute(
    binding: GuardBinding, node: ToolNode, request: ToolCallRequest, handler: Callable[..., Any]
) -> Any:
    if request.tool is not None:
        return await handler(_build_guarded_request(binding, node, request))
    execution = _build_execution(binding, node, request)
    return await execution.arun_call(_build_unknown_tool_call(request), lambda: handler(request))


def finalize_node_output(output: Any) -> Any:
    """Return `output` with its receipts, or raise `GraphInterrupt` if a call was held."""
    config = var_child_runnable_config.get()
    output = add_output_receipts(output, config)
    pause_if_held(config)
    return output


def _build_node_context(node: ToolNode, request: ToolCallRequest) -> NodeCallContext:
    batch = _current_batch.get() if isinstance(node, GuardNode) else ()
    return NodeCallContext(node, request.runtime, request.tool_call, batch)


def _build_guarded_request(
    binding: GuardBinding, node: ToolNode, request: ToolCallRequest
) -> ToolCallRequest:
    tool: Any = request.tool
    if isinstance(tool, _GuardedToolProxy):
        tool = replace(tool, bindings=(*tool.bindings, binding))
    else:
        tool = _GuardedToolProxy(tool, (binding,), _build_node_context(node, request))
    return ToolCallRequest(request.tool_call, tool, request.state, request.runtime)


def _build_execution(binding: GuardBinding, node: ToolNode, request: ToolCallRequest) -> Execution:
    config, call_id = request.runtime.config, request.tool_call["id"]
    return Execution((binding,), config, call_id, _build_node_context(node, request))


def _build_unknown_tool_call(request: ToolCallRequest) -> Call:
    call, names = request.tool_call, ", ".join(tool.name for tool in request.runtime.tools)
    problem = Decision(
        "block", None, messages.UNKNOWN_TOOL, messages.AVAILABLE_TOOLS.format(names=names)
    )
    return Call(call["name"], call["args"], call["id"], problem=problem)


class GuardNode(ToolNode):
    """A `ToolNode` that checks each call, and adds its receipt to the state.

    Args:
        tools: The tools or functions that the node runs.
        guard: The guard to use. The default is a shared one, configured as `Guard()` is.
        run_id: The run id, or a function of the call's `ToolRuntime` that returns it.
        user: The user id, or a function of the call's `ToolRuntime` that returns it.
        context: The data that conditions read as `context`, or a function like that of `user`.
        **options: The options of `ToolNode`. A `wrap_tool_call` function runs outside the guard,
            so its edits and retries are checked.

    Raises:
        TypeError: `guard` is not a `Guard`.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        guard: Guard | None = None,
        *,
        run_id: Setting = None,
        user: Setting = None,
        context: ContextSetting = None,
        **options: Any,
    ) -> None:
        super().__init__(tools, **options)
        self._binding = GuardBinding(resolve_guard(guard), run_id, user, context=context)

    def _parse_input(self, input: Any) -> Any:
        calls, input_type = super()._parse_input(input)
        _current_batch.set(calls)  # Each call's thread or task inherits a copy of this context.
        return calls, input_type

    def _execute_tool_sync(self, request: ToolCallRequest, input_type: Any, config: Any) -> Any:
        run = super()._execute_tool_sync
        return execute(
            self._binding, self, request, lambda guarded: run(guarded, input_type, config)
        )

    async def _execute_tool_async(
        self, request: ToolCallRequest, input_type: Any, config: Any
    ) -> Any:
        run = super()._execute_tool_async
        return await aexecute(
            self._binding, self, request, lambda guarded: run(guarded, input_type, config)
        )

    def _combine_tool_outputs(self, outputs: Any, input_type: Any) -> Any:
        return finalize_node_output(super()._combine_tool_outputs(outputs, input_type))
