"""Adapts the bridge's events to `HookHost`. Each event is handled in a new process.

No error is caught here: if the process fails, the bridge blocks a pending call and leaves a
result unchanged.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mizan.core.content import join_text_parts
from mizan.core.errors import MizanError
from mizan.core.outcomes import classify_result
from mizan.core.terminal import escape_controls
from mizan.engine.call import AnswerContext, Call, Caller
from mizan.engine.guard import Guard
from mizan.middleware.hook_host import HookHost
from mizan.middleware.search_check import check_grep
from mizan.receipt.document import Outcome

from .paths import list_settings_files

Json = dict[str, Any]

# OpenClaw truncates a prompt at 512 characters, and the approver must see the whole call.
_MAX_PROMPT_CHARS = 512
_MAX_CALL_CHARS = 360
_FILE_TOOLS = ("read", "write", "edit", "apply_patch", "grep", "find", "ls")
_AT_PREFIX = re.compile(r"^@(?!@)")
_AT_PREFIX_IN_PATCH = re.compile(r"(?m)^(\s*\*\*\* (?:\w+ File|Move to): *)@(?!@)")


def handle_bridge_message(
    message: Json, policy: Path, home: Path, protected: Iterable[Path]
) -> Json | None:
    protected = [*protected, *list_settings_files()]
    # Checks must resolve relative paths as the agent's tools do.
    with suppress(FileNotFoundError):
        os.chdir(message.get("workspace") or ".")
    guard = Guard(policy, home=home, protected=protected)
    try:
        return _EventHandler(
            HookHost(guard, "OpenClaw"), message["event"], message["ctx"]
        ).dispatch(message["hook"])
    finally:
        guard.close()


class _EventHandler:
    def __init__(self, host: HookHost, event: Json, ctx: Json) -> None:
        self._host, self._guard, self._event, self._ctx = host, host.guard, event, ctx
        self._session = ctx.get("sessionId") or ctx.get("sessionKey")
        self._run_id = str(self._session or "openclaw")
        self._call_id = event.get("toolCallId") or ctx.get("toolCallId")

    def dispatch(self, hook: str) -> Json | None:
        match hook:
            case "before_tool_call":
                return self._handle_before_tool_call()
            case "approval":
                self._handle_approval()
            case "tool_result" | "after_tool_call":
                return self._handle_tool_result()
            case "before_agent_finalize":
                return self._check_answer()
            case "agent_end":
                self._host.end_turn(self._run_id)
            case _:
                raise MizanError(f"`hook` must be an event of the OpenClaw plugin, got {hook!r}")
        return None

    def _build_call(self) -> Call:
        event, sender = self._event, self._ctx.get("requester") or {}
        # Code Mode's `exec` takes JavaScript, whose tool calls are each decided separately.
        is_code = event.get("toolKind") == "code_mode_exec"
        return Call(
            "code_mode_exec" if is_code else event["toolName"],
            _normalize_arguments(
                event["toolName"], event["params" if "params" in event else "args"]
            ),
            self._call_id or secrets.token_hex(8),
            agent=self._ctx.get("agentId"),
            run_id=self._run_id,
            has_untracked_history=not self._session,
            user=f"{sender.get('channel', '')}:{sender_id}"
            if (sender_id := sender.get("senderId"))
            else None,
        )

    def _handle_before_tool_call(self) -> Json | None:
        call = self._build_call()
        if call.tool == "grep":
            call.problem = check_grep(call, self._guard.home)
        call_text = escape_controls(f"{call.tool} {json.dumps(call.args, ensure_ascii=False)}")
        can_ask = bool(self._call_id) and len(call_text) <= _MAX_CALL_CHARS
        action, message = self._host.begin_call(call, can_ask=can_ask)
        if action == "hold":
            prompt = {
                "title": "Mizan holds a call",
                "description": f"{call_text}\n{message}"[:_MAX_PROMPT_CHARS],
                "allowedDecisions": ["allow-once", "deny"],
            }
            return {"requireApproval": prompt}
        return None if action == "allow" else {"block": True, "blockReason": message}

    def _handle_approval(self) -> None:
        """Apply the user's answer. The result event cannot distinguish a denial from a failure."""
        if self._event["resolution"] != "allow-once":
            self._host.skip_call(self._build_call(), "The user did not allow it.")
        elif self._host.has_open_prompt(call := self._build_call()):
            # Begin the call now, because the result event omits the user that the approval is for.
            self._host.begin_confirmed_call(call)

    def _handle_tool_result(self) -> Json | None:
        """Record a result once. OpenClaw reports a call up to twice, even if it was blocked."""
        if not self._call_id:
            return None
        result = self._event.get("result")
        details = result.get("details") if isinstance(result, dict) else None
        details = details if isinstance(details, dict) else {}
        if details.get("status") == "blocked" and "deniedReason" in details:
            self._host.skip_call(self._build_call(), details.get("reason"))
            return None
        output = self._event.get("error") if result is None else _extract_content(result)
        finish = (
            self._host.finish_call
            if self._host.is_open(call := self._build_call())
            else self._host.finish_late_call
        )
        withheld = finish(call, output, self._classify_outcome(details))
        if withheld is None:
            return None
        return {"result": {"content": [{"type": "text", "text": withheld}], "details": {}}}

    def _classify_outcome(self, details: Json) -> Outcome:
        """Classify by `details`, which holds the status. The model receives only the text."""
        outcome = classify_result(details)
        has_error_flag = self._event.get("isError") or self._event.get("error")
        return "error" if has_error_flag and outcome == "ok" else outcome

    def _check_answer(self) -> Json | None:
        event = self._event
        user_messages = [
            text
            for message in event.get("messages") or ()
            if isinstance(message, dict) and message.get("role") == "user"
            if isinstance(text := _extract_content(message), str)
        ]
        caller = Caller(
            agent=self._ctx.get("agentId"), model=event.get("model"), run_id=self._run_id
        )
        answer = self._host.find_refused_answer(
            event.get("lastAssistantMessage", ""), caller, AnswerContext(user_messages)
        )
        # OpenClaw can request a revised answer, but cannot discard one.
        return None if answer is None else {"action": "revise", "reason": answer.feedback}


def _normalize_arguments(tool: str, params: Any) -> Any:
    """Strip a leading `@` from paths, as OpenClaw's file tools do."""
    if not isinstance(params, dict) or tool not in _FILE_TOOLS:
        return params
    normalized = dict(params)
    for name, value in params.items():
        if isinstance(value, str) and name in ("path", "file_path", "filePath", "file"):
            normalized[name] = _AT_PREFIX.sub("", value)
        elif isinstance(value, str) and tool == "apply_patch":
            normalized[name] = _AT_PREFIX_IN_PATCH.sub(r"\1", value)
    return normalized


def _extract_content(result: object) -> object:
    """Return the content, unwrapping text-only parts so that `grants` can parse their JSON."""
    return join_text_parts(result.get("content", result) if isinstance(result, dict) else result)
