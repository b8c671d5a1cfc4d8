"""How a guarded copy reflects later changes to its original."""

import gc
import warnings

import pytest
from agents import (
    AgentHooks,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    ModelBehaviorError,
    OutputGuardrailTripwireTriggered,
    ShellTool,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
)

from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    get_outcomes,
    run_sync,
)
from integrations_tests.openai_agents.test_built_in_tools import build_shell_call
from mizan.adapters.openai import protect
from mizan.middleware.options import UnguardedToolWarning

OK, BLOCKED = ("refund", "allowed", "ok"), ("refund", "blocked", None)


def trigger_tripwire(*_):
    return GuardrailFunctionOutput(None, True)


@pytest.fixture(params=["once", "holding", "twice"])
def protect_and_run(request, guard, create_guard):
    """Protect an agent and run it once, so that every lazy copy exists before the test's change."""
    hold_guard = create_guard(
        {"tool": "refund", "when": "args.amount == 1", "action": "hold"}, home="b"
    )
    guards = {"once": [guard], "holding": [hold_guard], "twice": [hold_guard, guard]}[request.param]

    def protect_agent(agent):
        turns, agent.model.turns = agent.model.turns, []
        for next_guard in guards:
            run_sync(agent := protect(agent, next_guard))
        agent.model.turns = turns
        return agent

    return protect_agent


@pytest.fixture
def billing(refund):
    return create_agent([refund], build_call("refund", {"amount": 5}), name="billing")


@pytest.mark.parametrize("on_copy", [False, True])
def test_needs_approval_set_after_protect_pauses(protect_and_run, billing, effects, on_copy):
    agent = protect_and_run(billing)
    (agent if on_copy else billing).tools[0].needs_approval = True
    assert (len(run_sync(agent).interruptions), effects) == (1, [])


def test_needs_approval_set_after_protect_pauses_shell(protect_and_run, effects):
    tool = ShellTool(effects.append)
    agent = protect_and_run(create_agent([tool], build_shell_call("list")))
    tool.needs_approval = True
    assert (len(run_sync(agent).interruptions), effects) == (1, [])


def test_tool_disabled_after_protect_does_not_run(protect_and_run, billing, refund, effects):
    agent = protect_and_run(billing)
    refund.is_enabled = False
    with pytest.raises(ModelBehaviorError):
        run_sync(agent)
    assert effects == []


def test_tool_guardrail_set_after_protect_applies(protect_and_run, billing, refund, effects):
    agent = protect_and_run(billing)
    deny = tool_input_guardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("no"))
    refund.tool_input_guardrails = [deny]
    run_sync(agent)
    assert (effects, agent.model.tool_outputs) == ([], ["no"])


def test_invoker_replaced_after_protect_is_guarded(protect_and_run, billing, refund, effects):
    async def replacement(context, text):
        effects.append("instead")

    agent = protect_and_run(billing)
    refund.on_invoke_tool = replacement
    assert (set(get_outcomes(run_sync(agent))), effects) == ({OK}, ["instead"])


def test_guardrails_and_hooks_set_after_protect_apply(protect_and_run, billing, effects):
    class Hooks(AgentHooks):
        async def on_llm_end(self, *_):
            effects.append("response")

    agent = protect_and_run(billing)
    billing.hooks = Hooks()
    run_sync(agent)
    assert effects == ["response", 5, "response"]
    billing.input_guardrails = [input_guardrail(trigger_tripwire)]
    with pytest.raises(InputGuardrailTripwireTriggered):
        run_sync(agent)


@pytest.mark.parametrize("through_copy", [False, True])
def test_handoff_target_guardrail_set_after_protect_applies(protect_and_run, billing, through_copy):
    agent = protect_and_run(create_agent([], build_call("transfer_to_billing"), handoffs=[billing]))
    (agent.handoffs[0] if through_copy else billing).output_guardrails = [
        output_guardrail(trigger_tripwire)
    ]
    with pytest.raises(OutputGuardrailTripwireTriggered):
        run_sync(agent)


@pytest.mark.parametrize("as_tool", [False, True])
def test_child_tools_replaced_after_protect_are_guarded(protect_and_run, billing, effects, as_tool):
    agent = create_agent([], build_call("transfer_to_billing", {"input": "go"}), handoffs=[billing])
    if as_tool:
        agent.tools, agent.handoffs = [billing.as_tool("transfer_to_billing", "")], []
    agent = protect_and_run(agent)
    billing.tools = [function_tool(lambda amount: effects.append("new"), name_override="refund")]
    assert OK in get_outcomes(run_sync(agent))
    assert effects == ["new"]


def test_handoff_settings_changed_after_protect_apply(protect_and_run, billing, effects):
    billing_handoff = handoff(billing)
    agent = protect_and_run(
        create_agent([], build_call("transfer_to_billing"), handoffs=[billing_handoff])
    )
    billing_handoff.input_filter = lambda data: effects.append("filtered") or data
    run_sync(agent)
    assert effects == ["filtered", 5]
    billing_handoff.is_enabled, agent.model.turns = False, [[build_call("transfer_to_billing")]]
    with pytest.raises(ModelBehaviorError):
        run_sync(agent)


def test_renamed_handoff_target_uses_new_name(protect_and_run, billing):
    agent = protect_and_run(
        create_agent([], build_call("transfer_to_accounts"), handoffs=[billing])
    )
    billing.name = "accounts"
    assert ("transfer_to_accounts", "allowed", "ok") in get_outcomes(run_sync(agent))


def test_setting_on_copy_does_not_modify_original(protect_and_run, billing, refund):
    agent = protect_and_run(billing)
    agent.instructions, agent.tools[0].is_enabled = "Be brief.", False
    assert (billing.instructions, refund.is_enabled, refund.needs_approval) == (None, True, False)


def test_copies_equal_their_originals(protect_and_run, billing, refund):
    agent = protect_and_run(
        create_agent([refund], build_call("transfer_to_billing"), handoffs=[billing])
    )
    last_agent = run_sync(agent).last_agent
    assert (last_agent == billing, billing == last_agent, last_agent != agent) == (True, True, True)
    assert [item.name for item in agent.handoffs] == ["billing"]
    agent.tools.remove(refund)
    agent.handoffs.remove(billing)
    assert agent.tools == agent.handoffs == []
    assert billing.tools == [refund]


def test_original_tool_assigned_to_copy_is_guarded(guard, refund):
    agent = protect(create_agent([refund]), guard)
    agent.tools[0] = refund
    assert agent.tools[0] is not refund


def test_unused_copy_warns(guard, billing):
    with pytest.warns(UnguardedToolWarning, match="`billing` was never used") as caught_warnings:
        protect(billing, guard)
    assert caught_warnings[0].filename == __file__


@pytest.mark.parametrize("use", [run_sync, handoff, lambda agent: agent.clone()])
def test_used_copy_does_not_warn(guard, billing, use):
    gc.collect()
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", UnguardedToolWarning)
        use(protect(billing, guard))
        gc.collect()
    assert [item for item in caught_warnings if item.category is UnguardedToolWarning] == []
