"""`Attempt`: a call from its decision until its receipt is recorded."""

import logging
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Token
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, get_args

from mizan.core.decision import Decision, build_withheld_message
from mizan.core.errors import Blocked, Held, Refused, Withheld
from mizan.core.threads import run_in_thread_shielded
from mizan.engine.call import Call, Identity
from mizan.engine.events import Scope
from mizan.engine.pipeline.attempt_context import AttemptContext, contains_arguments
from mizan.engine.pipeline.marker import ToolMarker, get_marker
from mizan.engine.pipeline.result_checks import check_result
from mizan.engine.pipeline.tool_errors import can_await, classify_error, describe_error
from mizan.engine.recording.builder import build_certificate
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.recorder import Recorder
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, Outcome
from mizan.receipt.encoding import Encoded, encode

if TYPE_CHECKING:
    from mizan.engine.pipeline.evaluation import ResolvedCall
    from mizan.engine.state.evaluation import Replay
    from mizan.engine.state.reservation import Reservation

__all__ = [
    "Attempt",
    "can_await",
    "classify_error",
    "describe_error",
    "find_expected_attempts",
    "get_awaited_run_id",
    "get_running_attempt",
    "set_expected_attempts",
    "take_expected_attempt",
]

_context: "AttemptContext[Attempt]" = AttemptContext()
_running = _context.running
set_expected_attempts = _context.expected.set
take_expected_attempt = _context.take_expected_attempt
find_expected_attempts = _context.find_expected_attempts
get_awaited_run_id = _context.get_awaited_run_id

logger = logging.getLogger("mizan")

_OUTCOMES = get_args(Outcome)


class Attempt:
    """A decided call, from `Guard.begin`.

    If it is `allowed`, run the tool inside `with attempt:` and then call `finish`. On an event
    loop, use `async with attempt:` and `afinish`. The block records an exception as the outcome and
    re-raises it.

    Only the first outcome is recorded, and the methods that record one do not raise. An attempt
    that is garbage-collected unfinished is recorded as `unknown`.

    Attributes:
        allowed: Whether the tool may run.
        call: The call that was decided.
        decision: The decision.
        identity: The call's resolved run, user and facts.
        replay: The earlier result, if the call's slot has already run. `allowed` is then false.
        result_refusal: Set by `finish` if a check refuses the result. The model must then get
            `message` instead.
    """

    __slots__ = (
        "__weakref__",
        "_draft",
        "_is_claimed",
        "_leaked_token",
        "_mirrors",
        "_process_id",
        "_recorder",
        "_reservation",
        "_resolved_call",
        "_scope_stack",
        "_scopes",
        "_started_ns",
        "_token",
        "_unfinished",
        "allowed",
        "call",
        "decision",
        "identity",
        "replay",
        "result_refusal",
    )

    def __init__(
        self,
        call: Call,
        identity: Identity,
        decision: Decision,
        recorder: Recorder,
        draft: ReceiptDraft | None,
        reservation: "Reservation | None" = None,
        replay: "Replay | None" = None,
    ) -> None:
        self.allowed = decision.action == "allow" and replay is None
        self.replay = replay
        self._reservation = reservation
        self.call = call
        self._resolved_call: ResolvedCall | None = None
        self.result_refusal: Decision | None = None
        self.identity = identity
        self.decision = decision
        self._is_claimed = False
        self._recorder = recorder
        self._mirrors: Sequence[Recorder] = ()
        self._draft = draft
        self._scopes: Sequence[Scope] = ()
        self._scope_stack: ExitStack | None = None
        self._process_id = os.getpid()
        self._started_ns = time.perf_counter_ns()
        self._leaked_token: Token[Attempt | None] | None = None
        """Set if it was exited in another context than it was entered in, which still has it."""
        self._token: Token[Attempt | None] | None = None
        # `list.pop` is atomic, so only one of two threads that finish at once gets the draft.
        self._unfinished = [] if draft is None else [draft]

    @property
    def finished(self) -> bool:
        """Whether the attempt has ended, so that no further outcome can be recorded."""
        return not self._unfinished

    @property
    def receipt(self) -> Document | None:
        """The signed receipt, or None until the call has finished and the receipt is written."""
        return None if self._draft is None else self._draft.receipt

    @property
    def message(self) -> str:
        """The text to send to the model for a refused call, withheld result or replay."""
        if self.replay is not None:
            return self.replay.text
        if (refusal := self.result_refusal) is not None:
            return build_withheld_message(self.call.tool, refusal.model_reason)
        return self.decision.explain(self.call.tool)

    @property
    def withheld(self) -> Self | None:
        """This attempt if a check withheld its result, and otherwise None."""
        return None if self.result_refusal is None else self

    @property
    def receipt_id(self) -> str | None:
        """The id of the current or future receipt, or None if the call cannot be recorded."""
        return None if self._draft is None else self._draft.unsigned["receipt_id"]

    def build_error(self) -> Refused:
        """Return the `Blocked`, `Held` or `Withheld` exception for a refused attempt."""
        if self.result_refusal is not None:
            return Withheld(self.message, self.result_refusal, self.receipt)
        error_type = Held if self.decision.action == "hold" else Blocked
        refusal = error_type(self.message, self.decision, self.receipt)
        if self.decision.is_fault and self.decision.detail:
            refusal.add_note(self.decision.detail)  # in a traceback, but not in the model's text
        return refusal

    def sign_certificate(self, seconds: float) -> Document:
        """Sign an authorization of this call, for a caller that runs the tool elsewhere.

        Args:
            seconds: How long the certificate is valid.

        Returns:
            The certificate, including the call's proofs. It is not appended to the log.
        """
        assert self._draft is not None
        return self._recorder.sign(build_certificate(self._draft.unsigned, seconds))

    def claim_decorated_call(self, marker: ToolMarker, args: Mapping[str, Any]) -> bool:
        """Return whether this attempt decided a decorated function's call. It matches only once.

        Args:
            marker: The marker of the decorated function.
            args: The arguments that the function was called with.
        """
        if self._is_claimed or self.finished or get_marker(self.call.function) is not marker:
            return False
        self._is_claimed = contains_arguments(args, self.call.args)
        return self._is_claimed

    def add_receipt_list(self, receipts: list[Document]) -> None:
        """Append this call's receipt to `receipts`, now or when it is recorded."""
        if (draft := self._draft) is not None:
            if draft.receipt is None:
                draft.receipt_lists = (*draft.receipt_lists, receipts)
            else:
                receipts.append(draft.receipt)

    @property
    def has_blocking_io(self) -> bool:
        """Whether finishing the attempt may block on disk or network I/O."""
        return self._recorder.has_blocking_io and not self.finished

    def set_resolved_call(self, resolved_call: "ResolvedCall") -> None:
        """Attach `resolved_call`, whose policy and checks then apply to the result."""
        self._resolved_call = resolved_call

    def backdate(self, seconds: float) -> None:
        """Move the start of the call's measured duration `seconds` earlier."""
        self._started_ns -= int(max(seconds, 0) * 1e9)

    def emit_started_event(self) -> None:
        """Emit `call.started`, and restart the timer so that it excludes the listeners."""
        if self._draft is not None:
            self._scopes = self._recorder.events.emit("call.started", self._draft.unsigned)
            self._started_ns = time.perf_counter_ns()

    def abandon(self) -> None:
        """Record that the caller was cancelled before the tool started."""
        self.skip("The run was cancelled before the tool started.")

    def withdraw(self, kept_scopes: Collection[str] = ()) -> None:
        """Drop a call that has not started and will be decided again, without a receipt.

        Args:
            kept_scopes: The `per` scopes whose limits stay charged. If it includes `run`, the
                call's facts stay uncertain until `commit_facts`.

        Raises:
            StoreError: The store could not be written.
        """
        if draft := self._take_draft():
            reservation = self._reservation
            undo = (
                None if reservation is None else partial(reservation.undo, kept_scopes=kept_scopes)
            )
            self._recorder.drop_intent(draft, undo)

    def commit_facts(self, result: object, outcome: Outcome) -> None:
        """Set the run's facts from `result` and `outcome`, for a call recorded by another layer.

        Raises:
            StoreError: The store could not be written.
        """
        self._take_draft()
        if self._draft is not None and self._reservation is not None:
            on_commit = self._reservation.prepare_fact_update(
                self.classify_result(result, outcome), result
            )
            if on_commit is not None:
                self._recorder.drop_intent(self._draft, on_commit)

    def set_mirrors(self, recorders: Sequence[Recorder]) -> None:
        """Also send the receipt to each of `recorders`."""
        self._mirrors = recorders

    def _record_draft(self, draft: ReceiptDraft) -> None:
        self._recorder.record(draft)
        for mirror in self._mirrors:
            mirror.record(ReceiptDraft(draft.unsigned, draft.salt, b"", is_mirrored=True))

    def finish(
        self, result: object = None, outcome: Outcome = "ok", *, is_returned: bool = False
    ) -> Document | None:
        """Record what the tool returned, and run the result checks.

        Args:
            result: The tool's return value.
            outcome: How the call ended. A failure in `result` overrides `ok`.
            is_returned: Whether the tool returned `result`, although `outcome` is `unknown` or
                `cancelled`. The result checks then run too.

        Returns:
            The receipt, or None if it could not be written yet.
        """
        is_returned = is_returned or outcome not in ("unknown", "cancelled")
        return self._record_outcome(result, outcome, is_returned=is_returned)

    def withhold_result(self, refusal: Decision) -> None:
        """Before `finish`, withhold the result for `refusal`, whatever the result checks find."""
        if self._resolved_call is not None:
            self._resolved_call.result_checks = (lambda call, result: refusal,)

    def record_failure(self, description: object, outcome: Outcome = "error") -> Document | None:
        """Record a failure that has no result to check or withhold.

        Args:
            description: What to record as the call's output.
            outcome: How the call ended.

        Returns:
            The receipt, or None if it could not be written yet.
        """
        return self._record_outcome(description, outcome, is_returned=False)

    def _record_outcome(
        self, result: object, outcome: Outcome, *, is_returned: bool
    ) -> Document | None:
        if draft := self._take_draft():
            duration_us = (time.perf_counter_ns() - self._started_ns) // 1000
            if outcome not in _OUTCOMES:
                logger.error("`outcome` must be one of %s, got %r", ", ".join(_OUTCOMES), outcome)
                outcome = "unknown"
            outcome = self.classify_result(result, outcome)
            draft.end(encode(result), outcome, duration_us)
            if self._resolved_call is not None and is_returned:
                self._check_result(self._resolved_call, draft, result, outcome)
            if self._reservation is not None:
                draft.on_commit = self._reservation.prepare_finish(
                    outcome, result, has_raised=not is_returned
                )
            self._record_draft(draft)
        return self.receipt

    def classify_result(self, result: object, outcome: Outcome) -> Outcome:
        """Return `outcome`, unless it is `ok` and `result` reports a failure or pending work."""
        return (
            outcome
            if self._resolved_call is None
            else self._resolved_call.classify_result(result, outcome)
        )

    def check_partial_result(self, result: object) -> Decision | None:
        """Return the refusal for an interim `result`, if there is one. The call stays open."""
        if (resolved_call := self._resolved_call) is None or not resolved_call.result_checks:
            return None
        unsigned: Document = {"stages": [], "policy": {}}
        return check_result(
            resolved_call.result_checks,
            self.call,
            result,
            unsigned,
            shadow=resolved_call.policy.shadow,
        )

    def _check_result(
        self, resolved_call: "ResolvedCall", draft: ReceiptDraft, result: object, outcome: Outcome
    ) -> None:
        if resolved_call.constraint_check is not None and outcome == "ok":
            resolved_call.constraint_check.check_result(draft.unsigned, result)
        if checks := resolved_call.result_checks:
            result = (
                decode(draft.output) if isinstance(result, Encoded) and draft.output else result
            )
            self.result_refusal = check_result(
                checks, self.call, result, draft.unsigned, shadow=resolved_call.policy.shadow
            )

    def fail(self, error: BaseException, outcome: Outcome | None = None) -> Document | None:
        """Record that the tool raised an exception.

        Args:
            error: The exception.
            outcome: Defaults to `error` for an `Exception`, and otherwise to `cancelled`.

        Returns:
            The receipt, or None if it could not be written yet.
        """
        return self.record_failure(describe_error(error), outcome or classify_error(error))

    async def afinish(self, result: object = None, outcome: Outcome = "ok") -> Document | None:
        """Like `finish`, without blocking the event loop."""
        return await run_in_thread_shielded(self.has_blocking_io, self.finish, result, outcome)

    async def afail(self, error: BaseException, outcome: Outcome | None = None) -> Document | None:
        """Like `fail`, without blocking the event loop."""
        return await run_in_thread_shielded(
            self.has_blocking_io and can_await(error), self.fail, error, outcome
        )

    def pause(self, model_message: object = None) -> Document | None:
        """Record that the tool interrupted itself, and will be entered again on resume.

        Args:
            model_message: What to record as the call's output.

        Returns:
            The receipt, or None if it could not be written yet.
        """
        if self._reservation is not None and not self.finished:
            self._reservation.is_resumable = True
        return self.finish(model_message, "cancelled")

    def skip(self, model_message: object, *, cached: bool = False) -> Document | None:
        """Record that the tool did not run, and release what the call reserved.

        Args:
            model_message: What the model received instead of the tool's result.
            cached: Whether `model_message` is a cached result, which sets facts as a result does.

        Returns:
            The receipt, or None if it could not be written yet.
        """
        if draft := self._take_draft():
            if cached:
                draft.unsigned["cached"] = True
            draft.end(encode(model_message), None)
            if self._reservation is not None:
                reservation, outcome = self._reservation, self.classify_result(model_message, "ok")
                draft.on_commit = (
                    reservation.prepare_cached_finish(outcome, model_message)
                    if cached
                    else reservation.undo
                )
            self._record_draft(draft)
        return self.receipt

    def _take_draft(self) -> ReceiptDraft | None:
        try:
            # A forked child must not finish its parent's call.
            return self._unfinished.pop() if self._process_id == os.getpid() else None
        except IndexError:
            return None

    def __enter__(self) -> Self:
        self._token, self._leaked_token = _running.set(self), None
        if self._scopes:
            self._scope_stack = ExitStack()
            for scope in self._scopes:
                with _log_scope_errors():
                    self._scope_stack.enter_context(scope())
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._exit_scopes(error)
        if error is not None:
            self.fail(error)

    def _exit_scopes(self, error: BaseException | None) -> None:
        token, self._token = self._token, None
        # An abandoned coroutine is closed in whatever context collects it, and an adapter's hook
        # may run in another task than the tool.
        if token is not None and _running.get() is not self:
            self._leaked_token = token
        elif token is not None:
            try:
                _running.reset(token)
            except ValueError:
                self._leaked_token, self._scope_stack = token, None
            if self._scope_stack is not None:
                with _log_scope_errors():
                    error_type = None if error is None else type(error)
                    self._scope_stack.__exit__(
                        error_type, error, getattr(error, "__traceback__", None)
                    )

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: object
    ) -> None:
        self._exit_scopes(error)
        if error is not None:
            await self.afail(error)

    def __del__(self) -> None:
        if (
            getattr(self, "_unfinished", None)
            and self.call.lease is None
            and (draft := self._take_draft())
        ):
            draft.end(b"null", "unknown")
            self._recorder.postpone(draft)


def get_running_attempt() -> Attempt | None:
    """Return the attempt whose tool the current code runs inside, if there is one."""
    attempt = _running.get()
    while attempt is not None and (token := attempt._leaked_token) is not None:
        attempt = None if token.old_value in (Token.MISSING, attempt) else token.old_value
    return attempt


@contextmanager
def _log_scope_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("A listener's scope failed")
