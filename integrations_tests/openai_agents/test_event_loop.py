import pytest
from agents import function_tool

from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    get_outcomes,
    run_sync,
)
from mizan import Guard
from mizan.adapters.openai import protect

RULES = [
    {"id": "few", "tool": "*", "action": "allow", "limit": {"calls": 9}, "grants": {"A": "true"}},
    {"tool": "refund", "when": "args.amount > 500", "action": "block"},
    {"tool": "refund", "when": "args.amount == 7 && 'A' in facts", "action": "hold"},
]


@pytest.mark.parametrize("is_async", [False, True])
def test_event_loop_never_blocks_on_store(runner, is_async, waits_on_a_loop):
    def refund(amount: float) -> str:
        return f"refunded {100 / amount}"

    async def async_refund(amount: float) -> str:
        return refund(amount)

    tool = function_tool(async_refund if is_async else refund, name_override="refund")
    turns = [[build_call("refund", {"amount": amount})] for amount in (20, 900, 0, "x")]
    result = run_sync(protect(create_agent([tool], *turns), Guard({"rules": RULES})), runner=runner)
    assert [outcome[-1] for outcome in get_outcomes(result)][:4] == ["ok", None, "error", None]
    assert waits_on_a_loop == []
