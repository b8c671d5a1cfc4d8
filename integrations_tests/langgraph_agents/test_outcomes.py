"""A receipt records the call's actual outcome."""

import asyncio
import sys
import threading
from functools import partial
from pathlib import Path

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from langchain_core.tools import StructuredTool, ToolException

from integrations_tests.langgraph_agents.harness import (
    BLOCKED,
    FAILED,
    OK,
    ScriptedChatModel,
    build_refund_calls,
    build_with_middleware,
    build_with_node,
    build_with_wrapped_tools,
    create_input,
    get_tool_messages,
    summarize_receipts,
)
from mizan import Decision, Guard, Withheld
from mizan.adapters.langgraph import wrap_tool

EXPLODE = ("explode", {"order_id": "A"})


def test_an_exception_still_ends_the_run_and_every_call_is_recorded(run_graph, guard, shop):
    with pytest.raises(RuntimeError, match="warehouse"):
        run_graph(
            build_with_node(
                ScriptedChatModel(turns=[[*build_refund_calls(1), EXPLODE]]), shop.tools, guard
            )
        )
    assert sorted(summarize_receipts(guard)) == [("explode", "allowed", "error"), OK]


@pytest.mark.parametrize("handler", [True, "declined", lambda error: "declined"])
def test_handled_tool_error_is_recorded_as_error(build_guarded, run_graph, guard, handler):
    def refund(amount: float, currency: str = "SAR"):
        """Refund."""
        raise ToolException("declined")

    tool = StructuredTool.from_function(refund, handle_tool_error=handler)
    state = run_graph(
        build_guarded(ScriptedChatModel(turns=[build_refund_calls(1)]), [tool], guard)
    )
    assert get_tool_messages(state)[0].text == "declined"
    assert summarize_receipts(guard) == [FAILED]


@pytest.mark.parametrize(("synchronous", "outcome"), [(True, "unknown"), (False, "cancelled")])
def test_cancellation(build_guarded, guard, synchronous, outcome):
    started, release = threading.Event(), threading.Event()

    def block_thread(order_id: str):
        started.set()
        release.wait(10)

    async def wait_forever(order_id: str):
        started.set()
        await asyncio.Event().wait()

    implementation = {"func": block_thread} if synchronous else {"coroutine": wait_forever}
    tool = StructuredTool.from_function(**implementation, name="explode", description="Wait.")

    async def cancel():
        task = asyncio.create_task(
            build_guarded(ScriptedChatModel(turns=[[EXPLODE]]), [tool], guard).ainvoke(
                create_input()
            )
        )
        await asyncio.to_thread(started.wait, 10)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        release.set()

    asyncio.run(cancel())
    assert summarize_receipts(guard) == [("explode", "allowed", outcome)]


@pytest.mark.filterwarnings("ignore:.*beta")
def test_mcp_tools_over_stdio(guard, tmp_path):
    from langchain.mcp import MCPAdapter

    server = Path(__file__).with_name("mcp_server.py")
    refund_log = tmp_path / "paid.txt"
    turns = [
        build_refund_calls(9000),
        build_refund_calls("9000"),
        build_refund_calls(5),
        [EXPLODE],
        [("credit", {})],
    ]
    turns.append([("search_city", {"city": "Dubai"})])

    async def run_conversations():
        client = Client(StdioTransport(sys.executable, [str(server), str(refund_log)]))
        async with MCPAdapter(client) as adapter:
            tools = await adapter.list_tools()
            states = [
                await build_guarded(ScriptedChatModel(turns=turns), tools, guard).ainvoke(
                    create_input()
                )
                for build_guarded in (
                    build_with_node,
                    build_with_middleware,
                    build_with_wrapped_tools,
                )
            ]
            session = adapter.client.session
            session.call_tool = partial(session.call_tool, read_timeout_seconds=0.2)
            unanswered_model = ScriptedChatModel(
                turns=[[("search_forever", {})], [("search_and_exit", {})]]
            )
            timed_out, _ = get_tool_messages(
                await build_with_node(unanswered_model, tools, guard).ainvoke(create_input())
            )
            assert "timed out" in timed_out.text
            return states

    for state in asyncio.run(asyncio.wait_for(run_conversations(), 60)):
        assert get_tool_messages(state)[2].artifact == {
            "structured_content": {"result": "refunded"}
        }
    assert refund_log.read_text().split() == ["5.0"] * 3
    expected = [BLOCKED, BLOCKED, OK, ("explode", "allowed", "error"), ("credit", "blocked", None)]
    expected.append(("search_city", "blocked", None))
    unknown = [(name, "allowed", "unknown") for name in ("search_forever", "search_and_exit")]
    assert summarize_receipts(guard) == expected * 3 + unknown


@pytest.mark.parametrize("is_async", [False, True])
def test_withheld_result_is_raised_to_plain_code(is_async):
    def lookup() -> str:
        """Look up a card."""
        return "4111"

    refusal = Decision("block", None, "Private.")
    tool = wrap_tool(lookup, guard=Guard({"default": "allow"}, result_checks=[lambda *_: refusal]))
    with pytest.raises(Withheld):
        asyncio.run(tool.ainvoke({})) if is_async else tool.invoke({})
