import json

import pytest
from agents import ModelResponse, OutputGuardrailTripwireTriggered, SQLiteSession, function_tool

from integrations_tests.openai_agents.scripted import (
    build_answer,
    build_call,
    create_agent,
    run_sync,
)
from mizan.adapters.conformance import AnswerSuite
from mizan.adapters.conformance.answers import REFUND_CLAIM
from mizan.adapters.openai import protect, receipts


class TestAnswers(AnswerSuite):
    refusal = OutputGuardrailTripwireTriggered

    can_retry = "end_turn" in ModelResponse.__dataclass_fields__

    @pytest.fixture
    def run_answers(self, runner):
        def run_answers(guard, tool, tool_call, answers):
            agent = create_agent(
                [function_tool(tool)], build_call(*tool_call), *map(build_answer, answers)
            )
            result = run_sync(protect(protect(agent, guard), guard, user="u-1"), runner=runner)
            return result.final_output, receipts(result), json.dumps(agent.model.input)

        return run_answers


def test_prompt_user_messages_and_earlier_turns_are_claim_sources(create_guard, refund):
    guard, session = create_guard(default="allow", claims={"action": "block"}), SQLiteSession("s")
    turns = (
        build_call("refund", {"amount": 20}),
        build_answer("One moment."),
        build_answer(f"{REFUND_CLAIM} See QX99817 and ZK11203."),
    )
    agent = protect(create_agent([refund], *turns, instructions="The desk is QX99817."), guard)
    for message in ("My case is ZK11203.", "Is it done?"):
        result = run_sync(agent, message, session=session)
    assert receipts(result)[-1]["claim_counts"] == {"verified": 1, "unverified": 0, "tampered": 0}


def test_verdict_is_recorded_with_server_side_history(guard):
    result = run_sync(
        protect(create_agent([], build_answer(REFUND_CLAIM)), guard), conversation_id="c-1"
    )
    assert [receipt["verification"] for receipt in receipts(result)] == ["unverified"]
