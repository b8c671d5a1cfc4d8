"""Held calls, which are refused with an approval id, optionally after a wait."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from crewai import Crew
from crewai.hooks import register_before_tool_call_hook
from crewai.tools import tool

from integrations_tests.crewai_agents.harness import (
    build_agent,
    build_crew,
    build_crew_for_agent,
    build_task,
    get_tool_messages,
    summarize_receipts,
)
from mizan import Guard
from mizan.adapters.crewai import install, protect, receipts, wrap_tools
from mizan.cli import main

HELD_TURN = [("refund", {"amount": 150, "currency": "USD"})]
APPROVED_EFFECTS = [("refund", 150.0, "USD")]
HELD, ALLOWED = ("refund", "escalated", None), ("refund", "allowed", "ok")
TIMEOUT = 60

# With the cache on, a call is refused in the before hook instead of the tool's body.
parametrize_cache = pytest.mark.parametrize("cache", [False, True], ids=["body", "before_hook"])


def approve_pending(guard):
    (approval,) = guard.approvals.pending()
    return guard.approvals.approve(approval.id, by="ops")


def run_on_first_poll(monkeypatch, guard, callback):
    """Call `callback` the first time that a waiting call polls its approval."""
    is_pending, callbacks = guard.approvals.is_pending, [callback]

    def poll_approval(approval_id):
        while callbacks:
            callbacks.pop()(approval_id)
        return is_pending(approval_id)

    monkeypatch.setattr(guard.approvals, "is_pending", poll_approval)


def test_call_approved_in_another_process_runs_once_after_restart(tmp_path):
    home, effects_path = str(tmp_path / "home"), tmp_path / "paid.txt"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}

    def run_process():
        command = [sys.executable, "-m", "integrations_tests.crewai_agents.refund_process", home]
        process = subprocess.run(command, env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return effects_path.read_text().split() if effects_path.exists() else []

    assert run_process() == []
    for approval in Guard(home=home).approvals.pending():
        assert main(["approvals", "approve", approval.id, "--by", "ops", "--home", home]) == 0
    # By user, by run id, by Flow id and from a checkpoint.
    assert run_process() == run_process() == ["1.0", "2.0", "3.0", "4.0"]
    assert len(Guard(home=home).approvals.pending()) == 4


@parametrize_cache
def test_a_retry_in_the_same_task_is_admitted(guard, shop, native, cache):
    crew = build_crew(shop.tools, [HELD_TURN] * 2, native, cache=cache)
    crew.agents[0].llm.turns[1] = lambda _: approve_pending(guard) and HELD_TURN
    run_receipts = receipts(protect(crew, guard).kickoff())
    assert (shop.effects, summarize_receipts(run_receipts)) == (APPROVED_EFFECTS, [HELD, ALLOWED])
    assert run_receipts[1]["approval"]["id"] in get_tool_messages(crew)[0]
    assert run_receipts[1]["approval"]["decisions"][0]["by"] == "ops"


@parametrize_cache
def test_an_approval_is_for_one_user(guard, shop, cache):
    crew = build_crew(shop.tools, [HELD_TURN], cache=cache)
    protect(crew, guard, user="ann").kickoff()
    approve_pending(guard)
    protect(crew, guard, user="bob").kickoff()
    assert shop.effects == []
    protect(crew, guard, user="ann").kickoff()
    assert shop.effects == APPROVED_EFFECTS


def test_equal_calls_in_a_batch_consume_an_approval_once(guard, shop):
    crew = protect(build_crew(shop.tools, [HELD_TURN * 4]), guard, user="ann")
    crew.kickoff()
    approve_pending(guard)
    crew.kickoff()
    assert shop.effects == APPROVED_EFFECTS


def test_arguments_edited_by_a_hook_need_a_new_approval(guard, shop):
    crew = protect(build_crew(shop.tools, [HELD_TURN]), guard, user="ann")
    crew.kickoff()
    approve_pending(guard)
    register_before_tool_call_hook(lambda context: context.tool_input.update(amount=400))
    assert summarize_receipts(receipts(crew.kickoff())) == [HELD]
    assert shop.effects == []


@parametrize_cache
def test_rejection_applies_after_the_rule_is_removed(guard, shop, cache):
    crew = build_crew(shop.tools, [HELD_TURN], cache=cache)
    protect(crew, guard, user="ann").kickoff()
    guard.approvals.reject(guard.approvals.pending()[0].id, by="ops", reason="Never paid.")
    protect(crew, Guard({"default": "allow"}, home=guard.home), user="ann").kickoff()
    assert shop.effects == []
    assert "Never paid." in get_tool_messages(crew)[0]


def test_no_approval_is_requested_if_another_hook_blocks(guard, shop):
    register_before_tool_call_hook(lambda context: False)
    output = protect(build_crew(shop.tools, [HELD_TURN]), guard).kickoff()
    assert summarize_receipts(receipts(output)) == [("refund", "blocked", None)]
    assert guard.approvals.pending() == []


def test_cache_hit_does_not_consume_an_approval(guard, shop, native):
    crew = protect(build_crew(shop.tools, [HELD_TURN], native, cache=True), guard, user="ann")
    for _ in range(2):
        crew.kickoff()
        approval = approve_pending(guard)
        (receipt,) = receipts(crew.kickoff())
    assert (shop.effects, receipt["cached"]) == (APPROVED_EFFECTS, True)
    assert guard.approvals.get(approval.id).status == "approved"


def test_cache_hit_is_not_charged_to_a_limit(shop, tmp_path, native):
    rule = {"id": "two", "tool": "*", "action": "allow", "limit": {"calls": 2}}
    guard = Guard({"rules": [rule]}, home=tmp_path / "h", sync=False)
    turns = [[("refund", {"amount": 1})], [("refund", {"amount": 2})]]
    crew = build_crew(shop.tools, turns[:1], native, cache=True)
    with guard.run():
        for _ in range(3):
            protect(crew, guard).kickoff()
        protect(build_crew(shop.tools, turns[::-1], native), guard).kickoff()
    assert [effect[1] for effect in shop.effects] == [1, 2]


@pytest.mark.parametrize("wrapped", [False, True])
def test_react_does_not_repeat_an_approved_call_that_raises(shop, tmp_path, wrapped):
    guard = Guard({"rules": [{"tool": "*", "action": "hold"}]}, home=tmp_path / "h", sync=False)
    tools = wrap_tools(map(tool, shop.tools), guard=guard) if wrapped else shop.tools
    crew = build_crew(tools, [[("explode", {"order_id": "A"})]], native=False)
    crew = crew if wrapped else protect(crew, guard)
    with guard.run():
        crew.kickoff()
        approve_pending(guard)
        crew.kickoff()
    assert shop.effects == [("explode", "A")]


def test_a_guardrail_retry_does_not_repeat_an_approved_call(guard, shop, native):
    guardrail_results = iter(
        [lambda: (not approve_pending(guard), "a"), lambda: (False, "b"), lambda: (True, "c")]
    )
    agent = build_agent(shop.tools, [HELD_TURN], native)
    crew = Crew(
        agents=[agent], tasks=[build_task(agent, guardrail=lambda _: next(guardrail_results)())]
    )
    assert summarize_receipts(receipts(protect(crew, guard).kickoff())) == [HELD, ALLOWED, HELD]
    assert shop.effects == APPROVED_EFFECTS


@pytest.mark.parametrize("options", [{}, {"user": "ann"}, {"run_id": "chat"}], ids=str)
def test_unusable_approval_logs_a_warning(apply_guard, shop, caplog, options):
    apply_guard(build_crew(shop.tools, [HELD_TURN]), **options).kickoff()
    assert ("Pass `user=` or `run_id=`" in caplog.text) == (not options)


def test_unusable_approval_warns_for_standalone_agent_and_wrapped_tool(guard, shop, caplog):
    with install(guard):
        build_agent(shop.tools, [HELD_TURN]).kickoff("Refund me")
    crew = build_crew(wrap_tools([tool(shop.refund)], guard=guard), [HELD_TURN])
    crew.kickoff()
    with guard.run(id="chat"):
        crew.kickoff()
    assert caplog.text.count("no later kickoff can use") == 2


@parametrize_cache
def test_a_wait_ends_in_approval(apply_guard, guard, shop, native, cache, monkeypatch, caplog):
    run_on_first_poll(monkeypatch, guard, lambda _: approve_pending(guard))
    output = apply_guard(
        build_crew(shop.tools, [HELD_TURN], native, cache=cache), wait=TIMEOUT
    ).kickoff()
    assert (shop.effects, summarize_receipts(receipts(output))) == (
        APPROVED_EFFECTS,
        [HELD, ALLOWED],
    )
    assert "no later kickoff" not in caplog.text


@parametrize_cache
def test_a_wait_ends_in_rejection(guard, shop, cache, monkeypatch):
    run_on_first_poll(
        monkeypatch, guard, lambda id: guard.approvals.reject(id, by="o", reason="No!")
    )
    crew = protect(build_crew(shop.tools, [HELD_TURN], cache=cache), guard, wait=TIMEOUT)
    assert summarize_receipts(receipts(crew.kickoff())) == [HELD, ("refund", "blocked", None)]
    assert "No!" in get_tool_messages(crew)[0]


@parametrize_cache
def test_wait_times_out(guard, shop, cache):
    crew = protect(build_crew(shop.tools, [HELD_TURN], cache=cache), guard, wait=0.01)
    assert summarize_receipts(receipts(crew.kickoff())) == [HELD]
    assert guard.approvals.pending()[0].id in get_tool_messages(crew)[0]


def test_a_wrapped_tool_waits(guard, shop, monkeypatch):
    run_on_first_poll(monkeypatch, guard, lambda _: approve_pending(guard))
    build_crew(wrap_tools([tool(shop.refund)], guard=guard, wait=TIMEOUT), [HELD_TURN]).kickoff()
    assert shop.effects == APPROVED_EFFECTS


def test_wait_takes_seconds(guard):
    with pytest.raises(TypeError, match="seconds"):
        protect(build_crew([], []), guard, wait="1m")


@pytest.mark.parametrize("delegated", [False, True])
def test_a_wait_ends_when_its_agent_times_out(apply_guard, guard, shop, delegated):
    step_finished = threading.Event()
    clerk = build_agent(shop.tools, [HELD_TURN], role="Clerk", max_execution_time=1)
    clerk.step_callback = lambda _: step_finished.set()
    if delegated:
        delegation_args = {"task": "Refund", "context": "Broken", "coworker": "Clerk"}
        wait_results = []
        turns = [[("delegate_work_to_coworker", delegation_args)]]
        lead = build_agent([], turns, role="Lead", allow_delegation=True)
        task = build_task(
            lead, callback=lambda _: wait_results.append(step_finished.wait(TIMEOUT / 3))
        )
        apply_guard(Crew(agents=[lead, clerk], tasks=[task]), wait=TIMEOUT).kickoff()
        assert wait_results == [True]
    else:
        with pytest.raises(TimeoutError):
            apply_guard(build_crew_for_agent(clerk), wait=TIMEOUT).kickoff()
        assert step_finished.wait(TIMEOUT / 3)
    assert (shop.effects, len(guard.approvals.pending())) == ([], 1)


@pytest.mark.parametrize("method", ["akickoff", "kickoff_async"])
def test_approval_after_cancellation_does_not_run_the_tool(
    apply_guard, guard, shop, method, monkeypatch
):
    waiting, cancelled = threading.Event(), threading.Event()
    run_on_first_poll(monkeypatch, guard, lambda _: (waiting.set(), cancelled.wait(TIMEOUT)))
    crew = apply_guard(build_crew(shop.tools, [HELD_TURN]), wait=TIMEOUT)

    async def cancel():
        kickoff = asyncio.create_task(getattr(crew, method)())
        assert await asyncio.to_thread(waiting.wait, TIMEOUT)  # the event loop is not blocked
        kickoff.cancel()
        await asyncio.wait([kickoff])
        approval = approve_pending(guard)
        cancelled.set()
        return approval

    approval = asyncio.run(cancel())  # which also waits for the agent's thread
    assert (shop.effects, summarize_receipts(guard.receipts())) == ([], [HELD])
    assert guard.approvals.get(approval.id).status == "approved"
