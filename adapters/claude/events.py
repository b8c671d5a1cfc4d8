"""Converts a hook event to a call or an answer, and the guard's decision to the hook's reply."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mizan.core.errors import MizanError
from mizan.engine.call import Call, Caller
from mizan.engine.guard import Guard
from mizan.middleware.hook_host import HookHost
from mizan.receipt.document import Outcome

Message = dict[str, Any]

# A call that runs after `ask` is recorded as approved by a person, so this lists only the modes
# that were observed to prompt. In other modes, a hold is denied and waits in `mizan approvals`.
_PROMPTING_MODES = ("default", "acceptEdits", "plan", "auto")


def handle_event(event: Message, guard: Guard) -> Message | None:
    """Return the reply, or None for no output. An `allow` would bypass the user's permissions."""
    handler = HANDLERS.get(get_required_string(event, "hook_event_name"))
    return None if handler is None else handler(event, HookHost(guard, "Claude Code"))


def get_required_string(event: Message, field: str) -> str:
    if not (isinstance(value := event.get(field), str) and value):
        found_type = "an empty string" if value == "" else type(value).__name__
        raise MizanError(f"the hook event's `{field}` must be a non-empty string, got {found_type}")
    return value


def _build_call(event: Message) -> Call:
    if not isinstance(args := event.get("tool_input"), dict):
        raise MizanError(
            f"the hook event's `tool_input` must be an object, got {type(args).__name__}"
        )
    return Call(
        get_required_string(event, "tool_name"),
        args,
        get_required_string(event, "tool_use_id"),
        _get_agent_name(event),
        run_id=get_required_string(event, "session_id"),
    )


def _get_agent_name(event: Message) -> str:
    return str(event.get("agent_type") or "claude-code")


def _handle_pre_tool_use(event: Message, host: HookHost) -> Message | None:
    if (call := _build_call(event)).tool == "Grep":
        from mizan.middleware.search_check import check_grep

        call.problem = check_grep(call, host.guard.home)
    with suppress(MizanError, OSError):  # `begin_call` reports store errors
        host.withdraw_call(call)
        if host.guard.policy.get_plan(call.tool).has_state:
            host.close_rejected_prompts(str(call.run_id), partial(_has_ended, event))
    reply = host.begin_call(call, can_ask=event.get("permission_mode") in _PROMPTING_MODES)
    if reply.action == "allow":
        return None
    output = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "ask" if reply.action == "hold" else "deny",
        "permissionDecisionReason": reply.message,
    }
    return {"hookSpecificOutput": output}


def _has_ended(event: Message, call_id: str) -> bool:
    from .transcript import has_result

    return has_result(event.get("transcript_path"), call_id)


def _handle_post_tool_use(event: Message, host: HookHost) -> Message | None:
    call, result = _build_call(event), event.get("tool_response")
    is_interrupted = call.tool == "Bash" and isinstance(result, dict) and result.get("interrupted")
    if (message := host.finish_call(call, result, "cancelled" if is_interrupted else "ok")) is None:
        return None
    from .withholding import build_replacement_output

    output = {
        "hookEventName": "PostToolUse",
        "updatedToolOutput": build_replacement_output(call.tool, result, message),
        "additionalContext": message,
    }
    return {"hookSpecificOutput": output}


def _handle_tool_failure(event: Message, host: HookHost) -> None:
    outcome: Outcome = "cancelled" if event.get("is_interrupt") else "error"
    host.finish_call(_build_call(event), event.get("error"), outcome, can_withhold=False)


def _handle_stop(event: Message, host: HookHost) -> Message | None:
    run_id = get_required_string(event, "session_id")
    # A background agent may have a call in progress. A background shell's call is already reported.
    if all(task.get("type") == "shell" for task in event.get("background_tasks") or ()):
        host.end_turn(run_id)
    if not (text := event.get("last_assistant_message")):
        return None
    from mizan.claims.claim import ANSWER_FEEDBACK_PREFIX

    from .transcript import read_answer_context

    caller = Caller(agent=_get_agent_name(event), run_id=run_id)
    answer = host.find_refused_answer(
        text, caller, read_answer_context(event.get("transcript_path"))
    )
    if answer is None:
        return None
    # Retries are counted from receipts, so without a receipt they would be unbounded.
    if answer.action == "retry" and answer.receipt is not None:
        advice = "Correct it for the user, and do not repeat a call that already worked."
        return {
            "decision": "block",
            "reason": f"{ANSWER_FEEDBACK_PREFIX}. {answer.problems} {advice}",
        }
    # The answer is already displayed, so a refusal can only add a warning.
    return {"systemMessage": str(answer.build_error())}


def _handle_session_end(event: Message, host: HookHost) -> None:
    host.end_turn(get_required_string(event, "session_id"))


HANDLERS: dict[str, Callable[[Message, HookHost], Message | None]] = {
    "PreToolUse": _handle_pre_tool_use,
    "PostToolUse": _handle_post_tool_use,
    "PostToolUseFailure": _handle_tool_failure,
    "Stop": _handle_stop,
    "SessionEnd": _handle_session_end,
}
