import asyncio
import copy
import dataclasses
import itertools
import threading
from typing import Annotated

import pytest
from agents import (
    AgentHooks,
    FunctionTool,
    ModelBehaviorError,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    UserError,
    function_tool,
    tool_input_guardrail,
    tool_namespace,
    tool_output_guardrail,
)
from pydantic import AfterValidator, BaseModel, Field

from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    get_outcomes,
    get_stored_outcomes,
    run_plain,
    run_sync,
)
from mizan import MizanError
from mizan.adapters.openai import protect, receipts

OK, BLOCKED = ("refund", "allowed", "ok"), ("refund", "blocked", None)


def build_refund_calls(*amounts):
    return [build_call("refund", {"amount": amount}) for amount in amounts]


def test_a_validator_runs_once_so_the_value_checked_is_the_value_run(create_guard, effects):
    factors = itertools.count(1, 1000)

    class Order(BaseModel):
        amount: Annotated[float, AfterValidator(lambda amount: amount * next(factors))]

    @function_tool
    def refund(order: Order):
        effects.append(order.amount)

    guard = create_guard({"tool": "refund", "when": "args.order.amount > 500", "action": "block"})
    turns = (build_call("refund", {"order": {"amount": 5}}) for _ in range(2))
    assert get_outcomes(run_sync(protect(create_agent([refund], *turns), guard))) == [OK, BLOCKED]
    assert effects == [5]


def test_nested_models_are_checked_by_field_name_with_defaults(create_guard, effects):
    amounts = iter([5, 9000])

    class Order(BaseModel):
        amount: float = Field(alias="sum", default_factory=lambda: next(amounts))

    @function_tool(strict_mode=False)
    def refund(order: Order):
        effects.append(order.amount)

    guard = create_guard({"tool": "refund", "when": "args.order.amount > 500", "action": "block"})
    orders = [{}, {}, {"sum": "9000", "amount": 1}, {"sum": 7, "amount": 9000}]
    run_sync(
        protect(
            create_agent([refund], *(build_call("refund", {"order": order}) for order in orders)),
            guard,
        )
    )
    assert effects == [5, 7]


def test_context_and_extra_keys_are_not_arguments(create_guard, effects):
    @function_tool
    def refund(ctx: RunContextWrapper, amount: float):
        effects.append((ctx.context, amount))

    guard = create_guard({"tool": "refund", "when": "size(args) != 1", "action": "block"})
    forged = build_call("refund", {"amount": 1, "ctx": "forged", "more": 2}, "c-1")
    (receipt,) = receipts(run_sync(protect(create_agent([refund], forged), guard), context="real"))
    assert effects == [("real", 1)]
    assert receipt["call_id"] == "c-1"
    assert (receipt["subject"]["agent_id"], receipt["subject"]["model"]) == ("Support", "scripted")


@pytest.mark.parametrize("text", ["{", "[1]", '{"amount": NaN}', '{"amount": 1, "amount": 9000}'])
def test_malformed_or_ambiguous_json_is_blocked(guard, refund, effects, text):
    assert get_outcomes(
        run_sync(protect(create_agent([refund], build_call("refund", text)), guard))
    ) == [BLOCKED]
    assert effects == []


def test_shadow_mode_passes_invalid_arguments_to_sdk(create_guard, refund):
    agent = create_agent([refund], build_refund_calls("lots"))
    result = run_sync(protect(agent, create_guard(mode="shadow")))
    assert get_outcomes(result) == [("refund", "allowed", "error")]
    assert "Mizan" not in agent.model.tool_outputs[0]


def test_hand_built_tool_blocks_coercible_values(create_guard, effects):
    async def invoke(context: RunContextWrapper, text: str):
        effects.append((type(context), text))

    schema = {"type": "object", "properties": {"amount": {"type": "number", "default": 900}}}
    tool = FunctionTool("refund", "", schema, invoke, strict_json_schema=False)
    guard = create_guard(
        {"tool": "refund", "action": "allow", "args": {"amount": {"maximum": 500}}}
    )
    result = run_sync(
        protect(
            create_agent([tool], *build_refund_calls("9000", 9000, 5), build_call("refund")), guard
        )
    )
    assert get_outcomes(result) == [BLOCKED, BLOCKED, OK, BLOCKED]
    assert effects == [(RunContextWrapper, '{"amount": 5}')]


def test_error_converted_to_text_by_wrapped_invoker_is_recorded(guard):
    inner = function_tool(lambda: 1 / 0, name_override="divide")
    tool = dataclasses.replace(inner, on_invoke_tool=lambda c, t: inner.on_invoke_tool(c, t))
    result = run_sync(protect(create_agent([tool], build_call("divide")), guard))
    assert get_outcomes(result) == [("divide", "allowed", "error")]


def test_namespaced_tool_matches_unqualified_rule(guard, refund, effects):
    (tool_call,) = build_refund_calls(9000)
    tool_call.namespace = "billing"
    tools = tool_namespace(name="billing", description="Billing", tools=[refund])
    result = run_sync(protect(create_agent(tools, tool_call), guard))
    assert get_outcomes(result) == [("billing.refund", "blocked", None)]


def test_refusal_is_not_validated_against_output_type(guard):
    class Payment(BaseModel):
        amount: float

    @function_tool(output_type=Payment)
    def refund(amount: float):
        return Payment(amount=amount)

    agent = create_agent([refund], *build_refund_calls(9000, 5))
    assert get_outcomes(run_sync(protect(agent, guard))) == [BLOCKED, OK]
    assert "Too much." in agent.model.tool_outputs[0]


def test_failure_error_function_gets_errors_but_not_refusals(guard):
    @function_tool(failure_error_function=lambda _, error: f"mine: {type(error).__name__}")
    def refund(amount: float):
        raise KeyError

    agent = create_agent([refund], *build_refund_calls(1, "lots", 9000))
    assert get_outcomes(run_sync(protect(agent, guard))) == [
        ("refund", "allowed", "error"),
        *[BLOCKED] * 2,
    ]
    assert agent.model.tool_outputs[:2] == ["mine: KeyError", "mine: ModelBehaviorError"]
    assert "Too much." in agent.model.tool_outputs[2]


def test_without_error_function_only_errors_end_run(guard):
    @function_tool(failure_error_function=None)
    def refund(amount: float):
        raise KeyError

    with pytest.raises(UserError) as caught:
        run_sync(protect(create_agent([refund], *build_refund_calls(9000, 1)), guard))
    assert get_outcomes(caught.value.run_data) == [BLOCKED, ("refund", "allowed", "error")]


def test_application_guardrails_hooks_and_custom_data_work(guard, refund_function, effects):
    @tool_input_guardrail
    def reject_13(data):
        if "13" in data.context.tool_arguments:
            return ToolGuardrailFunctionOutput.reject_content("unlucky")
        return ToolGuardrailFunctionOutput.allow()

    class Hooks(AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            effects.append(result)

    hide_output = tool_output_guardrail(
        lambda _: ToolGuardrailFunctionOutput.reject_content("hidden")
    )
    tool = function_tool(
        refund_function,
        tool_input_guardrails=[reject_13],
        tool_output_guardrails=[hide_output],
        custom_data_extractor=lambda _: {"mine": 1},
    )
    agent = create_agent([tool], *build_refund_calls(13, 5), hooks=Hooks())
    result = run_sync(protect(agent, guard))
    assert (effects, agent.model.tool_outputs) == ([5, "hidden"], ["unlucky", "hidden"])
    assert result.new_items[3].custom_data == {"mine": 1}
    assert get_outcomes(result) == [OK]


def test_tripwire_keeps_receipt_of_finished_sibling(guard, refund):
    tool_finished = asyncio.Event()

    class Hooks(AgentHooks):
        async def on_tool_end(self, *_):
            tool_finished.set()

    @tool_input_guardrail
    async def trigger_tripwire(_):
        await tool_finished.wait()
        return ToolGuardrailFunctionOutput.raise_exception()

    other = function_tool(
        lambda: None, name_override="other", tool_input_guardrails=[trigger_tripwire]
    )
    agent = create_agent(
        [refund, other], [*build_refund_calls(5), build_call("other")], hooks=Hooks()
    )
    with pytest.raises(ToolInputGuardrailTripwireTriggered):
        run_sync(protect(agent, guard))
    assert get_stored_outcomes(guard) == [OK]


def test_async_tool_timeout_is_recorded_as_cancelled(guard):
    @function_tool(timeout=0.05, timeout_error_function=lambda *_: "too slow")
    async def wait():
        await asyncio.Event().wait()

    agent = create_agent([wait], build_call("wait"))
    assert get_outcomes(run_sync(protect(agent, guard))) == [("wait", "allowed", "cancelled")]
    assert agent.model.tool_outputs == ["too slow"]


def test_a_cancelled_run_never_says_that_a_thread_stopped(guard, effects):
    started, release = threading.Event(), threading.Event()

    @function_tool
    def refund(amount: float):
        started.set()
        release.wait(30)
        effects.append(amount)

    async def main():
        task = asyncio.create_task(
            run_plain(protect(create_agent([refund], build_refund_calls(5)), guard))
        )
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task], timeout=0.3)
        has_waited = not task.done()  # newer SDKs wait for the thread, so its outcome is known
        while task.done() and not get_stored_outcomes(guard):
            await asyncio.sleep(0)
        release.set()
        await asyncio.wait([task])
        return has_waited

    has_waited = asyncio.run(main())
    assert effects == [5]
    assert get_stored_outcomes(guard) == [("refund", "allowed", "ok" if has_waited else "unknown")]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_unawaited_coroutine_is_recorded_as_unknown(guard, effects):
    async def refund_function():
        effects.append("paid")

    agent = create_agent(
        [function_tool(lambda: refund_function(), name_override="pay")], build_call("pay")
    )
    assert get_outcomes(run_sync(protect(agent, guard))) == [("pay", "allowed", "unknown")]
    assert effects == []


def test_refusal_can_be_final_output(guard, refund):
    agent = create_agent([refund], build_refund_calls(9000), tool_use_behavior="stop_on_first_tool")
    assert "Too much." in run_sync(protect(agent, guard)).final_output


def test_duplicate_call_id_runs_and_is_recorded_once(guard, refund, effects):
    duplicate_calls = [build_call("refund", {"amount": 5}, "same") for _ in range(2)]
    assert get_outcomes(run_sync(protect(create_agent([refund], duplicate_calls), guard))) == [OK]
    assert effects == [5]


def test_unknown_tool_runs_nothing_and_leaves_no_intent(guard, refund, effects):
    with pytest.raises(ModelBehaviorError):
        run_sync(
            protect(create_agent([refund], [*build_refund_calls(5), build_call("nothing")]), guard)
        )
    assert effects == get_stored_outcomes(guard) == []


def test_tool_disabled_during_model_call_does_not_run(guard, refund_function, effects):
    agent = create_agent([], build_refund_calls(5))
    agent.tools.append(
        function_tool(refund_function, is_enabled=lambda *_: bool(agent.model.turns))
    )
    with pytest.raises(ModelBehaviorError, match="disabled"):
        run_sync(protect(agent, guard))
    assert effects == []


def test_original_agent_and_tool_are_not_modified(guard, refund, effects):
    agent = create_agent([refund], build_refund_calls(9000))
    assert protect(agent, guard).tools[0].params_json_schema == refund.params_json_schema
    assert get_outcomes(run_sync(agent)) == []
    assert effects == [9000]


@pytest.mark.parametrize(
    "add_tool",
    [
        lambda original, agent, tool: agent.tools.append(tool) or agent,
        lambda original, agent, tool: original.tools.append(tool) or agent,
        lambda original, agent, tool: setattr(agent, "tools", [tool]) or agent,
        lambda original, agent, tool: agent.clone(tools=[tool]),
        lambda original, agent, tool: agent.tools.append(tool) or agent.clone(name="Other"),
        lambda original, agent, tool: agent.tools.append(tool) or copy.deepcopy(agent),
        lambda original, agent, tool: dataclasses.replace(agent, tools=[tool]),
    ],
)
def test_copies_and_tools_added_later_are_guarded(guard, refund, effects, add_tool):
    original = create_agent([], *build_refund_calls(9000, 5))
    assert get_outcomes(run_sync(add_tool(original, protect(original, guard), refund))) == [
        BLOCKED,
        OK,
    ]
    assert effects == [5]


def test_tool_removed_from_original_is_removed_from_copy(guard, refund):
    original = create_agent([refund])
    agent = protect(original, guard)
    original.tools.remove(refund)
    assert agent.tools == []


def test_protecting_twice_with_one_guard_gives_one_receipt(guard, refund):
    agent = protect(
        protect(create_agent([refund], build_refund_calls(5)), guard), guard, run_id="chat"
    )
    assert get_outcomes(run_sync(agent)) == [OK]
    assert len(list(guard.receipts("chat"))) == 1


def test_both_policies_apply_with_two_guards(guard, create_guard, refund, effects):
    other = create_guard({"tool": "refund", "when": "args.amount < 2", "action": "block"}, home="b")
    run_sync(
        protect(protect(create_agent([refund], *build_refund_calls(9000, 1, 5)), guard), other)
    )
    assert effects == [5]
    assert get_stored_outcomes(guard) == [BLOCKED, ("refund", "allowed", None), OK]
    assert get_stored_outcomes(other) == [BLOCKED, OK]


def test_protect_fails_if_sdk_internals_changed(guard, refund):
    async def changed_invoker(context, text): ...

    vars(changed_invoker).update(vars(refund.on_invoke_tool._invoke_tool_impl))
    refund.on_invoke_tool._invoke_tool_impl = changed_invoker
    with pytest.raises(MizanError, match="cannot guard an agent on openai-agents"):
        protect(create_agent([refund]), guard)
