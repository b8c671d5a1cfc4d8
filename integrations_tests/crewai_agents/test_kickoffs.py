"""Each way to start a crew, and which crews a guard applies to."""

import asyncio
import gc
import json
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from crewai import Crew, Process
from crewai.agent.planning_config import PlanningConfig
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from crewai.hooks.dispatch import InterceptionPoint, get_hooks, scoped_hooks
from crewai.state.checkpoint_config import CheckpointConfig
from crewai.tools import BaseTool

from integrations_tests.crewai_agents.harness import (
    ALLOWED_EFFECTS,
    BLOCKED_THEN_ALLOWED,
    REFUND_TURNS,
    CheckpointFlushingLLM,
    ScriptedLLM,
    build_agent,
    build_crew,
    build_crew_for_agent,
    build_task,
    get_run_ids,
    summarize_receipts,
)
from mizan import Guard
from mizan.adapters.crewai import install, protect, receipts
from mizan.middleware.options import UnguardedToolWarning

UNGUARDED_EFFECTS = [("refund", 9000.0, "SAR"), *ALLOWED_EFFECTS]


def kickoff_in_thread(crew):
    with ThreadPoolExecutor() as pool:
        return pool.submit(crew.kickoff).result()


def consume_stream(crew):
    crew.stream = True
    stream = crew.kickoff()
    with ThreadPoolExecutor() as pool:
        pool.submit(list, stream).result()
    return stream


def build_async_stream_consumer(method, *args):
    async def consume(crew):
        crew.stream = True
        stream = await getattr(crew, method)(*args)
        async for _ in stream:
            pass
        return stream

    return lambda crew: asyncio.run(consume(crew))


KICKOFF_METHODS = {
    "kickoff_async": lambda crew: asyncio.run(crew.kickoff_async()),
    "akickoff": lambda crew: asyncio.run(crew.akickoff()),
    "for_each": lambda crew: crew.kickoff_for_each([{}]),
    "for_each_async": lambda crew: asyncio.run(crew.kickoff_for_each_async([{}])),
    "akickoff_for_each": lambda crew: asyncio.run(crew.akickoff_for_each([{}])),
    "copy": lambda crew: crew.copy().kickoff(),
    "model_copy": lambda crew: crew.model_copy().kickoff(),
    "thread": kickoff_in_thread,
    "stream": consume_stream,
    "stream_async": build_async_stream_consumer("kickoff_async"),
    "stream_akickoff": build_async_stream_consumer("akickoff"),
    "stream_for_each": build_async_stream_consumer("kickoff_for_each_async", [{}]),
}


@pytest.mark.parametrize("method_name", KICKOFF_METHODS)
def test_every_kickoff_method_is_guarded(apply_guard, shop, method_name):
    output = KICKOFF_METHODS[method_name](apply_guard(build_crew([shop.refund], REFUND_TURNS)))
    assert shop.effects == ALLOWED_EFFECTS
    assert summarize_receipts(receipts(output)) == BLOCKED_THEN_ALLOWED


def test_each_input_and_each_kickoff_is_its_own_run(apply_guard, shop):
    crew = apply_guard(build_crew([shop.refund], REFUND_TURNS))
    outputs = [*asyncio.run(crew.kickoff_for_each_async([{}] * 3)), crew.kickoff(), crew.kickoff()]
    assert [summarize_receipts(receipts(output)) for output in outputs] == [
        BLOCKED_THEN_ALLOWED
    ] * 5
    assert len(get_run_ids(receipts(outputs))) == 5


def test_stream_uses_the_run_in_which_it_was_created(guard, shop):
    crew = protect(build_crew(shop.tools, [[("profile", {"owner": "ann"})]], stream=True), guard)
    streams = []
    for user in ("ann", "bob"):
        with guard.run(id=f"chat-{user}", user=user):
            streams.append(crew.kickoff())
    for stream in streams:
        list(stream)
    assert [
        summary[1] for stream in streams for summary in summarize_receipts(receipts(stream))
    ] == [
        "allowed",
        "blocked",
    ]
    assert get_run_ids(receipts(streams[0])) == {"chat-ann"}


def test_async_tasks_share_the_run(apply_guard, shop):
    agents = [build_agent([shop.refund], REFUND_TURNS, role=role) for role in "ABC"]
    tasks = [build_task(agent, async_execution=agent is not agents[2]) for agent in agents]
    output = apply_guard(Crew(agents=agents, tasks=tasks)).kickoff()
    assert shop.effects == ALLOWED_EFFECTS * 3
    assert len(receipts(output)) == 6
    assert len(get_run_ids(receipts(output))) == 1


@pytest.mark.parametrize("hierarchical", [False, True])
def test_delegated_calls_are_guarded_in_the_same_run(apply_guard, shop, native, hierarchical):
    clerk = build_agent([shop.refund], REFUND_TURNS, native, role="Clerk")
    delegation_args = {"task": "Refund", "context": "Broken", "coworker": "Clerk"}
    turns = [[("delegate_work_to_coworker", delegation_args)]]
    if hierarchical:
        options = {"process": Process.hierarchical, "manager_llm": ScriptedLLM(turns, native)}
        crew = Crew(agents=[clerk], tasks=[build_task(None)], **options)
    else:
        lead = build_agent([], turns, native, role="Lead", allow_delegation=True)
        crew = Crew(agents=[lead, clerk], tasks=[build_task(lead)])
    run_receipts = receipts(apply_guard(crew).kickoff())
    assert shop.effects == ALLOWED_EFFECTS
    assert summarize_receipts(run_receipts) == [
        *BLOCKED_THEN_ALLOWED,
        ("delegate_work_to_coworker", "allowed", "ok"),
    ]
    assert run_receipts[0]["subject"]["agent_id"] == "Clerk"
    assert len(get_run_ids(run_receipts)) == 1


def test_a_crew_inside_a_tool_is_part_of_the_run(apply_guard, shop):
    def sub_crew() -> str:
        """Ask another crew."""
        return build_crew([shop.refund], REFUND_TURNS).kickoff().raw

    run_receipts = receipts(apply_guard(build_crew([sub_crew], [[("sub_crew", {})]])).kickoff())
    assert shop.effects == ALLOWED_EFFECTS
    assert summarize_receipts(run_receipts) == [
        *BLOCKED_THEN_ALLOWED,
        ("sub_crew", "allowed", "ok"),
    ]
    assert len(get_run_ids(run_receipts)) == 1


def test_other_crews_are_unguarded(guard, shop):
    crew = build_crew([shop.refund], REFUND_TURNS)
    protect(crew, guard).kickoff()
    assert not any(get_hooks(point) for point in InterceptionPoint)
    assert receipts(crew.kickoff()) == []
    assert shop.effects == ALLOWED_EFFECTS + UNGUARDED_EFFECTS
    assert len(list(guard.receipts())) == 2


def test_crew_started_by_a_callback_is_unguarded(guard, shop):
    other = build_crew([shop.refund], REFUND_TURNS)
    protect(build_crew([], [], task_callback=lambda _: other.kickoff()), guard).kickoff()
    assert shop.effects == UNGUARDED_EFFECTS
    assert list(guard.receipts()) == []


def test_concurrent_crews_that_share_a_tool_are_isolated(guard):
    barrier, recorded = threading.Barrier(3, timeout=30), []

    class Profile(BaseTool):
        name: str = "profile"
        description: str = "Read a profile."

        def _run(self, owner: str) -> str:
            barrier.wait()
            recorded.append(owner)
            return "a profile"

    shared = Profile()
    crews = {user: build_crew([shared], [[("profile", {"owner": user})]]) for user in "abc"}
    crews |= {user: protect(crews[user], guard, user=user, run_id=user) for user in "ab"}
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda crew: crew.kickoff(), crews.values()))
    assert sorted(recorded) == ["a", "b", "c"]
    assert [get_run_ids(receipts(output)) for output in outputs] == [{"a"}, {"b"}, set()]


def test_the_callers_scoped_hooks_still_run(guard, shop):
    recorded = []
    with scoped_hooks(
        {InterceptionPoint.PRE_TOOL_CALL: [lambda context: recorded.append(context.tool_name)]}
    ):
        protect(build_crew([shop.refund], REFUND_TURNS), guard).kickoff()
    assert (recorded, shop.effects) == (["refund"] * 2, ALLOWED_EFFECTS)


def test_install_can_be_undone(guard, shop):
    first, second = install(guard), install(guard)
    first.uninstall()
    first.uninstall()
    build_crew([shop.refund], REFUND_TURNS).kickoff()
    second.uninstall()
    build_crew([shop.refund], REFUND_TURNS).kickoff()
    assert shop.effects == ALLOWED_EFFECTS + UNGUARDED_EFFECTS
    assert not any(get_hooks(point) for point in InterceptionPoint)


def test_one_guard_three_times_gives_one_receipt(guard, shop, native):
    crew = protect(
        protect(build_crew([shop.refund], REFUND_TURNS, native), guard, run_id="r"), guard
    )
    with install(guard):
        output = crew.kickoff()
    assert summarize_receipts(receipts(output)) == BLOCKED_THEN_ALLOWED
    assert receipts(output) == list(guard.receipts(run_id="r")) == list(guard.receipts())


def test_two_guards_both_decide(guard, shop, tmp_path):
    rules = [{"tool": "refund", "when": "args.amount == 90", "action": "block"}]
    other = Guard({"default": "allow", "rules": rules}, home=tmp_path / "other", sync=False)
    turns = [*REFUND_TURNS, [("refund", {"amount": 1})]]
    protect(protect(build_crew([shop.refund], turns), guard), other).kickoff()
    assert shop.effects == [("refund", 1.0, "SAR")]
    assert (
        summarize_receipts(guard.receipts())
        == summarize_receipts(other.receipts())
        == BLOCKED_THEN_ALLOWED
    )


def test_a_subclass_keeps_its_methods(guard, shop):
    class SupportCrew(Crew):
        def open(self):
            return self.kickoff()

    agent = build_agent([shop.refund], REFUND_TURNS)
    task = build_task(agent)
    protect(SupportCrew(agents=[agent], tasks=[task]), guard).open()
    assert (shop.effects, task.output.raw) == (ALLOWED_EFFECTS, "done")


def test_protect_rejects_an_agent(guard):
    with pytest.raises(TypeError, match="install"):
        protect(build_agent([], []), guard)


def test_replay_is_guarded(guard, shop):
    crew = protect(build_crew([shop.refund], REFUND_TURNS), guard)
    crew.kickoff()
    assert summarize_receipts(receipts(crew.replay(str(crew.tasks[0].id)))) == BLOCKED_THEN_ALLOWED
    assert shop.effects == ALLOWED_EFFECTS * 2


def test_install_guards_a_standalone_agent(guard, shop, native):
    agent = build_agent([shop.refund], REFUND_TURNS, native)
    with install(guard):
        agent.kickoff("Refund me")
        agent.kickoff("Refund me")
    assert shop.effects == ALLOWED_EFFECTS * 2
    assert len(get_run_ids(guard.receipts())) == 2


def test_a_flow_is_one_run_also_when_restored(apply_guard, shop, tmp_path):
    crew = apply_guard(build_crew([shop.refund], REFUND_TURNS))

    @persist(SQLiteFlowPersistence(str(tmp_path / "flows.db")))
    class SupportFlow(Flow):
        @start()
        def first(self):
            self.state["receipts"] = self.state.get("receipts", []) + receipts(crew.kickoff())

        @listen(first)
        async def second(self):
            self.state["receipts"] += receipts(await crew.akickoff())

    flow, restored = SupportFlow(), SupportFlow()
    flow.kickoff()
    restored.kickoff(inputs={"id": flow.state["id"]})
    assert shop.effects == ALLOWED_EFFECTS * 4
    assert summarize_receipts(restored.state["receipts"]) == BLOCKED_THEN_ALLOWED * 4
    assert get_run_ids(restored.state["receipts"]) == {flow.state["id"]}


def test_install_collects_the_receipts_of_a_flow(guard, shop):
    class SupportFlow(Flow):
        @start()
        def run_crew(self):
            build_crew([shop.refund], REFUND_TURNS).kickoff()

        @listen(run_crew)
        async def run_agent(self):
            await build_agent([shop.refund], REFUND_TURNS).kickoff_async("Refund me")

    flow = SupportFlow()
    with install(guard):
        flow.kickoff()
    assert summarize_receipts(receipts(flow)) == BLOCKED_THEN_ALLOWED * 2
    assert get_run_ids(receipts(flow)) == {flow.state["id"]}


def test_a_paused_flow_resumes_in_its_run(apply_guard, guard, shop, tmp_path):
    crew = apply_guard(build_crew([shop.refund], REFUND_TURNS))
    persistence = SQLiteFlowPersistence(str(tmp_path / "flows.db"))

    class DeferredFeedbackProvider:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context=context)

    class SupportFlow(Flow):
        @start()
        @human_feedback(message="Again?", provider=DeferredFeedbackProvider())
        def first(self):
            return crew.kickoff().raw

        @listen(first)
        def second(self):
            crew.kickoff()

    flow_id = SupportFlow(persistence=persistence).kickoff().context.flow_id
    assert get_run_ids(receipts(crew.kickoff())) != {flow_id}
    SupportFlow.from_pending(flow_id, persistence).resume("yes")
    assert summarize_receipts(guard.receipts(run_id=flow_id)) == BLOCKED_THEN_ALLOWED * 2


def test_the_steps_of_a_plan_are_guarded(apply_guard, guard, shop):
    step = {"step_number": 1, "description": "Refund", "tool_to_use": "refund", "depends_on": []}
    plan = {"plan": "Refund", "steps": [step], "ready": True}

    class PlanningLLM(ScriptedLLM):
        def call(self, messages, tools=None, *args, available_functions=None, **kwargs):
            if "create_reasoning_plan" in (available_functions or ()):
                return json.dumps(plan)
            return super().call(messages, tools) if tools else "done"

    agent = build_agent([shop.refund], [], planning_config=PlanningConfig(reasoning_effort="low"))
    agent.llm = PlanningLLM(REFUND_TURNS)
    output = apply_guard(build_crew_for_agent(agent)).kickoff()
    assert agent.agent_executor.state.todos.items
    assert shop.effects == ALLOWED_EFFECTS
    assert summarize_receipts(receipts(output)) == BLOCKED_THEN_ALLOWED


class SlowRefund:
    """A refund tool that is still running when its crew stops."""

    def __init__(self):
        self.started, self.release, self.paid = threading.Event(), threading.Event(), []
        self.answered = threading.Event()

        def refund(amount: float, currency: str = "SAR") -> str:
            """Refund."""
            self.started.set()
            self.release.wait(30)
            self.paid.append(amount)
            return "refunded"

        def run_last_turn(tools):
            self.answered.set()
            raise KeyboardInterrupt

        self.tools = [refund]
        self.turns = [[("refund", {"amount": 1})], [("refund", {"amount": 2})], run_last_turn]


def test_an_agent_that_outlives_its_timeout_is_stopped(apply_guard, guard):
    slow_refund = SlowRefund()
    crew = apply_guard(
        build_crew_for_agent(
            build_agent(slow_refund.tools, slow_refund.turns, max_execution_time=1)
        )
    )
    with pytest.raises(TimeoutError):
        crew.kickoff()
    assert summarize_receipts(guard.receipts()) == [("refund", "allowed", "unknown")]
    slow_refund.release.set()
    assert slow_refund.answered.wait(30)
    assert slow_refund.paid == [1]
    assert summarize_receipts(guard.receipts())[1:] == [("refund", "blocked", None)]


def test_cancelled_kickoff_records_a_running_tool_as_unknown(guard):
    slow_refund = SlowRefund()
    crew = protect(build_crew(slow_refund.tools, slow_refund.turns), guard)

    async def cancel():
        kickoff = asyncio.create_task(crew.akickoff())
        await asyncio.to_thread(slow_refund.started.wait, 30)
        kickoff.cancel()
        await asyncio.wait([kickoff])
        slow_refund.release.set()

    asyncio.run(cancel())
    assert summarize_receipts(guard.receipts()) == [("refund", "allowed", "unknown")]


class RefundTool(BaseTool):
    name: str = "refund"
    description: str = "Refund an amount."

    def _run(self, amount: float, currency: str = "SAR") -> str:
        return "refunded"


def test_a_checkpoint_resumes_guarded_and_in_the_same_run(guard, tmp_path, monkeypatch):
    # A checkpoint can restore only CrewAI's own model classes, so one of them is scripted.
    from crewai.llms.providers.openai.completion import OpenAICompletion

    scripted_llm = CheckpointFlushingLLM(REFUND_TURNS)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setattr(
        OpenAICompletion, "call", lambda _, *args, **kwargs: scripted_llm.call(*args, **kwargs)
    )
    agents = [build_agent([RefundTool()], [], role=role) for role in "AB"]
    for agent in agents:
        agent.llm = OpenAICompletion(model="gpt-4o")
    config = CheckpointConfig(location=str(tmp_path / "saved"))
    crew = Crew(
        agents=agents, tasks=[build_task(agent, agent.role) for agent in agents], checkpoint=config
    )
    crew = protect(crew, guard)
    first = receipts(crew.kickoff())
    checkpoint_path = min(
        Path(config.location).rglob("*.json"), key=lambda path: path.stat().st_mtime_ns
    )
    resumed = receipts(
        crew.kickoff(from_checkpoint=CheckpointConfig(restore_from=str(checkpoint_path)))
    )
    assert summarize_receipts(resumed)[-2:] == BLOCKED_THEN_ALLOWED
    assert get_run_ids(resumed) == get_run_ids(first)


def test_a_discarded_protected_crew_is_reported(guard, shop):
    crew = build_crew([shop.refund], REFUND_TURNS)
    with pytest.warns(UnguardedToolWarning, match="never started") as caught:
        protect(crew, guard)
    assert caught[0].filename == __file__


def test_a_crew_that_ran_as_a_copy_or_under_a_second_guard_is_not_reported(guard, shop):
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        protect(protect(build_crew([], []), guard), guard).kickoff_for_each([{}])
        gc.collect()
    assert UnguardedToolWarning not in [warning.category for warning in caught]


def test_standalone_task_needs_install(guard, shop):
    crew = protect(build_crew([shop.refund], REFUND_TURNS), guard)
    crew.kickoff()
    crew.tasks[0].execute_sync()
    assert shop.effects == ALLOWED_EFFECTS + UNGUARDED_EFFECTS
    with install(guard), guard.run() as run:
        crew.tasks[0].execute_sync()
    assert summarize_receipts(run.receipts) == BLOCKED_THEN_ALLOWED


def test_each_standalone_task_execution_is_one_run(guard, shop):
    task = build_task(build_agent([shop.refund], REFUND_TURNS))
    with install(guard):
        task.execute_sync()
        task.execute_sync()
    assert len(get_run_ids(guard.receipts())) == 2


def test_uninstall_restores_the_kickoff_methods(guard):
    original_methods = Crew.akickoff, Crew.kickoff_async, Flow.kickoff_async
    with install(guard), install(guard):
        assert Crew.akickoff is not original_methods[0]
    assert (Crew.akickoff, Crew.kickoff_async, Flow.kickoff_async) == original_methods
