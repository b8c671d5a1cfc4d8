"""Guarded graphs keep LangGraph's features, and their state has the receipts."""

import asyncio
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated
from unittest.mock import MagicMock

import pytest
from langchain.agents import create_agent
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Command, Send, interrupt
from langsmith import tracing_context

from integrations_tests.langgraph_agents.harness import (
    BLOCKED,
    OK,
    ScriptedChatModel,
    build_graph,
    build_refund_calls,
    build_with_middleware,
    build_with_node,
    build_with_wrapped_tools,
    create_input,
    create_thread_config,
    get_tool_messages,
    invoke_agent,
    summarize_receipts,
)
from mizan.adapters.conformance.fixtures import get_receipt_ids
from mizan.adapters.langgraph import GuardedState, GuardMiddleware, GuardNode, receipts
from mizan.middleware.options import UnguardedToolWarning

LOOKUP = ("lookup_order", {"order_id": "A"})


def get_run_ids(receipt_list):
    return {receipt["subject"]["run_id"] for receipt in receipt_list}


def test_each_call_has_one_message_and_a_receipt_with_its_id(build_guarded, run_graph, guard, shop):
    turn = [("refund", {"amount": 9000}, "a"), ("refund", {"amount": 5}, "b")]
    state = run_graph(build_guarded(ScriptedChatModel(turns=[turn]), shop.tools, guard))
    assert [(m.tool_call_id, m.status) for m in get_tool_messages(state)] == [
        ("a", "error"),
        ("b", "success"),
    ]
    assert {(r["call_id"], r["subject"]["model"]) for r in receipts(state)} == {
        ("a", "script"),
        ("b", "script"),
    }
    assert len(get_run_ids(receipts(state))) == 1


def test_a_repeated_call_id_is_decided_again(run_graph, guard, shop):
    turn = [("refund", {"amount": amount}, "same") for amount in (5, 9000)]
    state = run_graph(
        build_graph(ScriptedChatModel(turns=[turn, turn]), GuardNode(shop.tools, guard))
    )
    assert len(shop.effects) == 2
    assert [len(receipts([message])) for message in get_tool_messages(state)] == [1] * 4


@pytest.mark.parametrize(
    "build_guarded", [build_with_middleware, lambda m, t, g: build_graph(m, GuardNode(t, g))]
)
def test_an_unknown_tool_is_refused_and_recorded(build_guarded, run_graph, guard, shop):
    state = run_graph(
        build_guarded(ScriptedChatModel(turns=[[("search_all", {})]]), shop.tools, guard)
    )
    assert "lookup_order, search_orders" in get_tool_messages(state)[0].text
    assert summarize_receipts(guard) == [("search_all", "blocked", None)]


@pytest.mark.parametrize("returns_list", [False, True])
def test_a_command_keeps_its_update(run_graph, guard, returns_list):
    class State(GuardedState):
        note: str

    def lookup_order(order_id: str, runtime: ToolRuntime):
        """Look up."""
        message = ToolMessage("found", tool_call_id=runtime.tool_call_id)
        if returns_list:
            return [Command(update={"note": order_id}), message]
        return Command(update={"note": order_id, "messages": [message]})

    state = run_graph(
        build_graph(ScriptedChatModel(turns=[[LOOKUP]]), GuardNode([lookup_order], guard), State)
    )
    assert state["note"] == "A"
    assert state["receipts"] == receipts(state["messages"]) == list(guard.receipts())
    assert summarize_receipts(guard) == [("lookup_order", "allowed", "ok")]


def test_artifact_and_return_direct_are_preserved(run_graph, guard):
    @tool(response_format="content_and_artifact", return_direct=True)
    def lookup_order(order_id: str):
        """Look up."""
        return "found", {"rows": [1]}

    last = run_graph(
        build_with_middleware(ScriptedChatModel(turns=[[LOOKUP]]), [lookup_order], guard)
    )["messages"][-1]
    assert (last.text, last.artifact) == ("found", {"rows": [1]})
    assert receipts([last]) == list(guard.receipts())


def test_send_keeps_injected_state_and_one_run(run_graph, guard):
    def lookup_order(order_id: str, messages: Annotated[list, InjectedState("messages")]):
        """Look up."""
        return f"after {len(messages)}"

    def route(state):
        return [Send("tools", [call]) for call in state["messages"][-1].tool_calls] or END

    node = GuardNode([lookup_order], guard)
    state = run_graph(
        build_graph(ScriptedChatModel(turns=[[LOOKUP] * 3]), node, GuardedState, route)
    )
    assert [message.text for message in get_tool_messages(state)] == ["after 2"] * 3
    assert get_receipt_ids(state["receipts"]) == get_receipt_ids(guard.receipts())
    assert len(get_run_ids(state["receipts"])) == 1


def test_a_subgraph_does_not_repeat_receipts(run_graph, guard, shop):
    parent = StateGraph(GuardedState)
    for name, turns in (("one", [build_refund_calls(1)]), ("two", [[], [], build_refund_calls(2)])):
        parent.add_node(
            name,
            build_graph(ScriptedChatModel(turns=turns), GuardNode(shop.tools, guard), GuardedState),
        )
    state = run_graph(parent.add_edge(START, "one").add_edge("one", "two").compile())
    assert state["receipts"] == list(guard.receipts())
    assert len(state["receipts"]) == 2
    assert len(get_run_ids(state["receipts"])) == 1


@pytest.mark.parametrize("goto", ["support", [Send("support", {})]])
def test_handoff_includes_sibling_receipts(run_graph, guard, shop, goto):
    def lookup_order(order_id: str):
        """Hand over."""
        return Command(graph=Command.PARENT, goto=goto)

    model = ScriptedChatModel(turns=[build_refund_calls(1), [*build_refund_calls(2), LOOKUP]])
    child = build_graph(model, GuardNode([shop.refund, lookup_order], guard), GuardedState)
    parent = StateGraph(GuardedState).add_node("child", child).add_edge(START, "child")
    state = run_graph(
        parent.add_node("support", lambda _: {"messages": [("ai", "support")]}).compile()
    )
    assert state["messages"][-1].text == "support"
    assert get_receipt_ids(state["receipts"]) == get_receipt_ids(guard.receipts())
    assert len(state["receipts"]) == 3


def test_a_sub_agent_is_gated_by_its_own_guard_in_the_callers_run(run_graph, guard, shop):
    child = build_with_middleware(
        ScriptedChatModel(turns=[build_refund_calls(9000)]), shop.tools, guard, name="clerk"
    )

    def lookup_order(order_id: str):
        """Delegate."""
        return child.invoke(create_input())["messages"][-1].text

    state = run_graph(
        build_with_middleware(ScriptedChatModel(turns=[[LOOKUP]]), [lookup_order], guard)
    )
    assert summarize_receipts(guard) == [BLOCKED, ("lookup_order", "allowed", "ok")]
    assert receipts(state) == list(guard.receipts())
    assert receipts(state)[0]["subject"]["agent_id"] == "clerk"
    assert len(get_run_ids(receipts(state))) == 1


def test_a_paused_tool_resumes_from_disk_in_the_same_run(build_guarded, guard):
    def lookup_order(order_id: str):
        """Ask first."""
        return interrupt("sure?")

    for input in (create_input(), Command(resume="yes")):
        with SqliteSaver.from_conn_string("graph.db") as saver:
            agent = build_guarded(
                ScriptedChatModel(turns=[[LOOKUP]]), [lookup_order], guard, checkpointer=saver
            )
            agent.invoke(input, create_thread_config())
            snapshot = agent.get_state(create_thread_config())
    assert get_tool_messages(snapshot.values)[0].text == "yes"
    assert [outcome for *_, outcome in summarize_receipts(guard)] == ["cancelled", "ok"]
    assert receipts(snapshot) == list(guard.receipts(run_id="t-1"))[1:]


@pytest.mark.parametrize("result", ["refunded", "Error: no reply from the bank"])
def test_returned_sibling_does_not_run_again_after_cancellation(guard, result):
    amounts, lookups = [], []

    async def refund(amount: float, currency: str = "SAR"):
        """Refund."""
        amounts.append(amount)
        return result

    async def lookup_order(order_id: str):
        """Wait on the first call."""
        lookups.append(order_id)
        await asyncio.sleep(60 * (len(lookups) == 1))
        return "found"

    node = GuardNode([refund, lookup_order], guard)
    agent = build_graph(
        ScriptedChatModel(turns=[[*build_refund_calls(1), LOOKUP]]),
        node,
        checkpointer=InMemorySaver(),
    )

    async def cancel_and_resume():
        task = asyncio.create_task(
            agent.ainvoke({"messages": [("user", "go")]}, create_thread_config())
        )
        async with asyncio.timeout(30):
            while not (lookups and summarize_receipts(guard)):
                await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return await agent.ainvoke(None, create_thread_config())

    messages = asyncio.run(cancel_and_resume())["messages"]
    assert (amounts, len(lookups)) == ([1], 2)
    assert result in next(message.content for message in messages if message.type == "tool")


def test_wrapper_can_retry_a_call_in_a_resumed_step(guard, shop):
    def call_twice(request, handler):
        handler(request)
        return handler(request)

    node = GuardNode(shop.tools, guard, wrap_tool_call=call_twice)
    model = ScriptedChatModel(turns=[[*build_refund_calls(1), LOOKUP]])
    agent = build_graph(model, node, checkpointer=InMemorySaver(), interrupt_before=["tools"])
    invoke_agent(agent, config=create_thread_config())
    agent.invoke(None, create_thread_config())
    assert len(shop.effects) == 4


def test_failure_in_a_commands_message_is_an_error(run_graph, guard):
    def lookup_order(order_id: str):
        """Fail."""
        call_id = get_config()["metadata"]["lc_tool_call_id"]
        return Command(update={"messages": [ToolMessage("Error: no", tool_call_id=call_id)]})

    run_graph(build_graph(ScriptedChatModel(turns=[[LOOKUP]]), GuardNode([lookup_order], guard)))
    assert summarize_receipts(guard) == [("lookup_order", "allowed", "error")]


@pytest.mark.parametrize("source", ["tool", "wrapper", "exception"])
def test_finished_sibling_does_not_run_again_on_resume(run_graph, guard, shop, source):
    refunded, failures = threading.Event(), [RuntimeError("unavailable")]
    guard.on("call.ok", lambda event: refunded.set())

    def stop_batch():
        assert refunded.wait(10)
        if source != "exception":
            interrupt("sure?")
        elif failures:
            raise failures.pop()

    def lookup_order(order_id: str):
        """Ask first."""
        if source != "wrapper":
            stop_batch()
        return "found"

    def wrap_call(request, handler):
        if source == "wrapper" and request.tool_call["name"] == "lookup_order":
            stop_batch()
        return handler(request)

    async def awrap_call(request, handler):
        return await wrap_call(request, handler)

    is_wrapped = source == "wrapper"
    options = {"wrap_tool_call": wrap_call, "awrap_tool_call": awrap_call} if is_wrapped else {}
    node = GuardNode([shop.refund, lookup_order], guard, **options)
    agent = build_graph(
        ScriptedChatModel(turns=[[*build_refund_calls(1), LOOKUP]]),
        node,
        checkpointer=InMemorySaver(),
    )
    with pytest.raises(RuntimeError) if source == "exception" else nullcontext():
        assert "__interrupt__" in invoke_agent(agent, config=create_thread_config())
    if source == "exception":
        state = agent.invoke(None, create_thread_config())
    else:
        state = run_graph(agent, Command(resume="yes"), create_thread_config())
    assert summarize_receipts(guard).count(OK) == len(shop.effects) == 1
    assert [m.content for m in state["messages"] if m.type == "tool"] == ["refunded 1.0", "found"]


def test_a_history_that_is_passed_back_stays_one_run(build_guarded, run_graph, guard, shop):
    agent = build_guarded(
        ScriptedChatModel(turns=[build_refund_calls(1), [], build_refund_calls(2)]),
        shop.tools,
        guard,
    )
    state = run_graph(agent, {"messages": [*run_graph(agent)["messages"], ("user", "Again.")]})
    assert len(receipts(state)) == 2
    assert len(get_run_ids(guard.receipts())) == 1


def test_concurrent_conversations_are_isolated(guard, shop):
    middleware = GuardMiddleware(guard, user=lambda runtime: runtime.context["user"])
    model = ScriptedChatModel(turns=[[("profile", {"owner": "u-1"})]] * 2)
    agent = create_agent(model, shop.tools, middleware=[middleware])
    with ThreadPoolExecutor(8) as pool:
        states = list(
            pool.map(lambda n: invoke_agent(agent, context={"user": f"u-{n % 2}"}), range(8))
        )
    for n, state in enumerate(states):
        (run_id,) = get_run_ids(state["receipts"])
        assert state["receipts"] == list(guard.receipts(run_id=run_id))
        assert {r["decision"]["action"] for r in state["receipts"]} == {
            ["blocked", "allowed"][n % 2]
        }


def test_an_agents_input_cannot_seed_receipts(guard, shop):
    agent = build_with_middleware(
        ScriptedChatModel(turns=[build_refund_calls(1)]), shop.tools, guard
    )
    state = invoke_agent(agent, create_input() | {"receipts": [{"receipt_id": "forged"}]})
    assert state["receipts"] == list(guard.receipts())


def test_state_receipts_remain_after_messages_are_removed(guard, shop):
    agent = build_with_middleware(
        ScriptedChatModel(turns=[build_refund_calls(1)]),
        shop.tools,
        guard,
        checkpointer=InMemorySaver(),
    )
    (message,) = get_tool_messages(invoke_agent(agent, config=create_thread_config()))
    agent.update_state(create_thread_config(), {"messages": [RemoveMessage(message.id)]})
    assert receipts(agent.get_state(create_thread_config())) == list(guard.receipts()) != []


def test_application_receipts_key_is_not_modified(guard, shop):
    class State(MessagesState):
        receipts: Annotated[list, operator.add]

    agent = build_graph(
        ScriptedChatModel(turns=[build_refund_calls(1)]), GuardNode(shop.tools, guard), State
    )
    state = invoke_agent(agent, create_input() | {"receipts": [{"receipt_id": "sale-7"}]})
    assert state["receipts"] == [{"receipt_id": "sale-7"}]
    assert receipts(state) == list(guard.receipts())


def test_dataclass_and_list_state_schemas(guard, shop):
    @dataclass
    class State:
        chat: Annotated[list, add_messages]

    call = AIMessage("", tool_calls=[{"name": "refund", "args": {"amount": 1}, "id": "c"}])
    for schema, key, input in (
        (State, "chat", {"chat": [call]}),
        (Annotated[list, add_messages], "messages", [call]),
    ):
        node = GuardNode(shop.tools, guard, messages_key=key, name="refunds")
        agent = StateGraph(schema).add_node(node).add_edge(START, "refunds").compile()
        assert receipts(agent.invoke(input, version="v2")) == list(guard.receipts())[-1:]
    assert summarize_receipts(guard) == [OK, OK]


def test_streamed_update_has_messages_and_receipts(guard, shop):
    agent = build_with_middleware(
        ScriptedChatModel(turns=[build_refund_calls(9000)]), shop.tools, guard
    )
    (update,) = [
        u["tools"] for u in agent.stream(create_input(), stream_mode="updates") if "tools" in u
    ]
    assert "Mizan blocked" in update["messages"][0].text
    assert update["receipts"] == list(guard.receipts())


def test_a_providers_tool_is_named_when_the_agent_is_built(guard):
    with pytest.warns(UnguardedToolWarning, match="web_search"):
        build_with_middleware(ScriptedChatModel(turns=[]), [{"type": "web_search"}], guard)


def test_provider_tool_call_in_a_message_warns():
    block = {"type": "server_tool_call", "name": "web_search", "id": "s", "args": {}}
    with pytest.warns(UnguardedToolWarning, match="web_search"):
        assert receipts([AIMessage([block])]) == []


@pytest.mark.parametrize(
    "build_child", [None, build_with_middleware, build_with_node, build_with_wrapped_tools]
)
def test_a_sub_agents_tools_are_named_unless_it_is_guarded(guard, shop, build_child, recwarn):
    model = ScriptedChatModel(turns=[])
    child = (
        build_child(model, [shop.refund], guard)
        if build_child
        else create_agent(model, [shop.refund])
    )

    def lookup_order(order_id: str):
        """Delegate."""
        return child.invoke(create_input())["messages"][-1].text

    invoke_agent(build_with_middleware(ScriptedChatModel(turns=[[LOOKUP]]), [lookup_order], guard))
    warned_tools = [
        str(w.message).split("`")[1] for w in recwarn if w.category is UnguardedToolWarning
    ]
    assert warned_tools == ([] if build_child else ["refund"])


def test_the_middleware_keeps_its_span_whenever_tracing_is_on(run_graph, guard, shop):
    agent, client = (
        build_with_middleware(
            ScriptedChatModel(turns=[build_refund_calls(1)] * 2), shop.tools, guard
        ),
        MagicMock(),
    )
    run_graph(agent)
    with tracing_context(enabled=True, client=client):
        run_graph(agent)
    spans = [call.kwargs["name"] for call in client.create_run.call_args_list]
    assert sum(name.startswith("GuardMiddleware") and "tool" in name for name in spans) == 2
