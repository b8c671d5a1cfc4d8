import asyncio
import subprocess
import sys

import pytest
from agents import RunContextWrapper, function_tool

from integrations_tests.openai_agents.scripted import (
    build_call,
    create_agent,
    get_outcomes,
    get_stored_outcomes,
    run_sync,
)
from mizan import Blocked
from mizan.adapters.openai import protect, receipt_tool, receipts
from mizan.adapters.openai.run_metadata import RunMetadata

OK, BLOCKED = ("refund", "allowed", "ok"), ("refund", "blocked", None)


def create_sync_refund(effects):
    def refund(amount: float) -> str:
        """Refund an amount."""
        effects.append(amount)

    return refund


def create_context_refund(effects):
    def refund(ctx: RunContextWrapper[None], amount: float) -> str:
        effects.append(amount)

    return refund


def create_async_refund(effects):
    async def refund(amount: float) -> str:
        effects.append(amount)

    return refund


def create_refund_agent(tool):
    return create_agent(
        [tool], *(build_call("refund", {"amount": amount}, f"c{amount}") for amount in ("9000", 5))
    )


@pytest.mark.parametrize(
    "create_function", [create_sync_refund, create_context_refund, create_async_refund]
)
@pytest.mark.parametrize("is_protected", [False, True])
def test_refusal_is_returned_to_model(guard, effects, runner, create_function, is_protected):
    tool = function_tool(
        receipt_tool(create_function(effects), guard=guard), failure_error_function=None
    )
    assert tool.params_json_schema == function_tool(create_function(effects)).params_json_schema
    agent = create_refund_agent(tool)
    run_sync(protect(agent, guard) if is_protected else agent, runner=runner)
    assert (effects, get_stored_outcomes(guard)) == ([5], [BLOCKED, OK])
    assert "Too much." in agent.model.tool_outputs[0]


@pytest.mark.parametrize("create_function", [create_context_refund, create_async_refund])
def test_call_id_and_run_id_come_from_sdk(create_guard, effects, create_function):
    guard = create_guard({"tool": "refund", "when": "size(args) != 1", "action": "block"})
    tool = function_tool(receipt_tool(create_function(effects), guard=guard))
    first, second = run_sync(create_refund_agent(tool)), run_sync(create_refund_agent(tool))
    assert get_outcomes(first) == [OK, OK]
    assert [receipt["call_id"] for receipt in receipts(first)] == ["c9000", "c5"]
    assert (
        len({receipt["subject"]["run_id"] for receipt in receipts(first) + receipts(second)}) == 2
    )


def test_direct_call_raises(guard, refund_function):
    with pytest.raises(Blocked):
        receipt_tool(refund_function, guard=guard)(9000)


@pytest.mark.parametrize("is_decorated", [False, True])
@pytest.mark.parametrize("kind", ["sync", "async", "thread"])
def test_helper_inside_tool_raises(guard, refund_function, effects, kind, is_decorated):
    helper = receipt_tool(refund_function, guard=guard)

    def sync_tool():
        effects.append(helper(9000))

    async def async_tool():
        effects.append(await asyncio.to_thread(helper, 9000) if kind == "thread" else helper(9000))

    body = sync_tool if kind == "sync" else async_tool
    tool = function_tool(receipt_tool(body, guard=guard) if is_decorated else body)
    run_sync(create_agent([tool], build_call(tool.name)))
    assert (effects, get_stored_outcomes(guard)[0]) == ([], BLOCKED)


def test_decorator_works_without_sdk():
    code = """
import sys
sys.modules["agents"] = None
from mizan.adapters.openai import chain_sink, jsonl_sink, receipt_tool
print(receipt_tool(secret="s", sink=chain_sink("log.jsonl"))(lambda: "ran")())
from mizan.adapters.openai import protect
protect(object())
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout == "ran\n"
    assert "openai extra" in process.stderr


def test_run_id_of_one_tool_is_never_saved_for_the_run(guard, effects, monkeypatch):
    saved_ids, original = [], RunMetadata.run_id
    monkeypatch.setattr(
        RunMetadata, "run_id", original.setter(lambda _, run_id: saved_ids.append(run_id))
    )
    refund = receipt_tool(create_sync_refund(effects), guard=guard, run_id="batch-job")
    run_sync(create_refund_agent(function_tool(refund)))
    assert {receipt["subject"]["run_id"] for receipt in guard.receipts()} == {"batch-job"}
    assert saved_ids == []
