"""`wrap_tool` and `wrap_tools`, which return guarded copies of existing tools."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Unpack

from crewai.tools.base_tool import BaseTool, Tool

from mizan.engine.call import Call
from mizan.engine.pipeline.attempt import get_running_attempt
from mizan.engine.pipeline.marker import get_marker
from mizan.middleware.decorator import Options, create_binding
from mizan.middleware.stack import GuardBinding
from mizan.middleware.wrappers import Invocation

from . import internals, mcp
from .decorator import CrewDecorator
from .schemas import get_tool_schemas, hide_constraints
from .tools import get_tool_body, get_tool_names, is_instance


class _ToolDecorator(CrewDecorator):
    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool

    def describe_call(self, call: Call, binding: GuardBinding, invocation: Invocation) -> None:
        super().describe_call(call, binding, invocation)
        call.aliases = get_tool_names(self._tool)
        call.schemas += get_tool_schemas(self._tool)
        if mcp.is_mcp_tool(self._tool):
            mcp.disable_retries(self._tool)
            call.args = mcp.build_server_arguments(self._tool, dict(call.args))


def wrap_tools[T: BaseTool](tools: Iterable[T], **options: Unpack[Options]) -> list[T]:
    """Apply `wrap_tool` to each of `tools`.

    Args:
        tools: The CrewAI tools to copy. They stay unguarded.
        **options: The options of `receipt_tool`, which apply to every copy.

    Returns:
        The guarded copies, in the same order.

    Raises:
        TypeError: An item of `tools` is not a `BaseTool`, or an option is unknown.
    """
    return [wrap_tool(tool, **options) for tool in tools]


def wrap_tool[T: BaseTool](tool: T, **options: Unpack[Options]) -> T:
    """Return a copy of `tool` that is guarded for every caller.

    A refused call returns a `ToolFailure` to an agent, and raises `Blocked` or `Held` in any other
    caller.

    Args:
        tool: The CrewAI tool to copy. It stays unguarded.
        **options: The options of `receipt_tool`. `tool_name` defaults to the tool's name.

    Returns:
        The guarded copy, which is an instance of the tool's class.

    Raises:
        TypeError: `tool` is not a `BaseTool`, or an option is unknown.
    """
    if not isinstance(tool, BaseTool):
        raise TypeError(
            f"`tool` must be a CrewAI BaseTool, got {type(tool).__name__}. "
            "For a plain function, use `receipt_tool`."
        )
    tool_copy = tool.model_copy()
    internals.reset_usage_lock(tool_copy)
    hide_constraints([tool_copy])
    marker = get_marker(get_tool_body(tool))
    is_decorated = marker is not None and options.keys() <= {"guard"}
    if (
        marker
        and is_decorated
        and marker.get_pipeline().key == create_binding(options).guard.pipeline.key
    ):
        return tool_copy
    options["tool_name"] = options.get("tool_name") or get_tool_names(tool)[0]
    decorate = _ToolDecorator(tool_copy)(**options)
    name = "func" if is_instance(tool, Tool) else "_run"
    if name in vars(tool_copy):
        vars(tool_copy)[name] = decorate(vars(tool_copy)[name])
        return tool_copy
    tool_class = type(tool)
    method_names = ["_run"] if tool_class._arun is BaseTool._arun else ["_run", "_arun"]
    methods = {
        method_name: decorate(_delegate_to_unguarded(tool_class, method_name))
        for method_name in method_names
    }
    # A distinct qualified name stops a checkpoint from restoring it as the unguarded class.
    namespace = {
        "__module__": __name__,
        "__qualname__": f"{tool_class.__name__}{id(tool_copy)}",
        **methods,
    }
    object.__setattr__(tool_copy, "__class__", type(tool_class.__name__, (tool_class,), namespace))
    return tool_copy


def _delegate_to_unguarded(tool_class: type[BaseTool], name: str) -> Callable[..., Any]:
    """Wrap the method `name` so that a call between `_run` and `_arun` is not decided again."""

    def sync_wrapper(self: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        view = object.__new__(tool_class)  # the same state, with the unguarded methods
        for slot in ("__dict__", "__pydantic_private__", "__pydantic_extra__"):
            object.__setattr__(view, slot, getattr(self, slot))
        object.__setattr__(view, "__pydantic_fields_set__", self.model_fields_set)
        try:
            return getattr(view, name)(*args, **kwargs)
        except Exception as error:
            if mcp.is_mcp_tool(self) and (attempt := get_running_attempt()) is not None:
                attempt.fail(error, "unknown")  # the server may have acted without responding
            raise

    async def async_wrapper(self: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        return await sync_wrapper(self, *args, **kwargs)

    method = getattr(tool_class, name)
    return functools.wraps(method)(
        async_wrapper if inspect.iscoroutinefunction(method) else sync_wrapper
    )
