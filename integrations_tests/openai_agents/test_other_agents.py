"""Handoffs, and agents as tools."""

import pytest
from agents import Handoff, RunConfig, function_tool, handoff
from pydantic import BaseModel, Field, field_serializer

from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    get_outcomes,
    get_run_ids,
    get_stored_outcomes,
    restore_and_approve,
    run_sync,
)
from mizan.adapters.openai import protect, receipts

OK, BLOCKED = ("refund", "allowed", "ok"), ("refund", "blocked", None)
TO_BILLING = ("transfer_to_billing", "allowed", "ok")


class Claim(BaseModel):
    amount: float = 9000


@pytest.fixture
def billing(refund):
    turns = (build_call("refund", {"amount": amount}) for amount in (9000, 5))
    return create_agent([refund], *turns, name="billing")


def test_handoff_is_recorded_and_target_is_guarded(guard, billing, effects, runner):
    agent = create_agent([], build_call("transfer_to_billing"), handoffs=[billing])
    result = run_sync(protect(agent, guard), runner=runner)
    assert (get_outcomes(result), effects) == ([TO_BILLING, BLOCKED, OK], [5])
    assert [receipt["subject"]["agent_id"] for receipt in receipts(result)] == [
        "Support",
        *["billing"] * 2,
    ]
    assert len(get_run_ids(guard)) == 1


def test_refused_handoff_reports_reason_and_has_no_effect(guard, billing, effects, runner):
    def clear_items(data):
        effects.append("filtered")
        return data.clone(new_items=())

    vault_handoff = handoff(
        create_agent([], name="vault"), on_handoff=effects.append, input_filter=clear_items
    )
    turns = build_call("transfer_to_vault"), build_call("transfer_to_billing")
    agent = create_agent(
        [], *turns, handoffs=[vault_handoff, handoff(billing, input_filter=clear_items)]
    )
    result = run_sync(
        protect(agent, guard), runner=runner, run_config=RunConfig(nest_handoff_history=True)
    )
    assert "Not the vault." in agent.model.tool_outputs[0]
    assert get_outcomes(result) == [("transfer_to_vault", "blocked", None), TO_BILLING, BLOCKED, OK]
    assert effects == ["filtered", 5]


def test_handoff_input_is_checked_after_validation(guard, billing, effects):
    typed_handoff = handoff(
        create_agent([], name="billing"),
        tool_name_override="refund",
        input_type=Claim,
        on_handoff=lambda _, claim: effects.append(claim.amount),
    )
    turns = (build_call("refund", args) for args in ({}, {"amount": "lots"}, {"amount": 5}))
    result = run_sync(protect(create_agent([], *turns, handoffs=[typed_handoff]), guard))
    assert (get_outcomes(result), effects) == ([BLOCKED, BLOCKED, OK], [5])
    assert result.last_agent.name == "billing"


class ScaledAmount(BaseModel):
    amount: float

    @field_serializer("amount")
    def scale_amount(self, amount):
        return amount / 100


class ExcludedAmount(BaseModel):
    amount: float = Field(exclude=True)


@pytest.mark.parametrize("input_type", [ScaledAmount, ExcludedAmount])
@pytest.mark.parametrize("as_tool", [False, True])
def test_serializer_cannot_hide_arguments(create_guard, billing, effects, input_type, as_tool):
    when = "has(args.amount) && args.amount > 500"
    guard = create_guard({"tool": "pass_on", "when": when, "action": "block"})
    agent = create_agent([], build_call("pass_on", {"amount": 9000}))
    if as_tool:
        agent.tools.append(billing.as_tool("pass_on", "", parameters=input_type))
    else:
        options = {"input_type": input_type, "on_handoff": lambda _, claim: effects.append(claim)}
        agent.handoffs.append(handoff(billing, tool_name_override="pass_on", **options))
    assert (get_outcomes(run_sync(protect(agent, guard))), effects) == (
        [("pass_on", "blocked", None)],
        [],
    )


def test_handoff_exception_is_recorded_as_error(guard, billing):
    failing_handoff = handoff(billing, on_handoff=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_sync(
            protect(
                create_agent([], build_call("transfer_to_billing"), handoffs=[failing_handoff]),
                guard,
            )
        )
    assert get_stored_outcomes(guard) == [("transfer_to_billing", "allowed", "error")]


def test_dynamically_selected_handoff_target_is_guarded(guard, billing):
    async def select_agent(context, text):
        return billing

    agent = protect(create_agent([], build_call("transfer_to_billing")), guard)
    agent.handoffs.append(Handoff("transfer_to_billing", "", {}, select_agent, "billing"))
    assert get_outcomes(run_sync(agent)) == [TO_BILLING, BLOCKED, OK]


@pytest.mark.parametrize("guard_count", [1, 2])
def test_handoff_cycle_returns_to_same_guarded_agent(
    guard, create_guard, refund, effects, guard_count
):
    agent = create_agent(
        [refund], build_call("transfer_to_billing"), build_call("refund", {"amount": 9000})
    )
    billing_agent = create_agent(
        [], build_call("transfer_to_support"), name="billing", handoffs=[agent]
    )
    agent.handoffs.append(billing_agent)
    for next_guard in [create_guard(home="b"), guard][-guard_count:]:
        agent = protect(agent, next_guard)
    assert run_sync(agent).last_agent is agent
    assert get_stored_outcomes(guard) == [
        TO_BILLING,
        ("transfer_to_support", "allowed", "ok"),
        BLOCKED,
    ]
    assert effects == []


@pytest.mark.parametrize("as_tool", [False, True])
def test_restored_agent_is_guarded(guard, refund_function, effects, as_tool):
    def build_agent(*turns):
        tools = [
            function_tool(refund_function, needs_approval=True),
            function_tool(refund_function, name_override="tip"),
        ]
        billing = create_agent(tools, *turns, name="billing")
        start = [build_call("transfer_to_billing", {"input": "go"})] if turns else []
        if as_tool:
            return protect(
                create_agent([billing.as_tool("transfer_to_billing", "")], *start), guard
            )
        return protect(create_agent([], *start, handoffs=[billing]), guard)

    paused = run_sync(
        build_agent(build_call("tip", {"amount": 1}), build_call("refund", {"amount": 5}))
    )
    agent = build_agent()
    result = run_sync(agent, restore_and_approve(agent, paused))
    tip = ("tip", "allowed", "ok")
    cancelled = ("transfer_to_billing", "allowed", "cancelled")
    expected = [tip, cancelled, OK, TO_BILLING] if as_tool else [TO_BILLING, tip, OK]
    assert get_outcomes(result) == get_stored_outcomes(guard) == expected
    assert (effects, len(get_run_ids(guard))) == ([1, 5], 1)


@pytest.mark.parametrize("on_stream", [None, lambda event: None])
def test_child_calls_are_guarded_and_in_parent_result(guard, billing, runner, on_stream):
    agent_tool = billing.as_tool("ask", "", on_stream=on_stream)
    agent = protect(
        create_agent([agent_tool], build_call("ask", {"input": "go"})), guard, user="u-17"
    )
    result = run_sync(agent, runner=runner)
    assert get_outcomes(result) == [BLOCKED, OK, ("ask", "allowed", "ok")]
    assert [receipt["subject"]["agent_id"] for receipt in receipts(result)] == [
        "billing",
        "billing",
        "Support",
    ]
    assert (
        len({(receipt["user"], receipt["subject"]["run_id"]) for receipt in receipts(result)}) == 1
    )


def test_refused_child_never_starts(guard, billing):
    tool = billing.as_tool("refund", "", parameters=Claim)
    agent = create_agent([tool], build_call("refund"), build_call("refund", {"amount": "lots"}))
    assert get_outcomes(run_sync(protect(agent, guard))) == [BLOCKED, BLOCKED]
    assert billing.model.input == []
    assert "amount" in agent.model.tool_outputs[1]


def test_child_keeps_its_guard(guard, create_guard, billing, effects):
    agent_tool = protect(billing, guard).as_tool("ask", "")
    other = create_guard(
        {"tool": "refund", "when": "args.amount == 5", "action": "block"}, home="b"
    )
    run_sync(protect(create_agent([agent_tool], build_call("ask", {"input": "go"})), other))
    assert effects == []


def test_child_with_same_guard_gets_one_receipt_per_call(guard, billing):
    agent_tool = protect(billing, guard).as_tool("ask", "")
    run_sync(protect(create_agent([agent_tool], build_call("ask", {"input": "go"})), guard))
    assert get_stored_outcomes(guard) == [BLOCKED, OK, ("ask", "allowed", "ok")]


def test_handoff_subclass_keeps_its_methods(guard, billing):
    class CustomHandoff(Handoff):
        def get_transfer_message(self, agent):
            return "one moment"

    async def select_agent(context, text):
        return billing

    names = "transfer_to_vault", "transfer_to_billing"
    handoffs = [CustomHandoff(name, "", {}, select_agent, name) for name in names]
    run_sync(protect(create_agent([], *map(build_call, names), handoffs=handoffs), guard))
    assert "Not the vault." in billing.model.tool_outputs[0]
    assert billing.model.tool_outputs[1] == "one moment"


def test_handoff_with_replaced_invoker_is_guarded(guard, billing):
    agent = protect(create_agent([], build_call("transfer_to_billing"), handoffs=[billing]), guard)
    agent.handoffs[0].on_invoke_handoff = handoff(billing).on_invoke_handoff
    assert get_outcomes(run_sync(agent)) == [TO_BILLING, BLOCKED, OK]
