"""Real graphs with a scripted model, for `mizan doctor` and `mizan demo`."""

from collections.abc import Callable
from typing import Any, Self

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import tools_condition

from mizan.engine.guard import Guard

from .node import GuardNode
from .state import GuardedState

Tool = Callable[..., Any]
Calls = list[dict[str, Any]]


class _ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *args: Any, **kwargs: Any) -> Self:
        return self


def _create_model(tool: Tool, calls: Calls, answer: str) -> _ScriptedModel:
    responses = (
        AIMessage("", tool_calls=[{"name": tool.__name__, "args": args, "id": f"call_{index}"}])
        for index, args in enumerate(calls)
    )
    return _ScriptedModel(messages=iter([*responses, AIMessage(answer)]))


def probe(
    guard: Guard, tool: Tool, calls: Calls, request: str = "Go.", answer: str = "Bye."
) -> list[BaseMessage]:
    """Run `calls` through a `GuardNode`, one per turn, and return the messages."""
    model, graph = _create_model(tool, calls, answer), StateGraph(GuardedState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", GuardNode([tool], guard))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    graph_input: Any = {"messages": [("user", request)]}
    return list(graph.compile().invoke(graph_input)["messages"])


def probe_middleware(guard: Guard, tool: Tool, calls: Calls) -> None:
    """Run `calls` through `GuardMiddleware`, one per turn."""
    from langchain.agents import create_agent

    from .middleware import GuardMiddleware

    graph_input: Any = {"messages": [("user", "Go.")]}
    model = _create_model(tool, calls, "Bye.")
    create_agent(model, [tool], middleware=[GuardMiddleware(guard)]).invoke(graph_input)
