"""How a call's run is resolved, and what the guard knows of earlier and sibling calls."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph

from integrations_tests.langgraph_agents.harness import (
    OK,
    ScriptedChatModel,
    build_graph,
    build_refund_calls,
    build_with_middleware,
    build_with_node,
    build_with_send,
    build_with_wrapped_tools,
    create_thread_config,
    get_tool_messages,
    invoke_agent,
    summarize_receipts,
)
from mizan import Guard
from mizan.adapters.langgraph import GuardMiddleware, GuardNode, receipt_tool, wrap_tools

LOOKUP, SEARCH = ("lookup_order", {"order_id": "A"}), ("search_orders", {"text": "a"})
RULES = [
    {"tool": "lookup_order", "action": "allow", "grants": {"Verified": True}},
    {"tool": ["search_orders", "browse"], "action": "allow"},
    {"tool": "browse", "action": "allow", "grants": {"Untrusted": True}},
    {"tool": "refund", "action": "allow", "requires": "Verified"},
    {"tool": "refund", "when": "'Untrusted' in facts", "action": "block"},
]


def build_with_decorator(model, tools, guard):
    return create_agent(model, [receipt_tool(tool, guard=guard) for tool in tools])


@pytest.fixture(
    params=[build_with_node, build_with_middleware, build_with_wrapped_tools, build_with_decorator]
)
def build_guarded(request):
    return request.param


@pytest.fixture
def fact_guard(tmp_path):
    return Guard({"rules": RULES}, home=tmp_path / "home", sync=False)


@pytest.mark.parametrize("form", ["messages", "dicts"])
def test_a_history_with_no_id_is_refused(build_guarded, run_graph, fact_guard, shop, form):
    agent = build_guarded(
        ScriptedChatModel(turns=[[LOOKUP], [], build_refund_calls(5)]), shop.tools, fact_guard
    )
    history = run_graph(agent)["messages"]
    if form == "dicts":
        history[2] = {"role": "tool", "content": "ok", "tool_call_id": history[2].tool_call_id}
    state = run_graph(agent, {"messages": [*history, ("user", "Again.")]})
    assert "run_id=" in get_tool_messages(state)[-1].text
    assert len(shop.effects) == 1


@pytest.mark.parametrize("source", ["thread", "option", "scope", "option returning None"])
def test_an_id_from_the_application_is_trusted(fact_guard, shop, source):
    run_id = {"option": "chat", "option returning None": lambda _: None}.get(source)
    node = GuardNode(shop.tools, fact_guard, run_id=run_id)
    agent = build_graph(ScriptedChatModel(turns=[[LOOKUP], build_refund_calls(5)]), node)
    history = {"messages": [ToolMessage("ok", tool_call_id="old")]}
    if source == "scope":
        with fact_guard.run(id="chat"):
            invoke_agent(agent, history)
    else:
        invoke_agent(agent, history, create_thread_config() if source == "thread" else None)
    assert len(shop.effects) == (0 if callable(run_id) else 2)


def test_turns_of_the_same_invocation_are_tracked(build_guarded, run_graph, fact_guard, shop):
    turns = [[("no_such_tool", {})], [LOOKUP], build_refund_calls(5)]
    run_graph(build_guarded(ScriptedChatModel(turns=turns), shop.tools, fact_guard))
    assert summarize_receipts(fact_guard)[-1] == OK


def test_turns_of_other_subgraphs_are_tracked(build_guarded, run_graph, fact_guard, shop):
    parent = StateGraph(MessagesState)
    for name, turns in (("one", [[LOOKUP]]), ("two", [[], [], build_refund_calls(2)])):
        parent.add_node(name, build_guarded(ScriptedChatModel(turns=turns), shop.tools, fact_guard))
    run_graph(parent.add_edge(START, "one").add_edge("one", "two").compile())
    assert summarize_receipts(fact_guard)[-1] == OK


@pytest.mark.parametrize("build_guarded", [build_with_node, build_with_send, build_with_middleware])
@pytest.mark.parametrize("rename", [receipt_tool, lambda f, **o: wrap_tools([f], **o)[0]])
def test_sibling_is_matched_by_its_alias(build_guarded, fact_guard, shop, rename):
    search = rename(shop.tools[1], guard=fact_guard, tool_name="browse")
    model = ScriptedChatModel(turns=[[LOOKUP], [*build_refund_calls(5), SEARCH]])
    invoke_agent(
        build_guarded(model, [shop.tools[0], search, shop.refund], fact_guard),
        config={"max_concurrency": 1},
    )
    assert [effect[0] for effect in shop.effects] == ["lookup_order", "search_orders"]


def test_repeated_guard_merges_its_options(guard, shop):
    tools = wrap_tools(shop.tools, guard=guard, run_id="inner", agent_id="desk")
    middleware = [GuardMiddleware(guard), GuardMiddleware(guard, user="u")]
    model = ScriptedChatModel(turns=[[("profile", {"owner": "u"})]])
    invoke_agent(create_agent(model, tools, middleware=middleware))
    (receipt,) = guard.receipts(run_id="inner")
    assert (receipt["decision"]["action"], receipt["subject"]["agent_id"]) == ("allowed", "desk")


@pytest.mark.parametrize("wrap", [receipt_tool, lambda f, **o: wrap_tools([f], **o)[0]])
def test_guard_that_differs_only_in_recorder_does_not_decide_again(shop, tmp_path, wrap):
    rule = {"id": "one", "tool": "refund", "action": "allow", "limit": {"calls": 1}}
    guard, sink_receipts = Guard({"rules": [rule]}, home=tmp_path / "home"), []
    refund = wrap(shop.refund, guard=guard, secret="s", sink=sink_receipts.append)
    invoke_agent(
        build_with_middleware(ScriptedChatModel(turns=[build_refund_calls(5)]), [refund], guard)
    )
    assert (summarize_receipts(guard), len(sink_receipts)) == ([OK], 1)


@pytest.mark.parametrize(
    "answer",
    [("assistant", "A page."), {"role": "assistant", "content": "A page."}, AIMessage("A page.")],
)
@pytest.mark.parametrize("request_messages", [[("user", "Go on.")], []])
def test_text_history_with_no_id_is_refused(
    build_guarded, run_graph, fact_guard, shop, answer, request_messages
):
    agent = build_guarded(ScriptedChatModel(turns=[[], [SEARCH], [LOOKUP]]), shop.tools, fact_guard)
    state = run_graph(agent, {"messages": [("user", "Read it."), answer, *request_messages]})
    assert "run_id=" in get_tool_messages(state)[-1].text
    assert [effect[0] for effect in shop.effects] == ["search_orders"]


def test_graph_inside_a_tool_with_no_run_has_its_own_run(build_guarded, fact_guard, shop):
    @receipt_tool(guard=fact_guard, tool_name="search_orders")
    def run_subagent(turns):
        invoke_agent(build_guarded(ScriptedChatModel(turns=turns), shop.tools, fact_guard))

    run_subagent([[LOOKUP], build_refund_calls(5)])
    run_subagent([build_refund_calls(6)])
    assert [effect[:2] for effect in shop.effects] == [("lookup_order", "A"), ("refund", 5)]
