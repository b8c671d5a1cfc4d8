"""A protected crew whose model uses a patched OpenAI client."""

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

import mizan
from integrations_tests.clients.provider import Provider
from mizan.adapters.conformance.fixtures import summarize_receipt
from mizan.adapters.crewai import protect


def test_a_call_is_decided_and_charged_once():
    paid = []

    @tool
    def pay(order: int) -> str:
        """Pay for an order."""
        paid.append(order)
        return "paid"

    rule = {"id": "pay", "tool": "pay", "action": "allow", "once": ["order"]}
    guard = mizan.Guard({"rules": [rule | {"limit": {"calls": 3, "per": "all"}}]}, sync=False)
    with Provider() as provider:
        provider.script_turns(
            [[("pay", {"order": order}) for order in turn] for turn in ([1], [2, 3], [4])]
        )
        model = LLM(model="openai/gpt-4o", base_url=f"{provider.url}/v1", api_key="k")
        agent = Agent(role="clerk", goal="Pay.", backstory="", tools=[pay], llm=model)
        task = Task(description="Pay.", expected_output="A note.", agent=agent)
        unpatch = mizan.patch_openai(guard, run_id="chat")
        try:
            protect(Crew(agents=[agent], tasks=[task]), guard, run_id="chat").kickoff()
        finally:
            unpatch()
            provider.shutdown()
    calls = [
        summarize_receipt(receipt) for receipt in guard.receipts() if receipt["kind"] == "call"
    ]
    assert sorted(paid) == [1, 2, 3]
    assert calls == [*[("pay", "allowed", "ok")] * 3, ("pay", "blocked", None)]
