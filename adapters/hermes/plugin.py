"""Adapts Hermes's hooks and tool middleware to `HookHost`.

Only `pre_tool_call` can prompt the user. Only the middleware wraps every tool, so it records the
results. Neither may raise, because Hermes would then run the tool.
"""

import json
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mizan.core.catalog import adapters as messages
from mizan.core.decision import Decision, build_error_decision
from mizan.core.files import get_file_state
from mizan.core.terminal import escape_controls
from mizan.engine.call import AnswerContext, Call, Caller
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import describe_error
from mizan.middleware.hook_host import HookHost, Reply
from mizan.middleware.search_check import check_search
from mizan.policy.checks.context import workspace_override
from mizan.receipt.document import Outcome

from . import internals

Event = dict[str, Any]

_SETTINGS_FILES = ("config.yaml", ".env")
# Hermes passes the pattern and path without `--`, so ripgrep could parse them as options that
# read the keys or run a program.
_OPTION_LIKE_REFUSAL = Decision("block", "mizan.protected", messages.SEARCH_LOOKS_LIKE_OPTION)


class _Turn(NamedTuple):
    session: str
    task: str | None = None
    user: str | None = None
    model: str | None = None
    user_messages: tuple[str, ...] = ()


class _DecidedCall(NamedTuple):
    reply: Reply
    call: Call
    host: HookHost | None
    directory: Path = Path()


class Plugin:
    """The entry point of installed loaders. Keep its name and positional parameters stable."""

    def __init__(self, policy: Path, home: Path, directory: Path) -> None:
        self._policy, self._home = policy, home
        self._protected = [
            directory,
            *(internals.get_hermes_home() / name for name in _SETTINGS_FILES),
        ]
        self._cached_host: tuple[object, HookHost] | None = None
        self._load_lock = threading.Lock()
        self._fallback_session = f"hermes-{secrets.token_hex(8)}"
        self._turns: dict[str, _Turn] = {}
        self._open_calls: dict[tuple[str, object, object], _DecidedCall] = {}

    def register(self, ctx: Any) -> None:
        ctx.register_hook("pre_llm_call", self._start_turn)
        ctx.register_hook("pre_tool_call", self._handle_pre_tool_call)
        ctx.register_middleware("tool_execution", self._wrap_tool_execution)
        ctx.register_hook("post_tool_call", self._handle_post_tool_call)
        ctx.register_hook("transform_llm_output", self._check_answer)
        ctx.register_hook("on_session_end", self._end_turn)

    def _load_host(self) -> HookHost:
        """Return the host, reloading it if a policy file changed. Hermes can run for weeks."""
        with self._load_lock:
            cached = self._cached_host
            paths = [self._policy] if cached is None else cached[1].guard.policy.paths
            version = list(map(get_file_state, paths))
            if cached is None or cached[0] != version:
                guard = Guard(self._policy, home=self._home, protected=self._protected)
                cached = self._cached_host = version, HookHost(guard, "Hermes")
            return cached[1]

    def _start_turn(self, **event: Any) -> None:
        session, user_message = (
            event.get("session_id") or self._fallback_session,
            event.get("user_message"),
        )
        self._turns[session] = _Turn(
            session,
            event.get("task_id"),
            str(event.get("sender_id") or "") or None,
            event.get("model"),
            (user_message,) if isinstance(user_message, str) else (),
        )

    def _find_turn(self, event: Event) -> _Turn:
        if session := event.get("session_id"):
            return self._turns.get(session) or _Turn(session)
        # Calls made by a script inside `execute_code` have only a task id.
        task = event.get("task_id")
        turns = (turn for turn in [*self._turns.values()] if task and turn.task == task)
        return next(turns, _Turn(self._fallback_session))

    def _get_call_key(self, event: Event) -> tuple[str, object, object]:
        # A call with no id stays on one thread from start to end.
        call_id = event.get("tool_call_id") or threading.get_ident()
        return self._find_turn(event).session, call_id, event.get("tool_name")

    def _decide_call(self, event: Event, *, can_ask: bool) -> _DecidedCall:
        tool = str(event.get("tool_name"))
        try:
            turn, host = self._find_turn(event), self._load_host()
            call = Call(
                tool,
                internals.coerce_arguments(tool, event["args"]),
                event.get("tool_call_id") or secrets.token_hex(8),
                agent="hermes",
                model=turn.model,
                run_id=turn.session,
                user=turn.user,
                has_untracked_history=turn.session == self._fallback_session,
            )
            with _use_workspace(directory := internals.get_working_directory(event.get("task_id"))):
                if tool == "search_files":
                    call.problem = _check_search_call(call, directory, host.guard.home)
                reply = host.begin_call(call, can_ask=can_ask and internals.can_prompt_user())
            if reply.action == "hold":
                # Hermes's prompt does not show the arguments.
                arguments_text = escape_controls(
                    json.dumps(call.args, ensure_ascii=False, default=str)
                )
                reply = reply._replace(message=f"{reply.message} {tool} {arguments_text}")
            return _DecidedCall(reply, call, host, directory)
        except Exception as error:
            logging.getLogger("mizan").exception("Mizan could not decide a call to %r", tool)
            refusal = Reply("block", build_error_decision("decide this call", error).explain(tool))
            return _DecidedCall(refusal, Call(tool, {}), None)

    def _handle_pre_tool_call(self, **event: Any) -> dict[str, str] | None:
        decided_call = self._open_calls[self._get_call_key(event)] = self._decide_call(
            event, can_ask=True
        )
        action, message = decided_call.reply
        if action == "hold":
            # Hermes caches "always" under this key. A random key limits the approval to one call.
            key = f"mizan-{secrets.token_hex(8)}"
            return {"action": "approve", "message": message, "rule_key": key}
        return None if action == "allow" else {"action": "block", "message": message}

    def _wrap_tool_execution(self, *, next_call: Callable[[], object], **event: Any) -> object:
        """Run the tool. Hermes nests this twice for a parallel call; the inner one records it."""
        key = self._get_call_key(event)
        decided_call = self._open_calls.get(key) or self._decide_call(event, can_ask=False)
        if decided_call.reply.action == "block":
            # Hermes uses only the first plugin's reply, which may be a prompt that was approved.
            self._open_calls.pop(key, None)
            return json.dumps({"error": decided_call.reply.message})
        self._open_calls[key] = decided_call
        try:
            result = next_call()
        except BaseException as error:
            outcome: Outcome = "error" if isinstance(error, Exception) else "unknown"
            self._finish_call(key, describe_error(error), outcome, can_withhold=False)
            raise
        withheld = None
        if key in self._open_calls:
            withheld = self._finish_call(key, result, "ok")
        elif decided_call.host:  # Hermes may have stopped waiting for it
            with _log_errors("record a call"):
                withheld = decided_call.host.finish_late_call(decided_call.call, result, "ok")
        return result if withheld is None else withheld

    def _finish_call(
        self, key: Any, result: object, outcome: Outcome, *, can_withhold: bool = True
    ) -> str | None:
        with _log_errors("record a call"):
            if (decided_call := self._open_calls.pop(key, None)) and decided_call.host:
                with _use_workspace(decided_call.directory):  # a held call is re-evaluated
                    return decided_call.host.finish_call(
                        decided_call.call, result, outcome, can_withhold=can_withhold
                    )
        return None

    def _handle_post_tool_call(self, **event: Any) -> None:
        """Record a call that did not return through the middleware."""
        key, status = self._get_call_key(event), event.get("status")
        if (decided_call := self._open_calls.get(key)) is None:
            return
        if status == "blocked" or decided_call.reply.action == "block":
            self._open_calls.pop(key, None)
            if decided_call.host and decided_call.reply.action != "block":
                with _log_errors("record a call"):
                    decided_call.host.skip_call(decided_call.call, event.get("result"))
        elif status in ("cancelled", "timeout"):
            # The tool's thread may still be running.
            self._finish_call(key, event.get("result"), "unknown")

    def _check_answer(self, *, response_text: str, **event: Any) -> str | None:
        turn, is_strict = self._find_turn(event), False
        with _log_errors("check an answer"):
            guard = (host := self._load_host()).guard
            is_strict = guard.pipeline.claim_action != "record" and not guard.rules.is_shadow
            caller = Caller(agent="hermes", model=turn.model, run_id=turn.session, user=turn.user)
            context = AnswerContext(user_messages=turn.user_messages, can_retry=False)
            answer = host.find_refused_answer(response_text, caller, context)
            return None if answer is None else str(answer.build_error())
        return "Mizan could not check the agent's answer, so it is withheld." if is_strict else None

    def _end_turn(self, **event: Any) -> None:
        session = self._find_turn(event).session
        self._turns.pop(session, None)
        for key in [key for key in [*self._open_calls] if key[0] == session]:
            self._open_calls.pop(key, None)
        if self._cached_host is not None:
            with _log_errors("finalize a turn's calls"):
                self._cached_host[1].end_turn(session)


def _check_search_call(call: Call, working_directory: Path, home: Path) -> Decision | None:
    pattern, path = str(call.args.get("pattern", "")), str(call.args.get("path") or ".")
    if pattern.startswith("-") or path.startswith("-"):
        return _OPTION_LIKE_REFUSAL
    if call.args.get("target") in ("files", "find"):
        return None
    directory, glob = working_directory / Path(path).expanduser(), call.args.get("file_glob")
    return check_search(pattern, directory, glob, home, reads_hidden=False)


@contextmanager
def _use_workspace(directory: Path) -> Iterator[None]:
    token = workspace_override.set(str(directory))
    try:
        yield
    finally:
        workspace_override.reset(token)


@contextmanager
def _log_errors(operation: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        logging.getLogger("mizan").exception("Mizan could not %s", operation)
