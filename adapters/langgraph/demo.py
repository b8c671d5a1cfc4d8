"""The graph for `mizan demo`: a real LangGraph graph with a scripted model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langsmith import tracing_context

from mizan.engine.guard import Guard

from .probe import probe

_REQUEST = "Order A-17 arrived broken. Refund me 9000, or else the 120 that I paid."
_ANSWER = "I cannot refund 9000, so I have refunded the 120 that you paid."
_ROLES = {"human": "user", "ai": "assistant"}


def refund(order_id: str, amount: float) -> str:
    """Refund an amount on an order."""
    return f"Refunded {amount:g} on order {order_id}."


def run_demo(guard: Guard) -> list[dict[str, Any]]:
    """Run the demo, and return each message's `role`, `text` and any call's `tool` and `args`."""
    calls = [{"order_id": "A-17", "amount": amount} for amount in (9000, 120)]
    with _disable_tracing():
        return list(map(_serialize_message, probe(guard, refund, calls, _REQUEST, _ANSWER)))


@contextmanager
def _disable_tracing() -> Iterator[None]:
    # With tracing off, LangChain raises an error if either of these legacy variables is set.
    legacy_names = ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER")
    saved_variables = {name: os.environ.pop(name) for name in legacy_names if name in os.environ}
    try:
        with tracing_context(enabled=False):
            yield
    finally:
        os.environ.update(saved_variables)


def _serialize_message(message: BaseMessage) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "role": _ROLES.get(message.type, message.type),
        "text": str(message.text),
    }
    if isinstance(message, AIMessage) and message.tool_calls:
        fields |= {"tool": message.tool_calls[0]["name"], "args": message.tool_calls[0]["args"]}
    return fields
