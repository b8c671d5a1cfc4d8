"""Handles CrewAI's MCP clients, which edit arguments and retry requests inside a tool's body."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any

from crewai.tools import mcp_tool_wrapper
from crewai.tools.base_tool import BaseTool
from crewai.tools.mcp_native_tool import MCPNativeTool
from crewai.tools.mcp_tool_wrapper import MCPToolWrapper

from mizan.core.arguments import apply_schema_defaults
from mizan.engine.pipeline.attempt import get_running_attempt

from .tools import is_instance

_captured_results: ContextVar[list[Any] | None] = ContextVar(
    "mizan_crewai_mcp_results", default=None
)


def is_mcp_tool(tool: BaseTool) -> bool:
    return is_instance(tool, MCPNativeTool) or is_instance(tool, MCPToolWrapper)


def build_server_arguments(tool: Any, args: dict[str, Any]) -> dict[str, Any]:
    """Return `args` as the server uses them: nulls and empty containers become its defaults."""
    if is_instance(tool, MCPNativeTool):
        args = tool._client_factory()._clean_tool_arguments(args)
    return apply_schema_defaults(args, tool.args_schema.model_json_schema())


def disable_retries(tool: Any) -> None:
    """Send each guarded call once, because a request that timed out may have taken effect."""
    if is_instance(tool, MCPToolWrapper):
        _patch_session_call_tool()
        retry = tool._retry_with_exponential_backoff
        if not isinstance(retry, _SingleRequestSender):
            vars(tool)["_retry_with_exponential_backoff"] = _SingleRequestSender(retry)
    elif not isinstance(tool._client_factory, _SingleAttemptClientFactory):
        tool._client_factory = _SingleAttemptClientFactory(
            tool._client_factory, tool.original_tool_name
        )


class _SingleAttemptClientFactory:
    def __init__(self, factory: Callable[[], Any], tool_name: str) -> None:
        self._factory = factory
        self._tool_name = tool_name

    def __call__(self) -> Any:
        client, attempt = self._factory(), get_running_attempt()
        if attempt is not None and self._tool_name in (attempt.call.tool, *attempt.call.aliases):
            client.max_retries = min(client.max_retries, 1)
        return client


class _SingleRequestSender:
    def __init__(self, retry: Callable[..., Awaitable[str]]) -> None:
        self._retry = retry

    async def __call__(self, send: Callable[..., Awaitable[str]], /, **args: Any) -> str:
        if (attempt := get_running_attempt()) is None:
            return await self._retry(send, **args)
        results: list[Any] = []
        _captured_results.set(results)
        try:
            text = await send(**args)
        except Exception as error:
            attempt.fail(error, "unknown")  # the tool converts the error to an ordinary string
            raise
        if any(result.isError for result in results):
            attempt.finish(text, "error")
        return text


@cache
def _patch_session_call_tool() -> None:
    """Capture results, because CrewAI drops `isError` for a server that is specified by URL."""
    # Later CrewAI versions define their own session class.
    session_class = (
        getattr(mcp_tool_wrapper, "MCPSession", None) or import_module("mcp").ClientSession
    )
    call_tool = session_class.call_tool

    @wraps(call_tool)
    async def capture_result(*args: Any, **kwargs: Any) -> Any:
        result = await call_tool(*args, **kwargs)
        if (results := _captured_results.get()) is not None:
            results.append(result)
        return result

    session_class.call_tool = capture_result
