"""Tracks each admitted call to its outcome, which may take several requests."""

import threading
import time
from typing import Any

from mizan.core import limits
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.receipt.encoding import encode
from mizan.servers.gateway.messages import Message

_UNCHECKED_MESSAGE = (
    "Mizan withheld this result: it has no open call for the task, so it cannot be checked. "
    "The tool may have run, so do not make the call again."
)


def _build_resume_key(request: Message, state: object) -> bytes:
    params = request.params
    return encode([request.run_id, params.get("name"), params.get("arguments") or {}, state])


def _insert_bounded(table: dict[Any, Any], key: object, value: object) -> None:
    """Insert into `table`, evicting the oldest entry. An evicted attempt is recorded as unknown."""
    table[key] = value
    if len(table) > limits.OPEN_TASKS:
        del table[next(iter(table))]


class OutcomeTracker:
    def __init__(self, guard: Guard) -> None:
        self._unchecked_message = (
            _UNCHECKED_MESSAGE if guard.rules.checks_results and not guard.rules.is_shadow else None
        )
        self._awaiting_input: dict[bytes, list[tuple[Attempt, float]]] = {}
        """Calls awaiting client input, keyed by the fields that their retry must repeat."""
        self._tasks: dict[str, Attempt] = {}
        self._replacement_by_task: dict[str, str | None] = {}
        """The replacement text for each finished task, since a result can be fetched repeatedly."""
        self._finish_lock = threading.Lock()

    def pop_resumed_attempt(self, request: Message) -> Attempt | None:
        """Pop the attempt that `request` resumes, which was admitted with identical arguments."""
        params = request.params
        if "inputResponses" not in params and "requestState" not in params:
            return None
        waiting = self._awaiting_input.get(
            key := _build_resume_key(request, params.get("requestState")), []
        )
        attempt, suspended_at = waiting.pop(0) if waiting else (None, 0.0)
        if not waiting:
            self._awaiting_input.pop(key, None)
        if attempt is not None and time.monotonic() - suspended_at > limits.INPUT_SECONDS:
            attempt.finish("The input that the server asked for came too late.", "cancelled")
            return None
        return attempt

    def track_interim_response(self, attempt: Attempt, request: Message, response: Message) -> bool:
        """Return whether `response` is interim. If it is, store `attempt` until the final one."""
        result = response.result
        if result.get("resultType") == "input_required":
            key = _build_resume_key(request, result.get("requestState"))
            _insert_bounded(
                self._awaiting_input,
                key,
                [*self._awaiting_input.get(key, ()), (attempt, time.monotonic())],
            )
            return True
        task = result.get("task", result if result.get("resultType") == "task" else None)
        task_id = task.get("taskId") if isinstance(task, dict) else None
        if not isinstance(task_id, str) or result.get("content"):
            return False
        _insert_bounded(self._tasks, task_id, attempt)
        return True

    def record_task_update(self, task_id: str, update: Message, *, is_result: bool) -> str | None:
        """Record a task update. Return the replacement text if its result is withheld.

        `update` is the task's result if `is_result`, and otherwise its state, which may contain the
        result.
        """
        state = update.data if is_result else update.result or update.params
        has_result, status = "result" in state, state.get("status")
        with self._finish_lock:  # A second copy of a result must wait for the check of the first.
            # A JSON-RPC error may come from the fetch itself, so it does not finish the task.
            is_finished = has_result or status in ("failed", "cancelled")
            if is_finished and (attempt := self._tasks.pop(task_id, None)) is not None:
                if has_result:
                    _insert_bounded(
                        self._replacement_by_task, task_id, _record_response(attempt, state)
                    )
                else:
                    attempt.record_failure(state, "error" if status == "failed" else "cancelled")
                    if status == "failed":  # the output of a failed call is not checked
                        _insert_bounded(self._replacement_by_task, task_id, None)
            return (
                self._replacement_by_task.get(task_id, self._unchecked_message)
                if has_result
                else None
            )

    def close(self) -> None:
        for attempt, _ in (entry for waiting in self._awaiting_input.values() for entry in waiting):
            attempt.finish("The input that the server asked for never came.", "cancelled")
        for attempt in self._tasks.values():
            attempt.finish("The task's outcome was never fetched.", "unknown")
        self._awaiting_input.clear()
        self._tasks.clear()


def record_outcome(attempt: Attempt, response: Message) -> str | None:
    """Record the outcome of `attempt`. Return the replacement text if its result is withheld."""
    if response.delivery_failure == "unsent":
        attempt.skip(response.data["error"]["message"])
    elif response.delivery_failure == "lost":
        attempt.finish(response.data["error"], "unknown")
    else:
        return _record_response(attempt, response.data)
    return None


def _record_response(attempt: Attempt, response: dict[str, Any]) -> str | None:
    if not isinstance(result := response.get("result"), dict):
        attempt.record_failure(response.get("error"))
        return None
    attempt.finish(result, "error" if result.get("isError") else "ok")
    return attempt.message if attempt.withheld else None
