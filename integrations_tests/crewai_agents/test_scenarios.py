import json
from functools import partial

import pytest
from crewai.tools.tool_failure import ToolFailure

from integrations_tests.crewai_agents.harness import build_crew
from mizan.adapters.conformance import AgentRun, ToolCallSuite
from mizan.adapters.crewai import install, protect, receipts


class CrewSuite(ToolCallSuite):
    failure_result = partial(ToolFailure, message="Wrong PIN.")
    native = True

    def kickoff(self, crew, guard, options):
        return protect(crew, guard, **options).kickoff()

    @pytest.fixture
    def run_agent(self):
        def run_agent(guard, functions, turns, **options):
            crew = build_crew(functions, turns, self.native)
            output = self.kickoff(crew, guard, options)
            llm = crew.agents[0].llm
            return AgentRun(
                llm.tool_messages, receipts(output), json.dumps([llm.requests[-1], llm.last_tools])
            )

        return run_agent


class TestNative(CrewSuite):
    pass


class TestReAct(CrewSuite):
    native, max_calls_per_turn = False, 1
    # ReAct makes one call per turn, so no call has a sibling.
    test_a_call_sees_a_fact_that_a_parallel_call_may_set = None


class TestInstalled(CrewSuite):
    def kickoff(self, crew, guard, options):
        with install(guard, **options):
            return crew.kickoff()
