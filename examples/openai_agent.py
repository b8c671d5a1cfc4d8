"""The support agent in the OpenAI Agents SDK. Set OPENAI_API_KEY to use a real model."""

import os

import support
from agents import Agent, RunConfig, Runner, function_tool
from openai_script import ScriptedModel

from mizan import Guard
from mizan.adapters.openai import protect, receipts


def main() -> None:
    agent = Agent(
        name="Support",
        instructions=support.INSTRUCTIONS,
        tools=[function_tool(support.lookup_order), function_tool(support.refund)],
        model=None if os.environ.get("OPENAI_API_KEY") else ScriptedModel(script()),
    )

    agent = protect(agent, Guard(support.POLICY))  # the one line

    result = Runner.run_sync(agent, support.REQUEST, run_config=RunConfig(tracing_disabled=True))
    support.show(result.final_output, receipts(result))


def script():
    for call in support.SCRIPT:  # noqa: UP028 - a list cannot be sent each result
        yield call
    yield support.ANSWER


if __name__ == "__main__":
    main()
