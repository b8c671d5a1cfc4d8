"""Exports receipts and live guard events as OpenTelemetry spans and metrics, without payloads."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from mizan.core.errors import MizanError
from mizan.engine.events import Event
from mizan.receipt.claim_records import count_claims_by_verdict
from mizan.receipt.document import Document
from mizan.receipt.trail import Receipt
from mizan.signing import Signer

if TYPE_CHECKING:
    from mizan.engine.guard import Guard

Attributes = dict[str, Any]

_ROOT_SPAN = "mizan.pipeline"
_DURATION_BUCKETS = [0.01 * 2**n for n in range(14)]
# Bounds metric cardinality: a model can invent any number of tool names.
_MAX_TOOL_NAMES = 500


def _import_opentelemetry() -> Any:
    try:
        import opentelemetry.metrics
        import opentelemetry.trace
    except ImportError:
        raise MizanError("this needs OpenTelemetry: install Mizan's `otel` extra") from None
    return opentelemetry


def _drop_none_values(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _build_span(name: str, span_id: str, *, ok: bool, attributes: Attributes) -> dict[str, Any]:
    operation = {"gen_ai.operation.name": name, "mizan.operation.name": name}
    return {
        "name": name,
        "span_id": span_id,
        "parent_span_id": None if span_id == _ROOT_SPAN else _ROOT_SPAN,
        "kind": "INTERNAL",
        "status": "OK" if ok else "ERROR",
        "attributes": operation | _drop_none_values(attributes),
        "events": [],
    }


def receipt_to_spans(
    receipt: Receipt | Mapping[str, Any],
    *,
    secret: str | None = None,
    key_id: str | None = None,
    signer: Signer | None = None,
) -> list[dict[str, Any]]:
    """Convert a receipt to span dictionaries. OpenTelemetry need not be installed.

    Args:
        receipt: A `Receipt`, which is first converted with `to_v0`, or a receipt document, which
            keeps its own signature.
        secret: An HMAC secret to sign a `Receipt` with.
        key_id: The key id to record with `secret`.
        signer: A signer to use instead of `secret`.

    Returns:
        The parent span, followed by one child span for each stage.
    """
    if isinstance(receipt, Receipt):
        receipt = receipt.to_v0(secret=secret, key_id=key_id, signer=signer)
    stages, signature = receipt["stages"], receipt["signature"]
    refused = [stage["tool"] for stage in stages if not stage["ok"]]
    outcome = (receipt["execution"] or {}).get("observed_status")
    ok = not refused and receipt["decision"]["action"] == "allowed" and outcome in (None, "ok")
    summary = {
        "mizan.outcome": outcome,
        "mizan.receipt.ok": ok,
        "mizan.receipt.blocked_by": refused,
        "mizan.receipt.stage_count": len(stages),
        "mizan.receipt.signature": signature["value"],
        "mizan.receipt.sig_alg": signature["value"] and signature["algorithm"],
        "mizan.receipt.key_id": signature["key_id"],
    }
    spans = [
        _build_span(
            _ROOT_SPAN,
            _ROOT_SPAN,
            ok=ok,
            attributes=_build_receipt_attributes(dict(receipt)) | summary,
        )
    ]
    for index, stage in enumerate(stages):
        stage_attributes = {"mizan.stage": stage["stage"], "mizan.tool": stage["tool"]}
        result = {"mizan.stage.ok": stage["ok"], "mizan.stage.changes": stage["changes"]}
        names = f"mizan.{stage['stage']}", f"{_ROOT_SPAN}.{index}.{stage['stage']}"
        spans.append(
            span := _build_span(*names, ok=stage["ok"], attributes=stage_attributes | result)
        )
        if not stage["ok"]:
            span["events"].append({"name": "mizan.finding", "attributes": stage_attributes})
    return spans


def emit_otel(
    receipt: Receipt | Mapping[str, Any],
    tracer: Any = None,
    *,
    secret: str | None = None,
    key_id: str | None = None,
    signer: Signer | None = None,
) -> list[dict[str, Any]]:
    """Emit a receipt's spans under the current span.

    Args:
        receipt: A `Receipt` or a receipt document, as for `receipt_to_spans`.
        tracer: The tracer to use. Defaults to one from the global provider.
        secret: An HMAC secret to sign a `Receipt` with.
        key_id: The key id to record with `secret`.
        signer: A signer to use instead of `secret`.

    Returns:
        The span dictionaries from `receipt_to_spans`.

    Raises:
        MizanError: OpenTelemetry is not installed.
    """
    trace = _import_opentelemetry().trace
    tracer = tracer or trace.get_tracer("mizan", version("mizan"))
    spans = receipt_to_spans(receipt, secret=secret, key_id=key_id, signer=signer)

    def start_span(data: dict[str, Any], context: object) -> Any:
        span = tracer.start_span(data["name"], context, attributes=data["attributes"])
        span.set_status(trace.StatusCode[data["status"]])
        for event in data["events"]:
            span.add_event(event["name"], event["attributes"])
        return span

    parent = start_span(spans[0], None)
    for data in spans[1:]:
        start_span(data, trace.set_span_in_context(parent)).end()
    parent.end()
    return spans


def _build_receipt_attributes(receipt: Document) -> Attributes:
    subject = receipt["subject"]
    return _drop_none_values(
        {
            "gen_ai.tool.name": subject["tool"],
            "gen_ai.tool.call.id": receipt.get("call_id"),
            "gen_ai.agent.name": subject["agent_id"],
            "mizan.run.id": subject["run_id"],
            "mizan.receipt.id": receipt["receipt_id"],
            "mizan.decision": receipt["decision"]["action"],
            "mizan.decision.would": receipt.get("policy", {}).get("would"),
            "mizan.rule.id": receipt.get("policy", {}).get("rule_id"),
            "mizan.approval.id": receipt.get("approval", {}).get("id"),
        }
    )


class Telemetry:
    """The `otel` extension: a listener that records a span for each call, and metrics."""

    def __init__(self, tracer_provider: Any = None, meter_provider: Any = None) -> None:
        api, scope = _import_opentelemetry(), ("mizan", version("mizan"))
        self._trace = api.trace
        self._tracer = api.trace.get_tracer(*scope, tracer_provider)
        meter = api.metrics.get_meter(*scope, meter_provider)
        self._decisions = meter.create_counter("mizan.decisions", "{call}", "Tool calls decided.")
        self._claims = meter.create_counter("mizan.claims", "{claim}", "Claims verified.")
        self._durations = meter.create_histogram(
            "gen_ai.execute_tool.duration",
            "s",
            "The duration of a single tool execution.",
            explicit_bucket_boundaries_advisory=_DURATION_BUCKETS,
        )
        self._open_spans: dict[str, tuple[Any, int]] = {}
        self._tool_names: set[str] = set()

    def listen(self, event: Event) -> None:
        receipt = event.receipt
        if event.name == "call.started":
            span = self._start_span(receipt, start_ns := time.time_ns())
            self._open_spans[receipt["receipt_id"]] = span, start_ns
            # An exception's text may quote the arguments.
            span_options = {"record_exception": False, "set_status_on_exception": False}
            event.scopes.append(partial(self._trace.use_span, span, **span_options))
        elif receipt["kind"] == "call":
            self._end_span(event)
        elif receipt["kind"] == "answer":
            agent = _drop_none_values({"gen_ai.agent.name": receipt["subject"]["agent_id"]})
            for verdict, count in count_claims_by_verdict(receipt).items():
                self._claims.add(count, agent | {"mizan.verdict": verdict})

    def _start_span(self, receipt: Document, start_ns: int) -> Any:
        attributes = {"gen_ai.operation.name": "execute_tool"} | _build_receipt_attributes(receipt)
        name = f"execute_tool {receipt['subject']['tool']}"
        return self._tracer.start_span(name, attributes=attributes, start_time=start_ns)

    def _end_span(self, event: Event) -> None:
        receipt, ending = event.receipt, event.name.removeprefix("call.")
        if (
            entry := self._open_spans.pop(receipt.get("completes") or receipt["receipt_id"], None)
        ) is None:
            start_ns = int(datetime.fromisoformat(receipt["created_at"]).timestamp() * 1e9)
            entry = self._start_span(receipt, start_ns), start_ns
        (span, start_ns), duration_us = entry, receipt.get("duration_us")
        failure = {} if ending in ("ok", "skipped") else {"error.type": ending}
        span.set_attributes({"mizan.receipt.signature": receipt["signature"]["value"]} | failure)
        if failure:
            span.set_status(self._trace.StatusCode.ERROR)
        span.end(None if duration_us is None else start_ns + duration_us * 1000)

        attributes = _build_receipt_attributes(receipt)
        labels = {"gen_ai.tool.name": self._get_tool_label(receipt)}
        labels |= _drop_none_values({"gen_ai.agent.name": attributes.get("gen_ai.agent.name")})
        decision_keys = ("mizan.decision", "mizan.decision.would", "mizan.rule.id")
        self._decisions.add(
            1, labels | {name: attributes[name] for name in decision_keys if name in attributes}
        )
        if duration_us is not None:
            self._durations.record(duration_us / 1e6, labels | failure)

    def end_open_spans(self) -> None:
        while self._open_spans:
            self._open_spans.popitem()[1][0].end()

    def _get_tool_label(self, receipt: Document) -> str:
        tool = str(receipt["subject"]["tool"])
        # Tools that did not run may fill only half the limit, leaving the rest for real tools.
        if len(self._tool_names) < (
            _MAX_TOOL_NAMES if receipt["execution"] else _MAX_TOOL_NAMES // 2
        ):
            self._tool_names.add(tool)
        return tool if tool in self._tool_names else "_OTHER"


def instrument_otel(
    guard: "Guard", *, tracer_provider: Any = None, meter_provider: Any = None
) -> Callable[[], None]:
    """Record a span for each of a guard's calls, and metrics.

    This is opt-in, because a framework may have pointed the global provider at its vendor's
    servers.

    Args:
        guard: The guard to instrument.
        tracer_provider: Receives the spans. Defaults to the global provider.
        meter_provider: Receives the metrics. Defaults to the global provider.

    Returns:
        A function that stops the instrumentation and ends any open spans.

    Raises:
        MizanError: OpenTelemetry is not installed.
    """
    telemetry = Telemetry(tracer_provider, meter_provider)
    remove_listener = guard.on("*", telemetry.listen)

    def stop_instrumentation() -> None:
        remove_listener()
        telemetry.end_open_spans()

    return stop_instrumentation
