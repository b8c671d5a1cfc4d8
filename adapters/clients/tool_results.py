"""Records each tool result in a request once, and replaces withheld results in every request."""

from hashlib import sha256
from typing import Any

from mizan.core import limits
from mizan.core.decision import Decision, build_withheld_message
from mizan.engine.pipeline.attempt import Attempt
from mizan.receipt.document import Outcome

from .formats import ApiFormat, ToolResult
from .session import ClientState

_PASSED = "passed"
_UNCHECKED_MESSAGE = (
    "Mizan withheld this result: it has no open call for it, so it cannot be checked. "
    "The tool may have run, so do not make the call again."
)


class ResultRecorder:
    def __init__(self, state: ClientState, api_format: ApiFormat, history: list[Any]) -> None:
        self._state, self._guard = state, state.guard
        self.results: list[ToolResult] = []
        self.latest_positions: list[tuple[int, str]] = []
        """The history index and the call id of each result of the last turn."""
        is_new_turn = False
        for index, message in enumerate(history):
            if not isinstance(message, dict):
                continue
            if message_results := list(api_format.iter_results(message)):
                self.results += message_results
                self.latest_positions = [] if is_new_turn else self.latest_positions
                self.latest_positions += [(index, result.call_id) for result in message_results]
                is_new_turn = False
            elif message.get("role") == "assistant" or "call_id" in message:
                is_new_turn = True
        del self.latest_positions[: -limits.CALLS_IN_RESPONSE]

    def record_results(self, run_id: str, *, is_untracked: bool) -> bool:
        """Record the new results, and return whether any result was replaced.

        If `is_untracked`, an earlier result is withheld unless the store shows that it passed.
        """
        is_changed, first_new_index = False, len(self.results) - len(self.latest_positions)
        has_result_checks = self._guard.rules.checks_results
        for index in range(0 if has_result_checks else first_new_index, len(self.results)):
            result, is_new, replacement = self.results[index], index >= first_new_index, None
            attempt, is_superseded = (
                self._state.resume_open_call(run_id, result.call_id, stays_open=result.is_running)
                if is_new
                else (None, False)
            )
            if attempt is not None:
                refusal = _record_result(attempt, result, is_superseded=is_superseded)
                if refusal is not None:
                    tool = attempt.call.tool
                    replacement = build_withheld_message(tool, refusal.model_reason)
                    # The key-value table must hold no payload, so only the signed reason is stored.
                    self._mark_withheld(
                        run_id, result, build_withheld_message(tool, refusal.reason)
                    )
                elif has_result_checks:
                    self._mark_passed(run_id, result)
            elif has_result_checks:  # the application resends each result in every later request
                replacement = self._get_check_status(run_id, result)
                if (
                    replacement is None
                    and (is_new or is_untracked)
                    and not self._guard.rules.is_shadow
                ):
                    self._mark_withheld(run_id, result, replacement := _UNCHECKED_MESSAGE)
            if replacement not in (None, _PASSED):
                is_changed, result.container[result.key] = True, replacement
        return is_changed

    def _mark_withheld(self, run_id: str, result: ToolResult, message: str) -> None:
        self._state.put_value(("withheld", run_id, result.call_id), message, ttl_seconds=None)

    def _mark_passed(self, run_id: str, result: ToolResult) -> None:
        key = "withheld", run_id, result.call_id
        # A server that numbers its calls may reuse the id of a result that must stay withheld.
        if self._state.get_value(key) in (None, _PASSED):
            self._state.put_value(key, _PASSED)
        else:
            self._state.put_value(_build_content_key(run_id, result), _PASSED)

    def _get_check_status(self, run_id: str, result: ToolResult) -> str | None:
        """Return the replacement for `result`, `_PASSED`, or None if it was never checked."""
        status = self._state.get_value(("withheld", run_id, result.call_id), raise_on_error=True)
        if status in (None, _PASSED):
            return status
        return self._state.get_value(_build_content_key(run_id, result)) or status


def _record_result(attempt: Attempt, result: ToolResult, *, is_superseded: bool) -> Decision | None:
    """Return the refusal, if a check withholds `result`."""
    outcome: Outcome = "error" if result.is_flagged_error else "ok"
    if result.is_running:
        return attempt.check_partial_result(result.value)
    if is_superseded:
        attempt.commit_facts(result.value, outcome)
    else:
        attempt.finish(result.value, outcome)
    return attempt.result_refusal


def mark_checked_by_adapter(state: ClientState, run_id: str, call_id: str) -> None:
    if state.guard.rules.checks_results:
        key = "withheld", run_id, call_id
        if state.get_value(key) is None:
            state.put_value(key, _PASSED)


def _build_content_key(run_id: str, result: ToolResult) -> tuple[str, ...]:
    return _PASSED, run_id, result.call_id, sha256(ascii(result.value).encode()).hexdigest()
