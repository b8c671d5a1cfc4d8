"""Guards function tools: decorated functions, agents as tools, MCP tools and hand-built tools."""

import asyncio
import copy
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    ToolApprovalItem,
    default_tool_error_function,
)
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import resolve_function_tool_failure_error_function
from agents.tool_context import ToolContext

from mizan.core.arguments import build_invalid_arguments_refusal
from mizan.core.decision import Decision
from mizan.core.errors import Refused
from mizan.engine.pipeline.marker import get_marker
from mizan.middleware.attempt_group import GuardCalls
from mizan.middleware.options import warn_not_gated
from mizan.middleware.signatures import Binder
from mizan.policy.constraints.declarations import declares_constraints
from mizan.policy.constraints.schemas import strip_constraints

from . import mcp
from .arguments import get_input_fields, parse_arguments, parse_json_object, parse_unvalidated
from .attribute_forwarding import forward_attributes, register_derived_attributes
from .guarded_call import GuardedCall
from .holds import ApprovalPredicate, get_application_setting
from .internals import (
    AGENT_INSTANCE_ATTRIBUTE,
    ERROR_TEXT_ATTRIBUTE,
    PREPARE_ARGUMENTS_ATTRIBUTE,
    WRAPPED_CALLABLE_ATTRIBUTE,
    FailureHandler,
    find_invoker_attribute,
    get_closure_value,
    get_invoke_context,
    get_private_attribute,
    is_agent_tool,
    is_codex_tool,
    is_mcp_tool,
    rebind_closure,
)
from .run_metadata import RunMetadata
from .stack import AgentGuardStack
from .wrappers import GuardWrapper, ToolWrapper, is_guarded

GuardAgent = Callable[[Agent[Any], AgentGuardStack], Agent[Any]]
ParsedArguments = tuple[Mapping[str, Any], Decision | None]

_DERIVED_ATTRIBUTES = ("on_invoke_tool", AGENT_INSTANCE_ATTRIBUTE)


def guard_function_tool(
    tool: FunctionTool, stack: AgentGuardStack, guard_agent: GuardAgent
) -> FunctionTool:
    if is_guarded(get_invoker(tool), stack):
        return tool
    # Copying a tool also copies the SDK's wrappers around its invoker.
    tool = forward_attributes(copy.copy(tool), tool, *_DERIVED_ATTRIBUTES)
    register_derived_attributes(
        tool,
        _DERIVED_ATTRIBUTES,
        _DERIVED_ATTRIBUTES,
        lambda original: guard_function_tool(original, stack, guard_agent),
    )
    owner, name = find_invoker_attribute(tool)
    current = getattr(owner, name)
    inner = current.inner if isinstance(current, GuardWrapper) else current
    is_built_by_sdk = isinstance(owner, FailureHandler)
    invoker: _Invoker
    if is_built_by_sdk and is_agent_tool(tool):
        invoker = _AgentInvoker(current, stack, tool)
        invoker.child = guard_agent(
            get_private_attribute(tool, AGENT_INSTANCE_ATTRIBUTE), invoker.guard_stack
        )
        setattr(tool, AGENT_INSTANCE_ATTRIBUTE, invoker.child)
    elif is_built_by_sdk and hasattr(inner, WRAPPED_CALLABLE_ATTRIBUTE):
        invoker = _FunctionInvoker(current, stack, tool)
    elif is_built_by_sdk and is_mcp_tool(tool):
        invoker = _MCPInvoker(current, stack, tool)
    else:
        if is_agent_tool(tool) or is_codex_tool(tool):
            warn_not_gated(tool.name, "this call is gated, but not those of the agent inside it.")
        invoker = _Invoker(current, stack, tool)
    setattr(owner, name, invoker)
    if declares_constraints(tool.params_json_schema):
        tool.params_json_schema = strip_constraints(tool.params_json_schema)
    return tool


def get_invoker(tool: FunctionTool) -> Any:
    return getattr(*find_invoker_attribute(tool))


class _Invoker(ToolWrapper):
    """Guards a hand-built tool, which parses its own JSON. Subclasses check validated values."""

    def __init__(self, inner: Any, stack: AgentGuardStack, tool: FunctionTool) -> None:
        super().__init__(inner, stack, tool)
        self._function = self.inner
        self._aliases: tuple[str, ...] = ()
        # If the tool is already guarded, the constraints have been stripped from its schema.
        self._declared_schema: object = (
            getattr(inner, "_declared_schema", None) or tool.params_json_schema
        )
        self._inspect_invoker()

    def _inspect_invoker(self) -> None:
        """Read the required SDK internals now, so that `protect` fails if one is missing."""

    @property
    def names(self) -> tuple[str, ...]:
        marker = get_marker(self._function)
        return self.call_name, self.tool.name, *self._aliases, *([marker.tool] if marker else [])

    @property
    def call_name(self) -> str:
        return str(self.tool.qualified_name)

    def build_preview_calls(
        self, context: RunContextWrapper[Any], item: ToolApprovalItem
    ) -> list[GuardCalls]:
        text = item.arguments or ""
        guarded_call = self._create_call(
            context, item.name or "", item.qualified_name or "", item.call_id, text
        )
        try:
            args, problem = self._parse_arguments(text)
        except Exception as error:
            args, problem = parse_unvalidated(text), build_invalid_arguments_refusal(error)
        return [guarded_call.build_guard_calls(args, self._function, problem)]

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        name, qualified_name = context.tool_name, context.qualified_tool_name
        guarded_call = self._create_call(context, name, qualified_name, context.tool_call_id, text)
        try:
            return await self._invoke(guarded_call, context, text)
        except Exception as error:
            if not guarded_call.is_evaluated:
                await self._record_invalid_call(guarded_call, text, error)
                handler = resolve_function_tool_failure_error_function(self.tool)
                if handler is not default_tool_error_function:
                    raise
            if guarded_call.refusal is None:
                raise
        if not guarded_call.has_replayed_result:
            setattr(context, ERROR_TEXT_ATTRIBUTE, True)
        return guarded_call.model_message

    def _create_call(
        self,
        context: RunContextWrapper[Any],
        name: str,
        qualified_name: str,
        call_id: str | None,
        text: str,
    ) -> GuardedCall:
        aliases = self._aliases if name == qualified_name else (name, *self._aliases)
        return GuardedCall(
            self.guard_stack,
            context,
            qualified_name,
            call_id,
            aliases,
            text,
            self._declared_schema,
            self.tool.description,
        )

    async def _record_invalid_call(
        self, guarded_call: GuardedCall, text: str, error: Exception
    ) -> None:
        try:
            self._parse_arguments(text)  # the SDK's error omits the cause, so parse again
        except Exception as parse_error:
            error = parse_error
        try:
            await guarded_call.aadmit(
                parse_unvalidated(text), problem=build_invalid_arguments_refusal(error)
            )
        except Refused:
            return
        await guarded_call.afail(error)  # shadow mode

    def _parse_arguments(self, text: str) -> ParsedArguments:
        """Return the arguments as the tool would receive them. It may raise if they are invalid."""
        return parse_arguments(text, self.tool.params_json_schema)

    async def _invoke(self, guarded_call: GuardedCall, context: ToolContext[Any], text: str) -> Any:
        args, problem = self._parse_arguments(text)
        invoke_context = get_invoke_context(SimpleNamespace(on_invoke_tool=self.inner), context)
        await guarded_call.aadmit(args, self.inner, problem)
        return await guarded_call.aexecute(lambda: self.inner(invoke_context, text))


class _FunctionInvoker(_Invoker):
    def _inspect_invoker(self) -> None:
        vars(self).update(vars(self.inner))  # the SDK reads these to prepare an approval
        if hasattr(self.inner, PREPARE_ARGUMENTS_ATTRIBUTE):
            setattr(self, PREPARE_ARGUMENTS_ATTRIBUTE, self._prepare_for_approval)
        self._function = get_closure_value(self.inner, "the_func")
        self._is_sync = get_closure_value(self.inner, "is_sync_function_tool")
        self._schema = schema = get_closure_value(self.inner, "schema")
        injected = next(iter(schema.signature.parameters)) if schema.takes_context else None
        self._declared_schema = None  # the function declares the constraints, by parameter name
        self._bind = Binder(self._function, lambda parameter, _: parameter.name == injected).bind

    def _prepare_for_approval(self, *args: Any) -> Any:
        """The SDK pauses if this changes a value. Only an application predicate needs that."""
        setting = self.tool.needs_approval
        if isinstance(setting, ApprovalPredicate) and not callable(
            get_application_setting(setting)
        ):
            return None
        return getattr(self.inner, PREPARE_ARGUMENTS_ATTRIBUTE)(*args)

    def _parse_arguments(self, text: str) -> ParsedArguments:
        schema = self._schema
        args, kwargs = schema.to_call_args(schema.params_pydantic_model(**parse_json_object(text)))
        return self._bind((None, *args) if schema.takes_context else tuple(args), kwargs), None

    async def _invoke(self, guarded_call: GuardedCall, context: ToolContext[Any], text: str) -> Any:
        call = self._call_sync if self._is_sync else self._call_async
        try:
            invoke = rebind_closure(self.inner, the_func=partial(call, guarded_call))
            return await invoke(context, text)
        except asyncio.CancelledError as error:
            # This has an effect only if the function's thread is still running.
            await guarded_call.afail(error, "unknown")
            raise

    def _call_sync(self, guarded_call: GuardedCall, /, *args: Any, **kwargs: Any) -> Any:
        guarded_call.admit(self._bind(args, kwargs), self._function)
        return guarded_call.execute(partial(self._function, *args, **kwargs))

    async def _call_async(self, guarded_call: GuardedCall, /, *args: Any, **kwargs: Any) -> Any:
        await guarded_call.aadmit(self._bind(args, kwargs), self._function)
        return await guarded_call.aexecute(lambda: self._function(*args, **kwargs))


class _AgentInvoker(_Invoker):
    child: Agent[Any]

    def _inspect_invoker(self) -> None:
        get_closure_value(self.inner, "self")
        self._function = None
        self._type_adapter = get_closure_value(self.inner, "params_adapter")

    def _parse_arguments(self, text: str) -> ParsedArguments:
        return get_input_fields(self._type_adapter.validate_python(parse_json_object(text))), None

    async def _invoke(self, guarded_call: GuardedCall, context: ToolContext[Any], text: str) -> Any:
        parsed = self._type_adapter.validate_python(parse_json_object(text))
        await guarded_call.aadmit(get_input_fields(parsed))
        validated = SimpleNamespace(validate_python=lambda _: parsed)
        invoke = rebind_closure(self.inner, self=self.child, params_adapter=validated)
        async with guarded_call.attempts:
            result = await invoke(context, text)
        if (child := _get_paused_child_result(context)) is None:
            await guarded_call.afinish(result)
        else:
            RunMetadata(context).copy_holds(RunMetadata(child.context_wrapper))
            await guarded_call.attempts.run_finalizer(guarded_call.attempts.pause)
        return guarded_call.filter_result(result)


def _get_paused_child_result(context: ToolContext[Any]) -> Any:
    """Return the child agent's result if it paused for an approval."""
    if context.tool_call is None:
        return None
    scope = get_agent_tool_state_scope(context)
    result = peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    return result if getattr(result, "interruptions", None) else None


class _MCPInvoker(_Invoker):
    def _inspect_invoker(self) -> None:
        self._function = None
        self._factory = factory = mcp.MCPInvokerFactory(self.inner)
        self._declared_schema = mcp.get_input_schema(factory.tool)
        if factory.tool.name != self.tool.name:  # the SDK added the server's name as a prefix
            self._aliases = (factory.tool.name,)

    def _parse_arguments(self, text: str) -> ParsedArguments:
        return mcp.parse_tool_arguments(self._factory.tool, self._factory.normalize(text))

    async def _invoke(self, guarded_call: GuardedCall, context: ToolContext[Any], text: str) -> Any:
        return await self._factory.build_invoker(guarded_call)(context, text)
