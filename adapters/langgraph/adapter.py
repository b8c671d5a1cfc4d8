"""Translates a graph's config and messages for the interceptor."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, HumanMessage, ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime

from mizan.engine.call import AnswerContext, Call, Caller, Conversation
from mizan.engine.pipeline.marker import get_marker
from mizan.middleware.adapter import Adapter
from mizan.middleware.messages import get_context_texts, get_user_texts
from mizan.middleware.stack import GuardBinding
from mizan.middleware.tools import ToolSpec
from mizan.receipt.document import Document

from .arguments import get_tool_function
from .identity import (
    find_last_ai_message,
    get_graph_messages,
    get_state_messages,
    list_sibling_tools,
    resolve_thread,
)
from .state import warn_of_provider_tools

BINDINGS_ATTRIBUTE = "_mizan_bindings"
DECLARED_SCHEMA_ATTRIBUTE = "_mizan_schema"
"""A wrapped tool's JSON Schema, with the constraints that the model is not shown."""


class NodeCallContext(NamedTuple):
    """A call in a guarded node."""

    node: ToolNode
    runtime: ToolRuntime
    call: ToolCall
    batch: Sequence[ToolCall] = ()
    """All calls in the input of the node's task, or empty if they are unknown."""

    def get_messages(self) -> Sequence[Any]:
        key = self.node._messages_key
        return get_state_messages(self.runtime.state, key) or get_graph_messages(
            self.runtime.config, key
        )


@dataclass
class GraphContext:
    config: RunnableConfig
    messages: list[Any]
    """All of the graph's messages. A node may have been sent only some of them."""
    runtime: Any = None
    receipts: list[Document] | None = None
    messages_key: str = "messages"
    node_context: NodeCallContext | None = None
    system_prompt: str = ""
    is_user_input: bool = False

    @cached_property
    def last_response(self) -> AIMessage | None:
        return None if self.is_user_input else find_last_ai_message(self.messages)

    def get_node_messages(self) -> Sequence[Any]:
        return self.node_context.get_messages() if self.node_context else self.messages


class GraphAdapter[Context: GraphContext](Adapter[Context]):
    def get_caller(self, context: Context) -> Caller:
        config, response = context.config, context.last_response
        thread = resolve_thread(config, context.messages, context.messages_key, strict=False)
        if response is not None:
            warn_of_provider_tools(response)
        return Caller(
            agent=config.get("metadata", {}).get("lc_agent_name"),
            model=None if response is None else response.response_metadata.get("model_name"),
            run_id=thread.id,
            receipts=context.receipts,
        )

    def get_option_context(self, context: Context) -> object:
        return context.runtime

    def has_untracked_history(self, context: Context) -> bool:
        thread = resolve_thread(context.config, context.messages, context.messages_key)
        return thread.has_untracked_history

    def get_conversation(self, context: Context) -> Conversation:
        node_messages = context.get_node_messages()
        response = find_last_ai_message(node_messages)
        messages = [*context.messages, *node_messages] if context.node_context else node_messages
        return Conversation(get_user_texts(messages), response and response.id)

    def get_answer_context(self, context: Context) -> AnswerContext:
        messages = context.messages
        texts = [context.system_prompt, *get_context_texts(messages)]
        return AnswerContext(get_user_texts(messages), texts, _count_turn_tokens(messages))

    def get_sibling_tools(self, context: Context, call: Call) -> Collection[str]:
        response = find_last_ai_message(context.get_node_messages())
        node_context = context.node_context
        batch = response.tool_calls if response else []
        if node_context is None:
            return list_sibling_tools(batch, call.call_id, call.tool)
        if any(node_call not in batch for node_call in node_context.batch):
            batch = list(node_context.batch)
        names = list_sibling_tools(batch, call.call_id, node_context.call["name"])
        tools = [tool for tool in node_context.runtime.tools if tool.name in names]
        return {*names}.union(*map(_get_aliases, tools))


GRAPH_ADAPTER = GraphAdapter[GraphContext]()


def get_tool_bindings(tool: object) -> tuple[GuardBinding, ...]:
    """Return the bindings that `wrap_tools` put on `tool`, outermost first."""
    return getattr(tool, "__dict__", {}).get(BINDINGS_ATTRIBUTE, ())  # type: ignore[no-any-return]


def get_tool_spec(tool: BaseTool) -> ToolSpec:
    return ToolSpec(tool.name, tool.description, tool.args_schema)


def _get_aliases(tool: BaseTool) -> set[str]:
    markers = (get_marker(get_tool_function(tool, is_async)[0]) for is_async in (False, True))
    renamed = {binding.tool_name for binding in get_tool_bindings(tool) if binding.tool_name}
    return renamed | {marker.tool for marker in markers if marker}


def _count_turn_tokens(messages: list[Any]) -> tuple[int, int] | None:
    turn = takewhile(lambda message: not isinstance(message, HumanMessage), reversed(messages))
    usages = [usage for message in turn if (usage := getattr(message, "usage_metadata", None))]
    if not usages:
        return None
    input_tokens = sum(usage["input_tokens"] for usage in usages)
    return input_tokens, sum(usage["output_tokens"] for usage in usages)
