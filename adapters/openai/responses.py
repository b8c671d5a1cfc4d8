"""Hooks that read each model response for hosted tool calls, batches and final answers."""

from typing import Any

from agents import Agent, AgentHooks, ModelResponse, RunContextWrapper, ShellTool

from mizan.core.threads import run_in_thread, run_in_thread_shielded
from mizan.engine.call import Call
from mizan.receipt.document import Outcome

from .answers import check_response, is_answer, prepare_request
from .arguments import parse_unvalidated
from .holds import get_hold_manager
from .preflight import apply_rewrites
from .run_metadata import RunMetadata
from .stack import AgentGuardStack
from .turns import build_batch

_LOCAL_CALL_TYPES = {
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "function_call",
    "local_shell_call",
}
_UNFORWARDED_ATTRIBUTES = ("application_hooks", "_guard_stack", "on_llm_start", "on_llm_end")
_RESULT_FIELDS = ("output", "outputs", "result", "results", "error")
_OUTCOME_BY_STATUS: dict[object, Outcome] = {"completed": "ok", None: "ok", "failed": "error"}


class ResponseHooks(AgentHooks[Any]):
    """Reads each response, and forwards every event to the application's hooks."""

    def __init__(self, application_hooks: Any, stack: AgentGuardStack) -> None:
        self.application_hooks = application_hooks
        self._guard_stack = stack

    def __getattribute__(self, name: str) -> Any:
        application_hooks = object.__getattribute__(self, "__dict__").get("application_hooks")
        if application_hooks is None or name in _UNFORWARDED_ATTRIBUTES or name.startswith("__"):
            return object.__getattribute__(self, name)
        return getattr(application_hooks, name)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], prompt: str | None, items: Any
    ) -> None:
        if self._guard_stack.rewrites_input:
            apply_rewrites(context, items)
        prepare_request(context, prompt, items)
        if self.application_hooks is not None:
            await self.application_hooks.on_llm_start(context, agent, prompt, items)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        stack = self._guard_stack
        if stack.tracks_batches and (hold_manager := get_hold_manager(context)) is not None:
            RunMetadata(context).start_batch(build_batch(response, hold_manager.get_tool_names()))
        if has_hosted_tools(stack, agent):
            await run_in_thread_shielded(
                stack.has_blocking_io, _record_hosted_calls, stack, context, agent, response
            )
        if self.application_hooks is not None:
            await self.application_hooks.on_llm_end(context, agent, response)
        if is_answer(response):
            await run_in_thread(stack.has_blocking_io, check_response, stack, context, response)
        elif stack.has_blocking_io and (hold_manager := get_hold_manager(context)) is not None:
            await hold_manager.preview_calls(agent, response)


def has_hosted_tools(stack: AgentGuardStack, agent: Any) -> bool:
    # A stored prompt can define its own hosted tools.
    return bool(stack.hosted_tool_names) or agent.prompt is not None


def _record_hosted_calls(
    stack: AgentGuardStack,
    context: RunContextWrapper[Any],
    agent: Agent[Any],
    response: ModelResponse,
) -> None:
    items: list[Any] = response.output
    items = [item if isinstance(item, dict) else item.model_dump(warnings=False) for item in items]
    has_local_shell = any(isinstance(tool, ShellTool) and tool.executor for tool in agent.tools)
    for item in items:
        item_type = item.get("type") or ""
        if (
            not (item_type.endswith("_call") or item_type == "program")
            or item_type in _LOCAL_CALL_TYPES
        ):
            continue
        if item_type == "shell_call" and has_local_shell:
            continue
        call_id = item.get("call_id")
        # The result is in the call item, or in a later item with the same `call_id`.
        result_item = (
            [other for other in items if other.get("call_id") == call_id][-1] if call_id else item
        )
        result = {
            name: result_item[name] for name in _RESULT_FIELDS if result_item.get(name) is not None
        }
        outcome = (
            "error"
            if "error" in result
            else _OUTCOME_BY_STATUS.get(result_item.get("status"), "unknown")
        )
        if item_type == "mcp_call":
            tool, args = item["name"], parse_unvalidated(item.get("arguments"))
        else:
            excluded_fields = (*_RESULT_FIELDS, "id", "call_id", "status", "type")
            tool = item_type.removesuffix("_call")
            args = {name: value for name, value in item.items() if name not in excluded_fields}
        call = Call(tool, args, call_id or item.get("id"))
        stack.interceptor.observe_call(context, call, result, outcome)
