"""A held call pauses the graph, and runs at most once, after it is approved."""

import asyncio
import json
import time

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from integrations_tests.langgraph_agents.harness import (
    FunctionMiddleware,
    ScriptedChatModel,
    ainvoke_agent,
    build_graph,
    build_refund_calls,
    build_usd_refund_calls,
    build_with_middleware,
    build_with_node,
    build_with_send,
    build_with_subgraph,
    create_input,
    create_thread_config,
    get_approval_ids,
    get_tool_messages,
    invoke_agent,
    summarize_receipts,
)
from mizan import Guard
from mizan.adapters.conformance.fixtures import POLICY
from mizan.adapters.langgraph import GuardMiddleware, GuardNode, receipts
from mizan.core.errors import StoreError

LOOKUP = ("lookup_order", {"order_id": "A"})


@pytest.fixture(
    params=[build_with_node, build_with_send, build_with_middleware, build_with_subgraph]
)
def build_guarded(request):
    return request.param


@pytest.fixture
def build_agent(build_guarded, guard, shop):
    saver = InMemorySaver()

    def build_agent(*turns, tools=shop.tools, guard=guard):
        return build_guarded(ScriptedChatModel(turns=list(turns)), tools, guard, checkpointer=saver)

    return build_agent


def resume_by_id(state, value):
    return Command(resume={interrupt.id: value for interrupt in state["__interrupt__"]})


def resume_without_id(state, value):
    return Command(resume=value)


def resume_with_approval(state, build_resume=resume_by_id):
    return build_resume(state, {"approve": list(get_approval_ids(state).values())})


def get_paid_amounts(shop):
    return sorted(effect[1] for effect in shop.effects if effect[0] == "refund")


def get_tool_texts(state):
    return [message.text for message in get_tool_messages(state)]


@pytest.mark.parametrize("build_resume", [resume_without_id, resume_by_id])
def test_interrupt_describes_the_held_call_and_the_vote_is_recorded(
    build_agent, run_graph, guard, shop, build_resume
):
    agent = build_agent(build_usd_refund_calls("150"))
    state = run_graph(agent, config=create_thread_config())
    (approval,) = guard.approvals.pending()
    held_call = {"approval_id": approval.id, "tool": "refund", "args": approval.args}
    value = {"type": "mizan.hold", "held": [held_call | {"reason": approval.reason}]}
    assert json.loads(json.dumps(state["__interrupt__"][0].value)) == value
    assert shop.effects == get_tool_messages(state) == []
    state = run_graph(
        agent, build_resume(state, {"approve": approval.id, "by": "noura"}), create_thread_config()
    )
    assert get_tool_texts(state) == ["refunded 150.0"]
    assert receipts(state)[0]["approval"]["decisions"][0]["by"] == "noura"
    assert summarize_receipts(guard) == [("refund", "escalated", None), ("refund", "allowed", "ok")]


def test_with_no_checkpointer_a_hold_is_a_refusal(build_guarded, run_graph, guard, shop):
    state = run_graph(
        build_guarded(ScriptedChatModel(turns=[build_usd_refund_calls(150)]), shop.tools, guard),
        config=create_thread_config(),
    )
    assert "__interrupt__" not in state
    assert guard.approvals.pending()[0].id in get_tool_texts(state)[0]


def test_hold_is_a_refusal_in_a_subgraph_without_checkpoints(guard, shop):
    child = build_with_node(
        ScriptedChatModel(turns=[build_usd_refund_calls(150)]),
        shop.tools,
        guard,
        checkpointer=False,
    )
    parent = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child")
    state = invoke_agent(
        parent.compile(checkpointer=InMemorySaver()), config=create_thread_config()
    )
    assert guard.approvals.pending()[0].id in get_tool_texts(state)[0]


def test_resume_value_without_approval_id_only_reads_the_store(build_agent, run_graph, guard, shop):
    agent = build_agent(build_usd_refund_calls(150))
    first = get_approval_ids(run_graph(agent, config=create_thread_config()))
    for value in (True, "yes", first[150], {"approve": True}, {"approve": [{}]}, [1], {}):
        assert (
            get_approval_ids(run_graph(agent, Command(resume=value), create_thread_config()))
            == first
        )
    guard.approvals.approve(first[150], by="ops")
    run_graph(agent, Command(resume=False), create_thread_config())
    assert get_paid_amounts(shop) == [150]


def test_resume_value_cannot_approve_another_threads_call(build_agent, guard, shop):
    agent = build_agent(build_usd_refund_calls(150))
    own_id, other_id = (
        get_approval_ids(invoke_agent(agent, config=create_thread_config(name)))[150]
        for name in "ab"
    )
    assert get_approval_ids(
        invoke_agent(agent, Command(resume={"approve": other_id}), create_thread_config("a"))
    ) == {150: own_id}
    assert len(guard.approvals.pending()) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_only_the_approved_one_of_two_held_calls_runs(build_agent, run_graph, shop, order):
    agent = build_agent(build_usd_refund_calls(150, 400)[::order])
    state = run_graph(agent, config=create_thread_config())
    approval_ids = get_approval_ids(state)
    state = run_graph(
        agent, resume_by_id(state, {"approve": approval_ids[150]}), create_thread_config()
    )
    assert get_approval_ids(state) == {400: approval_ids[400]}
    state = run_graph(
        agent,
        Command(resume={"reject": approval_ids[400], "reason": "Not paid."}),
        create_thread_config(),
    )
    assert get_paid_amounts(shop) == [150]
    assert "Not paid." in get_tool_texts(state)[::order][1]


def test_identical_calls_with_one_id_need_two_approvals(build_agent, run_graph, guard, shop):
    agent = build_agent([(*call, "same") for call in build_usd_refund_calls(150, 150)])
    state = run_graph(agent, config=create_thread_config())
    first_id, other = (approval.id for approval in guard.approvals.pending())
    state = run_graph(agent, resume_by_id(state, {"approve": first_id}), create_thread_config())
    assert get_approval_ids(state) == {150: other}
    state = run_graph(
        agent, resume_by_id(state, {"approve": other, "reject": other}), create_thread_config()
    )
    assert "__interrupt__" not in state
    assert get_paid_amounts(shop) == [150]


def test_rejection_applies_after_the_hold_rule_is_removed(build_agent, run_graph, guard, shop):
    turn = build_refund_calls(5) + build_usd_refund_calls(150)
    approval_ids = get_approval_ids(run_graph(build_agent(turn), config=create_thread_config()))
    permissive_agent = build_agent(
        turn, guard=Guard({"default": "allow", "rules": []}, home=guard.home)
    )
    state = run_graph(
        permissive_agent,
        Command(resume={"reject": approval_ids[150], "by": ""}),
        create_thread_config(),
    )
    assert get_paid_amounts(shop) == [5]
    assert "rejected" in get_tool_texts(state)[1]
    assert guard.approvals.get(approval_ids[150]).votes[0].by == "application"


def test_failure_to_store_a_rejection_blocks_the_call(build_agent, guard, shop, monkeypatch):
    def raise_store_error(*args, **kwargs):
        raise StoreError("no space")

    agent = build_agent(build_usd_refund_calls(150))
    approval_ids = get_approval_ids(invoke_agent(agent, config=create_thread_config()))
    guard.approvals.approve(approval_ids[150], by="ops")
    monkeypatch.setattr(guard.approvals, "record_vote", raise_store_error)
    assert (
        "could not"
        in get_tool_texts(
            invoke_agent(
                agent, Command(resume={"reject": approval_ids[150]}), create_thread_config()
            )
        )[0]
    )
    assert shop.effects == []


def test_two_approvers_must_resume_with_distinct_names(build_agent, guard, shop):
    rule = {"tool": "refund", "action": "hold", "approvers": 2}
    agent = build_agent(build_refund_calls(5), guard=Guard({"rules": [rule]}, home=guard.home))
    approval_ids = get_approval_ids(invoke_agent(agent, config=create_thread_config()))
    for by, effects in (("a", []), ("a", []), ("b", [5])):
        invoke_agent(
            agent, Command(resume={"approve": approval_ids[5], "by": by}), create_thread_config()
        )
        assert get_paid_amounts(shop) == effects


def test_resuming_a_checkpoint_twice_does_not_repeat_calls(build_agent, run_graph, shop):
    agent = build_agent(
        [*build_refund_calls(5), *build_usd_refund_calls(150), *build_refund_calls(6)]
    )
    resume = resume_with_approval(
        run_graph(agent, config=create_thread_config()), resume_without_id
    )
    paused = agent.get_state(create_thread_config()).config
    first, second = (
        run_graph(agent, resume, config) for config in (create_thread_config(), paused)
    )
    assert get_paid_amounts(shop) == [5, 6, 150]
    assert (
        get_tool_texts(first)
        == get_tool_texts(second)
        == ["refunded 5.0", "refunded 150.0", "refunded 6.0"]
    )


@pytest.mark.parametrize("build_guarded", [build_with_node, build_with_send, build_with_middleware])
def test_forking_a_checkpoint_does_not_repeat_calls(build_agent, shop):
    agent = build_agent(build_refund_calls(5) + build_usd_refund_calls(150))
    resume = resume_with_approval(invoke_agent(agent, config=create_thread_config()))
    paused = agent.get_state(create_thread_config()).config
    assert get_tool_texts(invoke_agent(agent, resume, create_thread_config())) == get_tool_texts(
        agent.invoke(None, paused)
    )
    assert get_paid_amounts(shop) == [5, 150]


def test_a_later_turn_with_the_same_call_ids_is_not_a_replay(build_agent, shop):
    turn = [
        (*call, str(n))
        for n, call in enumerate(build_refund_calls(5) + build_usd_refund_calls(150))
    ]
    agent = build_agent(turn, turn)
    state = invoke_agent(
        agent,
        resume_with_approval(invoke_agent(agent, config=create_thread_config())),
        create_thread_config(),
    )
    assert get_paid_amounts(shop) == [5, 5, 150]
    assert get_approval_ids(state)


@pytest.mark.parametrize("build_guarded", [build_with_node, build_with_send])
def test_edited_arguments_are_a_new_call_and_siblings_are_not(build_agent, guard, shop):
    agent = build_agent(build_refund_calls(5) + build_usd_refund_calls(150))
    state = invoke_agent(agent, config=create_thread_config())
    guard.approvals.approve(get_approval_ids(state)[150], by="ops")
    request = state["messages"][1]
    request.tool_calls[1]["args"]["amount"] = 400
    agent.update_state(create_thread_config(), {"messages": [request]}, as_node="model")
    assert list(get_approval_ids(agent.invoke(None, create_thread_config()))) == [400]
    assert get_paid_amounts(shop) == [5]


def test_slow_sibling_finishes_before_the_pause(build_agent, guard, shop):
    async def lookup_order(order_id: str):
        """Look up."""
        await asyncio.sleep(0.05)
        return "found"

    agent = build_agent([*build_usd_refund_calls(150), LOOKUP], tools=[shop.refund, lookup_order])
    state = ainvoke_agent(
        agent,
        resume_with_approval(ainvoke_agent(agent, config=create_thread_config())),
        create_thread_config(),
    )
    assert get_tool_texts(state) == ["refunded 150.0", "found"]


@pytest.mark.parametrize("returns_list", [False, True])
def test_a_siblings_command_is_replayed(run_graph, guard, shop, returns_list):
    class State(MessagesState):
        note: str

    def lookup_order(order_id: str, runtime: ToolRuntime):
        """Look up."""
        shop.effects.append(("lookup",))
        message = ToolMessage("found", tool_call_id=runtime.tool_call_id)
        update = {"note": order_id} | ({} if returns_list else {"messages": [message]})
        command = Command(update=update, goto=[Send("support", {"note": "sent"})])
        return [command, message] if returns_list else command

    node = GuardNode([lookup_order, shop.refund], guard)
    model = ScriptedChatModel(turns=[[LOOKUP, *build_usd_refund_calls(150)]])
    builder = build_graph(model, node, State).builder
    builder.compiled = False
    builder.add_node("support", lambda state: shop.effects.append((state["note"],)))
    agent = builder.compile(checkpointer=InMemorySaver())
    state = run_graph(
        agent,
        resume_with_approval(run_graph(agent, config=create_thread_config())),
        create_thread_config(),
    )
    assert (state["note"], get_tool_texts(state)) == ("A", ["found", "refunded 150.0"])
    assert [effect[0] for effect in shop.effects] == ["lookup", "refund", "sent"]


@pytest.mark.parametrize("error_handler", [True, "Something went wrong."])
def test_replayed_failure_shows_its_error_only_if_the_node_does(guard, shop, error_handler):
    node = GuardNode(shop.tools, guard, handle_tool_errors=error_handler)
    model = ScriptedChatModel(
        turns=[[("explode", {"order_id": "A"}), *build_usd_refund_calls(150)]]
    )
    agent = build_graph(model, node, checkpointer=InMemorySaver())
    failed, _ = get_tool_messages(
        invoke_agent(
            agent,
            resume_with_approval(invoke_agent(agent, config=create_thread_config())),
            create_thread_config(),
        )
    )
    assert (failed.status, "warehouse" in failed.text) == ("error", error_handler is True)
    assert len(shop.effects) == 2


def test_middleware_cannot_catch_the_interrupt(guard, shop):
    def catch_exceptions(request, handler):
        try:
            return handler(request)
        except Exception:
            return ToolMessage("oops", tool_call_id=request.tool_call["id"])

    middleware = [FunctionMiddleware(catch_exceptions), GuardMiddleware(guard)]
    model = ScriptedChatModel(turns=[build_usd_refund_calls(150)])
    agent = create_agent(model, shop.tools, middleware=middleware, checkpointer=InMemorySaver())
    assert get_approval_ids(invoke_agent(agent, config=create_thread_config()))


def test_two_guards_each_need_an_approval(run_graph, guard, shop, tmp_path):
    other = Guard({"rules": [{"tool": "refund", "action": "hold"}]}, home=tmp_path / "other")
    middleware = [GuardMiddleware(guard), GuardMiddleware(other)]
    model = ScriptedChatModel(turns=[build_usd_refund_calls(150)])
    agent = create_agent(model, shop.tools, middleware=middleware, checkpointer=InMemorySaver())
    state = run_graph(
        agent,
        resume_with_approval(run_graph(agent, config=create_thread_config())),
        create_thread_config(),
    )
    assert shop.effects == []
    run_graph(agent, resume_with_approval(state), create_thread_config())
    assert get_paid_amounts(shop) == [150]


def lookup_order(order_id: str):
    """Ask first."""
    return str(interrupt("which?"))


def refund(amount: float, currency: str):
    """Ask first."""
    return str(interrupt("sure?"))


def get_interrupt_values(state):
    return [interrupt.value for interrupt in state["__interrupt__"]]


@pytest.mark.parametrize("build_resume", [resume_without_id, resume_by_id])
class TestApplicationInterrupt:
    def test_does_not_receive_the_resume_value_of_a_hold(
        self, build_agent, run_graph, build_resume
    ):
        agent = build_agent(build_usd_refund_calls(150), tools=[refund])
        state = run_graph(
            agent,
            resume_with_approval(run_graph(agent, config=create_thread_config()), build_resume),
            create_thread_config(),
        )
        assert get_interrupt_values(state) == ["sure?"]
        assert get_interrupt_values(agent.invoke(None, create_thread_config())) == ["sure?"]
        assert get_tool_texts(
            run_graph(agent, build_resume(state, "mine"), create_thread_config())
        ) == ["mine"]

    @pytest.mark.parametrize("build_guarded", [build_with_node, build_with_subgraph])
    def test_its_resume_value_does_not_reach_a_hold_or_another_tool(
        self, build_agent, guard, build_resume
    ):
        agent = build_agent([*build_usd_refund_calls(150), LOOKUP], tools=[refund, lookup_order])
        state = invoke_agent(agent, config=create_thread_config())
        assert get_interrupt_values(state) == ["which?"]
        lookalike_value = {"approve": guard.approvals.pending()[0].id}
        state = invoke_agent(agent, build_resume(state, lookalike_value), create_thread_config())
        assert get_approval_ids(state) == {150: lookalike_value["approve"]}
        state = invoke_agent(
            agent, resume_with_approval(state, build_resume), create_thread_config()
        )
        assert get_interrupt_values(state) == ["sure?"]
        assert get_tool_texts(
            invoke_agent(agent, build_resume(state, "mine"), create_thread_config())
        ) == ["mine", str(lookalike_value)]

    def test_middleware_keeps_its_resume_value_across_a_hold(self, guard, shop, build_resume):
        received = []
        review = FunctionMiddleware(
            lambda request, handler: received.append(interrupt("ok?")) or handler(request)
        )
        model, middleware = (
            ScriptedChatModel(turns=[build_usd_refund_calls(150)]),
            [GuardMiddleware(guard), review],
        )
        agent = create_agent(model, shop.tools, middleware=middleware, checkpointer=InMemorySaver())
        state = invoke_agent(
            agent,
            build_resume(invoke_agent(agent, config=create_thread_config()), "mine"),
            create_thread_config(),
        )
        invoke_agent(agent, resume_with_approval(state, build_resume), create_thread_config())
        assert (received, get_paid_amounts(shop)) == (["mine", "mine"], [150])


@pytest.mark.parametrize("build_resume", [resume_without_id, resume_by_id])
@pytest.mark.parametrize("has_separate_guard", [False, True])
def test_sub_agent_hold_pauses_the_parent_and_no_sibling_repeats(
    build_agent, run_graph, guard, shop, tmp_path, build_resume, has_separate_guard
):
    inner = Guard(POLICY, home=tmp_path / "inner") if has_separate_guard else guard
    sub_agents = {
        "A": build_with_middleware(
            ScriptedChatModel(turns=[build_refund_calls(1)]), shop.tools, inner
        ),
        "B": build_with_node(
            ScriptedChatModel(
                turns=[build_refund_calls(2), build_refund_calls(3) + build_usd_refund_calls(150)]
            ),
            shop.tools,
            inner,
        ),
    }

    def lookup_order(order_id: str):
        """Delegate."""
        time.sleep(0.05 * (order_id == "B"))
        return get_tool_texts(sub_agents[order_id].invoke(create_input()))[-1]

    calls = [("lookup_order", {"order_id": name}) for name in ("B" if has_separate_guard else "AB")]
    agent = build_agent(calls, tools=[lookup_order])
    state = run_graph(
        agent,
        resume_with_approval(run_graph(agent, config=create_thread_config()), build_resume),
        create_thread_config(),
    )
    assert get_tool_texts(state) == ["refunded 1.0", "refunded 150.0"][has_separate_guard:]
    assert get_paid_amounts(shop) == [1, 2, 3, 150][has_separate_guard:]


def test_reject_true_rejects_all_held_calls(build_agent, guard, shop):
    agent = build_agent(build_usd_refund_calls(150))
    guard.approvals.approve(
        get_approval_ids(invoke_agent(agent, config=create_thread_config()))[150], by="ops"
    )
    assert (
        "rejected"
        in get_tool_texts(
            invoke_agent(agent, Command(resume={"reject": True}), create_thread_config())
        )[0]
    )
    assert shop.effects == []


def test_a_scope_with_no_id_keeps_the_threads_limit(build_agent, guard, shop):
    rule = {"id": "cap", "tool": "refund", "action": "allow", "limit": {"calls": 1}}
    limited = Guard({"rules": [rule]}, home=guard.home)
    with limited.run(user="u") as run:
        invoke_agent(
            build_agent(build_refund_calls(5), guard=limited), config=create_thread_config()
        )
    with limited.run(user="u"):
        invoke_agent(
            build_agent([], [], build_refund_calls(6), guard=limited), config=create_thread_config()
        )
    assert (get_paid_amounts(shop), len(list(limited.receipts(run.id)))) == ([5], 2)
