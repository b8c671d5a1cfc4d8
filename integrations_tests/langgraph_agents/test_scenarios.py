"""The conformance suite, for each way to guard a graph."""

import json
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState

from integrations_tests.langgraph_agents.harness import (
    ScriptedChatModel,
    ainvoke_agent,
    build_graph,
    create_thread_config,
    get_approval_ids,
    get_tool_messages,
    invoke_agent,
)
from mizan.adapters.conformance import AgentRun, ToolCallSuite
from mizan.adapters.langgraph import GuardedState, GuardMiddleware, GuardNode, receipts

# These clients only format requests, and send nothing.
CLIENTS = [ChatOpenAI(api_key="unused", use_responses_api=api) for api in (False, True)]


class GraphSuite(ToolCallSuite):
    has_checkpointer = False

    @pytest.fixture
    def run_agent(self):
        def run_agent(guard, functions, turns, **options):
            model = ScriptedChatModel(turns=turns)
            agent = self.build_agent(model, functions, guard, options)
            agent.checkpointer = InMemorySaver() if self.has_checkpointer else None
            state = self.run_graph(
                agent, config=create_thread_config(uuid4().hex) if self.has_checkpointer else None
            )
            if "__interrupt__" in state:  # A paused node's output and its receipts are discarded.
                return AgentRun(list(get_approval_ids(state).values()), list(guard.receipts()), "")
            payloads = [client._get_request_payload(model.requests[-1]) for client in CLIENTS]
            payloads += [tool.description for tool in model.tools]
            return AgentRun(
                [m.text for m in get_tool_messages(state)], receipts(state), json.dumps(payloads)
            )

        return run_agent


class TestNode(GraphSuite):
    run_graph, state = staticmethod(invoke_agent), MessagesState
    # The application binds the tools to the model, so a node cannot hide one.
    test_a_poisoned_tool_is_hidden_from_the_model = None

    def build_agent(self, model, tools, guard, options):
        return build_graph(
            model, GuardNode(tools, guard, handle_tool_errors=True, **options), self.state
        )


class TestNodeAsyncWithGuardedState(TestNode):
    run_graph, state = staticmethod(ainvoke_agent), GuardedState


class TestMiddlewareLast(GraphSuite):
    run_graph, order = staticmethod(invoke_agent), 1

    def build_agent(self, model, tools, guard, options):
        middleware = [ToolRetryMiddleware(max_retries=0), GuardMiddleware(guard, **options)]
        return create_agent(model, tools, middleware=middleware[:: self.order])


class TestMiddlewareFirstAsync(TestMiddlewareLast):
    run_graph, order = staticmethod(ainvoke_agent), -1


class TestNodeWithCheckpointer(TestNode):
    has_checkpointer = True


class TestMiddlewareWithCheckpointer(TestMiddlewareFirstAsync):
    has_checkpointer = True
