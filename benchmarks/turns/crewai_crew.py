import json
from contextlib import contextmanager

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool

from benchmarks.turns.loads import Script, refund
from mizan import Guard
from mizan.adapters.crewai import protect


class ScriptedModel(BaseLLM):
    def supports_function_calling(self) -> bool:
        return True

    def get_input_tokens_count(self, *args, **kwargs):
        return 0

    def call(self, messages, *args, **kwargs):
        if any(message["role"] == "tool" for message in messages):
            return Script.turn.answer
        return [
            {"id": args["order_id"], "function": {"name": "refund", "arguments": json.dumps(args)}}
            for args in Script.turn.calls
        ]


def _build_crew():
    llm = ScriptedModel(model="scripted")
    agent = Agent(role="Support", goal="Help", backstory="A clerk", tools=[tool(refund)], llm=llm)
    task = Task(description="{request}", expected_output="An answer", agent=agent)
    return Crew(agents=[agent], tasks=[task])


@contextmanager
def create_runners(load, directory):
    guard = Guard(directory / "mizan.yaml", sync=False)
    crews = _build_crew(), protect(_build_crew(), guard, run_id=lambda _: Script.turn.run_id)
    yield [lambda turn, crew=crew: crew.kickoff({"request": turn.request}) for crew in crews]
