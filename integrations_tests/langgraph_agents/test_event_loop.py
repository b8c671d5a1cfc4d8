import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from integrations_tests.langgraph_agents.harness import (
    ScriptedChatModel,
    ainvoke_agent,
    build_refund_calls,
    build_usd_refund_calls,
    build_with_middleware,
    build_with_node,
    create_thread_config,
    get_approval_ids,
)
from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY


@pytest.mark.parametrize("build_guarded", [build_with_node, build_with_middleware])
def test_store_io_does_not_block_the_event_loop(build_guarded, waits_on_a_loop):
    paid_amounts = []

    @tool
    async def refund(amount: float, currency: str = "SAR") -> str:
        """Refund an amount."""
        paid_amounts.append(amount)
        return "done"

    model = ScriptedChatModel(turns=[build_refund_calls(20, 900), build_usd_refund_calls(30)])
    agent = build_guarded(model, [refund], Guard(POLICY), checkpointer=InMemorySaver())
    approval_id = get_approval_ids(ainvoke_agent(agent, config=create_thread_config()))[30]
    ainvoke_agent(agent, Command(resume={"approve": approval_id}), create_thread_config())
    assert paid_amounts == [20, 30]
    assert waits_on_a_loop == []
