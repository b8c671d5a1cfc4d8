"""`receipt_tool` and `wrap_tools` without a guarded node."""

import asyncio
import copy
import functools
import threading
import time
import warnings
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import ToolNode

from integrations_tests.langgraph_agents.harness import (
    BLOCKED,
    OK,
    ScriptedChatModel,
    ainvoke_agent,
    build_graph,
    build_refund_calls,
    create_thread_config,
    get_tool_messages,
    summarize_receipts,
)
from mizan import Blocked, Guard, Held
from mizan.adapters.langgraph import receipt_tool, wrap_tool, wrap_tools


def wrap_function(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def create_tool_variants(decorate):
    def refund(amount: float, runtime: ToolRuntime, currency: str = "SAR"):
        """Refund."""
        return "paid"

    async def async_refund(amount: float, currency: str = "SAR"):
        """Refund."""
        return "paid", {"artifact": 1}

    class RefundTool(BaseTool):
        name: str = "refund"
        description: str = "Refund."

        @decorate
        def _run(self, amount: float, currency: str = "SAR", run_manager=None):
            return "paid"

    class AsyncRefundTool(RefundTool):
        @decorate
        async def _arun(self, amount: float, currency: str = "SAR"):
            return "paid"

    return {
        "plain": tool(decorate(refund)),
        "layered": tool(wrap_function(decorate(refund))),
        "artifact": tool("refund", response_format="content_and_artifact")(decorate(async_refund)),
        "method": RefundTool(),
        "async method": AsyncRefundTool(),
    }


@pytest.mark.parametrize("variant", create_tool_variants(lambda function: function))
def test_a_decorators_refusal_reaches_the_model(run_graph, guard, variant):
    refund = create_tool_variants(receipt_tool(guard=guard, tool_name="refund"))[variant]
    unguarded = create_tool_variants(lambda function: function)[variant]
    assert convert_to_openai_tool(refund) == convert_to_openai_tool(unguarded)
    model = ScriptedChatModel(
        turns=[[("refund", {"amount": 9000}, "a")], [("refund", {"amount": 5}, "b")]]
    )
    agent = build_graph(model, ToolNode([refund], handle_tool_errors=False))
    refused, paid = get_tool_messages(
        (ainvoke_agent if variant == "artifact" else run_graph)(
            agent, config=create_thread_config()
        )
    )
    assert (refused.status, refused.tool_call_id, paid.text) == ("error", "a", "paid")
    assert "Refunds over 500" in refused.text
    assert [r["call_id"] for r in guard.receipts(run_id="t-1")] == ["a", "b"]


def test_each_invocation_of_a_decorated_agent_is_a_run(run_graph, guard, shop):
    refund = receipt_tool(shop.refund, guard=guard)
    agent = create_agent(
        ScriptedChatModel(turns=[build_refund_calls(1), build_refund_calls(2)]), [refund]
    )
    run_graph(agent), run_graph(agent)
    a, b, c, d = (receipt["subject"]["run_id"] for receipt in guard.receipts())
    assert a == b != c == d


def test_a_direct_call_raises(guard, shop):
    refund = tool(receipt_tool(shop.refund, guard=guard))
    with pytest.raises(Blocked):
        refund.func(9000)
    with pytest.raises(Held):
        refund.func(1, "USD")


@pytest.mark.parametrize("decorated", [False, True])
def test_a_helper_inside_a_tool_raises(guard, shop, decorated):
    refund = receipt_tool(shop.refund, guard=guard)

    def lookup_order(order_id: str):
        """Look up."""
        return refund(9000)

    outer = tool(receipt_tool(lookup_order, guard=guard) if decorated else lookup_order)
    with pytest.raises(Blocked):
        outer.invoke({"order_id": "A"})


def test_wrapped_tool_copies_the_fields_of_the_original(guard, shop):
    original = StructuredTool.from_function(
        shop.refund, return_direct=True, tags=["money"], metadata={"desk": 1}
    )
    wrapped = wrap_tool(original, guard=guard)
    assert isinstance(wrapped, StructuredTool)
    with warnings.catch_warnings(action="error"):
        assert wrapped.model_dump() == original.model_dump()
    assert original.invoke({"amount": 9000}) == "refunded 9000.0"
    assert summarize_receipts(guard) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda tool, args: tool.invoke(args),
        lambda tool, args: tool.run(args),
        lambda tool, args: tool.batch([args])[0],
        lambda tool, args: next(tool.stream(args)),
        lambda tool, args: asyncio.run(tool.ainvoke(args)),
        lambda tool, args: asyncio.run(tool.arun(args)),
        lambda tool, args: tool.with_config(tags=["a"]).invoke(args),
        lambda tool, args: tool.model_copy(update={"metadata": {}}).invoke(args),
        lambda tool, args: copy.deepcopy(tool).invoke(args),
    ],
)
def test_every_call_method_of_a_wrapped_tool_is_guarded(guard, shop, call):
    refund = wrap_tool(shop.refund, guard=guard)
    assert "Mizan blocked" in call(refund, {"amount": "9000"})
    assert call(refund, {"amount": "5"}) == "refunded 5.0"
    assert summarize_receipts(guard) == [BLOCKED, OK]


def test_wrapping_takes_the_decorators_options(guard, shop):
    sink_receipts = []
    names = {"agent_id": "desk", "model": "m", "run_id": "r"}
    (credit,) = wrap_tools(
        [shop.refund],
        guard=guard,
        secret="s",
        sink=sink_receipts.append,
        tool_name="credit",
        **names,
    )
    credit.invoke({"amount": 1})
    assert sink_receipts[0]["subject"] == names | {"tool": "credit"}
    assert sink_receipts[0]["signature"]["algorithm"] == "HMAC-SHA256"
    with pytest.raises(TypeError, match="no option 'secrt'"):
        wrap_tools([], secrt="s")
    with pytest.raises(TypeError, match="cannot gate"):
        wrap_tools([{"type": "web_search"}], guard=guard)


@pytest.mark.parametrize("method", ["invoke", "run"])
def test_an_injected_argument_that_a_model_could_have_sent_is_checked(tmp_path, method):
    def pay(account: Annotated[object, InjectedToolArg] = "mine"):
        """Pay."""
        return "paid"

    rule = {"tool": "pay", "when": "!has(args.account)", "action": "allow"}
    wrapped = wrap_tool(pay, guard=Guard({"rules": [rule]}, home=tmp_path / "home"))
    call = getattr(wrapped, method)
    assert "Mizan blocked" in call({"account": "theirs"})
    assert call({}) == call({"account": object()}) == "paid"
    tool_call = {"type": "tool_call", "id": "1", "name": "pay", "args": {"account": "theirs"}}
    assert wrapped.invoke(tool_call).status == "error"


def test_decorator_under_wrap_tool_does_not_decide_again(guard):
    @receipt_tool(guard=guard)
    def lookup_order(order_id: str, account: Annotated[str, InjectedToolArg]):
        """Look up."""

    wrap_tool(lookup_order, guard=guard).invoke({"order_id": "A", "account": "mine"})
    assert len(summarize_receipts(guard)) == 1


def test_wrapped_tool_waits_for_approval(guard, shop):
    def approve():
        while not (pending := guard.approvals.pending()):
            time.sleep(0.01)
        guard.approvals.approve(pending[0].id, by="ops")

    threading.Thread(target=approve, daemon=True).start()
    args = {"amount": 5, "currency": "USD"}
    assert wrap_tool(shop.refund, guard=guard, wait=20).invoke(args) == "refunded 5.0"
    assert "Mizan held" in wrap_tool(shop.refund, guard=guard, wait=0.01).invoke(args)


def test_approval_wait_does_not_block_the_event_loop(guard, shop):
    args = {"amount": 5, "currency": "USD"}

    async def main():
        call = asyncio.create_task(wrap_tool(shop.refund, guard=guard, wait=20).ainvoke(args))
        await asyncio.sleep(0)
        guard.approvals.approve(guard.approvals.pending()[0].id, by="ops")
        return await call, await wrap_tool(shop.refund, guard=guard, wait=0.01).ainvoke(args)

    approved, timed_out = asyncio.run(main())
    assert (approved, timed_out[:10]) == ("refunded 5.0", "Mizan held")


def test_generator_outcome_is_recorded_when_it_ends(guard):
    def lookup_order(order_id: str):
        """Look up."""
        yield order_id
        raise RuntimeError

    with pytest.raises(RuntimeError):
        list(wrap_tool(lookup_order, guard=guard).invoke({"order_id": "A"}))
    assert summarize_receipts(guard) == [("lookup_order", "allowed", "error")]
