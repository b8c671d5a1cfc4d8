"""The tool and task hooks. One set serves all guards, and registering it twice is harmless."""

import logging
from typing import Any, cast

from crewai.hooks.dispatch import HookFn, InterceptionPoint
from crewai.hooks.tool_hooks import ToolCallHookContext

from mizan.middleware.options import warn_not_gated

from .answers import after_step
from .calls import ToolCall
from .scopes import get_active_stack, get_current_scope
from .tool_patching import pending_calls

logger = logging.getLogger("mizan")


def before_tool(context: ToolCallHookContext) -> bool:
    # CrewAI ignores a hook's exception and runs the tool, so no exception may propagate.
    call = None
    try:
        call = _find_pending_call(context) or _create_pending_call(context)
        return call is None or call.screen(context)
    except Exception as error:
        logger.exception("A call to %r was refused: Mizan's hook failed", context.tool_name)
        try:
            if call is not None:
                call.record_hook_failure(error)
        except Exception:
            logger.exception("The refusal could not be recorded")
        return False


def after_tool(context: ToolCallHookContext) -> str | None:
    try:
        # No pending call exists if an earlier hook blocked the call.
        call = _find_pending_call(context) or _create_pending_call(context)
        return None if call is None else call.finalize(context)
    except Exception:
        logger.exception("Mizan's hook failed after a call to %r", context.tool_name)
        return None


GUARD_HOOKS: dict[InterceptionPoint, HookFn] = {
    InterceptionPoint.PRE_TOOL_CALL: before_tool,
    InterceptionPoint.POST_TOOL_CALL: after_tool,
    InterceptionPoint.POST_STEP: after_step,
}


def _find_pending_call(context: ToolCallHookContext) -> ToolCall | None:
    """Match on the arguments dict, which the before and after hooks' contexts share."""
    for call in pending_calls.get():
        if call.raw_args is context.tool_input:
            return cast(ToolCall, call)
    return None


def _create_pending_call(context: ToolCallHookContext) -> ToolCall | None:
    if not (stack := get_active_stack()).bindings:
        return None
    call = ToolCall(context, stack, get_current_scope())
    pending_calls.set((*(other for other in pending_calls.get() if not other.is_finalized), call))
    return call


def warn_about_provider_tools(*owners: Any) -> None:
    """Warn about the `builtin_tools` of each agent's model and each crew's manager model."""
    for owner in owners:
        fields = vars(owner) if owner is not None else {}
        llm = fields.get("llm") or fields.get("manager_llm")
        for name in getattr(llm, "__dict__", {}).get("builtin_tools") or ():
            warn_not_gated(name, "it runs at the model's provider.")
