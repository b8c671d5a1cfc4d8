"""A scripted model, and builders for each kind of guarded graph."""

import asyncio
import itertools

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send

from mizan.adapters.conformance.fixtures import summarize_receipt
from mizan.adapters.langgraph import GuardMiddleware, GuardNode, wrap_tools

_call_ids = itertools.count()


class ScriptedChatModel(BaseChatModel):
    """Requests each turn's calls, which are `(name, arguments)` or `(name, arguments, id)`."""

    turns: list
    requests: list = []  # noqa: RUF012
    tools: list = []  # noqa: RUF012
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        self.tools = tools
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.requests.append(messages)
        turn = sum(isinstance(message, AIMessage) for message in messages)
        calls = [
            {"name": name, "args": args, "id": call_id[0] if call_id else f"call_{next(_call_ids)}"}
            for name, args, *call_id in (self.turns[turn] if turn < len(self.turns) else ())
        ]
        message = AIMessage(
            "" if calls else "Done.", tool_calls=calls, response_metadata={"model_name": "script"}
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


class FunctionMiddleware(AgentMiddleware):
    """Middleware that delegates to `function(request, handler)`."""

    def __init__(self, function):
        self.function = function

    def wrap_tool_call(self, request, handler):
        return self.function(request, handler)

    async def awrap_tool_call(self, request, handler):
        return await self.function(request, handler)


def build_graph(model, node, state=MessagesState, route=tools_condition, **compile_options):
    builder = StateGraph(state)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", node)
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", route)
    builder.add_edge("tools", "model")
    return builder.compile(**compile_options)


def build_with_node(model, tools, guard, **compile_options):
    return build_graph(model, GuardNode(tools, guard), **compile_options)


def build_with_middleware(model, tools, guard, **compile_options):
    return create_agent(model, tools, middleware=[GuardMiddleware(guard)], **compile_options)


def build_with_wrapped_tools(model, tools, guard, **compile_options):
    return build_graph(model, ToolNode(wrap_tools(tools, guard=guard)), **compile_options)


def create_input():
    return {"messages": [("user", "Please help.")]}


def invoke_agent(agent, input=None, config=None, **options):
    return agent.invoke(input or create_input(), config, **options)


def ainvoke_agent(agent, input=None, config=None, **options):
    return asyncio.run(agent.ainvoke(input or create_input(), config, **options))


def create_thread_config(name="t-1"):
    return {"configurable": {"thread_id": name}}


def build_refund_calls(*amounts):
    return [("refund", {"amount": amount}) for amount in amounts]


def get_tool_messages(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def summarize_receipts(guard):
    return [summarize_receipt(receipt) for receipt in guard.receipts()]


OK, BLOCKED, FAILED = (
    ("refund", "allowed", "ok"),
    ("refund", "blocked", None),
    ("refund", "allowed", "error"),
)


def route_by_send(state):
    return [Send("tools", [call]) for call in state["messages"][-1].tool_calls] or END


def build_with_send(model, tools, guard, **compile_options):
    return build_graph(model, GuardNode(tools, guard), route=route_by_send, **compile_options)


def build_with_subgraph(model, tools, guard, **compile_options):
    parent = StateGraph(MessagesState).add_node("child", build_with_node(model, tools, guard))
    return parent.add_edge(START, "child").compile(**compile_options)


def get_approval_ids(state):
    """Return the approval ids of a paused graph's held calls, by `amount`."""
    held_calls = [call for interrupt in state["__interrupt__"] for call in interrupt.value["held"]]
    return {call["args"].get("amount"): call["approval_id"] for call in held_calls}


def build_usd_refund_calls(*amounts):
    return [("refund", {"amount": amount, "currency": "USD"}) for amount in amounts]
