"""Keeps copies of receipts in graph state.

A receipt is stored in the `response_metadata` of its call's ToolMessage, which needs no change to
the state's schema and is not sent to the model. If the state declares Mizan's `receipts` key, the
receipt is also stored there, where it remains after messages are trimmed.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import MessagesState
from langgraph.types import Command

from mizan.middleware.options import warn_not_gated
from mizan.receipt.document import Document

from .pregel import get_channel, get_task

RECEIPTS_KEY = "receipts"
_METADATA_KEY = "mizan_receipts"

# Each call's id and receipts, by graph task. Middleware can replace a call's message, or create one
# from an exception, so missing receipts are added to the node's output from here.
_receipts_by_task: WeakKeyDictionary[Any, list[tuple[str, list[Document]]]] = WeakKeyDictionary()


def merge_receipts(old: Iterable[Document], new: Iterable[Document]) -> list[Document]:
    """Merge by receipt id, because a subgraph's output includes the receipts of its input."""
    receipts_by_id = {receipt["receipt_id"]: receipt for receipt in chain(old or (), new or ())}
    return list(receipts_by_id.values())


class GuardedState(MessagesState):
    """`MessagesState` with a `receipts` key, which keeps receipts when messages are trimmed.

    Attributes:
        receipts: The conversation's receipts, merged by receipt id.
    """

    receipts: Annotated[list[Document], merge_receipts]


def receipts(state: Any) -> list[Document]:
    """Return the copies of receipts in a graph's state.

    Args:
        state: A graph's state or output, a snapshot from `get_state`, or a list of messages.

    Returns:
        Each receipt once. They are in log order if all have a position in the same log.
    """
    if isinstance(state, tuple) and hasattr(state, "values"):  # StateSnapshot
        state = state.values
    elif hasattr(state, "interrupts") and hasattr(state, "value"):  # GraphOutput
        state = state.value
    if isinstance(state, list):
        state = {"messages": state}
    fields = state if isinstance(state, Mapping) else vars(state)
    messages = [
        item
        for value in fields.values()
        if isinstance(value, list)
        for item in value
        if isinstance(item, BaseMessage)
    ]
    for message in messages:
        if isinstance(message, AIMessage):
            warn_of_provider_tools(message)
    declared = fields.get(RECEIPTS_KEY)
    result = merge_receipts(
        filter(_is_receipt, declared if isinstance(declared, list) else ()),
        chain.from_iterable(map(get_message_receipts, messages)),
    )
    # The state has parallel calls in request order, and the log has them in completion order.
    positions = [receipt.get("position") for receipt in result]
    if all(positions) and len({position["log_id"] for position in positions if position}) == 1:
        result.sort(key=lambda receipt: receipt["position"]["seq"])
    return result


def _is_receipt(value: object) -> bool:
    return isinstance(value, dict) and str(value.get("schema_version")).startswith("mizan.")


def warn_of_provider_tools(message: AIMessage) -> None:
    if isinstance(message.content, list):
        for block in message.content_blocks:
            if block["type"] == "server_tool_call":
                warn_not_gated(block["name"], "it runs at the model's provider.")


def get_message_receipts(message: object) -> list[Document]:
    if not isinstance(message, BaseMessage):
        return []
    return message.response_metadata.get(_METADATA_KEY, [])  # type: ignore[no-any-return]


def iter_tool_messages(output: object) -> Iterator[ToolMessage]:
    """Yield the tool messages in the output of a tool or a node."""
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from iter_tool_messages(output.update)
    elif isinstance(output, list | tuple | dict):
        for part in output.values() if isinstance(output, dict) else output:
            if not isinstance(part, dict) or isinstance(output, list):
                yield from iter_tool_messages(part)


def _add_call_receipts(output: object, call_id: str | None, new: list[Document]) -> None:
    # Ids can repeat, and a handoff includes the history, so the last match is this call's.
    messages = [
        message for message in iter_tool_messages(output) if message.tool_call_id == call_id
    ]
    if messages and new:
        add_message_receipts(messages[-1], new)


def add_message_receipts(message: BaseMessage, new: list[Document]) -> None:
    merged = merge_receipts(get_message_receipts(message), new)
    message.response_metadata = message.response_metadata | {_METADATA_KEY: merged}


def get_state_receipts(config: RunnableConfig | None) -> list[Document] | None:
    """Return the state's receipts, or None if it has no `receipts` key with Mizan's reducer."""
    channel = get_channel(config, RECEIPTS_KEY)
    if getattr(channel, "operator", None) is not merge_receipts:
        return None
    return channel.get() if channel.is_available() else []


def create_receipt_list(config: RunnableConfig, call_id: str | None) -> list[Document]:
    """Return a new list for one call's receipts, which `add_output_receipts` collects."""
    call_receipts: list[Document] = []
    if (task := get_task(config)) is not None:
        _receipts_by_task.setdefault(task, []).append((call_id or "", call_receipts))
    return call_receipts


def add_output_receipts(output: Any, config: RunnableConfig | None) -> Any:
    """Return a tool node's `output` with the receipts of all of the task's calls."""
    task = get_task(config)
    task_receipts = () if task is None else _receipts_by_task.pop(task, ())
    new_receipts = [receipt for _, call_receipts in task_receipts for receipt in call_receipts]
    if not new_receipts:
        return output
    attached_ids = {
        receipt["receipt_id"]
        for message in iter_tool_messages(output)
        for receipt in get_message_receipts(message)
    }
    for call_id, call_receipts in task_receipts:
        if missing := [
            receipt for receipt in call_receipts if receipt["receipt_id"] not in attached_ids
        ]:
            _add_call_receipts(output, call_id, missing)
    state_receipts = get_state_receipts(config)
    if isinstance(output, dict):
        return output if state_receipts is None else output | {RECEIPTS_KEY: new_receipts}
    output = [_add_handoff_receipts(part, state_receipts, new_receipts) for part in output]
    if state_receipts is not None and any(isinstance(part, Command) for part in output):
        output.append({RECEIPTS_KEY: new_receipts})
    return output


def _add_handoff_receipts(
    part: Any, state_receipts: list[Document] | None, new_receipts: list[Document]
) -> Any:
    """Add the receipts to a command for the parent graph, which discards all other output."""
    if not isinstance(part, Command) or part.graph != Command.PARENT:
        return part
    if messages := list(iter_tool_messages(part)):
        add_message_receipts(messages[-1], new_receipts)
    if state_receipts is not None and isinstance(part.update, dict | None):
        return replace(
            part, update=(part.update or {}) | {RECEIPTS_KEY: state_receipts + new_receipts}
        )
    return part
