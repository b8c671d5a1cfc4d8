"""Verifies the claims in an agent's final answer.

The answer is checked when the response arrives. An output guardrail changes how the SDK saves
history, so one is added only if the policy can refuse answers.

A guardrail cannot request another answer, so a retry sets `end_turn` to false on the response.
"""

from functools import partial
from typing import Any

from agents import (
    GuardrailFunctionOutput,
    ItemHelpers,
    ModelResponse,
    OutputGuardrail,
    RunContextWrapper,
)

from mizan.core.content import get_field
from mizan.core.threads import run_in_thread

from .adapter import CAN_RETRY_ATTRIBUTE, LAST_REQUEST_ATTRIBUTE
from .stack import AgentGuardStack

ANSWER_GUARDRAIL_NAME = "mizan_claims"

_REFUSAL_ATTRIBUTE = "_mizan_refused_answer"
_FEEDBACK_ATTRIBUTE = "_mizan_feedback"


def prepare_request(context: RunContextWrapper[Any], prompt: str | None, items: list[Any]) -> None:
    """Append any retry feedback to `items`, and save the request for the answer check."""
    if feedback := vars(context).pop(_FEEDBACK_ATTRIBUTE, None):
        items.append({"role": "user", "content": feedback})
    vars(context)[LAST_REQUEST_ATTRIBUTE] = prompt or "", items
    vars(context).pop(_REFUSAL_ATTRIBUTE, None)


def _find_refused_answer(
    stack: AgentGuardStack, context: RunContextWrapper[Any], answer: object, *, can_retry: bool
) -> Any:
    vars(context)[CAN_RETRY_ATTRIBUTE] = can_retry
    checked = stack.interceptor.check_answer(context, answer)
    return None if checked.action == "allow" else checked


def build_answer_guardrail(stack: AgentGuardStack) -> OutputGuardrail[Any]:
    async def check_answer(
        context: RunContextWrapper[Any], agent: Any, answer: Any
    ) -> GuardrailFunctionOutput:
        if _REFUSAL_ATTRIBUTE in vars(context):
            refused = vars(context).pop(_REFUSAL_ATTRIBUTE)
        else:
            find_refusal = partial(_find_refused_answer, stack, context, answer, can_retry=False)
            refused = await run_in_thread(stack.has_blocking_io, find_refusal)
        message = None if refused is None else str(refused.build_error())
        return GuardrailFunctionOutput(message, tripwire_triggered=message is not None)

    return OutputGuardrail(check_answer, ANSWER_GUARDRAIL_NAME)


def is_answer(response: ModelResponse) -> bool:
    items = response.output
    ends_in_text = bool(items) and get_field(items[-1], "type") == "message"
    return ends_in_text and not any(get_field(item, "call_id") for item in items)


def check_response(
    stack: AgentGuardStack,
    context: RunContextWrapper[Any],
    response: ModelResponse,
) -> None:
    text = ItemHelpers.extract_last_text(response.output[-1]) or ""
    refused = _find_refused_answer(stack, context, text, can_retry=hasattr(response, "end_turn"))
    if refused is None or refused.action != "retry":
        vars(context)[_REFUSAL_ATTRIBUTE] = refused
    else:
        vars(response)["end_turn"] = False
        vars(context)[_FEEDBACK_ATTRIBUTE] = refused.feedback
