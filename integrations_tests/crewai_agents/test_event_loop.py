import asyncio

import pytest
from crewai.tools import tool

from integrations_tests.crewai_agents.harness import (
    BLOCKED_THEN_ALLOWED,
    REFUND_TURNS,
    build_crew,
    summarize_receipts,
)
from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY
from mizan.adapters.crewai import protect, receipts


@pytest.mark.parametrize("method_name", ["kickoff_async", "akickoff"])
def test_calls_do_not_block_the_event_loop(method_name, native, waits_on_a_loop):
    @tool
    async def refund(amount: float, currency: str = "SAR") -> str:
        """Refund an amount."""
        return "done"

    crew = protect(build_crew([refund], REFUND_TURNS, native), Guard(POLICY))
    output = asyncio.run(getattr(crew, method_name)())
    assert summarize_receipts(receipts(output)) == BLOCKED_THEN_ALLOWED
    # `akickoff` calls the hook that verifies a task's answer synchronously, on the event loop.
    assert [stack for stack in waits_on_a_loop if "after_step" not in stack] == []
    assert method_name == "akickoff" or waits_on_a_loop == []
