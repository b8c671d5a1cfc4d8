from typing import Any

import pytest
from crewai import Crew
from pydantic import BaseModel

from integrations_tests.crewai_agents.harness import (
    ScriptedLLM,
    build_agent,
    build_crew_for_agent,
    build_task,
)
from mizan import Guard
from mizan.adapters.conformance import AnswerSuite
from mizan.adapters.conformance.answers import REFUND_CLAIM
from mizan.adapters.crewai import protect, receipts


class AnsweringLLM(ScriptedLLM):
    answers: Any = None

    def call(self, messages, tools=None, *args, **kwargs):
        response = super().call(messages, tools)
        if not isinstance(response, str):
            return response
        self.turns = []  # a retry restarts the task
        return self.answers.pop(0) if tools else f"Final Answer: {self.answers.pop(0)}"


def build_answering_agent(tools, turns, *answers):
    agent = build_agent(tools, turns)
    agent.llm = AnsweringLLM(turns, answers=list(answers))
    return agent


class TestAnswers(AnswerSuite):
    @pytest.fixture
    def run_answers(self, apply_guard):
        def run_answers(guard, tool, call, answers):
            agent = build_answering_agent([tool], [[call]], *answers)
            output = apply_guard(build_crew_for_agent(agent), guard).kickoff()
            return output.raw, receipts(output), str(agent.llm.requests[-1])

        return run_answers


def test_task_guardrail_and_output_model_are_kept_and_original_crew_is_unverified(tmp_path):
    guard = Guard({"claims": {"action": "block"}, "mode": "shadow"}, home=tmp_path)

    class Reply(BaseModel):
        text: str

    agent = build_answering_agent([], [], '{"text": "no"}', *[f'{{"text": "{REFUND_CLAIM}"}}'] * 2)
    task = build_task(
        agent, output_pydantic=Reply, guardrail=lambda output: ("refund" in output.raw, output.raw)
    )
    crew = Crew(agents=[agent], tasks=[task])
    assert protect(crew, guard).kickoff().pydantic == Reply(text=REFUND_CLAIM)
    assert crew.kickoff().pydantic == Reply(text=REFUND_CLAIM)
    assert [receipt["verification"] for receipt in guard.receipts()] == ["unverified"]
