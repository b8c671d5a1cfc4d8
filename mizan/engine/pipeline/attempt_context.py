"""Tracks which attempts the current thread or task is running, or is about to run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Protocol

from mizan.engine.call import Call, Identity
from mizan.engine.pipeline.rule_set import RuleSet
from mizan.receipt.encoding import encode


class TrackedAttempt(Protocol):
    call: Call
    identity: Identity

    @property
    def finished(self) -> bool: ...


class AttemptContext[A: TrackedAttempt]:
    """Context variables for attempts. Create it once, at module level."""

    def __init__(self) -> None:
        self.running: ContextVar[A | None] = ContextVar("mizan_attempt", default=None)
        """The attempt whose tool the current code runs inside."""
        self.expected: ContextVar[list[tuple[RuleSet, A]] | None] = ContextVar(
            "mizan_expected", default=None
        )
        """The rule set and attempt of each decided call that this context is about to run."""
        # A pool's worker outlives the call that forked it, and then runs other callers' tasks.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.running.set(None)
        self.expected.set(None)

    def take_expected_attempt(self, rules: RuleSet, call: Call) -> A | None:
        """Remove and return the attempt that decided `call` with exactly these arguments."""
        for attempt in self.find_expected_attempts(rules, call):
            if attempt.call.args.keys() == call.args.keys():
                with suppress(ValueError):  # another thread removed it
                    (self.expected.get() or []).remove((rules, attempt))
                    return attempt
        return None

    def find_expected_attempts(self, rules: RuleSet, call: Call) -> Iterator[A]:
        """Yield this context's open attempts whose arguments are all among those of `call`."""
        for attempt_rules, attempt in list(self.expected.get() or ()):
            decided = attempt.call
            is_open = decided.tool == call.tool and not attempt.finished and attempt_rules == rules
            if is_open and contains_arguments(call.args, decided.args):
                yield attempt

    def get_awaited_run_id(self) -> str | None:
        """Return the run id of the calls whose results a guarded client is waiting for.

        The current code is only assumed to be running those calls, so the id labels receipts and
        supplies no user or facts.
        """
        for _, attempt in self.expected.get() or ():
            if not attempt.finished:
                return attempt.identity.run_id
        return None


def contains_arguments(args: Mapping[str, Any], subset: Mapping[str, Any]) -> bool:
    return all(name in args and _is_equal(args[name], value) for name, value in subset.items())


def _is_equal(first: object, second: object) -> bool:
    if isinstance(first, int | float) and isinstance(second, int | float) and first == second:
        return True  # validation may have converted an integer default to a float
    return first is second or encode(first) == encode(second)
