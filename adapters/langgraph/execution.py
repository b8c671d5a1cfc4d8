"""One execution of a tool: parses its input once, decides the call, and runs those arguments."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools.base import _handle_tool_error
from langgraph.errors import ParentCommand
from pydantic import ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from mizan.core.arguments import build_invalid_arguments_refusal
from mizan.core.decision import Decision, build_error_decision
from mizan.core.errors import MizanError
from mizan.core.threads import run_in_thread
from mizan.engine.call import Call
from mizan.middleware.arguments import apply_schema
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.stack import GuardBinding, GuardStack
from mizan.middleware.tools import ToolSpec

from .adapter import DECLARED_SCHEMA_ATTRIBUTE, NodeCallContext
from .arguments import (
    ParsedArguments,
    bind_arguments,
    filter_callback_arguments,
    get_injected_json_arguments,
    get_tool_function,
    strip_injected,
)
from .identity import get_graph_messages
from .pausing import get_pause_state
from .results import TOOL_ADAPTER, ToolCallContext
from .state import create_receipt_list
from .subagents import warn_of_unguarded_tools


def require_attributes(owner: type, *names: str) -> None:
    """Raise `MizanError` if `owner` lacks a private hook, since calls would bypass the guard."""
    for name in names:
        if not hasattr(owner, name):
            raise MizanError(
                f"Mizan cannot guard this version of LangChain or LangGraph: "
                f"{owner.__name__}.{name} does not exist. Upgrade Mizan, or pin an earlier version."
            )


require_attributes(BaseTool, "_to_args_and_kwargs", "_filter_injected_args", "_run", "_arun")


class Execution:
    """One call under `bindings`, which are listed outermost first."""

    def __init__(
        self,
        bindings: tuple[GuardBinding, ...],
        config: RunnableConfig,
        call_id: str | None,
        node_context: NodeCallContext | None = None,
    ) -> None:
        if len(bindings) > 1:  # a tool's `wait` also applies to the guard of its node
            timeout = max(binding.wait or 0 for binding in bindings)
            bindings = tuple(replace(binding, wait=timeout) for binding in bindings)
        stack = GuardStack(*bindings, prefers_first=True)
        self._interceptor = Interceptor.from_stack(TOOL_ADAPTER, stack)
        messages_key = node_context.node._messages_key if node_context else "messages"
        self._context = ToolCallContext(
            config,
            get_graph_messages(config, messages_key),
            runtime=node_context.runtime if node_context else None,
            receipts=create_receipt_list(config, call_id),
            messages_key=messages_key,
            node_context=node_context,
            call_id=call_id,
            pause_state=None if node_context is None else get_pause_state(config),
        )
        self._handoff: ParentCommand | None = None

    def run_call(self, call: Call, execute: Callable[[], Any]) -> Any:
        """Decide `call`, and return the output of `execute` or a refusal, with the receipts."""
        interceptor, context = self._interceptor, self._context
        context.attempts = interceptor.begin_call(context, self._assign_slot(call))

        def catch_handoff() -> Any:
            try:
                return execute()
            except ParentCommand as handoff:
                return self._defer_handoff(handoff)

        return self._build_output(
            interceptor.execute_call(context, context.attempts, catch_handoff)
        )

    async def arun_call(self, call: Call, execute: Callable[[], Any]) -> Any:
        interceptor, context = self._interceptor, self._context
        is_blocking = context.pause_state is not None and interceptor.stack.has_blocking_io
        call = await run_in_thread(is_blocking, self._assign_slot, call)
        context.attempts = await interceptor.abegin_call(context, call)

        async def catch_handoff() -> Any:
            try:
                return await execute()
            except ParentCommand as handoff:
                return self._defer_handoff(handoff)

        output = await interceptor.aexecute_call(context, context.attempts, catch_handoff)
        return self._build_output(output)

    def _assign_slot(self, call: Call) -> Call:
        """In a graph that can pause, this also records the votes in a resume value."""
        context = self._context
        context.tool_name = call.tool
        if context.pause_state is not None and context.node_context is not None:
            try:
                call.slot = context.pause_state.prepare_call(
                    context.node_context, set(self._interceptor.stack.guards)
                )
            except Exception as error:
                call.problem = build_error_decision("resume this call", error)
        return call

    def _defer_handoff(self, handoff: ParentCommand) -> Any:
        """A graph inside the tool hands off by raising. Its Command is the tool's result."""
        self._handoff = handoff
        return handoff.args[0]

    def _build_output(self, output: Any) -> Any:
        self._context.attach_receipts(output)
        if self._handoff is not None and self._context.attempts.withheld is None:
            raise self._handoff
        return output

    def parse_call(self, tool: BaseTool, tool_input: Any, *, is_async: bool) -> Call:
        function, is_coroutine = get_tool_function(tool, is_async)
        schema = vars(tool).get(DECLARED_SCHEMA_ATTRIBUTE) or tool.args_schema
        self._tool, self._function = tool, function
        self._spec = ToolSpec(tool.name, tool.description, schema, function)
        context = self._context
        context.is_remote = "mcp" in str(getattr(function, "__module__", ""))
        context.outlives_cancellation = is_async and (context.is_remote or not is_coroutine)
        if isinstance(function, Hashable):
            warn_of_unguarded_tools(tool.name, function)
        return self._parse_input(tool_input)

    def build_tool_proxy(self, tool_class: type[BaseTool]) -> Any:
        """Return an instance of `tool_class` that runs the arguments from `parse_call`."""
        tool = self._tool
        # The proxy runs only LangChain's callbacks and error handling. `_run` stays bound to the
        # original tool, so a stateful tool updates one object.
        proxy = tool.__copy__()
        object.__setattr__(proxy, "__class__", tool_class)
        vars(proxy).update(
            _to_args_and_kwargs=self._get_checked_arguments, _run=tool._run, _arun=tool._arun
        )
        if tool_class._filter_injected_args is BaseTool._filter_injected_args:
            vars(proxy)["_filter_injected_args"] = partial(filter_callback_arguments, tool)
        if tool.handle_tool_error:
            vars(proxy)["handle_tool_error"] = self._record_handled_error
        return proxy

    def _parse_input(self, tool_input: Any) -> Call:
        tool, call_id = self._tool, self._context.call_id
        problem: Decision | None = None
        self._input = _copy_input(tool_input)
        self._parsed: ParsedArguments | Exception | None
        try:
            self._parsed = tool._to_args_and_kwargs(_copy_input(tool_input), call_id)
            args = bind_arguments(tool, self._function, self._parsed)
            if not self._is_called_by_node():
                args |= get_injected_json_arguments(tool, tool_input, self._parsed)
            if isinstance(tool.args_schema, dict):  # LangChain does not validate JSON Schemas.
                args, problem = apply_schema(args, tool.args_schema)
        except Exception as error:
            self._parsed = error
            is_object = isinstance(tool_input, dict)
            args = strip_injected(tool, tool_input) if is_object else {"input": tool_input}
            problem = (
                build_invalid_arguments_refusal(error)
                if isinstance(error, ValidationError | ValidationErrorV1 | ToolException)
                else build_error_decision("read the arguments", error)
            )
        call = self._spec.build_validated_call(args, call_id)
        call.problem = problem
        return call

    def _is_called_by_node(self) -> bool:
        context = self._context
        node_call_id = context.config.get("metadata", {}).get("lc_tool_call_id")
        return context.node_context is not None or (
            node_call_id is not None and node_call_id == context.call_id
        )

    def _get_checked_arguments(self, tool_input: Any, call_id: str | None) -> ParsedArguments:
        """Replaces the tool's parser, since a validator that runs twice can give two values."""
        # A subclass's own `invoke` or `run` may have edited the input, or may be retrying.
        if self._parsed is None or not _is_identical(tool_input, self._input):
            self._reevaluate_call(tool_input)
        parsed, self._parsed = self._parsed, None
        if isinstance(parsed, Exception):  # Shadow mode allowed the invalid call.
            raise parsed
        assert parsed is not None
        return parsed

    def _reevaluate_call(self, tool_input: Any) -> None:
        attempts = self._context.attempts
        if self._parsed is None:  # The tool ran, and only its subclass saw the outcome.
            attempts.finish(None, "unknown")
        else:
            attempts.skip("The tool changed its own input, which was checked anew.")
        call = self._assign_slot(self._parse_input(tool_input))
        # It must not wait, since this may be on an event loop.
        attempts.begin(self._interceptor.build_calls(self._context, call), can_wait=False)
        if attempts.refused is not None:
            raise attempts.refused.build_error()

    def _record_handled_error(self, error: ToolException) -> Any:
        self._context.handled_error = error
        return _handle_tool_error(error, flag=self._tool.handle_tool_error or None)


def _copy_input(tool_input: Any) -> Any:
    return dict(tool_input) if isinstance(tool_input, dict) else tool_input


def _is_identical(left: Any, right: Any) -> bool:
    # Compare by identity: injected state can be large, and its values may not support `==`.
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(left[key] is right[key] for key in left)
    return left is right
