import json

import pytest
from crewai import Crew
from crewai.utilities.agent_utils import convert_tools_to_openai_schema

from integrations_tests.arabic import CITY_TYPES, CONTRADICTORY, REQUEST, RESTORED, TODAY
from integrations_tests.crewai_agents.harness import build_agent, build_task, get_tool_messages
from mizan import Contradicted
from mizan.adapters.conformance.fixtures import create_city_tool, get_kinds_and_run_ids
from mizan.adapters.crewai import protect, receipts


def build_weather_crew(form="marker", native=True):
    tool = create_city_tool(CITY_TYPES[form])[1]
    agent = build_agent([tool], [[("search_city", {"city": "Riyadh"})]], native)
    return Crew(agents=[agent], tasks=[build_task(agent, "Answer: {request}")])


@pytest.mark.parametrize("form", CITY_TYPES)
def test_hint_quotes_the_task_and_schema_has_no_constraint_keyword(apply_guard, form, native):
    crew = apply_guard(build_weather_crew(form, native))
    crew.kickoff({"request": REQUEST})
    assert 'the user wrote "الرياض"' in get_tool_messages(crew)[0]
    assert "mtg" not in json.dumps(convert_tools_to_openai_schema(crew.agents[0].tools)[0])
    assert "mtg" not in str(crew.agents[0].llm.requests)


def test_preflight_reaches_the_task_and_shares_its_run(guard):
    crew = protect(build_weather_crew(), guard, preflight=TODAY, user=lambda context: "u-1")
    output = crew.kickoff({"request": REQUEST, "count": 1})
    assert RESTORED in str(crew.agents[0].llm.requests[0])
    kinds, ids = get_kinds_and_run_ids(receipts(output))
    assert (kinds, len(ids)) == (["preflight", "call"], 1)


def test_a_contradiction_stops_the_kickoff_before_the_model(guard):
    crew = protect(build_weather_crew(), guard, preflight=True)
    with pytest.raises(Contradicted, match="Which do you mean"):
        crew.kickoff({"request": CONTRADICTORY})
    assert crew.agents[0].llm.requests == []
