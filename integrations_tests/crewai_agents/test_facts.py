"""Facts with sibling calls, and with conversation history that has no run id."""

import json
from contextlib import nullcontext

import pytest
from crewai.agent.planning_config import PlanningConfig
from crewai.tools import tool

from integrations_tests.crewai_agents.harness import (
    ScriptedLLM,
    build_agent,
    build_crew,
    build_crew_for_agent,
    get_tool_messages,
)
from mizan import Guard
from mizan.adapters.crewai import install, protect, wrap_tools

REFUND_TURN = [("refund", {"amount": 1})]
BATCH = [*REFUND_TURN, ("read_page", {"text": "a"})]
READ_ONLY_EFFECTS = [("search_orders", "a")]


@pytest.fixture
def guard(tmp_path):
    rules = [
        {"tool": "Read Page", "action": "allow", "grants": {"Untrusted": True}},
        {"tool": "refund", "action": "allow"},
        {"tool": "refund", "when": "'Untrusted' in facts", "action": "block"},
    ]
    return Guard({"rules": rules}, home=tmp_path / "home", sync=False)


@pytest.fixture
def tools(shop):
    # A usage limit makes CrewAI run the batch sequentially, so the refund is decided first.
    return [tool("refund", max_usage_count=9)(shop.refund), tool("Read Page")(shop.tools[1])]


def test_sibling_matches_a_rule_by_any_tool_name(apply_guard, shop, tools):
    apply_guard(build_crew(tools, [BATCH])).kickoff()
    assert shop.effects == READ_ONLY_EFFECTS


def test_siblings_are_found_for_a_standalone_agent(guard, shop, tools):
    with install(guard):
        build_agent(tools, [BATCH]).kickoff("Refund me")
    assert shop.effects == READ_ONLY_EFFECTS


def test_siblings_are_found_for_a_wrapped_tool(guard, shop, tools):
    build_crew(wrap_tools(tools, guard=guard), [BATCH]).kickoff()
    assert shop.effects == READ_ONLY_EFFECTS


def test_siblings_are_found_in_a_plan_step(guard, shop, tools):
    step = {"step_number": 1, "description": "Refund", "tool_to_use": "refund", "depends_on": []}

    class PlanningLLM(ScriptedLLM):
        def call(self, messages, tools=None, *args, available_functions=None, **kwargs):
            if "create_reasoning_plan" in (available_functions or ()):
                return json.dumps({"plan": "Refund", "steps": [step], "ready": True})
            return super().call(messages, tools) if tools else "done"

    agent = build_agent(tools, [], planning_config=PlanningConfig(reasoning_effort="low"))
    agent.llm = PlanningLLM([BATCH])
    protect(build_crew_for_agent(agent), guard).kickoff()
    assert agent.agent_executor.state.todos.items
    assert shop.effects == READ_ONLY_EFFECTS


def test_call_is_blocked_if_siblings_cannot_be_read(guard, shop, tools, monkeypatch, caplog):
    monkeypatch.setattr("mizan.adapters.crewai.batches._NATIVE_FRAME", ("crewai", "renamed"))
    crew = protect(build_crew(tools, [REFUND_TURN]), guard)
    crew.kickoff()
    assert shop.effects == []
    assert "Mizan could not" in get_tool_messages(crew)[0]
    assert "other calls cannot be read" in caplog.text


TOOL_CALL = {"id": "c", "type": "function", "function": {"name": "read_page", "arguments": "{}"}}
HISTORIES = {
    "native": [
        {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
        {"role": "tool", "tool_call_id": "c", "name": "read_page", "content": "a page"},
    ],
    "react": [{"role": "assistant", "content": "Action: read_page\nObservation: a page"}],
    "text": [{"role": "assistant", "content": "Hello"}],
}


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("run_id", [None, "chat"])
@pytest.mark.parametrize("history", HISTORIES)
def test_earlier_turns_need_a_run_id(guard, shop, tools, history, run_id, is_wrapped):
    tools = wrap_tools(tools, guard=guard, run_id=run_id) if is_wrapped else tools
    agent = build_agent(tools, [[], REFUND_TURN, [("refund", {"amount": 2})]])
    with nullcontext() if is_wrapped else install(guard, run_id=run_id):
        agent.kickoff([*HISTORIES[history], {"role": "user", "content": "Refund me"}])
    assert len(shop.effects) == (2 if run_id else 0)
    assert ("`run_id=`" in agent.llm.tool_messages[-1]) == (run_id is None)


@pytest.mark.parametrize("role", ["Senior Clerk\n", "Senior\nClerk\n"])
def test_role_from_a_yaml_block_matches_a_rule(apply_guard, shop, role):
    rule = {"tool": "refund", "when": "agent == 'Senior Clerk'", "action": "block"}
    guard = Guard({"default": "allow", "rules": [rule]})
    apply_guard(
        build_crew_for_agent(build_agent([shop.refund], [REFUND_TURN], role=role)), guard
    ).kickoff()
    assert shop.effects == []
    assert {receipt["subject"]["agent_id"] for receipt in guard.receipts()} == {"Senior Clerk"}


def test_a_replay_needs_a_run_id(apply_guard, guard, shop, tools):
    crew = apply_guard(build_crew(tools, [REFUND_TURN]))
    crew.kickoff()
    crew.replay(str(crew.tasks[0].id))
    assert len(shop.effects) == 1
    with guard.run(id="chat"):
        crew.replay(str(crew.tasks[0].id))
    assert len(shop.effects) == 2
