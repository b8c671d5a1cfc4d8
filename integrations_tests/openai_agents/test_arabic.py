import json

import pytest
from agents import (
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    SQLiteSession,
    function_tool,
    input_guardrail,
)

from integrations_tests.arabic import CITY_TYPES, CONTRADICTORY, REQUEST, RESTORED, TODAY
from integrations_tests.openai_agents.scripted import build_call, create_agent, run_sync
from mizan.adapters.conformance.fixtures import create_city_tool, get_kinds_and_run_ids
from mizan.adapters.openai import protect, receipts


@pytest.fixture
def guard(create_guard):
    return create_guard(default="allow")


def create_weather_agent(form="marker"):
    tool = function_tool(create_city_tool(CITY_TYPES[form])[1])
    return create_agent([tool], build_call("search_city", {"city": "Riyadh"}))


@pytest.mark.parametrize("form", CITY_TYPES)
def test_hint_quotes_input_and_strict_schema_has_no_constraints(guard, form, runner):
    agent = protect(protect(create_weather_agent(form), guard), guard, user="u-1")
    run_sync(agent, REQUEST, runner)
    assert 'the user wrote "الرياض"' in agent.model.tool_outputs[0]
    assert agent.tools[0].strict_json_schema
    assert "mtg" not in json.dumps(agent.tools[0].params_json_schema)


@pytest.mark.parametrize("content", [REQUEST, [{"type": "input_text", "text": REQUEST}]])
def test_preflight_reaches_the_model_on_every_turn(guard, runner, content):
    agent = protect(create_weather_agent(), guard, preflight=lambda context: TODAY)
    result = run_sync(
        agent, [{"role": "user", "content": content}], runner, session=SQLiteSession("s-1")
    )
    assert RESTORED in str(agent.model.input[0])
    assert get_kinds_and_run_ids(receipts(result)) == (["preflight", "call"], {"s-1"})


def test_preflight_preserves_caller_input_and_server_side_history(guard, runner):
    agent, run_input = (
        protect(create_weather_agent(), guard, preflight=TODAY),
        [{"role": "user", "content": REQUEST}],
    )
    result = run_sync(agent, run_input, runner, conversation_id="c-1")
    assert [item["type"] for item in agent.model.input] == ["function_call_output"]
    assert run_input == [{"role": "user", "content": REQUEST}]
    assert get_kinds_and_run_ids(receipts(result))[1] == {"c-1"}


def test_earlier_request_stays_rewritten(guard):
    agent, session = protect(create_agent([]), guard, preflight=TODAY), SQLiteSession("s-1")
    for message in (REQUEST, "نعم"):
        run_sync(agent, message, session=session)
    assert agent.model.input[0]["content"] == RESTORED


def test_preflight_applies_after_handoff_and_runs_once(guard, runner):
    child = create_weather_agent()
    parent = create_agent([], build_call("transfer_to_support"), name="Triage", handoffs=[child])
    result = run_sync(protect(parent, guard, preflight=TODAY), REQUEST, runner)
    assert child.model.input[0]["content"] == RESTORED
    assert get_kinds_and_run_ids(receipts(result))[0] == ["preflight", "call", "call"]


def test_contradiction_trips_guardrail_before_model_call(guard, runner):
    agent = protect(create_weather_agent(), guard, preflight=True)
    with pytest.raises(InputGuardrailTripwireTriggered) as error_info:
        run_sync(agent, CONTRADICTORY, runner)
    assert "Which do you mean?" in error_info.value.guardrail_result.output.output_info
    assert agent.model.input == []
    assert [receipt["decision"]["action"] for receipt in guard.receipts()] == ["blocked"]


def test_original_guardrails_are_not_modified(guard):
    original = create_weather_agent()
    once = protect(original, guard)
    twice = protect(once, guard, preflight=True)
    original.input_guardrails.append(input_guardrail(lambda *_: GuardrailFunctionOutput(0, False)))
    assert [len(agent.input_guardrails) for agent in (original, once, twice)] == [1, 1, 2]
