"""The support agent in CrewAI. Set OPENAI_API_KEY to use a real model."""

import json
import os

# CrewAI reads these as it is imported.
os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")
os.environ.setdefault("CREWAI_DISABLE_VERSION_CHECK", "true")
os.environ.setdefault("CREWAI_TRACING_ENABLED", "false")

import support
from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool

from mizan import Guard
from mizan.adapters.crewai import protect, receipts


class ScriptedModel(BaseLLM):
    def supports_function_calling(self):
        return True

    def get_input_tokens_count(self, *args, **kwargs):
        return 0

    def call(self, messages, *args, **kwargs):
        turn = sum(message["role"] == "tool" for message in messages)
        if turn == len(support.SCRIPT):
            return support.ANSWER
        name, arguments = support.SCRIPT[turn]
        function = {"name": name, "arguments": json.dumps(arguments)}
        return [{"id": f"call_{turn}", "function": function}]


agent = Agent(
    role="Support",
    goal="Settle the customer's request",
    backstory=support.INSTRUCTIONS,
    tools=[tool(support.lookup_order), tool(support.refund)],
    llm="gpt-4.1-mini" if os.environ.get("OPENAI_API_KEY") else ScriptedModel(model="scripted"),
)
task = Task(description=support.REQUEST, expected_output="A reply to the customer", agent=agent)
crew = Crew(agents=[agent], tasks=[task])

crew = protect(crew, Guard(support.POLICY))  # the one line

output = crew.kickoff()
support.show(output.raw, receipts(output))
