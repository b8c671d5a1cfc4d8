"""Guards the tools of an MCP server that the SDK calls from this process."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from agents.mcp import MCPUtil

from mizan.core.decision import Decision
from mizan.middleware.arguments import check_required_arguments
from mizan.receipt.document import Outcome

from .arguments import parse_arguments
from .guarded_call import GuardedCall
from .internals import get_closure_value, get_private_attribute, rebind_closure

_invoke_mcp_tool = get_private_attribute(MCPUtil.invoke_mcp_tool, "__func__")
_sdk_extract_custom_data = get_private_attribute(MCPUtil, "_extract_custom_data")


class MCPInvokerFactory:
    """Builds guarded copies of the SDK's invoker for one MCP tool."""

    def __init__(self, invoker: Any) -> None:
        self._invoker = invoker
        self.normalize: Callable[[str], str] = str
        if isinstance(invoker, partial):  # older SDKs
            self.tool = invoker.args[1]
        else:
            get_closure_value(invoker, "cls")
            self.tool = get_closure_value(invoker, "tool")
            self.normalize = get_private_attribute(
                get_closure_value(invoker, "source"), "normalize_arguments"
            )

    def build_invoker(self, guarded_call: GuardedCall) -> Callable[..., Any]:
        """Return a copy of the invoker that is admitted and recorded through `guarded_call`."""
        invoker = self._invoker
        if isinstance(invoker, partial):
            return partial(
                _MCPUtilProxy(guarded_call).invoke_mcp_tool, *invoker.args, **invoker.keywords
            )
        return rebind_closure(invoker, cls=_MCPUtilProxy(guarded_call))


def get_input_schema(tool: Any) -> Any:
    return _get_mcp_field(tool, "input_schema", "inputSchema")


def parse_tool_arguments(tool: Any, text: str) -> tuple[dict[str, Any], Decision | None]:
    schema = get_input_schema(tool)
    args, problem = parse_arguments(text, schema)
    return args, problem if problem is not None else check_required_arguments(args, schema)


class _MCPUtilProxy:
    """Replaces MCPUtil for one call, to intercept the final arguments and the result's isError."""

    def __init__(self, guarded_call: GuardedCall) -> None:
        self._guarded_call = guarded_call

    def __getattr__(self, name: str) -> Any:
        return getattr(MCPUtil, name)

    async def invoke_mcp_tool(
        self, server: Any, tool: Any, context: Any, text: str, **options: Any
    ) -> Any:
        guarded_call = self._guarded_call
        args, problem = parse_tool_arguments(tool, text)
        await guarded_call.aadmit(args, problem=problem)
        async with guarded_call.attempts:
            try:
                return guarded_call.filter_result(
                    await _invoke_mcp_tool(self, server, tool, context, text, **options)
                )
            except (Exception, asyncio.CancelledError) as error:
                # Without a response, the server may still be running the tool.
                await guarded_call.afail(error, "unknown")
                raise
            except BaseException as error:
                guarded_call.attempts.fail(error, "unknown")
                raise

    async def _extract_custom_data(self, **options: Any) -> Any:
        outcome: Outcome = (
            "error" if _get_mcp_field(options["result"], "is_error", "isError") else "ok"
        )
        await self._guarded_call.afinish(options["tool_output"], outcome)
        return await _sdk_extract_custom_data(**options)


def _get_mcp_field(model: object, name: str, v1_name: str) -> Any:
    return getattr(model, name if hasattr(model, name) else v1_name)
