import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from mizan.adapters.conformance import AnswerSuite
from mizan.adapters.langgraph import AnswerNode, GuardMiddleware, GuardNode, receipts


class ResponseListModel(FakeMessagesListChatModel):
    last_input: str = ""

    def _generate(self, messages, *args, **options):
        self.last_input = messages[-1].text
        return super()._generate(messages, *args, **options)

    def bind_tools(self, tools, **options):
        return self


def build_middleware_agent(model, tool, guard):
    return create_agent(model, [tool], middleware=[GuardMiddleware(guard)])


def build_answer_node_graph(model, tool, guard):
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", GuardNode([tool], guard)).add_node("check", AnswerNode(guard))
    builder.add_conditional_edges("model", tools_condition, {"tools": "tools", "__end__": "check"})
    return builder.add_edge(START, "model").add_edge("tools", "model").compile()


class TestAnswers(AnswerSuite):
    @pytest.fixture(params=[build_middleware_agent, build_answer_node_graph])
    def run_answers(self, request, run_graph):
        def run_answers(guard, tool, call, answer_texts):
            call_message = AIMessage("", tool_calls=[{"name": call[0], "args": call[1], "id": "c"}])
            model = ResponseListModel(responses=[call_message, *map(AIMessage, answer_texts)])
            state = run_graph(request.param(model, tool, guard))
            return state["messages"][-1].text, receipts(state), model.last_input

        return run_answers


def test_system_prompt_is_evidence_and_tokens_are_counted(guard, run_graph):
    usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    model = ResponseListModel(responses=[AIMessage("The desk is QX99817.", usage_metadata=usage)])
    agent = create_agent(
        model, system_prompt="You are QX99817.", middleware=[GuardMiddleware(guard)]
    )
    (receipt,) = receipts(run_graph(agent))
    assert (receipt["verification"], receipt["tokens"]) == ("verified", {"input": 7, "output": 2})


def test_answer_node_takes_the_user_of_the_guard_node(guard):
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [AIMessage("I refunded $20.")]})
    node = GuardNode([], guard, user=lambda runtime: runtime.config["configurable"]["user"])
    builder.add_node("tools", node).add_node("check", AnswerNode(guard))
    graph = builder.add_edge(START, "model").add_edge("model", "check").compile()
    graph.invoke({"messages": [("user", "Refund me.")]}, {"configurable": {"user": "u-17"}})
    (answer,) = guard.receipts()
    assert guard.erase(user="u-17", by="ops")[0]["erased"]["receipts"] == [answer["receipt_id"]]
