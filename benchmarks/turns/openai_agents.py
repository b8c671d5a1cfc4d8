import asyncio
import json
from contextlib import closing, contextmanager

from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, function_tool
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from benchmarks.turns.loads import Script, refund
from mizan import Guard
from mizan.adapters.openai import protect


class ScriptedModel(Model):
    async def get_response(self, system_instructions, input, *args, **kwargs):
        if input[-1].get("role") == "user":
            output = [
                ResponseFunctionToolCall(
                    type="function_call",
                    call_id=args["order_id"],
                    name="refund",
                    arguments=json.dumps(args),
                )
                for args in Script.turn.calls
            ]
        else:
            text = ResponseOutputText(type="output_text", text=Script.turn.answer, annotations=[])
            fields = {"type": "message", "role": "assistant", "status": "completed"}
            output = [ResponseOutputMessage(id=f"answer{len(input)}", content=[text], **fields)]
        return ModelResponse(output, Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


@contextmanager
def create_runners(load, directory):
    def build_runner(agent):
        history = []

        def run_turn(turn):
            inputs = [
                *([] if turn.is_first else history),
                {"role": "user", "content": turn.request},
            ]
            config = RunConfig(tracing_disabled=True, group_id=turn.run_id)
            result = loop.run_until_complete(Runner.run(agent, inputs, run_config=config))
            history[:] = result.to_input_list()

        return run_turn

    agent = Agent(name="Support", tools=[function_tool(refund)], model=ScriptedModel())
    with closing(asyncio.new_event_loop()) as loop:
        yield (
            build_runner(agent),
            build_runner(protect(agent, Guard(directory / "mizan.yaml", sync=False))),
        )
