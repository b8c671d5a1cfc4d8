import json

import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from integrations_tests.arabic import CITY_TYPES, CONTRADICTORY, REQUEST, RESTORED, TODAY
from integrations_tests.langgraph_agents.harness import (
    ScriptedChatModel,
    build_with_node,
    create_thread_config,
    get_tool_messages,
)
from mizan import Contradicted
from mizan.adapters.conformance.fixtures import create_city_tool, get_kinds_and_run_ids
from mizan.adapters.langgraph import (
    GuardMiddleware,
    PreflightMiddleware,
    PreflightNode,
    receipts,
    wrap_tool,
)

TURNS = [[("search_city", {"city": "Riyadh"})]]
TOOLS = [create_city_tool(CITY_TYPES["marker"])[1]]


def build_preflight_graph(model, guard, **compile_options):
    builder = StateGraph(MessagesState)
    builder.add_sequence(
        [("in", PreflightNode(guard, TODAY)), ("agent", build_with_node(model, TOOLS, guard))]
    )
    return builder.add_edge(START, "in").compile(**compile_options)


def build_preflight_agent(model, guard, **compile_options):
    middleware = [PreflightMiddleware(guard, lambda runtime: TODAY), GuardMiddleware(guard)]
    return create_agent(model, TOOLS, middleware=middleware, **compile_options)


def test_the_hint_quotes_the_users_message(guard, build_guarded, run_graph):
    state = run_graph(
        build_guarded(ScriptedChatModel(turns=TURNS), TOOLS, guard),
        {"messages": [("user", REQUEST)]},
    )
    assert 'the user wrote "الرياض"' in get_tool_messages(state)[0].text


@pytest.mark.parametrize("form", CITY_TYPES)
def test_an_annotation_leaves_the_strict_schema_clean(form):
    tool = StructuredTool.from_function(create_city_tool(CITY_TYPES[form])[1])
    assert "mtg" not in json.dumps(convert_to_openai_tool(tool, strict=True))


def test_a_wrapped_tool_hides_and_enforces_the_constraint_in_its_json_schema(guard):
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string", "x-mtg": {"script": "ar"}}},
    }
    tool = StructuredTool(
        name="search_city", description="", args_schema=schema, func=lambda city: "ran"
    )
    tool = wrap_tool(wrap_tool(tool, guard=guard), guard=guard)
    assert "mtg" not in json.dumps(convert_to_openai_tool(tool, strict=True))
    assert "SCRIPT_VIOLATION" in tool.invoke({"city": "Dubai"})
    assert tool.invoke({"city": "دبي"}) == "ran"


@pytest.mark.parametrize("build_agent", [build_preflight_graph, build_preflight_agent])
@pytest.mark.parametrize("has_checkpointer", [False, True])
def test_preflight_reaches_the_model_and_shares_its_run(
    guard, run_graph, build_agent, has_checkpointer
):
    model = ScriptedChatModel(turns=TURNS)
    agent = build_agent(model, guard, checkpointer=InMemorySaver() if has_checkpointer else None)
    state = run_graph(
        agent,
        {"messages": [("user", REQUEST)]},
        create_thread_config() if has_checkpointer else None,
    )
    assert [message.text for message in model.requests[0]] == [RESTORED]
    kinds, run_ids = get_kinds_and_run_ids(receipts(state))
    assert (kinds, len(run_ids)) == (["preflight", "call"], 1)


@pytest.mark.parametrize("build_agent", [build_preflight_graph, build_preflight_agent])
def test_a_contradiction_stops_the_graph_before_the_model(guard, run_graph, build_agent):
    model = ScriptedChatModel(turns=TURNS)
    with pytest.raises(Contradicted, match="Which do you mean"):
        run_graph(build_agent(model, guard), {"messages": [("user", CONTRADICTORY)]})
    assert model.requests == []
