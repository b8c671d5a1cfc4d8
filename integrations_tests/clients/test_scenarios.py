import asyncio
import json

import pytest

import mizan
from integrations_tests.clients.loops import create_client, run_tool_loop, start_proxy
from mizan.adapters.conformance import AgentRun, ToolCallSuite
from mizan.engine.runs import get_current_run


def collect_run(provider, guard, api_format, client, functions, turns, is_streamed):
    provider.script_turns(turns)
    all_receipts, run = [], get_current_run()
    unsubscribe = guard.on(
        "*", lambda event: event.name != "call.started" and all_receipts.append(event.receipt)
    )
    tool_messages = asyncio.run(
        run_tool_loop(api_format, client, functions, is_streamed, (run and run.input) or "go")
    )
    unsubscribe()
    last_request = provider.received_requests[-1][2]
    for message in last_request.get("messages") or last_request["input"]:
        for part in message["content"] if isinstance(message.get("content"), list) else [message]:
            if (
                call_id := part.get("tool_call_id")
                or part.get("tool_use_id")
                or ("output" in part and part["call_id"])
            ):
                tool_messages[call_id] = part.get("content") or part["output"]
    receipts = [receipt for receipt in all_receipts if receipt["kind"] == "call"]
    return AgentRun(
        [tool_messages[call_id] for call_id in provider.call_ids],
        receipts,
        json.dumps(last_request),
    )


class TestPatchedClient(ToolCallSuite):
    observation = "reported"

    @pytest.fixture
    def run_agent(self, provider, api_format, is_streamed):
        def run_agent(guard, functions, turns, **options):
            # Together, the parameters cover sync and async clients, streamed or not.
            client = create_client(
                api_format, provider.url, is_async=is_streamed != (api_format == "responses")
            )
            undo = (mizan.patch_anthropic if api_format == "messages" else mizan.patch_openai)(
                guard, **options
            )
            try:
                return collect_run(
                    provider, guard, api_format, client, functions, turns, is_streamed
                )
            finally:
                undo()

        return run_agent


class TestProxy(ToolCallSuite):
    observation = "reported"

    @pytest.fixture
    def run_agent(self, provider, api_format, is_streamed):
        def run_agent(guard, functions, turns, **options):
            client = create_client(api_format, start_proxy(guard, provider.url, **options))
            return collect_run(provider, guard, api_format, client, functions, turns, is_streamed)

        return run_agent

    def test_a_result_that_a_check_refuses_never_reaches_the_model(self, run_agent, shop):
        super().test_a_result_that_a_check_refuses_never_reaches_the_model(run_agent, shop, False)

    # A proxy shares no scope or decorator with the program behind it.
    test_an_enclosing_run_sets_the_id_and_user = None
    test_a_scope_with_no_id_is_one_run_unless_the_conversation_has_one = None
    test_a_decorated_tool_behind_an_adapter_gets_one_receipt = None
    test_a_decorated_helper_inside_a_tool_is_decided_too = None
