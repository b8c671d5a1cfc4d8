import asyncio
import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import agents
import pytest
from agents import Agent, RunState, function_tool, handoff
from pydantic import BaseModel, field_validator

from integrations_tests.openai_agents.scripted import (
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
from mizan import Guard
from mizan.adapters.openai import approval_id, protect, receipts
from mizan.core.errors import ApprovalError

HOLD = {"tool": "refund", "when": "args.amount > 100", "action": "hold"}
BLOCK = {"tool": "refund", "when": "args.amount > 5000", "action": "block", "reason": "Too much."}
OK, BLOCKED = ("refund", "allowed", "ok"), ("refund", "blocked", None)
HELD = ("refund", "escalated", None)


@pytest.fixture
def guard(create_guard):
    return create_guard(HOLD, BLOCK)


def build_refund_calls(*amounts):
    return [build_call("refund", {"amount": amount}) for amount in amounts]


def get_approval_ids(result):
    return [approval_id(result, item) for item in result.interruptions]


class RefundHarness:
    """Runs a refund agent behind the handoffs and tools in `route`. Each resume rebuilds it."""

    def __init__(self, guard, refund_function, runner, route):
        self.guard, self.options = guard, {}
        self._refund_function, self._runner, self._route = refund_function, runner, route

    def _build_agent(self, turns, is_new_run):
        agent = create_agent(
            [function_tool(self._refund_function, **self.options)], *turns, name="billing"
        )
        self.model = agent.model
        for depth, step in enumerate(self._route):
            name = f"transfer_to_{agent.name}"
            start = [build_call(name, {"input": "go"})] * is_new_run
            if step == "tool":
                agent = create_agent([agent.as_tool(name, "")], *start, name=f"router{depth}")
            else:
                agent = create_agent([], *start, name=f"router{depth}", handoffs=[agent])
        return protect(agent, self.guard)

    def start(self, *turns):
        return run_sync(self._build_agent(turns, True), runner=self._runner)

    def resume(self, paused, decide=lambda state, item: None, next_turns=()):
        agent = self._build_agent(next_turns, False)
        state = restore_state(agent, paused)
        for item in state.get_interruptions():
            decide(state, item)
        return run_sync(agent, state, runner=self._runner)

    @property
    def tool_outputs(self):
        return [text for text in self.model.tool_outputs if "assistant" not in text]

    def get_refund_outcomes(self):
        return [item for item in get_stored_outcomes(self.guard) if item[0] == "refund"]


# Older SDKs cannot resume a pause that is two agents deep, guarded or not.
NESTED_ROUTES = [] if agents.__version__.startswith("0.20.") else [("tool", "tool")]


@pytest.fixture(params=[(), ("handoff",), ("tool",), *NESTED_ROUTES], ids="-".join)
def harness(request, guard, refund_function, runner):
    return RefundHarness(guard, refund_function, runner, request.param)


def test_store_approval_runs_call_once(harness, guard, effects):
    paused = harness.start(build_refund_calls("150", 5))
    (approval,) = guard.approvals.pending()
    assert (get_approval_ids(paused), approval.args, effects) == (
        [approval.id],
        {"amount": 150.0},
        [5],
    )
    guard.approvals.approve(approval.id, by="ops")
    for _ in range(2):
        assert harness.resume(paused).final_output == "done"
        assert sorted(harness.tool_outputs) == ["refunded 150.0", "refunded 5.0"]
    assert (effects, len(get_run_ids(guard))) == ([5, 150], 1)
    assert sum("replay_of" in receipt for receipt in guard.receipts()) == 1


def test_pending_call_pauses_again(harness, guard, effects):
    paused = harness.start(build_refund_calls(150))
    paused_again = harness.resume(paused)
    assert (get_approval_ids(paused_again), harness.get_refund_outcomes(), effects) == (
        get_approval_ids(paused),
        [HELD],
        [],
    )
    guard.approvals.approve(get_approval_ids(paused_again)[0], by="ops")
    harness.resume(paused_again)
    assert effects == [150]


def test_state_approval_is_recorded_and_spent_once(harness, guard, effects):
    paused = harness.start(build_refund_calls(150))
    result, _ = (harness.resume(paused, RunState.approve) for _ in range(2))
    assert (effects, harness.tool_outputs) == ([150], ["refunded 150.0"])
    approval = next(receipt for receipt in receipts(result)[::-1] if "approval" in receipt)[
        "approval"
    ]
    assert (approval["id"], approval["decisions"][0]["by"]) == (
        get_approval_ids(paused)[0],
        "application",
    )
    with pytest.raises(ApprovalError, match="spent"):
        harness.resume(paused, RunState.reject)


def test_state_rejection_is_recorded_and_final(harness, guard, effects):
    paused = harness.start(build_refund_calls(150))
    harness.resume(paused, lambda state, item: state.reject(item, rejection_message="Never paid."))
    assert (harness.tool_outputs, harness.get_refund_outcomes()) == (
        ["Never paid."],
        [HELD, BLOCKED],
    )
    assert guard.approvals.get(get_approval_ids(paused)[0]).status == "rejected"
    harness.resume(paused, RunState.approve)
    assert effects == []


@pytest.mark.parametrize("decide", [RunState.approve, lambda *_: None], ids=["approve", "plain"])
def test_store_rejection_applies_under_relaxed_policy(
    harness, guard, create_guard, effects, decide
):
    paused = harness.start(build_refund_calls(150))
    guard.approvals.reject(get_approval_ids(paused)[0], by="ops", reason="Never paid.")
    harness.guard = create_guard()
    assert harness.resume(paused, decide).interruptions == effects == []
    assert "Never paid." in harness.tool_outputs[0]
    assert harness.get_refund_outcomes() == [HELD, BLOCKED]


def test_always_approve_does_not_cover_later_calls(harness, guard, effects):
    paused = harness.start(build_refund_calls(150))
    next_pause = harness.resume(
        paused, lambda state, item: state.approve(item, True), [build_refund_calls(900)]
    )
    assert (get_approval_ids(next_pause), effects) == ([guard.approvals.pending()[0].id], [150])
    assert (get_approval_ids(harness.resume(next_pause)), effects) == (
        get_approval_ids(next_pause),
        [150],
    )
    harness.resume(next_pause, RunState.approve)
    assert effects == [150, 900]


def test_each_held_call_in_batch_has_separate_approval(harness, guard, effects):
    paused = harness.start(build_refund_calls(150, 4000, 150))
    first, large, second = get_approval_ids(paused)
    guard.approvals.approve(first, by="ops")
    paused = harness.resume(paused)
    assert {large, second} <= set(get_approval_ids(paused))
    guard.approvals.reject(large, by="ops")
    guard.approvals.reject(second, by="ops")
    assert harness.resume(paused).interruptions == []
    assert 4000 not in effects
    assert len(effects) <= 1


def test_state_approval_does_not_count_toward_multiple_approvers(harness, create_guard, effects):
    harness.guard = guard = create_guard(HOLD | {"approvers": 2})
    paused = harness.start(build_refund_calls(150))
    for _ in range(2):
        paused = harness.resume(paused, RunState.approve)
    assert effects == []
    for name, expected_effects in (("ops", []), ("finance", [150])):
        guard.approvals.approve(get_approval_ids(paused)[0], by=name)
        paused = harness.resume(paused)
        assert effects == expected_effects


def test_expired_approval_is_requested_again(harness, tmp_path, effects):
    now = [1e9]
    policy = {"default": "allow", "rules": [HOLD | {"expires": "1h"}]}
    harness.guard = Guard(policy, home=tmp_path / "home", sync=False, clock=lambda: now[0])
    paused = harness.start(build_refund_calls(150))
    now[0] += 7200
    paused_again = harness.resume(paused, RunState.approve)
    assert (get_approval_ids(paused_again), effects) == (
        [harness.guard.approvals.pending()[0].id],
        [],
    )
    assert get_approval_ids(paused_again) != get_approval_ids(paused)


def test_block_rule_added_during_pause_blocks_call(
    guard, create_guard, refund_function, runner, effects
):
    harness = RefundHarness(guard, refund_function, runner, ())
    paused = harness.start(build_refund_calls(150))
    harness.guard = create_guard({"tool": "refund", "action": "block"})
    assert harness.resume(paused).interruptions == effects == []


async def needs_approval_over_50(context, args, call_id):
    return args["amount"] > 50


async def never_needs_approval(context, args, call_id):
    return False


@pytest.mark.parametrize("needs_approval", [False, True, needs_approval_over_50])
@pytest.mark.parametrize("rules", [[BLOCK], [BLOCK, HOLD]], ids=len)
def test_blocked_call_requests_no_approval(
    create_guard, refund_function, runner, effects, needs_approval, rules
):
    guard = create_guard(*rules)
    batch = [
        *build_refund_calls(9000, "9000", "lots"),
        build_call("refund", "{bad"),
        build_call("refund", ""),
    ]
    agent = create_agent([function_tool(refund_function, needs_approval=needs_approval)], batch)
    result = run_sync(protect(agent, guard), runner=runner)
    assert result.interruptions == guard.approvals.pending() == effects == []
    assert get_outcomes(result) == [BLOCKED] * 5
    assert "Too much." in agent.model.tool_outputs[0]


@pytest.mark.parametrize("needs_approval", [True, needs_approval_over_50, never_needs_approval])
def test_store_approval_does_not_satisfy_needs_approval(harness, guard, effects, needs_approval):
    harness.options = {"needs_approval": needs_approval}
    paused = harness.start(build_refund_calls(150.5))
    guard.approvals.approve(get_approval_ids(paused)[0], by="ops")
    paused = harness.resume(paused)
    assert effects == ([150.5] if needs_approval is never_needs_approval else [])
    if needs_approval is not never_needs_approval:
        harness.resume(paused, RunState.approve)
    assert effects == [150.5]


def test_needs_approval_pause_has_no_approval_id(harness, guard, effects):
    harness.options = {"needs_approval": True}
    paused = harness.start(build_refund_calls(5))
    assert (get_approval_ids(harness.resume(paused)), effects) == ([None], [])
    harness.resume(paused, RunState.approve)
    assert effects == [5]


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.parametrize("in_store", [False, True])
def test_in_memory_state_resumes(guard, refund, runner, effects, as_tool, in_store):
    agent = create_agent([refund], build_refund_calls(150), name="billing")
    if as_tool:
        agent = create_agent([agent.as_tool("ask", "")], build_call("ask", {"input": "go"}))
    agent = protect(agent, guard)
    paused = run_sync(agent, runner=runner)
    state, (item,) = paused.to_state(), paused.interruptions
    if in_store:
        guard.approvals.approve(approval_id(state, item), by="ops")
    else:
        state.approve(item)
    assert guard.approvals.pending() == []
    assert (run_sync(agent, state, runner=runner).final_output, effects) == ("done", [150])


def test_copied_context_can_restore_state(guard, refund_function, effects):
    agent = protect(
        create_agent(
            [function_tool(refund_function, needs_approval=True)], build_refund_calls(150)
        ),
        guard,
    )
    paused = run_sync(agent)
    saved, context = paused.to_state().to_string(), copy.deepcopy(paused.context_wrapper)
    context.approve_tool(item := paused.interruptions[0])
    assert paused.context_wrapper.is_tool_approved("refund", item.call_id) is None
    state = asyncio.run(RunState.from_string(agent, saved, context_override=context))
    state.approve(state.get_interruptions()[0])
    run_sync(agent, state)
    assert effects == [150]


def test_edited_arguments_need_new_approval(guard, refund, effects):
    agent = protect(create_agent([refund], build_refund_calls(150.25)), guard)
    paused = run_sync(agent)
    guard.approvals.approve(get_approval_ids(paused)[0], by="ops")
    saved = paused.to_state().to_json()
    saved["context"].pop("tool_invocations")  # otherwise the SDK rejects the edit
    text = json.dumps(saved).replace("150.25", "4000")
    result = run_sync(agent, asyncio.run(RunState.from_string(agent, text)))
    assert (guard.approvals.get(get_approval_ids(result)[0]).args, effects) == (
        {"amount": 4000},
        [],
    )


def test_concurrent_resumes_run_tool_once(guard, refund, effects):
    agent = protect(create_agent([refund], build_refund_calls(150)), guard)
    paused = run_sync(agent)
    states = [restore_and_approve(agent, paused) for _ in range(6)]

    async def main():
        return await asyncio.gather(*(run_plain(agent, state) for state in states))

    assert [result.final_output for result in asyncio.run(main())] == ["done"] * 6
    assert effects == [150]


def test_later_turn_is_not_replayed(guard, create_guard, refund_function, effects):
    harness = RefundHarness(guard, refund_function, run_plain, ())
    paused = harness.start(build_refund_calls(150))
    harness.guard = create_guard()
    for _ in range(2):
        harness.resume(paused, RunState.approve, [build_call("refund", {"amount": 5}, "same")])
    assert effects == [150, 5, 5]


def test_call_held_only_after_screening_is_refused(create_guard, effects):
    amounts = iter([5, 150])

    class Claim(BaseModel):
        amount: float
        vary_amount = field_validator("amount")(lambda _: next(amounts))

    @function_tool
    def refund(claim: Claim):
        effects.append(claim)

    guard = create_guard(HOLD | {"when": "args.claim.amount > 100"})
    agent = create_agent([refund], build_call("refund", {"claim": {"amount": 1}}))
    assert run_sync(protect(agent, guard)).interruptions == effects == []
    assert guard.approvals.pending()[0].id in agent.model.tool_outputs[0]


def test_two_guards_create_separate_approvals(guard, create_guard, refund, effects):
    other = create_guard(HOLD, home="other")
    agent = protect(protect(create_agent([refund], build_refund_calls(9000, 150)), other), guard)
    paused = run_sync(agent)
    assert [len(owner.approvals.pending()) for owner in (guard, other)] == [1, 1]
    run_sync(agent, restore_and_approve(agent, paused))
    assert effects == [150]


def test_held_handoff_is_refused_and_retry_is_admitted(create_guard, runner):
    guard = create_guard({"tool": "transfer_to_vault", "action": "hold"})
    agent = create_agent(
        [], build_call("transfer_to_vault"), handoffs=[create_agent([], name="vault")]
    )
    agent = protect(agent, guard, user="u-17")
    assert run_sync(agent, runner=runner).last_agent is agent
    (approval,) = guard.approvals.pending()
    assert approval.id in agent.model.tool_outputs[0]
    guard.approvals.approve(approval.id, by="ops")
    agent.model.turns = [[build_call("transfer_to_vault")]]
    assert run_sync(agent, runner=runner).last_agent.name == "vault"


def test_handoff_in_paused_batch_runs_once(guard, refund, effects):
    next_handoff = handoff(
        create_agent([], name="next"), on_handoff=lambda _: effects.append("handed")
    )
    batch = [*build_refund_calls(150), build_call("transfer_to_next")]
    agent = protect(create_agent([refund], batch, handoffs=[next_handoff]), guard)
    paused = run_sync(agent)
    assert [
        run_sync(agent, restore_and_approve(agent, paused)).last_agent.name for _ in range(2)
    ] == ["next"] * 2
    assert effects == [150, "handed"]


def test_agent_tool_can_be_held_and_then_pause(create_guard, refund_function, runner, effects):
    limit = {"id": "one", "tool": "transfer_to_*", "action": "hold", "limit": {"calls": 1}}
    harness = RefundHarness(create_guard(HOLD, limit), refund_function, runner, ("tool",))
    paused = harness.resume(harness.start(), RunState.approve, [build_refund_calls(150)])
    assert [item.name for item in paused.interruptions] == ["refund"]
    assert harness.resume(paused, RunState.approve).interruptions == []
    assert effects == [150]


def test_guarded_tool_in_unguarded_agent_refuses_instead_of_pausing(guard, refund, effects):
    protected_agent = protect(create_agent([refund]), guard)
    run_sync(protected_agent)
    model = create_agent([], build_refund_calls(5, 150)).model
    assert run_sync(Agent("Other", tools=protected_agent.tools, model=model)).interruptions == []
    assert effects == [5]
    assert "apr_" in model.tool_outputs[1]


def test_approval_from_another_process_survives_restart(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}

    def run_module(*arguments):
        command = [sys.executable, "-m", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    module = "integrations_tests.openai_agents.restart_step"
    approval = run_module(module, "pause")
    run_module("mizan", "approvals", "approve", approval, "--by", "ops", "--home", "home")
    assert [run_module(module, "resume") for _ in range(2)] == ["refunded 900.0"] * 2
    assert (tmp_path / "effects").read_text().split() == ["900.0"]
