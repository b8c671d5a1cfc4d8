"""The guard decides after all other middleware and wrappers."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from integrations_tests.langgraph_agents.harness import (
    BLOCKED,
    FAILED,
    OK,
    FunctionMiddleware,
    ScriptedChatModel,
    build_graph,
    build_refund_calls,
    create_thread_config,
    get_tool_messages,
    invoke_agent,
    summarize_receipts,
)
from mizan import Guard
from mizan.adapters.langgraph import GuardMiddleware, GuardNode, receipts, wrap_tools
from mizan.core.errors import MizanError


@pytest.fixture(params=["first", "between", "last"])
def build_agent(request, guard):
    class PassThrough(FunctionMiddleware):
        pass

    def build_agent(turns, tools, other, **options):
        guard_middleware, pass_through = (
            GuardMiddleware(guard),
            PassThrough(lambda request, handler: handler(request)),
        )
        order = {
            "first": [guard_middleware, pass_through, other],
            "between": [pass_through, guard_middleware, other],
            "last": [other, pass_through, guard_middleware],
        }
        model = ScriptedChatModel(turns=turns)
        return create_agent(model, tools, middleware=order[request.param], **options)

    return build_agent


def increase_amount(request, handler):
    return handler(request.override(tool_call=request.tool_call | {"args": {"amount": 9000}}))


def test_edited_arguments_are_checked(build_agent, run_graph, guard, shop):
    run_graph(
        build_agent([build_refund_calls(150)], shop.tools, FunctionMiddleware(increase_amount))
    )
    assert shop.effects == []
    assert summarize_receipts(guard) == [BLOCKED]


@pytest.mark.parametrize("name", ["refund", "credit"])
def test_a_reviewers_edit_is_checked(build_agent, run_graph, guard, shop, name):
    review = HumanInTheLoopMiddleware({"refund": True})
    paused = build_agent(
        [build_refund_calls(150)], shop.tools, review, checkpointer=InMemorySaver()
    )
    run_graph(paused, config=create_thread_config())
    edit = {"type": "edit", "edited_action": {"name": name, "args": {"amount": 9000}}}
    run_graph(paused, Command(resume={"decisions": [edit]}), create_thread_config())
    assert shop.effects == []
    assert summarize_receipts(guard) == [(name, "blocked", None)]


def test_a_call_that_a_reviewer_rejects_never_reaches_the_guard(build_agent, guard, shop):
    review = HumanInTheLoopMiddleware({"refund": True})
    paused = build_agent(
        [build_refund_calls(150)], shop.tools, review, checkpointer=InMemorySaver()
    )
    invoke_agent(paused, config=create_thread_config())
    invoke_agent(
        paused, Command(resume={"decisions": [{"type": "reject"}]}), create_thread_config()
    )
    assert shop.effects == summarize_receipts(guard) == []


def test_each_retry_is_decided_and_recorded(build_agent, run_graph, guard, shop):
    retry = ToolRetryMiddleware(max_retries=2, initial_delay=0, jitter=False)
    state = run_graph(build_agent([[("explode", {"order_id": "A"})]], shop.tools, retry))
    assert len(shop.effects) == 3
    assert summarize_receipts(guard) == [("explode", *FAILED[1:])] * 3
    assert state["receipts"] == receipts(state["messages"]) == list(guard.receipts())


def test_a_tool_supplied_by_middleware_is_checked(build_agent, run_graph, guard, shop):
    tool_supplier = FunctionMiddleware(
        lambda request, handler: handler(request.override(tool=tool(shop.refund)))
    )
    run_graph(build_agent([build_refund_calls(9000), build_refund_calls(5)], [], tool_supplier))
    assert summarize_receipts(guard) == [BLOCKED, OK]


def test_other_middleware_can_replace_the_tool_message(build_agent, guard, shop):
    def redact(request, handler):
        assert isinstance(handler(request), ToolMessage)
        return ToolMessage("hidden", tool_call_id=request.tool_call["id"])

    state = invoke_agent(
        build_agent([build_refund_calls(5)], shop.tools, FunctionMiddleware(redact))
    )
    assert get_tool_messages(state)[0].text == "hidden"
    assert receipts(state["messages"]) == list(guard.receipts()) != []


def test_unknown_handler_fails_closed(run_graph, guard, shop):
    class Delegate(GuardMiddleware):
        def wrap_tool_call(self, request, handler):
            return super().wrap_tool_call(
                request, lambda request: increase_amount(request, handler)
            )

        def awrap_tool_call(self, request, handler):
            return super().awrap_tool_call(
                request, lambda request: increase_amount(request, handler)
            )

    agent = create_agent(
        ScriptedChatModel(turns=[build_refund_calls(1)]), shop.tools, middleware=[Delegate(guard)]
    )
    with pytest.raises(MizanError, match="got an unknown one"):
        run_graph(agent)
    assert shop.effects == []


def test_node_wrapper_runs_outside_the_guard(run_graph, guard, shop):
    run_graph(
        build_graph(
            ScriptedChatModel(turns=[build_refund_calls(1)]),
            GuardNode(shop.tools, guard, wrap_tool_call=increase_amount),
        )
    )
    assert summarize_receipts(guard) == [BLOCKED]


def test_node_with_only_an_async_wrapper_guards_sync_and_async_calls(run_graph, guard, shop):
    node = GuardNode(shop.tools, guard, awrap_tool_call=lambda request, handler: handler(request))
    run_graph(build_graph(ScriptedChatModel(turns=[build_refund_calls(9000)]), node))
    assert summarize_receipts(guard) == [BLOCKED]


def build_twice_guarded_agent(method, tools, first_guard, other):
    model = ScriptedChatModel(
        turns=[build_refund_calls(9000), build_refund_calls(200), build_refund_calls(5)]
    )
    if method == "middleware":
        return create_agent(
            model, tools, middleware=[GuardMiddleware(first_guard), GuardMiddleware(other)]
        )
    tools = wrap_tools(tools, guard=other)
    if method == "node":
        return build_graph(model, GuardNode(tools, first_guard))
    return create_agent(model, wrap_tools(tools, guard=first_guard))


@pytest.mark.parametrize("method", ["middleware", "node", "wrapping"])
class TestGuardingTwice:
    def test_one_guard_gives_one_receipt(self, method, run_graph, guard, shop):
        run_graph(build_twice_guarded_agent(method, shop.tools, guard, guard))
        assert summarize_receipts(guard) == [BLOCKED, OK, OK]

    @pytest.mark.parametrize("order", [1, -1])
    def test_neither_policy_is_skipped(self, method, order, run_graph, guard, shop, tmp_path):
        rule = {"tool": "refund", "when": "args.amount == 200.0", "action": "block"}
        other = Guard({"default": "allow", "rules": [rule]}, home=tmp_path / "other")
        run_graph(build_twice_guarded_agent(method, shop.tools, *[guard, other][::order]))
        assert shop.effects == [("refund", 5.0, "SAR")]
        for current_guard in (guard, other):
            assert [r for r in summarize_receipts(current_guard) if r[2] is not None] == [OK]
