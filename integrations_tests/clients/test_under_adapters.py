"""A guarded client used together with a framework's adapter: each call has one decision."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import mizan
from integrations_tests.clients.loops import create_client, start_proxy
from mizan import Guard
from mizan.adapters import openai as openai_adapter
from mizan.adapters.conformance.fixtures import summarize_receipt
from mizan.adapters.langgraph import GuardMiddleware
from tests.helpers import sql

RULES = [
    {"tool": "verify", "action": "allow", "grants": {"Verified": "true"}},
    {"id": "pay", "tool": "pay", "action": "allow", "requires": "Verified", "once": ["order"]}
    | {"limit": {"calls": 2, "per": "all"}},
]


def build_tools():
    paid = []

    def verify() -> str:
        """Verify the customer."""
        return "verified"

    def pay(order: int) -> str:
        """Pay for an order."""
        paid.append(order)
        return f"paid {order}"

    return [verify, pay], paid


def create_agents_runner(model, run_id="chat"):
    def run_agent(url, guard, functions):
        client = create_client("chat", url, is_async=True)
        agent = Agent("a", model=model("m", client), tools=list(map(function_tool, functions)))
        asyncio.run(Runner.run(openai_adapter.protect(agent, guard, run_id=run_id), "go"))

    return run_agent


def run_langgraph_agent(url, guard, functions):
    model = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="k")
    agent = create_agent(model, functions, middleware=[GuardMiddleware(guard, run_id="chat")])
    agent.invoke({"messages": [("user", "go")]})


@pytest.mark.parametrize(
    "run_agent",
    [
        create_agents_runner(OpenAIChatCompletionsModel),
        create_agents_runner(OpenAIResponsesModel),
        run_langgraph_agent,
    ],
    ids=["agents-chat", "agents-responses", "langgraph"],
)
def test_a_call_is_decided_and_charged_once(provider, run_agent):
    functions, paid = build_tools()
    guard = Guard({"rules": RULES}, sync=False, result_checks=[lambda call, result: None])
    provider.script_turns([[("verify", {})], *([("pay", {"order": order})] for order in (1, 2, 3))])
    undo = mizan.patch_openai(guard, run_id="chat")
    try:
        run_agent(provider.url, guard, functions)
    finally:
        undo()
    calls = [receipt for receipt in guard.receipts() if receipt["kind"] == "call"]
    assert paid == [1, 2]
    assert list(map(summarize_receipt, calls)) == [
        ("verify", "allowed", "ok"),
        *[("pay", "allowed", "ok")] * 2,
        ("pay", "blocked", None),
    ]
    assert {(receipt["subject"]["run_id"], receipt["observation"]) for receipt in calls} == {
        ("chat", "gated")
    }
    assert "paid 2" in str(provider.received_requests[-1][2])
    assert sql("SELECT id FROM intents") == []


@pytest.mark.parametrize("layer", ["patch", "patch with a run", "proxy"])
@pytest.mark.parametrize("has_sequential_ids", [False, True])
@pytest.mark.parametrize(
    "run_agent",
    [create_agents_runner(OpenAIChatCompletionsModel, None), run_langgraph_agent],
    ids=["agents", "graph"],
)
def test_layers_in_different_runs_charge_once(provider, run_agent, layer, has_sequential_ids):
    functions, paid = build_tools()
    policy = {"rules": RULES, "claims": {"action": "block"}}
    guard = Guard(policy, sync=False)
    payments = [[("pay", {"order": order})] for order in (1, 2)]
    provider.script_turns([[("verify", {})], *payments, ["I paid for order 2."]])
    if has_sequential_ids:
        provider.generate_call_id = map("call_{}".format, count()).__next__
    if layer == "proxy":
        run_agent(start_proxy(Guard(policy, sync=False), provider.url), guard, functions)
    else:
        undo = mizan.patch_openai(guard, run_id=None if layer == "patch" else "other")
        try:
            run_agent(provider.url, guard, functions)
        finally:
            undo()
    calls = [
        summarize_receipt(receipt) for receipt in guard.receipts() if receipt["kind"] == "call"
    ]
    assert paid == [1, 2]
    assert calls == [("verify", "allowed", "ok"), *[("pay", "allowed", "ok")] * 2]
    assert sql("SELECT id FROM intents") == []


def test_refusal_by_another_guard_is_not_recorded_as_a_result(provider):
    def pay(order: int) -> str:
        """Pay for an order."""
        raise AssertionError("the policy blocks this")

    provider.script_turns([[("pay", {"order": 1})]])
    undo = mizan.patch_openai(client_guard := Guard({"default": "allow"}, home="client"))
    try:
        run_langgraph_agent(provider.url, Guard({"default": "block"}), [pay])
    finally:
        undo()
    assert summarize_receipt(next(client_guard.receipts())) == ("pay", "allowed", "error")


def test_adapter_with_other_run_id_keeps_client_limit_charges(provider):
    paid = []

    def pay(order: int) -> str:
        """Pay for an order."""
        paid.append(order)
        return "paid"

    rules = [{"id": "pay", "tool": "pay", "action": "allow", "limit": {"calls": 2}}]
    undo = mizan.patch_openai(guard := Guard({"rules": rules}, sync=False), run_id="chat")
    try:
        for order in range(4):
            provider.script_turns([[("pay", {"order": order})], ["Here you are."]])
            create_agents_runner(OpenAIChatCompletionsModel, None)(provider.url, guard, [pay])
    finally:
        undo()
    assert paid == [0, 1]


def test_a_result_that_the_adapter_checked_passes_in_another_process(provider):
    def pay(order: int) -> str:
        """Pay for an order."""
        return "paid in full"

    guard = Guard({"default": "allow"}, sync=False, result_checks=[lambda call, result: None])
    provider.script_turns([[("pay", {"order": 1})]])
    undo = mizan.patch_openai(guard, run_id="chat")
    try:
        run_langgraph_agent(provider.url, guard, [pay])
    finally:
        undo()
    messages = provider.received_requests[-1][2]["messages"]
    client = mizan.protect(create_client("chat", provider.url), guard, run_id="chat")
    client.chat.completions.create(model="m", messages=messages)
    assert provider.received_requests[-1][2]["messages"][-1]["content"] == "paid in full"


@pytest.mark.parametrize("layer", ["patch", "proxy"])
@pytest.mark.parametrize("decorator", [mizan.receipt_tool, openai_adapter.receipt_tool])
def test_decorated_function_with_more_arguments_is_charged_once(provider, layer, decorator):
    policy = {"rules": [{"id": "pay", "tool": "pay", "action": "allow", "once": ["order"]}]}
    guard, paid = Guard(policy, sync=False), []

    @decorator(guard=guard)
    def pay(order: int, currency: str = "SAR") -> str:
        paid.append(order)
        return "paid"

    provider.script_turns([[("pay", {"order": 1})]])
    if layer == "proxy":
        client = create_client("chat", start_proxy(Guard(policy, sync=False), provider.url))
    else:
        client = mizan.protect(create_client("chat", provider.url), guard)
    messages = [{"role": "user", "content": "go"}]
    reply = client.chat.completions.create(model="m", messages=messages).choices[0].message
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(pay, 1).result()
    messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": result}]
    client.chat.completions.create(model="m", messages=messages)
    calls = [
        summarize_receipt(receipt) for receipt in guard.receipts() if receipt["kind"] == "call"
    ]
    assert (paid, calls) == ([1], [("pay", "allowed", "ok")])
    assert guard.check("pay", {"order": 1}).action == "block"


def test_decorated_call_does_not_take_the_attempt_of_another_run(provider):
    rule = {"id": "pay", "tool": "pay", "action": "allow", "limit": {"calls": 1, "per": "all"}}
    guard = Guard({"rules": [rule]}, sync=False)
    pay = mizan.receipt_tool(lambda order: "paid", guard=guard, tool_name="pay", run_id="b")
    provider.script_turns([[("pay", {"order": 1})]])
    client = mizan.protect(create_client("chat", provider.url), guard, run_id="a")
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "go"}])
    with ThreadPoolExecutor(1) as pool, pytest.raises(mizan.Blocked):
        pool.submit(pay, 1).result()
