"""Tracks what the SDK does not pass to a tool: the current agent, conversation id and batch."""

import sys
import time
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from types import FrameType
from typing import Any

from agents import Agent, ModelResponse, RunContextWrapper, get_current_trace

from mizan.core.content import get_field
from mizan.middleware.messages import has_earlier_turns

from .run_metadata import Batch, RunMetadata

_TURN_ATTRIBUTE = "_mizan_turn"
_RUNNER_OPTION_NAMES = (
    "run_config",
    "server_conversation_tracker",
    "session",
    "original_input",
    "starting_input",
)

_captured_options: ContextVar[Mapping[str, Any] | None] = ContextVar(
    "mizan_runner_options", default=None
)


def start_turn(
    context: RunContextWrapper[Any], agent: Agent[Any], *, in_guardrail: bool = False
) -> None:
    """Store `agent` on `context`, for the callbacks that receive only the context."""
    _, config = vars(context).get(_TURN_ATTRIBUTE, (None, None))
    if config is None:
        options = _get_runner_options() or (_captured_options.get() if in_guardrail else None) or {}
        config = options.get("run_config")
        tracker = options.get("server_conversation_tracker")
        conversation_id = (
            getattr(tracker, "conversation_id", None)
            or getattr(options.get("session"), "session_id", None)
            or get_group_id(config)
        )
        metadata = RunMetadata(context, conversation_id)
        if metadata.is_new and not conversation_id:
            run_input = context.turn_input or options.get("original_input")
            # The history behind a previous response is not visible, and may include tool calls.
            previous_response_id = getattr(tracker, "previous_response_id", None)
            if previous_response_id or has_history(run_input or options.get("starting_input")):
                metadata.mark_history_untracked()
    vars(context)[_TURN_ATTRIBUTE] = (weakref.ref(agent), config)
    RunMetadata(context).turn = str(time.time_ns())


def get_turn(context: RunContextWrapper[Any]) -> tuple[Any, Any]:
    """Return the current agent and `RunConfig`."""
    if (turn := vars(context).get(_TURN_ATTRIBUTE)) is not None:
        return turn[0](), turn[1]
    return getattr(context, "agent", None), getattr(context, "run_config", None)


def get_agent_and_model(context: RunContextWrapper[Any]) -> tuple[str | None, str | None]:
    """Return the names of the current agent and its model."""
    agent, config = get_turn(context)
    model = getattr(config, "model", None) or getattr(agent, "model", None)
    model = getattr(model, "model", model)
    return getattr(agent, "name", None), model if isinstance(model, str) else None


def build_batch(response: ModelResponse, names: Mapping[str, tuple[str, ...]]) -> Batch:
    """List the calls in `response`. `names` maps a call's name or type to its tool's names."""
    batch: Batch = []
    for item in response.output:
        if (item_type := get_field(item, "type") or "").endswith("_call"):
            name, namespace = get_field(item, "name") or item_type, get_field(item, "namespace")
            tool_names = names.get(f"{namespace}.{name}") or names.get(name)
            batch.append(
                (get_field(item, "call_id"), tool_names or (name.removesuffix("_call"), name))
            )
    return batch


def get_group_id(config: object) -> str | None:
    """Return the id that links the traces of one conversation."""
    return getattr(config, "group_id", None) or getattr(get_current_trace(), "group_id", None)


def has_history(run_input: object) -> bool:
    return isinstance(run_input, list) and (
        has_earlier_turns(run_input)
        or any(
            str(get_field(item, "type")).endswith(
                ("_call", "_output", "compaction", "item_reference")
            )
            for item in run_input
        )
    )


def capture_runner_options() -> None:
    """Save the options for a guardrail, whose task inherits context variables but not the stack."""
    if options := _get_runner_options():
        _captured_options.set({name: options.get(name) for name in _RUNNER_OPTION_NAMES})


def _get_runner_options() -> Mapping[str, Any]:
    """Read the runner's locals from the stack, since no agent, hook or tool gets the session."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") in ("agents.run", "agents.run_internal.run_loop"):
            names = frame.f_code.co_varnames + frame.f_code.co_cellvars
            if "session" in names and "server_conversation_tracker" in names:
                return frame.f_locals
        frame = frame.f_back
    return {}
