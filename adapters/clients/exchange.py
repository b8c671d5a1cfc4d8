"""One model request and its response. The patched clients and the proxy do the I/O."""

import json
from collections import Counter
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.strict_json import loads
from mizan.engine.call import Call
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.deduplication import ProvisionalAttempt
from mizan.engine.pipeline.rule_set import RuleSet
from mizan.engine.runs import get_current_run, get_fallback_run_id
from mizan.middleware.callers import resolve_explicit_run_id, resolve_setting
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.options import warn_not_gated
from mizan.middleware.stack import GuardBinding, GuardStack

from .adapter import CLIENT_ADAPTER, RequestContext
from .arguments import parse_arguments
from .chat import ChatFormat
from .formats import ApiFormat, JsonObject, RequestedCall
from .messages import MessagesFormat
from .responses import CompactionFormat, ResponsesFormat
from .run_tracking import RunTracker, format_call_marker, get_history
from .session import ClientState
from .tool_definitions import ScannedTool, ToolRegistry
from .tool_results import ResultRecorder, mark_checked_by_adapter

_FORMATS: dict[str, ApiFormat] = {
    "/chat/completions": ChatFormat(),
    "/responses": ResponsesFormat(),
    "/responses/compact": CompactionFormat(),
    "/messages": MessagesFormat(),
}


def find_api_format(method: str, path: str) -> ApiFormat | None:
    """Return the format of the model endpoint at `path`, or None for any other request."""
    path = path.rstrip("/").lower()
    matches = (api_format for suffix, api_format in _FORMATS.items() if path.endswith(suffix))
    return next(matches, None) if method == "POST" and "/threads/" not in path else None


class ExchangeRefusedError(MizanError):
    """The request is not sent, or the response is not delivered."""


class Exchange:
    def __init__(
        self,
        state: ClientState,
        api_format: ApiFormat,
        raw: bytes,
        binding: GuardBinding | None = None,
    ) -> None:
        self._state, self._guard, self.api_format, self._raw = state, state.guard, api_format, raw
        self._binding = binding or state.binding
        self._context_vars = copy_context()  # a stream may be read after its scope has ended
        self.admitted_attempts: list[tuple[RuleSet, Attempt]] = []
        try:
            self._request: JsonObject = loads(raw)
            self._history = get_history(self._request, api_format)
        except (ValueError, RecursionError, AttributeError):
            raise ExchangeRefusedError(
                "Mizan cannot read this request: it must be one JSON object, uncompressed."
            ) from None
        self.is_streamed = bool(self._request.get("stream"))
        self._recorder = ResultRecorder(state, api_format, self._history)
        self._tracker = RunTracker(state, api_format, self._request, self._history, raw)
        self._registry = ToolRegistry(state, api_format, may_have_constraints=b"x-mtg" in raw)
        self._run_id: str | None = None
        self._request_context = RequestContext(self._request, raw, self._history)
        stack = GuardStack(replace(self._binding, run_id=lambda _: self._resolve_run_id()))
        self._interceptor = Interceptor.from_stack(CLIENT_ADAPTER, stack)
        # Otherwise the run lookup is deferred to the response, so it does not delay the first byte.
        self._needs_run_first = bool(
            self._recorder.results or api_format.get_thread_id(self._request)
        )

    @property
    def request_may_block(self) -> bool:
        """Whether `prepare_request` may block on the store.

        This does not cover the first scan of a descriptor, which uses the store if it has findings.
        """
        return self._guard.pipeline.has_blocking_io and (
            self._needs_run_first or self.api_format.has_stored_tools(self._request)
        )

    def prepare_request(self) -> bytes:
        """Record the request's tool results, filter its tools, and return the body to send."""
        request, tracker = self._request, self._tracker
        if request.get("background") and request.get("tools"):
            raise ExchangeRefusedError("Mizan cannot guard the calls of a background response.")
        with suppress(Exception):  # the interceptor later refuses each call with this error
            tracker.user_ids = (
                resolve_setting(self._binding.user, request),
                getattr(get_current_run(), "user", None),
            )
            tracker.has_explicit_run_id = self._has_explicit_run_id()
        if self._needs_run_first:
            tracker.find_run(self._recorder.latest_positions)
        if self.api_format.has_stored_tools(request):
            tracker.tools_digest = self._registry.sync_thread_tools(request, tracker.tools_digest)
        is_changed = self._registry.filter_tools(request)
        if self._recorder.results:
            self._try_resolve_run_id()
            is_changed |= self._recorder.record_results(
                str(self._run_id), is_untracked=self._is_untracked
            )
        is_changed |= self.api_format.add_refused_results(request, tracker.refused_call_ids)
        return json.dumps(request).encode() if is_changed else self._raw

    def _has_explicit_run_id(self) -> bool:
        run = get_current_run()
        has_option = resolve_setting(self._binding.run_id, self._request) is not None
        return has_option or (run is not None and run.has_explicit_id)

    @property
    def _is_untracked(self) -> bool:
        return self._tracker.is_untracked and not self._tracker.has_explicit_run_id

    def _resolve_run_id(self) -> str:
        """Resolve the run id once, so that all calls of a response are in one run."""
        if self._run_id is None:
            explicit_id = resolve_explicit_run_id(self._binding, self._request)
            self._run_id = explicit_id or self._tracker.run_id or get_fallback_run_id()
        return self._run_id

    def _try_resolve_run_id(self) -> None:
        with suppress(Exception):  # the interceptor gets the error again, and refuses each call
            self._resolve_run_id()

    def evaluate_response(self, response: JsonObject) -> list[RequestedCall]:
        """Evaluate the calls of `response`, or verify its answer, and rewrite it in place."""
        return self._context_vars.run(self._evaluate_response, response)

    def _evaluate_response(self, response: JsonObject) -> list[RequestedCall]:
        if len(calls := self.api_format.parse_calls(response)) > limits.CALLS_IN_RESPONSE:
            raise ExchangeRefusedError(
                f"Mizan refused a response with over {limits.CALLS_IN_RESPONSE} calls."
            )
        if not self._needs_run_first:
            self._tracker.find_run([])
        for name, item in self.api_format.iter_hosted_calls(response):
            outcome: Any = {"completed": "ok", "failed": "error"}.get(
                item.get("status", ""), "unknown"
            )
            self._try_resolve_run_id()
            call = Call(name, item, item.get("id"), has_untracked_history=self._is_untracked)
            self._interceptor.observe_call(self._request_context, call, item.get("output"), outcome)
            warn_not_gated(name, "it runs at the provider, so it is only recorded afterwards.")
        tool_counts = Counter(call.name for call in calls if self._guard.rules.reads_facts)
        attempts = [
            self._admit_call(call, list(tool_counts - Counter([call.name]))) for call in calls
        ]
        if refusals := [requested.refusal for requested in calls if requested.refusal]:
            self.api_format.replace_refused_calls(response, calls)
        if not calls:
            self._verify_answer(response)
        self._tracker.save_run_keys(self._run_id, response, calls)
        for requested, attempt in zip(calls, attempts, strict=True):
            if attempt.allowed:
                self._register_open_call(requested, attempt)
        if refusals and self.api_format.expects_json_output(self._request):
            # The application would parse the refusal text as JSON.
            raise ExchangeRefusedError(" ".join(refusals))
        return calls

    def _admit_call(self, requested: RequestedCall, siblings: list[str]) -> Attempt:
        schema, description, scan_refusal = self._registry.by_name.get(
            requested.name, ScannedTool()
        )
        args, problem = parse_arguments(requested, schema)
        call = Call(
            requested.name,
            args,
            requested.call_id,
            problem=problem if scan_refusal is None else scan_refusal,
            siblings=siblings,
            schemas=(schema,) * isinstance(schema, dict),
            description=description,
            observation="reported",
            lease=limits.CALL_LEASE_SECONDS,
            has_untracked_history=self._is_untracked,
        )
        attempt = self._interceptor.begin_call(self._request_context, call).last_attempt
        self._run_id = attempt.identity.run_id
        if attempt.allowed:
            self.admitted_attempts.append((self._guard.rules, attempt))
        else:
            requested.refusal = f"{attempt.message} {format_call_marker(requested.call_id)}"
        return attempt

    def _register_open_call(self, requested: RequestedCall, attempt: Attempt) -> None:
        state, run_id, call_id = self._state, attempt.identity.run_id, requested.call_id
        # An adapter that supersedes the attempt checks the result, which another process may send.
        provisional = ProvisionalAttempt(
            self._guard.rules, attempt, partial(mark_checked_by_adapter, state, run_id, call_id)
        )
        with suppress(MizanError, OSError):  # an adapter then decides the call a second time
            self._guard.pipeline.deduplicator.publish(
                provisional, is_id_unique=requested.run_key == ("call", call_id)
            )
        attempt.call.conversation = None  # otherwise each open call retains its whole request
        state.add_open_call(run_id, call_id, provisional)

    def _verify_answer(self, response: JsonObject) -> None:
        # Without tools, results or an earlier run, the answer has no tool use to misreport.
        if not (text := self.api_format.get_answer_text(response)) or not (
            self._registry.by_name or self._recorder.results or self._tracker.run_id
        ):
            return
        self._try_resolve_run_id()
        context = replace(
            self._request_context,
            usage=response.get("usage") or {},
            result_texts=[
                result.value for result in self._recorder.results if isinstance(result.value, str)
            ],
        )
        run_id = self._state.get_receipt_run_id(self._run_id or get_fallback_run_id())
        stack = GuardStack(replace(self._binding, run_id=run_id))
        interceptor = Interceptor.from_stack(CLIENT_ADAPTER, stack)
        if (answer := interceptor.check_answer(context, text)).action != "allow":
            raise ExchangeRefusedError(str(answer.build_error()))

    def abandon(self) -> None:
        """Abandon the admitted calls, because the application never received the response."""
        for _, attempt in self.admitted_attempts:
            attempt.abandon()
