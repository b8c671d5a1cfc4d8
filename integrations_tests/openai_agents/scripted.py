"""A scripted model, and helpers that run an agent with it."""

import asyncio
import itertools
import json

from agents import Agent, Model, ModelResponse, Runner, RunState, Usage
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from mizan.adapters.conformance.fixtures import summarize_receipt
from mizan.adapters.openai import receipts

_id_counter = itertools.count()


def build_call(name, arguments=None, call_id=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    call_id = call_id or f"call_{next(_id_counter)}"
    return ResponseFunctionToolCall(
        type="function_call", call_id=call_id, name=name, arguments=text
    )


def build_answer(message="done"):
    text = ResponseOutputText(type="output_text", text=message, annotations=[])
    return ResponseOutputMessage(
        type="message",
        id=f"m{next(_id_counter)}",
        role="assistant",
        status="completed",
        content=[text],
    )


class ScriptedModel(Model):
    """Each turn is an output item or a list of items. After the last turn, it gives an answer."""

    model = "scripted"

    def __init__(self, *turns):
        self.turns = [turn if isinstance(turn, list) else [turn] for turn in turns]
        self.input, self.tools = [], []

    def get_next_output(self, input):
        self.input = input
        return self.turns.pop(0) if self.turns else [build_answer()]

    async def get_response(
        self, system_instructions, input, model_settings, tools, *args, **kwargs
    ):
        self.tools = tools
        return ModelResponse(self.get_next_output(input), Usage(), None)

    async def stream_response(
        self, system_instructions, input, model_settings, tools, *args, **kwargs
    ):
        self.tools = tools
        response = Response.model_construct(id="r", output=self.get_next_output(input), usage=None)
        yield ResponseCompletedEvent.model_construct(
            type="response.completed", response=response, sequence_number=0
        )

    @property
    def tool_outputs(self):
        outputs = (item for item in self.input if item.get("type", "").endswith("_output"))
        return [str(item.get("output")) for item in outputs]


def create_agent(tools, *turns, name="Support", **options):
    return Agent(name=name, tools=list(tools), model=ScriptedModel(*turns), **options)


async def run_plain(agent, input="go", **options):
    return await Runner.run(agent, input, **options)


async def run_streamed(agent, input="go", **options):
    result = Runner.run_streamed(agent, input, **options)
    async for _ in result.stream_events():
        pass
    return result


def run_sync(agent, input="go", runner=run_plain, **options):
    return asyncio.run(runner(agent, input, **options))


def restore_state(agent, result):
    """Serialize the state of the paused `result`, and restore it for `agent`."""
    return asyncio.run(RunState.from_string(agent, result.to_state().to_string()))


def restore_and_approve(agent, result):
    state = restore_state(agent, result)
    for interruption in state.get_interruptions():
        state.approve(interruption)
    return state


def get_outcomes(result):
    return [summarize_receipt(receipt) for receipt in receipts(result)]


def get_stored_outcomes(guard):
    return [summarize_receipt(receipt) for receipt in guard.receipts()]


def get_run_ids(guard):
    return {receipt["subject"]["run_id"] for receipt in guard.receipts()}
