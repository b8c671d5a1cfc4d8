"""`receipt_tool` and `wrap_tools`, which need no hooks."""

import asyncio
import subprocess
import sys

import pytest
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure
from pydantic import Field

from integrations_tests.crewai_agents.harness import (
    ALLOWED_EFFECTS,
    BLOCKED_THEN_ALLOWED,
    REFUND_TURNS,
    build_crew,
    get_run_ids,
    get_tool_messages,
    summarize_receipts,
)
from mizan import Blocked, Guard
from mizan.adapters import crewai as adapter
from mizan.adapters.crewai import protect, receipt_tool, wrap_tool, wrap_tools


class Refund(BaseTool):
    name: str = "Refund"
    description: str = "Refund an amount."
    paid: list = Field(default_factory=list)

    def _run(self, amount: float, currency: str = "SAR") -> str:
        self.paid.append(amount)
        return "refunded"

    async def _arun(self, amount: float, currency: str = "SAR") -> str:
        return self._run(amount, currency)


def test_a_refusal_reaches_the_model_once(guard, shop, native):
    refund = tool(receipt_tool(shop.refund, guard=guard))
    assert refund.formatted_description == tool(shop.refund).formatted_description
    crew = build_crew([refund], REFUND_TURNS, native)
    crew.kickoff()
    assert shop.effects == ALLOWED_EFFECTS
    assert "Refunds over 500" in get_tool_messages(crew)[0]
    assert summarize_receipts(guard.receipts()) == BLOCKED_THEN_ALLOWED
    crew.kickoff()
    assert len(get_run_ids(guard.receipts())) == 2


def test_decorator_guards_an_async_run_method(guard, native):
    class AsyncRefund(BaseTool):
        name: str = "Refund"
        description: str = "Refund an amount."

        @receipt_tool(guard=guard)
        async def _run(self, amount: float, currency: str = "SAR") -> str:
            return "refunded"

    build_crew([AsyncRefund()], REFUND_TURNS, native).kickoff()
    assert summarize_receipts(guard.receipts()) == BLOCKED_THEN_ALLOWED


def test_a_direct_call_raises(guard, shop):
    refund = receipt_tool(shop.refund, guard=guard)
    for call in (refund, tool(refund).run):
        with pytest.raises(Blocked):
            call(amount=9000)


def test_a_helpers_refusal_is_raised_into_the_tool(guard, shop):
    refund = receipt_tool(shop.refund, guard=guard)

    def lookup_order(order_id: str) -> str:
        """Look up."""
        refund(9000)
        shop.effects.append("continued")

    crew = build_crew([lookup_order], [[("lookup_order", {"order_id": "A"})]])
    crew.kickoff()
    assert shop.effects == []
    assert "Refunds over 500" in get_tool_messages(crew)[0]


def test_a_reported_failure_is_an_error(guard):
    receipt_tool(lambda: ToolFailure(message="no"), guard=guard, tool_name="explode")()
    assert summarize_receipts(guard.receipts()) == [("explode", "allowed", "error")]


def test_wrapped_tools_are_guarded_copies(guard, shop, native):
    for original in (Refund(max_usage_count=5), tool(shop.refund)):
        (wrapped,) = wrap_tools([original], guard=guard)
        assert isinstance(wrapped, type(original))
        assert wrapped.max_usage_count == original.max_usage_count
        assert wrapped.formatted_description == original.formatted_description
        build_crew([wrapped], REFUND_TURNS, native).kickoff()
        original.run(amount=9000)
    assert summarize_receipts(guard.receipts()) == BLOCKED_THEN_ALLOWED * 2


def test_a_wrapped_tool_is_decided_once_however_it_is_called(guard, native):
    wrapped = wrap_tool(wrap_tool(Refund(), guard=guard), guard=guard)
    protect(build_crew([wrapped], REFUND_TURNS, native), guard).kickoff()
    with pytest.raises(Blocked):
        asyncio.run(wrapped.arun(amount=9000))
    asyncio.run(wrapped.arun(amount=1))
    assert wrapped.paid == [90, 1]
    assert summarize_receipts(guard.receipts()) == BLOCKED_THEN_ALLOWED * 2


def test_wrapped_tool_guard_applies_under_another_guard(guard, tmp_path):
    permissive_guard = Guard({"default": "allow"}, home=tmp_path / "permissive", sync=False)
    wrapped = wrap_tool(Refund(), guard=guard)
    protect(build_crew([wrapped], REFUND_TURNS), permissive_guard).kickoff()
    assert wrapped.paid == [90]


def test_wrapping_takes_a_secret_and_a_sink(guard):
    sink_receipts = []
    wrap_tool(Refund(), guard=guard, secret="s", sink=sink_receipts.append).run(amount=1)
    assert [receipt["signature"]["algorithm"] for receipt in sink_receipts] == ["HMAC-SHA256"]


def test_every_export_exists():
    assert all(callable(getattr(adapter, name)) for name in adapter.__all__)


def test_the_decorator_needs_no_crewai():
    code = """
import sys
from mizan.adapters.crewai import chain_sink, receipt_tool
assert receipt_tool(lambda: 1, tool_name="t")() == 1
assert "crewai" not in sys.modules
sys.modules["crewai"] = None
from mizan.adapters.crewai import protect
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "crewai extra" in process.stderr.splitlines()[-1]
