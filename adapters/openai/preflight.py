"""Runs the preflight as an input guardrail. A guardrail cannot edit input, so a hook does that."""

from typing import Any

from agents import Agent, GuardrailFunctionOutput, InputGuardrail, RunContextWrapper

from mizan.core.errors import Contradicted
from mizan.core.threads import run_in_thread
from mizan.engine.call import Caller
from mizan.middleware.callers import resolve_caller
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.messages import get_message_texts, is_from_user, rewrite_content
from mizan.middleware.options import PreflightSetting, resolve_preflight_context
from mizan.middleware.stack import GuardBinding, GuardStack

from .adapter import OPENAI_ADAPTER
from .run_metadata import RunMetadata
from .turns import start_turn

PREFLIGHT_GUARDRAIL_NAME = "mizan_preflight"


def build_preflight_guardrail(
    binding: GuardBinding, setting: PreflightSetting
) -> InputGuardrail[Any]:
    interceptor = Interceptor.from_stack(OPENAI_ADAPTER, GuardStack(binding))
    pipeline = binding.guard.pipeline

    async def check_input(
        context: RunContextWrapper[Any], agent: Agent[Any], run_input: Any
    ) -> GuardrailFunctionOutput:
        items, outputs = [run_input] if isinstance(run_input, str) else run_input, []
        if not items or not is_from_user(items[-1]):
            return GuardrailFunctionOutput(None, tripwire_triggered=False)
        start_turn(context, agent, in_guardrail=True)
        metadata = RunMetadata(context)
        resolve_caller(caller := Caller(), binding, OPENAI_ADAPTER, context)
        earlier_outputs = await run_in_thread(
            pipeline.has_blocking_io, pipeline.inspector.get_preflight_outputs, caller.run_id
        )
        for text, output in earlier_outputs.items():
            metadata.save_rewrite(text, output)
        for text in get_message_texts(items[-1]):
            try:
                preflight = resolve_preflight_context(setting, context)
                output = await run_in_thread(
                    pipeline.has_blocking_io, interceptor.check_input, context, text, preflight
                )
            except Contradicted as refusal:
                return GuardrailFunctionOutput(str(refusal), tripwire_triggered=True)
            outputs.append(output)
            metadata.save_rewrite(text, output)
        return GuardrailFunctionOutput("\n".join(outputs), tripwire_triggered=False)

    return InputGuardrail(check_input, PREFLIGHT_GUARDRAIL_NAME, run_in_parallel=False)


def apply_rewrites(context: RunContextWrapper[Any], items: list[Any]) -> None:
    """Rewrite `items` in place, because the SDK tracks by identity which ones it has sent."""
    metadata = RunMetadata(context)
    for item in filter(is_from_user, items):
        item["content"] = rewrite_content(item["content"], metadata.get_rewrite)
