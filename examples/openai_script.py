"""A stand-in for a model, so that the OpenAI Agents examples run offline."""

import json

from agents import Model, ModelResponse, Usage
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)


class ScriptedModel(Model):
    """The script yields `(tool, arguments)` and is sent the output. Last it yields the answer."""

    def __init__(self, script) -> None:
        self.script = script

    async def get_response(self, system_instructions, input, *args, **kwargs) -> ModelResponse:
        step = self.script.send(input[-1].get("output"))
        if isinstance(step, str):
            text = ResponseOutputText(type="output_text", text=step, annotations=[])
            item = ResponseOutputMessage(
                type="message", id="answer", role="assistant", status="completed", content=[text]
            )
        else:
            item = ResponseFunctionToolCall(
                type="function_call",
                call_id=f"c{len(input)}",
                name=step[0],
                arguments=json.dumps(step[1]),
            )
        return ModelResponse([item], Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError
