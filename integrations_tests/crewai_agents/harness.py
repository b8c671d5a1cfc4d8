"""A scripted model, and builders for the agents and crews that use it."""

import json
from typing import Any

from crewai import Agent, BaseLLM, Crew, Task
from crewai.events.event_bus import crewai_event_bus
from crewai.tools import BaseTool, tool

from mizan.adapters.conformance.fixtures import summarize_receipt

REFUND_TURNS = [[("refund", {"amount": 9000})], [("refund", {"amount": 90})]]
BLOCKED_THEN_ALLOWED = [("refund", "blocked", None), ("refund", "allowed", "ok")]
ALLOWED_EFFECTS = [("refund", 90.0, "SAR")]


class ScriptedLLM(BaseLLM):
    """Requests each turn's calls, then answers. The turn index is the assistant message count."""

    turns: Any = ()
    native: bool = True
    requests: Any = None
    builtin_tools: Any = None
    last_tools: Any = None

    def __init__(self, turns=(), native=True, **fields):
        super().__init__(model="scripted", **fields)
        self.turns = turns if native else [[call] for turn in turns for call in turn]
        self.native, self.requests = native, []

    def supports_function_calling(self):
        return self.native

    def call(self, messages, tools=None, *args, **kwargs):
        self.requests.append([dict(message) for message in messages])
        self.last_tools = tools
        turn_index = sum(message["role"] == "assistant" for message in messages)
        if turn_index >= len(self.turns):
            return "done" if self.native and tools else "Thought: finished\nFinal Answer: done"
        turn = self.turns[turn_index]
        turn = turn(tools) if callable(turn) else turn
        if not self.native:
            name, args = turn[0]
            return f"Thought: next\nAction: {name}\nAction Input: {json.dumps(args)}"
        return [
            {
                "id": f"call_{turn_index}_{index}",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for index, (name, args) in enumerate(turn)
        ]

    async def acall(self, *args, **kwargs):
        return self.call(*args, **kwargs)

    @property
    def tool_messages(self):
        role = "tool" if self.native else "assistant"
        texts = [message["content"] for message in self.requests[-1] if message["role"] == role]
        return [text if self.native else text.partition("Observation:")[2] for text in texts]


class CheckpointFlushingLLM(ScriptedLLM):
    """Flushes the event bus before each turn, because checkpoints are written in the background."""

    def call(self, messages, tools=None, *args, **kwargs):
        crewai_event_bus.flush()
        return super().call(messages, tools) if tools else "Final Answer: done"


def build_agent(tools, turns, native=True, role="Support", **options):
    tools = [function if isinstance(function, BaseTool) else tool(function) for function in tools]
    llm = ScriptedLLM(turns, native)
    return Agent(role=role, goal="Help", backstory="A clerk", tools=tools, llm=llm, **options)


def build_task(agent, description="Help the customer", **options):
    return Task(description=description, expected_output="An answer", agent=agent, **options)


def build_crew_for_agent(agent, **options):
    return Crew(agents=[agent], tasks=[build_task(agent)], **options)


def build_crew(tools, turns, native=True, **options):
    return build_crew_for_agent(build_agent(tools, turns, native), **options)


def get_tool_messages(crew):
    return crew.agents[0].llm.tool_messages


def summarize_receipts(receipts):
    return [summarize_receipt(receipt) for receipt in receipts]


def get_run_ids(receipts):
    return {receipt["subject"]["run_id"] for receipt in receipts}
