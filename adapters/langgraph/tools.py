"""`wrap_tool` and `wrap_tools`: copies of existing tools that are guarded for every caller."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import methodcaller
from typing import Any, ClassVar, Unpack

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as create_tool

from mizan.middleware.decorator import Options, check_options, create_binding
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.stack import GuardBinding
from mizan.policy.constraints.declarations import declares_constraints
from mizan.policy.constraints.schemas import strip_constraints

from .adapter import (
    BINDINGS_ATTRIBUTE,
    DECLARED_SCHEMA_ATTRIBUTE,
    GRAPH_ADAPTER,
    NodeCallContext,
    get_tool_bindings,
    get_tool_spec,
)
from .execution import Execution


class _GuardedToolMixin:
    """A mixin that precedes a tool's class, and guards every public method that runs the tool."""

    _mizan_tool_class: ClassVar[type[BaseTool]]

    def invoke(self: Any, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return invoke_tool(self, (), input, config, kwargs)

    async def ainvoke(
        self: Any, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return await ainvoke_tool(self, (), input, config, kwargs)

    def run(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        execution = _create_execution(self, (), kwargs.get("config"), kwargs.get("tool_call_id"))
        return _run_guarded(
            execution, self, tool_input, methodcaller("run", tool_input, *args, **kwargs)
        )

    async def arun(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        execution = _create_execution(self, (), kwargs.get("config"), kwargs.get("tool_call_id"))
        call_method = methodcaller("arun", tool_input, *args, **kwargs)
        return await _arun_guarded(execution, self, tool_input, call_method)


def invoke_tool(
    tool: BaseTool,
    bindings: tuple[GuardBinding, ...],
    input: Any,
    config: Any,
    kwargs: Any,
    node_context: NodeCallContext | None = None,
) -> Any:
    """Call `tool.invoke` under `bindings` and the bindings of `tool`."""
    tool_input, call_id = _unpack_input(input)
    execution = _create_execution(tool, bindings, config, call_id, node_context)
    return _run_guarded(
        execution, tool, tool_input, methodcaller("invoke", input, config, **kwargs)
    )


async def ainvoke_tool(
    tool: BaseTool,
    bindings: tuple[GuardBinding, ...],
    input: Any,
    config: Any,
    kwargs: Any,
    node_context: NodeCallContext | None = None,
) -> Any:
    tool_input, call_id = _unpack_input(input)
    execution = _create_execution(tool, bindings, config, call_id, node_context)
    return await _arun_guarded(
        execution, tool, tool_input, methodcaller("ainvoke", input, config, **kwargs)
    )


def _run_guarded(
    execution: Execution, tool: BaseTool, tool_input: Any, call_method: Callable[[Any], Any]
) -> Any:
    call = execution.parse_call(tool, tool_input, is_async=False)
    return execution.run_call(call, partial(_call_proxy, execution, tool, call_method))


async def _arun_guarded(
    execution: Execution, tool: BaseTool, tool_input: Any, call_method: Callable[[Any], Any]
) -> Any:
    call = execution.parse_call(tool, tool_input, is_async=True)
    return await execution.arun_call(call, partial(_call_proxy, execution, tool, call_method))


def _call_proxy(execution: Execution, tool: BaseTool, call_method: Callable[[Any], Any]) -> Any:
    return call_method(execution.build_tool_proxy(_get_tool_class(tool)))


def _unpack_input(input: Any) -> tuple[Any, str | None]:
    if isinstance(input, dict) and input.get("type") == "tool_call":
        return input["args"], input["id"]
    return input, None


def _create_execution(
    tool: BaseTool,
    bindings: tuple[GuardBinding, ...],
    config: Any,
    call_id: str | None,
    node_context: NodeCallContext | None = None,
) -> Execution:
    # A node passes a complete config. Other callers may rely on the context variable.
    config = config if node_context else ensure_config(config)
    return Execution(bindings + get_tool_bindings(tool), config, call_id, node_context)


def _get_tool_class(tool: BaseTool) -> type[BaseTool]:
    return tool._mizan_tool_class if isinstance(tool, _GuardedToolMixin) else type(tool)


@cache
def _create_guarded_class(tool_class: type[BaseTool]) -> type[BaseTool]:
    guarded: Any = type(
        tool_class.__name__, (_GuardedToolMixin, tool_class), {"__module__": __name__}
    )
    guarded._mizan_tool_class = tool_class
    return guarded  # type: ignore[no-any-return]


def wrap_tool(tool: BaseTool | Callable[..., Any], **options: Unpack[Options]) -> BaseTool:
    """Return a guarded copy of a tool. The original is unchanged.

    Args:
        tool: A `BaseTool`, or a function to convert to one.
        **options: The options of `receipt_tool`, such as `guard`, `run_id` and `wait`.

    Returns:
        A copy that returns a refusal, without running, if a call is not allowed.

    Raises:
        TypeError: `tool` is not a tool or a function, or an option is unknown.
    """
    return _create_guarded_copy(tool, _build_binding(options))


def wrap_tools(
    tools: Iterable[BaseTool | Callable[..., Any]], **options: Unpack[Options]
) -> list[BaseTool]:
    """Return guarded copies of tools, as `wrap_tool` does, and omit poisoned ones.

    Args:
        tools: `BaseTool` objects, or functions to convert to them.
        **options: The options of `receipt_tool`, such as `guard`, `run_id` and `wait`.

    Returns:
        The copies, in order, except those that the descriptor scanner withholds.

    Raises:
        TypeError: An item is not a tool or a function, or an option is unknown.
    """
    binding = _build_binding(options)
    interceptor = Interceptor(GRAPH_ADAPTER, binding.guard)
    copies = [_create_guarded_copy(tool, binding) for tool in tools]
    return [tool for tool in copies if not interceptor.is_withheld(get_tool_spec(tool))]


def _build_binding(options: Options) -> GuardBinding:
    check_options(options)
    return create_binding(options)


def _create_guarded_copy(tool: BaseTool | Callable[..., Any], binding: GuardBinding) -> BaseTool:
    if not isinstance(tool, BaseTool):
        if not callable(tool):
            raise TypeError(
                f"`tool` must be a BaseTool or a function, got {type(tool).__name__}. Mizan "
                "cannot gate a tool that runs at the provider: pass it to the model unwrapped."
            )
        tool = create_tool(tool)
    copy = tool.model_copy()
    object.__setattr__(copy, "__class__", _create_guarded_class(_get_tool_class(tool)))
    vars(copy)[BINDINGS_ATTRIBUTE] = (binding, *get_tool_bindings(tool))
    if isinstance(schema := tool.args_schema, dict) and declares_constraints(schema):
        vars(copy).update(
            {DECLARED_SCHEMA_ATTRIBUTE: schema, "args_schema": strip_constraints(schema)}
        )
    return copy
