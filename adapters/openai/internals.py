"""Access to the SDK's private names, where it has no public API.

The SDK validates arguments and calls the application's code inside one closure, so no hook sees the
validated values. A copy of the closure with one variable replaced sees them, and is otherwise the
same.
"""

from collections.abc import Callable
from operator import attrgetter
from types import CellType, FunctionType
from typing import Any

import agents
from agents import FunctionTool, RunContextWrapper, RunState
from agents import tool as sdk_tool
from agents.run_internal import tool_execution

from mizan.core.errors import MizanError


def build_unsupported_error(missing_name: str) -> MizanError:
    return MizanError(
        f"Mizan cannot guard an agent on openai-agents {agents.__version__}, which has no "
        f"{missing_name}. Upgrade Mizan, or install a version of the SDK that it supports."
    )


def get_private_attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise build_unsupported_error(f"`{name}`") from None


def get_closure_value(function: Any, name: str) -> Any:
    """Return the value of the free variable `name` in `function`."""
    names = function.__code__.co_freevars if isinstance(function, FunctionType) else ()
    if name not in names:
        raise build_unsupported_error(f"`{name}` in {getattr(function, '__name__', 'its invoker')}")
    return function.__closure__[names.index(name)].cell_contents


def rebind_closure(function: Any, **values: object) -> Callable[..., Any]:
    """Return a copy of `function` whose free variables are replaced by `values`."""
    code, cells = function.__code__, list(function.__closure__)
    for name, value in values.items():
        cells[code.co_freevars.index(name)] = CellType(value)
    return FunctionType(code, function.__globals__, None, function.__defaults__, tuple(cells))


FailureHandler = get_private_attribute(sdk_tool, "_FailureHandlingFunctionToolInvoker")
"""The SDK's wrapper around each tool that it builds, which converts exceptions to text."""

ERROR_TEXT_ATTRIBUTE: str = get_private_attribute(sdk_tool, "_DEFAULT_FAILURE_HANDLED_ATTR")
"""A tool context's flag for a result that is error text, to which no output schema applies."""

WRAPPED_CALLABLE_ATTRIBUTE: str = get_private_attribute(
    sdk_tool, "_FUNCTION_TOOL_WRAPPED_CALLABLE_MARKER"
)
ApprovalRecord = get_private_attribute(agents.run_context, "_ApprovalRecord")
get_invoke_context = get_private_attribute(sdk_tool, "_get_function_tool_invoke_context")
parse_shell_call = get_private_attribute(tool_execution, "coerce_shell_call")
parse_patch_operations = get_private_attribute(tool_execution, "coerce_apply_patch_operations")
get_computer_factory = get_private_attribute(sdk_tool, "_get_computer_initializer")

AGENT_INSTANCE_ATTRIBUTE = "_agent_instance"
AGENT_REFERENCE_ATTRIBUTE = "_agent_ref"
PREPARE_ARGUMENTS_ATTRIBUTE = "__agents_prepare_arguments__"
COPY_CONTEXT_METHOD = "_copy_for_run_state"

get_approval_records: Callable[[RunContextWrapper[Any]], dict[str, Any]] = attrgetter("_approvals")
get_state_context: Callable[[RunState[Any]], Any] = attrgetter("_context")


def is_agent_tool(tool: FunctionTool) -> bool:
    return bool(get_private_attribute(tool, "_is_agent_tool"))


def is_codex_tool(tool: FunctionTool) -> bool:
    return getattr(tool, "_is_codex_tool", False)


def is_mcp_tool(tool: FunctionTool) -> bool:
    origin = get_private_attribute(tool, "_tool_origin")
    return origin is not None and origin.type == "mcp"


def find_invoker_attribute(tool: FunctionTool) -> tuple[Any, str]:
    """Return the owner and name of the invoker, inside the SDK's handler of its exceptions."""
    owner: Any = tool.on_invoke_tool
    while type(owner).__name__ == "_MCPPolicyInvoker":
        owner = get_private_attribute(owner, "_invoke")
    if isinstance(owner, FailureHandler):
        return owner, "_invoke_tool_impl"
    return tool, "on_invoke_tool"
