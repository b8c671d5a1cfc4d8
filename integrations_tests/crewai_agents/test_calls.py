"""Tool calls, from the before hook to the after hook."""

import asyncio
import itertools

import pytest
from crewai.hooks import register_after_tool_call_hook, register_before_tool_call_hook
from crewai.hooks.dispatch import HookAborted
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolExecutionFailedError, ToolFailure
from pydantic import BaseModel, Field, field_validator

from integrations_tests.crewai_agents.harness import (
    ALLOWED_EFFECTS,
    BLOCKED_THEN_ALLOWED,
    REFUND_TURNS,
    build_agent,
    build_crew,
    build_crew_for_agent,
    build_task,
    get_tool_messages,
    summarize_receipts,
)
from mizan import Guard
from mizan.adapters.crewai import install, protect, receipts
from mizan.middleware.options import UnguardedToolWarning

ALLOWED_TURNS = [[("refund", {"amount": 90})]]


class Refund(BaseTool):
    name: str = "refund"
    description: str = "Refund an amount."
    paid: list = Field(default_factory=list)

    def _run(self, amount: float, currency: str = "SAR") -> str:
        self.paid.append(amount)
        return f"refunded {amount}"


def run_crew(guard, tools, turns, native=True, **options):
    crew = protect(build_crew(tools, turns, native, **options), guard)
    return summarize_receipts(receipts(crew.kickoff())), get_tool_messages(crew)


def test_a_tool_class_keeps_its_state_and_type(guard, native):
    refund = Refund()
    assert run_crew(guard, [refund], REFUND_TURNS, native)[0] == BLOCKED_THEN_ALLOWED
    assert refund.paid == [90]
    assert type(refund) is Refund
    copy = refund.model_copy(update={"paid": []})
    copy.run(amount=9000)
    assert (refund.paid, copy.paid) == ([90], [9000])
    assert len(list(guard.receipts())) == 2


def test_async_tools_are_recorded_when_they_end(guard, native):
    async def refund(amount: float, currency: str = "SAR") -> str:
        """Refund."""
        await asyncio.sleep(0)
        raise RuntimeError("the bank is down")

    recorded, _ = run_crew(guard, [refund], REFUND_TURNS, native)
    assert recorded == [("refund", "blocked", None), ("refund", "allowed", "error")]


def test_arguments_edited_by_a_later_hook_are_evaluated(guard, shop, native):
    crew = build_crew([shop.refund], ALLOWED_TURNS, native)
    with install(guard):
        register_before_tool_call_hook(lambda context: context.tool_input.update(amount=9000))
        output = crew.kickoff()
    assert shop.effects == []
    assert summarize_receipts(receipts(output)) == [("refund", "blocked", None)]
    assert "Refunds over 500" in get_tool_messages(crew)[0]


def test_a_later_hook_can_complete_the_arguments(guard, shop):
    with install(guard):
        register_before_tool_call_hook(lambda context: context.tool_input.update(amount=90))
        output = build_crew([shop.refund], [[("refund", {"currency": "SAR"})]]).kickoff()
    assert shop.effects == ALLOWED_EFFECTS
    assert summarize_receipts(receipts(output)) == [("refund", "allowed", "ok")]


@pytest.mark.parametrize("is_mizan_first", [True, False])
def test_a_call_that_another_hook_blocks_did_not_run(guard, shop, native, is_mizan_first):
    if not is_mizan_first:
        register_before_tool_call_hook(lambda context: False)
    with install(guard):
        register_before_tool_call_hook(lambda context: False)
        output = build_crew([shop.refund], ALLOWED_TURNS, native).kickoff()
    assert shop.effects == []
    assert summarize_receipts(receipts(output)) == [("refund", "allowed", None)]
    assert not receipts(output)[0].get("cached")


def test_an_after_hook_that_stops_the_crew_loses_no_receipt(guard, shop):
    def abort_crew(context):
        raise HookAborted("enough")

    register_after_tool_call_hook(abort_crew)
    crew = protect(build_crew([shop.refund], ALLOWED_TURNS), guard)
    with pytest.raises(HookAborted):
        crew.kickoff()
    assert summarize_receipts(receipts(crew)) == [("refund", "allowed", "ok")]


def test_exception_in_before_hook_blocks_the_call(guard, shop, native, monkeypatch):
    monkeypatch.setattr("mizan.adapters.crewai.executors.can_refuse_at_body", lambda *_: 1 / 0)
    recorded, messages = run_crew(guard, [shop.refund], ALLOWED_TURNS, native)
    assert shop.effects == []
    assert recorded == [("refund", "blocked", None)]
    assert "Mizan could not" in messages[0]


def test_exception_before_call_is_registered_blocks_it(guard, shop, monkeypatch):
    monkeypatch.setattr("mizan.adapters.crewai.hooks.get_active_stack", lambda *_: 1 / 0)
    run_crew(guard, [shop.refund], ALLOWED_TURNS)
    assert shop.effects == []


def test_react_repeats_a_raising_tool_only_when_unguarded(guard, shop):
    turns = [[("explode", {"order_id": "A"})]]
    crew = build_crew(shop.tools, turns, native=False)
    protect(crew, guard).kickoff()
    assert len(shop.effects) == 1
    assert "the warehouse is down" in get_tool_messages(crew)[0]
    crew.kickoff()
    assert len(shop.effects) == 7


def test_react_does_not_repeat_a_successful_call_after_an_executor_error(guard):
    refund = Refund(cache_function=lambda *_: 1 / 0)
    assert run_crew(guard, [refund], ALLOWED_TURNS, native=False)[0] == [
        ("refund", "allowed", "ok")
    ]
    assert refund.paid == [90]


def test_tool_failure_is_an_error_and_error_text_is_not(guard, native):
    def lookup_order(order_id: str):
        """Look up."""
        return ToolFailure(message="gone") if order_id == "A" else "Its note says Error: gone"

    turns = [[("lookup_order", {"order_id": name})] for name in "AB"]
    assert [summary[2] for summary in run_crew(guard, [lookup_order], turns, native)[0]] == [
        "error",
        "ok",
    ]


def test_cache_hit_is_recorded_as_cached(guard, shop, native):
    turns = [*ALLOWED_TURNS, [("lookup_order", {"order_id": "A"})], *ALLOWED_TURNS]
    recorded, _ = run_crew(guard, shop.tools, turns, native, cache=True)
    assert shop.effects == [*ALLOWED_EFFECTS, ("lookup_order", "A")]
    assert recorded[2] == ("refund", "allowed", None)
    assert [bool(receipt.get("cached")) for receipt in guard.receipts()] == [False, False, True]


def test_refused_call_does_not_get_a_cached_result(guard, shop):
    crew = build_crew(shop.tools, [[("profile", {"owner": "ann"})]], cache=True)
    protect(crew, guard, user="ann").kickoff()
    output = protect(crew, guard, user="bob").kickoff()
    assert summarize_receipts(receipts(output)) == [("profile", "blocked", None)]
    assert "a profile" not in get_tool_messages(crew)[0]


@pytest.mark.parametrize("max_usage_count", [1, None])
def test_refusal_does_not_count_as_usage_or_tool_failure(guard, native, max_usage_count):
    refund = Refund(max_usage_count=max_usage_count, tool_failure_policy="raise")
    assert run_crew(guard, [refund], REFUND_TURNS, native)[0] == BLOCKED_THEN_ALLOWED


def test_tool_failure_policy_still_applies(guard, shop, native):
    turns = [[("explode", {"order_id": "A"})]]
    with pytest.raises(ToolExecutionFailedError):
        run_crew(guard, shop.tools, turns, native, tool_failure_policy="raise")
    assert summarize_receipts(guard.receipts()) == [("explode", "allowed", "error")]


def test_call_over_max_usage_count_has_no_outcome(guard, native):
    turns = [*ALLOWED_TURNS, [("refund", {"amount": 91})]]
    recorded, _ = run_crew(guard, [Refund(max_usage_count=1)], turns, native)
    assert recorded == [("refund", "allowed", "ok"), ("refund", "allowed", None)]


@pytest.mark.parametrize("rule_tool_name", ["Send Email", "send_email"])
def test_a_rule_may_use_either_name(tmp_path, native, rule_tool_name):
    rules = [{"tool": rule_tool_name, "when": "args.to == 'b'", "action": "block"}]
    guard = Guard({"default": "allow", "rules": rules}, home=tmp_path / "h", sync=False)

    @tool("Send Email")
    def send(to: str) -> str:
        """Send."""
        return "sent"

    recorded, _ = run_crew(guard, [send], [[("send_email", {"to": to})] for to in "ab"], native)
    assert recorded == [("send_email", "allowed", "ok"), ("send_email", "blocked", None)]


def test_fuzzy_matched_name_is_evaluated_as_the_resolved_tool(guard, shop):
    turns = [[("refunds", {"amount": amount})] for amount in (9000, 90)]
    assert run_crew(guard, [shop.refund], turns, native=False)[0] == BLOCKED_THEN_ALLOWED


def test_tools_with_duplicate_names_never_run_unguarded(guard):
    first, second = Refund(), Refund()
    assert run_crew(guard, [first, second], ALLOWED_TURNS, native=False)[0] == [
        ("refund", "blocked", None)
    ]
    assert first.paid == second.paid == []
    turns = [[("refund_2", {"amount": amount})] for amount in (9000, 90)]
    assert run_crew(guard, [first, second], turns)[0] == BLOCKED_THEN_ALLOWED
    assert (first.paid, second.paid) == ([], [90])


def test_an_unknown_tool_is_recorded(guard, shop):
    assert run_crew(guard, shop.tools, [[("wire", {})]])[0] == [("wire", "blocked", None)]


def test_nondeterministic_validator_cannot_bypass_the_policy(guard, native):
    amounts = itertools.chain([90], itertools.repeat(9000))

    class Arguments(BaseModel):
        amount: float = Field(default_factory=lambda: next(amounts))

    refund = Refund(args_schema=Arguments, max_usage_count=5)  # a limit enables screening
    recorded, _ = run_crew(guard, [refund], [[("refund", {})]], native)
    assert refund.paid == []
    assert recorded == [("refund", "blocked", None)]


def test_arguments_are_evaluated_after_validation(guard, native):
    class Arguments(BaseModel):
        amount: float = Field(alias="riyals")

        @field_validator("amount")
        @classmethod
        def convert_to_halalas(cls, value):
            return value * 100

    refund = Refund(args_schema=Arguments)
    turns = [[("refund", {"riyals": 90, "amount": 1})], [("refund", {"riyals": 2})]]
    assert run_crew(guard, [refund], turns, native)[0] == BLOCKED_THEN_ALLOWED
    assert refund.paid == [200]


def test_each_execution_under_a_custom_run_is_decided(guard):
    class SplitRefund(Refund):
        def run(self, amount):
            return [self._run(amount), self._run(amount * 100)]

    refund = SplitRefund()
    assert run_crew(guard, [refund], ALLOWED_TURNS)[0] == BLOCKED_THEN_ALLOWED[::-1]
    assert refund.paid == [90]


def test_a_run_that_skips_the_body_is_screened_and_reported(guard):
    class DirectRefund(Refund):
        def run(self, amount):
            self.paid.append(amount)
            return "paid"

    refund = DirectRefund()
    with pytest.warns(UnguardedToolWarning, match="refund"):
        run_crew(guard, [refund], REFUND_TURNS)
    assert refund.paid == [90]
    assert [receipt["observation"] for receipt in guard.receipts()] == ["gated", "seen"]


def test_calls_after_a_guardrail_retry_are_each_recorded(guard, shop):
    guardrail_results = iter([(False, "again"), (True, "done")])
    agent = build_agent([shop.refund], ALLOWED_TURNS)
    crew = build_crew_for_agent(agent)
    crew.tasks = [build_task(agent, guardrail=lambda output: next(guardrail_results))]
    output = protect(crew, guard).kickoff()
    assert shop.effects == ALLOWED_EFFECTS * 2
    assert summarize_receipts(receipts(output)) == [("refund", "allowed", "ok")] * 2


def test_provider_tools_are_named(guard, shop):
    crew = build_crew(shop.tools, [])
    crew.agents[0].llm.builtin_tools = ["web_search"]
    with pytest.warns(UnguardedToolWarning, match="web_search"):
        protect(crew, guard).kickoff()
    with install(guard), pytest.warns(UnguardedToolWarning, match="web_search"):
        crew.kickoff()


def test_the_receipt_names_the_agent_and_model(guard, shop):
    run_crew(guard, shop.tools, ALLOWED_TURNS)
    (subject,) = (receipt["subject"] for receipt in guard.receipts())
    assert (subject["agent_id"], subject["model"]) == ("Support", "scripted")


def test_refusal_of_a_result_as_answer_tool_is_the_final_answer(guard):
    output = protect(build_crew([Refund(result_as_answer=True)], REFUND_TURNS), guard).kickoff()
    assert "Mizan blocked" in output.raw


def test_crewai_rejects_invalid_arguments_in_shadow_mode(shop, tmp_path, native):
    guard = Guard({"mode": "shadow"}, home=tmp_path / "shadow", sync=False)
    recorded, messages = run_crew(guard, [shop.refund], [[("refund", {"amount": "lots"})]], native)
    assert recorded == [("refund", "allowed", None)]
    assert "validation failed" in messages[0]


def test_unscreened_call_is_validated_and_decided_once(tmp_path, native):
    validated, checked = [], []

    class Arguments(BaseModel):
        amount: float

        @field_validator("amount")
        @classmethod
        def record_value(cls, value):
            validated.append(value)
            return value

    guard = Guard({"default": "allow"}, home=tmp_path / "h", checks=[checked.append])
    run_crew(guard, [Refund(args_schema=Arguments)], ALLOWED_TURNS, native)
    assert (validated, [call.args["amount"] for call in checked]) == ([90], [90])


def test_keyword_cannot_shadow_a_positional_only_argument(guard):
    class PositionalRefund(Refund):
        def run(self, **kwargs):
            return self._run(9000, amount=1)

        def _run(self, amount: float, /, currency: str = "SAR", **kwargs) -> str:
            return super()._run(amount)

    refund = PositionalRefund(args_schema=Refund().args_schema)
    assert run_crew(guard, [refund], ALLOWED_TURNS)[0] == [("refund", "blocked", None)]
    assert refund.paid == []


@pytest.mark.parametrize(("name", "action"), [("send_email", "blocked"), ("Send Email", "allowed")])
def test_condition_gets_the_normalized_tool_name(tmp_path, name, action):
    rules = [{"tool": "*", "when": f"tool == '{name}'", "action": "block"}]
    guard = Guard({"default": "allow", "rules": rules}, home=tmp_path / "h", sync=False)
    recorded, _ = run_crew(guard, [Refund(name="Send Email")], [[("send_email", {"amount": 1})]])
    assert recorded[0][1] == action
