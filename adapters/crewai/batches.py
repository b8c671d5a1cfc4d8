"""Reads the current call's id, conversation and sibling calls from CrewAI's stack frames.

CrewAI passes one call at a time to a hook or tool, and has no public access to the conversation of
a standalone agent or a plan step. The frame that executes the batch of calls has both.
"""

import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

from crewai.utilities.agent_utils import extract_tool_call_info

from mizan.engine.call import Conversation
from mizan.engine.pipeline.marker import get_marker
from mizan.middleware.messages import get_user_texts, has_earlier_turns

from .tools import get_tool_body, get_tool_names, normalize_tool_name

_REACT_FRAME = ("crewai.utilities.tool_utils", "execute_tool_and_check_finality")
_NATIVE_FRAME = ("crewai.agents.agent_executor", "_execute_single_native_tool_call")
_PLAN_STEP_FRAME = ("crewai.agents.step_executor", "_execute_native_tool_calls")


def _find_agent_frame() -> tuple[object, dict[str, Any]]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        location = frame.f_globals.get("__name__"), frame.f_code.co_name
        if location in (_REACT_FRAME, _NATIVE_FRAME, _PLAN_STEP_FRAME):
            return location, frame.f_locals
        frame = frame.f_back
    return None, {}


def get_sibling_tool_names() -> tuple[str, ...] | None:
    """Return all tool names of the turn's other calls, or None if no agent frame is found."""
    location, frame_locals = _find_agent_frame()
    if location in (_NATIVE_FRAME, _PLAN_STEP_FRAME):
        return _get_batch_siblings(frame_locals, is_plan_step=location == _PLAN_STEP_FRAME)
    return None if location is None else ()  # ReAct makes one call per turn


def get_current_call_id() -> str | None:
    """Return the model's id for the current call. ReAct calls have no id."""
    location, frame_locals = _find_agent_frame()
    if location not in (_NATIVE_FRAME, _PLAN_STEP_FRAME):
        return None
    call_info = extract_tool_call_info(frame_locals["tool_call"])
    return call_info[0] if call_info else None


def get_current_conversation(task: Any = None) -> Conversation:
    location, frame_locals = _find_agent_frame()
    task = task or frame_locals.get("task")
    task_texts = [task.description] if task is not None else []
    if location not in (_NATIVE_FRAME, _PLAN_STEP_FRAME):
        return Conversation(task_texts)
    messages = _get_messages(frame_locals, is_plan_step=location == _PLAN_STEP_FRAME)
    turn = max(index for index, message in enumerate(messages) if message.get("tool_calls"))
    return Conversation([*get_user_texts(messages), *task_texts], (id(messages[turn]), turn))


def _get_messages(frame_locals: dict[str, Any], *, is_plan_step: bool) -> Any:
    return frame_locals["messages"] if is_plan_step else frame_locals["self"].state.messages


def _get_batch_siblings(frame_locals: dict[str, Any], *, is_plan_step: bool) -> tuple[str, ...]:
    executor = frame_locals["self"]
    messages = _get_messages(frame_locals, is_plan_step=is_plan_step)
    batch = next(message["tool_calls"] for message in messages[::-1] if message.get("tool_calls"))
    names = [call["function"]["name"] for call in batch]
    call_info: Any = extract_tool_call_info(frame_locals["tool_call"])
    names.remove(call_info[1])
    # CrewAI renames a second tool named `x` to `x_2`.
    tools_by_alias = {} if is_plan_step else executor._tool_name_mapping
    tools = [tool for tool in executor.original_tools if normalize_tool_name(tool.name) in names]
    tools += [tools_by_alias[name] for name in names if name in tools_by_alias]
    return (*names, *(name for tool in tools for name in _get_all_tool_names(tool)))


def _get_all_tool_names(tool: Any) -> Iterable[str]:
    marker = get_marker(get_tool_body(tool))
    return get_tool_names(tool) if marker is None else (*get_tool_names(tool), marker.tool)


def has_kickoff_history() -> bool:
    """Return whether the running `Agent.kickoff` got earlier turns, for a tool with no hook."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") == _NATIVE_FRAME[0] and "self" in frame.f_locals:
            return bool(getattr(frame.f_locals["self"], "_kickoff_history", None))
        frame = frame.f_back
    return False


def has_history(messages: Sequence[Any]) -> bool:
    """Return whether `messages` has earlier turns. ReAct puts results in assistant messages."""
    return has_earlier_turns(messages) or any(
        message["role"] in ("tool", "function")
        or (message["role"] == "assistant" and "\nObservation:" in str(message.get("content")))
        for message in messages
    )
