import asyncio

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mizan import Blocked, Guard, emit_otel, instrument_otel, receipt_to_spans, receipt_tool
from mizan.receipt import Receipt, StageRecord
from tests.helpers import POLICY, record

RECEIPT = Receipt(
    "PRIVATE",
    "PRIVATE",
    [
        StageRecord("restore", "a", changes=2, detail={"x": "PRIVATE"}),
        StageRecord("balance", "b", ok=False),
    ],
)


class Sdk:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        traces = TracerProvider()
        traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer, self.guard = traces.get_tracer("app"), Guard(POLICY)
        meters = MeterProvider([self._reader])
        self.stop = instrument_otel(self.guard, tracer_provider=traces, meter_provider=meters)

    def get_spans(self):
        return {span.name: span for span in self._exporter.get_finished_spans()}

    def get_data_points(self, name):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric for metric in scope.metrics if metric.name == name).data.data_points

    def dump_json(self):
        return (
            "".join(span.to_json() for span in self.get_spans().values())
            + self._reader.get_metrics_data().to_json()
        )


@pytest.fixture
def sdk(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    return Sdk()


def test_receipt_converts_to_spans():
    parent, restore, balance = receipt_to_spans(RECEIPT, secret="s")
    assert len(parent["attributes"]["mizan.receipt.signature"]) == 64
    assert parent["attributes"]["mizan.receipt.blocked_by"] == ["b"]
    assert [span["status"] for span in (parent, restore, balance)] == ["ERROR", "OK", "ERROR"]
    assert (restore["name"], restore["parent_span_id"]) == ("mizan.restore", parent["span_id"])
    assert "mizan.receipt.signature" not in receipt_to_spans(RECEIPT)[0]["attributes"]
    assert "PRIVATE" not in str([parent, restore, balance])


def test_a_document_keeps_its_own_signature(guard):
    receipt = record(guard)
    assert (
        receipt_to_spans(receipt)[0]["attributes"]["mizan.receipt.signature"]
        == receipt["signature"]["value"]
    )


def test_spans_are_emitted_under_current_span(sdk):
    with sdk.tracer.start_as_current_span("turn"):
        assert len(emit_otel(RECEIPT, sdk.tracer, secret="s")) == 3
    spans = sdk.get_spans()
    assert spans["mizan.pipeline"].parent == spans["turn"].context
    assert spans["mizan.balance"].parent == spans["mizan.pipeline"].context
    assert [event.name for event in spans["mizan.balance"].events] == ["mizan.finding"]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_call_span_is_child_of_caller_and_parent_of_tool_spans(sdk, asynchronous):
    def run_tool(card):
        sdk.tracer.start_span("query").end()
        return "PRIVATE"

    async def run_tool_async(card):
        return run_tool(card)

    tool = receipt_tool(
        run_tool_async if asynchronous else run_tool,
        guard=sdk.guard,
        tool_name="pay",
        agent_id="teller",
    )
    with sdk.tracer.start_as_current_span("turn"), sdk.guard.run(user="PRIVATE"):
        asyncio.run(tool("PRIVATE")) if asynchronous else tool("PRIVATE")
        sdk.tracer.start_span("after").end()
    spans = sdk.get_spans()
    call = spans["execute_tool pay"]
    assert call.parent == spans["after"].parent == spans["turn"].context
    assert spans["query"].parent == call.context
    assert call.start_time <= spans["query"].start_time
    assert (call.kind.name, call.status.is_unset) == ("INTERNAL", True)
    assert call.attributes["gen_ai.operation.name"] == "execute_tool"
    assert call.attributes["mizan.receipt.id"] == tool.last_receipt["receipt_id"]
    (point,) = sdk.get_data_points("gen_ai.execute_tool.duration")
    assert point.attributes == {"gen_ai.tool.name": "pay", "gen_ai.agent.name": "teller"}
    assert point.sum == pytest.approx((call.end_time - call.start_time) / 1e9)
    assert "PRIVATE" not in sdk.dump_json()


def test_refusals_and_failures_are_recorded_without_messages(sdk):
    def raise_error(amount, note):
        raise ValueError(note)

    with sdk.tracer.start_as_current_span("turn"):
        with pytest.raises(Blocked):
            receipt_tool(raise_error, guard=sdk.guard, tool_name="refund")(900, "PRIVATE")
        with pytest.raises(ValueError, match="PRIVATE"):
            receipt_tool(raise_error, guard=sdk.guard)(1, "PRIVATE")
    spans = sdk.get_spans()
    assert spans["execute_tool refund"].parent == spans["turn"].context
    assert [
        spans[f"execute_tool {n}"].attributes["error.type"] for n in ("refund", "raise_error")
    ] == [
        "blocked",
        "error",
    ]
    counts = {
        point.attributes["mizan.decision"]: point.value
        for point in sdk.get_data_points("mizan.decisions")
    }
    assert counts == {"blocked": 1, "allowed": 1}
    assert "PRIVATE" not in sdk.dump_json()
    sdk.stop()
    record(sdk.guard)
    assert "execute_tool search" not in sdk.get_spans()


def test_tool_name_cardinality_is_bounded(sdk):
    for n in range(520):
        record(sdk.guard, f"tool-{n}")
    assert len(sdk.get_data_points("mizan.decisions")) == 501
