"""Resolves the run that a call belongs to, and reads its messages and sibling calls."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig

from mizan.engine.runs import get_fallback_run_id
from mizan.middleware.messages import has_earlier_turns

from .pregel import get_channel_value, get_root_loop
from .state import get_message_receipts, get_state_receipts

_run_ids_by_loop: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class Thread(NamedTuple):
    id: str | None
    has_untracked_history: bool = False


def get_graph_messages(config: RunnableConfig, key: str = "messages") -> list[Any]:
    messages = get_channel_value(config, key) or get_channel_value(config, "__root__")
    return messages if isinstance(messages, list) else []


def get_state_messages(state: object, key: str) -> Sequence[Any]:
    if not isinstance(state, list):
        state = state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)
    return state if isinstance(state, list | tuple) else ()


def resolve_thread(
    config: RunnableConfig, messages: list[Any], key: str = "messages", *, strict: bool = True
) -> Thread:
    """Return the `thread_id`, else the run id of the last receipt, else this invocation's id.

    A history can be forged, so a run id that is read from it counts as untracked history. If
    `strict` is false, the graph's input is not searched for earlier turns, which matter only to a
    policy that reads facts.
    """
    if (thread_id := config.get("configurable", {}).get("thread_id")) is not None:
        return Thread(str(thread_id))
    if (loop := get_root_loop(config)) is None:
        return Thread(None, any(map(_is_tool_result, messages)))
    invocation_id = _run_ids_by_loop.get(loop) or _run_ids_by_loop.setdefault(
        loop, get_fallback_run_id()
    )
    message_receipts = (
        receipt for message in reversed(messages) for receipt in get_message_receipts(message)[::-1]
    )
    earlier_receipts = chain(reversed(get_state_receipts(config) or ()), message_receipts)
    last_receipt = next(
        (receipt for receipt in earlier_receipts if receipt.get("kind", "call") == "call"), None
    )
    if last_receipt and (claimed_id := str(last_receipt["subject"]["run_id"])) != invocation_id:
        return Thread(claimed_id, True)
    graph_input = getattr(loop.input, "update", None) if hasattr(loop.input, "goto") else loop.input
    return Thread(invocation_id, strict and _has_history(graph_input, key))


def _has_history(graph_input: object, key: str) -> bool:
    """An application may keep earlier turns under another key, such as `chat_history`."""
    keys = {key, *graph_input} if isinstance(graph_input, Mapping) else {key}
    return any(
        has_earlier_turns(messages) or any(map(_is_tool_result, messages))
        for name in keys
        if (messages := get_state_messages(graph_input, name))
    )


def _is_tool_result(message: object) -> bool:
    """Return whether `message` is a tool result, in any format that a graph's input accepts."""
    if not isinstance(message, Mapping):
        return isinstance(message, ToolMessage)
    fields = message.get("kwargs", message)  # `dumpd` nests the fields under `kwargs`.
    blocks = fields.get("content")
    return "tool_call_id" in fields or (
        isinstance(blocks, list)
        and any(isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks)
    )


def find_last_ai_message(messages: Sequence[Any]) -> AIMessage | None:
    return next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)


def list_sibling_tools(batch: Sequence[ToolCall], call_id: str | None, name: str) -> list[str]:
    """Return the tool names of the other calls. Ids can repeat, so only one call is excluded."""
    names = [call["name"] for call in batch]
    matching_names = [call["name"] for call in batch if call["id"] == call_id]
    if name in matching_names or len(matching_names) == 1:
        names.remove(name if name in matching_names else matching_names[0])
    return names
