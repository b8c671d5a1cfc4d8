"""The probe for `mizan doctor`, which runs the real runner with a scripted model."""

import json
from collections.abc import Callable
from typing import Any, NoReturn

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from mizan.engine.guard import Guard

from .agent import protect


class _ScriptedModel(Model):
    def __init__(self, tool: str, calls: list[dict[str, Any]]) -> None:
        self._tool, self._calls = tool, enumerate(calls)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        for index, arguments in self._calls:
            call = ResponseFunctionToolCall(
                type="function_call",
                call_id=f"c{index}",
                name=self._tool,
                arguments=json.dumps(arguments),
            )
            return ModelResponse([call], Usage(), None)
        text = ResponseOutputText(type="output_text", text="Bye.", annotations=[])
        message = ResponseOutputMessage(
            type="message", id="m", role="assistant", status="completed", content=[text]
        )
        return ModelResponse([message], Usage(), None)

    def stream_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError


def probe(guard: Guard, function: Callable[..., Any], calls: list[dict[str, Any]]) -> None:
    agent = Agent(
        "Probe", tools=[function_tool(function)], model=_ScriptedModel(function.__name__, calls)
    )
    Runner.run_sync(protect(agent, guard), "Go.")
