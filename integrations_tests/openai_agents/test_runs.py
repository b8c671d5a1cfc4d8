import asyncio

import pytest
from agents import Agent, RunConfig, SQLiteSession, function_tool
from agents.tracing.provider import SynchronousMultiTracingProcessor
from agents.tracing.traces import TraceImpl

from integrations_tests.openai_agents.scripted import (
    ScriptedModel,
    build_answer,
    build_call,
    create_agent,
    get_outcomes,
    get_run_ids,
    get_stored_outcomes,
    restore_and_approve,
    restore_state,
    run_plain,
    run_sync,
)
from mizan.adapters.openai import protect, receipt_tool, receipts


def test_session_is_one_run_and_stores_no_receipts(guard, refund, runner):
    session = SQLiteSession("chat-42")
    for amount in (1, 2):
        agent = protect(create_agent([refund], build_call("refund", {"amount": amount})), guard)
        result = run_sync(agent, runner=runner, session=session)
    assert len(list(guard.receipts("chat-42"))) == 2
    assert "rcpt_" not in str([asyncio.run(session.get_items()), result.to_input_list()])
    session.close()


@pytest.mark.parametrize(
    "options", [{"conversation_id": "chat-42"}, {"run_config": RunConfig(group_id="chat-42")}]
)
def test_sdk_conversation_id_becomes_run_id(guard, refund, runner, options):
    run_sync(
        protect(create_agent([refund], build_call("refund", {"amount": 1})), guard),
        runner=runner,
        **options,
    )
    assert get_run_ids(guard) == {"chat-42"}


@pytest.mark.parametrize("has_run_id", [False, True])
@pytest.mark.parametrize("has_server_history", [False, True])
def test_facts_require_run_id_in_continued_conversation(
    create_guard, refund, effects, runner, has_run_id, has_server_history
):
    guard = create_guard({"tool": "refund", "when": "'Untrusted' in facts", "action": "block"})
    first = run_sync(
        protect(create_agent([refund], build_call("refund", {"amount": 1})), guard), runner=runner
    )
    agent = create_agent([refund], build_call("refund", {"amount": 2}))
    history_options = (
        {"previous_response_id": "r"} if has_server_history else {"input": first.to_input_list()}
    )
    run_sync(
        protect(agent, guard, run_id="chat" if has_run_id else None),
        runner=runner,
        **history_options,
    )
    assert effects == ([1, 2] if has_run_id else [1])
    assert ("run_id=" in agent.model.tool_outputs[-1]) is not has_run_id


def test_concurrent_runs_of_one_agent_are_isolated(create_guard):
    barrier = asyncio.Barrier(8)

    class ProfileModel(ScriptedModel):
        def get_next_output(self, input):
            return [
                build_call("profile", {"owner": input[0]["content"]})
                if len(input) < 4
                else build_answer()
            ]

    @function_tool
    async def profile(owner: str):
        await barrier.wait()

    guard = create_guard({"tool": "profile", "when": "args.owner != user", "action": "block"})
    agent = Agent("Support", tools=[profile], model=ProfileModel())
    agent = protect(agent, guard, user=lambda context: context.context)

    async def main():
        return await asyncio.gather(*(run_plain(agent, user, context=user) for user in "abcdefgh"))

    for result in asyncio.run(main()):
        assert get_outcomes(result) == [("profile", "allowed", "ok")] * 2
        assert (
            len({(receipt["user"], receipt["subject"]["run_id"]) for receipt in receipts(result)})
            == 1
        )
    assert len(get_run_ids(guard)) == 8


@pytest.fixture
def build_agent(guard, refund_function):
    """Build a new agent on each call, as after a restart."""
    tools = [
        function_tool(refund_function, needs_approval=True),
        function_tool(refund_function, name_override="tip"),
    ]
    return lambda *turns: protect(create_agent(tools, *turns), guard)


@pytest.mark.parametrize("is_serialized", [True, False])
def test_run_id_and_receipts_survive_pause(guard, build_agent, effects, runner, is_serialized):
    paused = run_sync(
        build_agent([build_call("tip", {"amount": 1}), build_call("refund", {"amount": 5})]),
        runner=runner,
    )
    assert effects == [1]
    if is_serialized:
        agent = build_agent()
        state = restore_and_approve(agent, paused)
    else:
        agent, state = paused.last_agent, paused.to_state()
        state.approve(paused.interruptions[0])
    result = run_sync(agent, state, runner=runner)
    assert effects == [1, 5]
    assert receipts(result) == list(guard.receipts())
    assert len(receipts(result)) == 2
    assert len(get_run_ids(guard)) == 1


def test_scope_id_is_restored_outside_scope(guard, build_agent):
    with guard.run(id="chat-42"):
        paused = run_sync(build_agent(build_call("refund", {"amount": 5})))
    agent = build_agent()
    run_sync(agent, restore_and_approve(agent, paused))
    assert get_run_ids(guard) == {"chat-42"}


def test_sdk_approval_does_not_override_block(create_guard, build_agent, refund_function, effects):
    paused = run_sync(build_agent(build_call("refund", {"amount": 5})))
    stricter = create_guard({"tool": "refund", "action": "block"})
    agent = protect(create_agent([function_tool(refund_function, needs_approval=True)]), stricter)
    assert get_outcomes(run_sync(agent, restore_and_approve(agent, paused))) == [
        ("refund", "blocked", None)
    ]
    assert effects == []


def test_rejected_call_does_not_run_or_leave_intent(guard, build_agent, effects):
    agent = build_agent(build_call("refund", {"amount": 5}))
    state = restore_state(agent, run_sync(agent))
    state.reject(state.get_interruptions()[0])
    run_sync(agent, state)
    assert effects == get_stored_outcomes(guard) == []


def test_each_resume_of_sdk_pause_is_decided_and_recorded(guard, build_agent, effects):
    agent = build_agent(build_call("refund", {"amount": 5}))
    paused = run_sync(agent)
    for _ in range(2):
        run_sync(agent, restore_and_approve(agent, paused))
    assert len(effects) == len(get_stored_outcomes(guard)) == 2


@pytest.mark.parametrize("amount", [5, 5.5, 200.5, "200"])
def test_approval_predicate_pauses_same_as_unguarded(guard, refund_function, amount):
    async def is_large_amount(context, args, call_id):
        return float(args["amount"]) > 100

    def count_interruptions(wrap):
        tool = function_tool(refund_function, needs_approval=is_large_amount)
        return len(
            run_sync(
                wrap(create_agent([tool], build_call("refund", {"amount": amount})))
            ).interruptions
        )

    assert count_interruptions(lambda agent: protect(agent, guard)) == count_interruptions(
        lambda agent: agent
    )
    assert len(get_stored_outcomes(guard)) == 1 - count_interruptions(lambda agent: agent)


TEXT_HISTORY = [
    {"role": role, "content": text}
    for role, text in (("user", "Read it."), ("assistant", "A page."), ("user", "Go on."))
]


@pytest.mark.parametrize("group_id", [None, "chat-42"])
@pytest.mark.parametrize("is_decorated", [False, True])
def test_text_history_requires_run_id_or_trace_group(create_guard, runner, group_id, is_decorated):
    guard = create_guard({"tool": "refund", "when": "'Untrusted' in facts", "action": "block"})

    async def refund(amount: float) -> str:
        return "refunded"

    tool = function_tool(receipt_tool(refund, guard=guard) if is_decorated else refund)
    agent = create_agent([tool], build_call("refund", {"amount": 1}))
    # This trace exports nothing. With tracing turned off, `trace()` drops its group id.
    with TraceImpl("test", None, group_id, None, SynchronousMultiTracingProcessor()):
        run_sync(
            agent if is_decorated else protect(agent, guard), runner=runner, input=TEXT_HISTORY
        )
    assert ("run_id=" in agent.model.tool_outputs[-1]) == (group_id is None)
    assert ("chat-42" in get_run_ids(guard)) == (group_id is not None)
