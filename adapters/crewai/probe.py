"""Runs a real crew with a scripted model, for `mizan doctor`."""

import json
from collections.abc import Callable
from typing import Any

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool

from mizan.engine.guard import Guard

from .crews import protect


def probe(guard: Guard, function: Callable[..., Any], calls: list[dict[str, Any]]) -> None:
    script = (
        [
            {
                "id": f"c{index}",
                "function": {"name": function.__name__, "arguments": json.dumps(args)},
            }
        ]
        for index, args in enumerate(calls)
    )

    class ScriptedLLM(BaseLLM):
        def supports_function_calling(self) -> bool:
            return True

        def call(self, *args: Any, **kwargs: Any) -> Any:
            return next(script, "Bye.")

    llm = ScriptedLLM(model="scripted")
    agent = Agent(role="Probe", goal="Call.", backstory="A probe.", tools=[tool(function)], llm=llm)
    task = Task(description="Go.", expected_output="A word.", agent=agent)
    protect(Crew(agents=[agent], tasks=[task]), guard).kickoff()
