"""Rebuilds a call's output from its recorded result, when a batch runs again."""

from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.types import Command, Send

from mizan.engine.state.evaluation import Replay


def build_replayed_output(replay: Replay, name: str, call_id: str, *, shows_errors: bool) -> Any:
    """Return the recorded output. It includes an exception's text only if `shows_errors`."""
    result = replay.result
    is_exception = isinstance(result, dict) and "goto" not in result
    if not replay.has_result or is_exception:
        result = replay._replace(has_result=replay.has_result and shows_errors).text
    elif isinstance(result, dict) or _is_output_list(result):
        try:
            return _deserialize_result(result)
        except (TypeError, ValueError, KeyError):
            result = replay.text
    status = "success" if replay.outcome == "ok" else "error"
    return ToolMessage(result, name=name, tool_call_id=call_id, status=status)


def _is_output_list(result: object) -> bool:
    """Return whether `result` lists commands and messages, not one message's content blocks."""
    return isinstance(result, list) and any(
        isinstance(part, dict) and ("goto" in part or "tool_call_id" in part) for part in result
    )


def _deserialize_result(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_deserialize_result, value))
    if not isinstance(value, dict):
        return value
    if "$mizan" in value:
        type_name, state = value["value"]
        if type_name != f"{Send.__module__}.Send":
            raise ValueError(f"expected a recorded Send, got {type_name}")
        return Send(state["node"], _deserialize_result(state["arg"]))
    if {"type", "content", "response_metadata"} <= value.keys():
        return convert_to_messages([value])[0] if value["type"] != "tool" else ToolMessage(**value)
    fields = {name: _deserialize_result(part) for name, part in value.items()}
    return Command(**fields) if {"graph", "update", "goto"} <= fields.keys() else fields
