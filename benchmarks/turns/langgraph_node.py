from contextlib import contextmanager

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.turns.loads import Script, refund
from mizan import Guard
from mizan.adapters.langgraph import GuardNode


class ScriptedModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if isinstance(messages[-1], ToolMessage):
            message = AIMessage(Script.turn.answer)
        else:
            calls = [
                {"name": "refund", "args": args, "id": args["order_id"]}
                for args in Script.turn.calls
            ]
            message = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def build_runner(agent):
    history = []

    def run_turn(turn):
        inputs = {"messages": [*([] if turn.is_first else history), ("user", turn.request)]}
        history[:] = agent.invoke(inputs, {"configurable": {"thread_id": turn.run_id}})["messages"]

    return run_turn


def _build_graph(node):
    model, graph = ScriptedModel(), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", node)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


@contextmanager
def create_runners(load, directory):
    nodes = ToolNode([refund]), GuardNode([refund], Guard(directory / "mizan.yaml", sync=False))
    yield [build_runner(_build_graph(node)) for node in nodes]
