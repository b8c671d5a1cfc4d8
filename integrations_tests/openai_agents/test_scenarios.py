import functools
import json

import pytest
from agents import function_tool

from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    run_plain,
    run_streamed,
    run_sync,
)
from mizan.adapters.conformance import AgentRun, ToolCallSuite
from mizan.adapters.openai import approval_id, protect, receipts


def create_driver(runner, adapt=lambda function: function):
    def run_agent(guard, functions, turns, **options):
        tools = [function_tool(adapt(function)) for function in functions]
        agent = create_agent(tools, *([build_call(*item) for item in turn] for turn in turns))
        result = run_sync(protect(agent, guard, **options), runner=runner)
        approval_ids = [approval_id(result, item) for item in result.interruptions]
        return AgentRun(
            agent.model.tool_outputs + approval_ids,
            receipts(result),
            json.dumps([agent.model.input, [tool.description for tool in agent.model.tools]]),
        )

    return run_agent


def make_async(function):
    @functools.wraps(function)
    async def coroutine(*args, **kwargs):
        return function(*args, **kwargs)

    return coroutine


class TestPlain(ToolCallSuite):
    @pytest.fixture
    def run_agent(self):
        return create_driver(run_plain)


class TestStreamedWithAsyncTools(ToolCallSuite):
    @pytest.fixture
    def run_agent(self):
        return create_driver(run_streamed, make_async)
