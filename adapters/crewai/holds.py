"""Held calls. CrewAI cannot pause a call, so it is refused, optionally after a wait."""

import asyncio
import logging
import time
from typing import Any

from mizan.engine.pipeline.attempt import Attempt, get_running_attempt
from mizan.middleware.approval_wait import wait_for_vote
from mizan.middleware.stack import GuardBinding

from .cancellation import was_cancelled
from .scopes import Scope, get_transient_run_id

logger = logging.getLogger("mizan")


class ApprovalWait:
    """Waits for a call's approval. It only reads the store, so an interruption consumes nothing."""

    def __init__(self, scope: Scope | None, task: Any) -> None:
        self._start_time = time.monotonic()
        self._scope, self._task, self._outer_attempt = scope, task, get_running_attempt()
        # Checked now, because CrewAI later runs an async tool on a separate event loop.
        self._is_on_event_loop = _has_running_loop()

    def wait_for_decision(self, binding: GuardBinding | None, refused: Attempt) -> bool:
        """Wait for a vote on `refused`, and return whether to evaluate the call again."""
        if binding is None or not binding.wait or refused.decision.action != "hold":
            return False
        if self._is_on_event_loop:
            logger.warning("`wait` is ignored for this held call: it would block the event loop")
            return False
        deadline = self._start_time + binding.wait
        return wait_for_vote(binding.guard, refused, deadline, self._is_abandoned)

    def _is_abandoned(self) -> bool:
        """CrewAI leaves an agent's thread running after a timeout or cancellation."""
        start_time = getattr(self._task, "start_time", None)
        end_time = getattr(self._task, "end_time", None)
        outer_attempt = self._outer_attempt
        return (
            was_cancelled()
            or (self._scope is not None and self._scope.has_ended)
            or (outer_attempt is not None and outer_attempt.finished)  # delegation timeout
            or bool(start_time and end_time and end_time >= start_time)  # async task timeout
        )


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def warn_if_approval_unusable(refused: Attempt, task: Any = None) -> None:
    """Log a warning for the developer if no later kickoff can use the held call's approval."""
    run_id, user, *_ = refused.identity
    if refused.decision.action == "hold" and user is None and run_id == get_transient_run_id(task):
        logger.warning(
            "A call to %r is held for %s, which no later kickoff can use: the call has no "
            "user, and its run ends with this kickoff. Pass `user=` or `run_id=` to `protect` "
            "or `install`, or start it inside `guard.run(id=..., user=...)`. With `wait=`, a "
            "decision made in time needs neither.",
            refused.call.tool,
            refused.decision.approval_id,
        )
