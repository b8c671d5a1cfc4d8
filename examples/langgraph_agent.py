"""The support agent in LangChain. With OPENAI_API_KEY set it also needs langchain-openai."""

import os

import support
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langsmith import tracing_context

from mizan import Guard
from mizan.adapters.langgraph import GuardMiddleware, receipts


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def choose_model():
    if os.environ.get("OPENAI_API_KEY"):
        return "openai:gpt-5-mini"
    calls = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call_{number}"}])
        for number, (name, args) in enumerate(support.SCRIPT)
    ]
    return ScriptedModel(messages=iter([*calls, support.ANSWER]))


agent = create_agent(
    choose_model(),
    [support.lookup_order, support.refund],
    system_prompt=support.INSTRUCTIONS,
    middleware=[GuardMiddleware(Guard(support.POLICY))],  # the one line
)

with tracing_context(enabled=False):
    state = agent.invoke({"messages": [("user", support.REQUEST)]})
support.show(state["messages"][-1].text, receipts(state))
