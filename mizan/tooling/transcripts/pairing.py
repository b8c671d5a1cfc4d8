"""Pairs each tool call with its result."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mizan.core import limits
from mizan.receipt.encoding import encode
from mizan.tooling.transcripts.events import (
    AnswerEvent,
    CallEvent,
    ContextEvent,
    Ending,
    Event,
    Result,
    ResultEvent,
    UnparsedEntry,
)

_MAX_PENDING_BYTES = 2 * limits.MESSAGE_BYTES
_EMPTY_RESULT = Result.from_value(None)


class PairedCall(NamedTuple):
    call: CallEvent
    result: Result
    ending: Ending | Literal["running"]


@dataclass(slots=True)
class _PendingCall:
    call: CallEvent
    size: int
    is_abandoned: bool = False


class _PendingCalls:
    """Calls with no result yet. An abandoned call is retained in case its result arrives late."""

    def __init__(self) -> None:
        self._pending: OrderedDict[object, _PendingCall] = OrderedDict()
        self._by_id: dict[str, list[_PendingCall]] = {}
        self._pending_bytes = 0

    def add(self, call: CallEvent) -> Iterator[PairedCall]:
        if (key := ascii(call.key)) not in self._pending:
            self._pending[key] = pending = _PendingCall(call, len(encode(call.args)))
            self._by_id.setdefault(call.call_id, []).append(pending)
            self._pending_bytes += pending.size
        while (
            len(self._pending) > limits.UNANSWERED_CALLS or self._pending_bytes > _MAX_PENDING_BYTES
        ):
            if not self._remove_call(oldest := next(iter(self._pending.values()))).is_abandoned:
                yield PairedCall(oldest.call, _EMPTY_RESULT, "unknown")

    def pop_call(self, call_id: str) -> CallEvent | None:
        if not (same_id := self._by_id.get(call_id)):
            return None
        # If a call id is reused, the result belongs to the latest response that used it.
        latest_origin = same_id[-1].call.origin
        return self._remove_call(
            next(candidate for candidate in same_id if candidate.call.origin == latest_origin)
        ).call

    def _remove_call(self, pending: _PendingCall) -> _PendingCall:
        del self._pending[ascii(pending.call.key)]
        (same_id := self._by_id[pending.call.call_id]).remove(pending)
        if not same_id:
            del self._by_id[pending.call.call_id]
        self._pending_bytes -= pending.size
        return pending

    def abandon_calls(self, run_id: str | None = None) -> Iterator[CallEvent]:
        for pending in self._pending.values():
            if not pending.is_abandoned and run_id in (None, pending.call.origin.run_id):
                pending.is_abandoned = True
                yield pending.call


def pair_calls(
    events: Iterable[Event], now_us: int
) -> Iterator[ContextEvent | AnswerEvent | PairedCall | UnparsedEntry]:
    """Yield `events` with each call and its result merged into a `PairedCall`.

    A call with no result is `running` until a new turn starts or it is a day old at `now_us`.
    """
    calls, prompted_runs = _PendingCalls(), set[str]()
    for event in events:
        if (
            isinstance(event, CallEvent | AnswerEvent)
            and (run_id := event.origin.run_id) in prompted_runs
        ):
            prompted_runs.remove(run_id)
            yield from (
                PairedCall(call, _EMPTY_RESULT, "unknown") for call in calls.abandon_calls(run_id)
            )
        if isinstance(event, CallEvent):
            yield from calls.add(event)
        elif not isinstance(event, ResultEvent):
            if isinstance(event, ContextEvent) and event.from_user:
                prompted_runs.add(event.run_id)
            yield event
        elif (call := calls.pop_call(event.call_id)) is None:
            yield UnparsedEntry("result with no call", event.location)
        else:
            yield PairedCall(call, event.result, event.ending)
        del event  # release a large result before the next is read
    stale_us = now_us - limits.CALL_LEASE_SECONDS * 1_000_000
    for call in calls.abandon_calls():
        yield PairedCall(
            call, _EMPTY_RESULT, "unknown" if call.origin.at_us < stale_us else "running"
        )
