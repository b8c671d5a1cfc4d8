"""The tool runs with exactly the arguments that were checked."""

import itertools
from typing import Annotated

import pytest
from langchain.tools import InjectedState, InjectedStore, ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, tool
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, ConfigDict, Field, field_validator

from integrations_tests.langgraph_agents.harness import (
    BLOCKED,
    FAILED,
    OK,
    ScriptedChatModel,
    build_refund_calls,
    build_with_node,
    get_tool_messages,
    summarize_receipts,
)
from mizan import Blocked, Guard
from mizan.adapters.conformance.fixtures import POLICY
from mizan.adapters.langgraph import receipt_tool, wrap_tool


@pytest.fixture
def run_calls(build_guarded, run_graph, guard):
    return lambda tool, *calls: run_graph(
        build_guarded(ScriptedChatModel(turns=[[call] for call in calls]), [tool], guard)
    )


@pytest.fixture
def checked_args(guard, monkeypatch):
    recorded_args, begin = [], guard.pipeline.begin
    monkeypatch.setattr(
        guard.pipeline,
        "begin",
        lambda call, *rest: recorded_args.append(call.args) or begin(call, *rest),
    )
    return recorded_args


def create_refund_tool(schema, paid_amounts):
    def refund(amount, currency="SAR", **rest):
        paid_amounts.append(amount)
        return "paid"

    return StructuredTool.from_function(refund, description="Refund.", args_schema=schema)


def test_a_validator_and_a_default_factory_run_once(run_calls):
    amounts, paid_amounts = itertools.count(1, 9000), []

    class Schema(BaseModel):
        amount: float = Field(default_factory=lambda: next(amounts))

        @field_validator("amount")
        @classmethod
        def convert_to_cents(cls, amount):
            return amount * 100

    run_calls(create_refund_tool(Schema, paid_amounts), ("refund", {}), *build_refund_calls(4, 6))
    assert paid_amounts == [1, 400]


def test_aliased_field_is_checked_under_its_parameter_name(run_calls, guard):
    class Schema(BaseModel):
        amount: float = Field(alias="sum")

    paid_amounts = []
    calls = [("refund", {"sum": 9000, "amount": 1}), ("refund", {"sum": 2, "amount": 9000})]
    run_calls(create_refund_tool(Schema, paid_amounts), *calls)
    assert paid_amounts == [2]
    assert summarize_receipts(guard) == [BLOCKED, OK]


def test_extra_keys_are_checked_only_if_they_reach_the_tool(run_calls, checked_args):
    class StrictSchema(BaseModel):
        amount: float

    class OpenSchema(StrictSchema):
        model_config = ConfigDict(extra="allow")

    for schema in (StrictSchema, OpenSchema):
        run_calls(create_refund_tool(schema, []), ("refund", {"amount": 1, "currency": "USD"}))
    assert [args["currency"] for args in checked_args] == ["SAR", "USD"]


def test_a_nested_model_is_coerced(build_guarded, run_graph, tmp_path):
    class Money(BaseModel):
        amount: float = 9000

    def refund(money: Money):
        """Refund."""
        return "paid"

    rule = {"tool": "refund", "when": "args.money.amount <= 500", "action": "allow"}
    guard = Guard({"rules": [rule]}, home=tmp_path / "home")
    turns = [[("refund", {"money": money})] for money in ({}, {"amount": "900"}, {"amount": "9"})]
    run_graph(build_guarded(ScriptedChatModel(turns=turns), [refund], guard))
    assert summarize_receipts(guard) == [BLOCKED, BLOCKED, OK]


@pytest.mark.parametrize("decorated", [False, True])
def test_injected_arguments_arrive_and_are_not_checked(
    build_guarded, run_graph, guard, checked_args, decorated
):
    received = []

    def refund(
        amount: float,
        state: Annotated[dict, InjectedState],
        store: Annotated[InMemoryStore, InjectedStore()],
        call: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
        config: RunnableConfig,
        currency: str = "SAR",
    ):
        """Refund."""
        received.extend([len(state["messages"]), store, call, runtime.tool_call_id, bool(config)])
        return "paid"

    class InputRecorder(BaseCallbackHandler):
        def on_tool_start(self, serialized, text, *, inputs, **rest):
            received.append(inputs)

    store = InMemoryStore()
    model = ScriptedChatModel(
        turns=[[("refund", {"amount": 5, "state": {}, "call": "forged"}, "c-1")]]
    )
    refund = receipt_tool(refund, guard=guard) if decorated else refund
    run_graph(
        build_guarded(model, [refund], guard, store=store), config={"callbacks": [InputRecorder()]}
    )
    assert received == [{"amount": 5}, 2, store, "c-1", "c-1", True]
    assert checked_args == [{"amount": 5.0, "currency": "SAR"}]


def test_a_single_input_tool_is_checked_by_its_parameter(run_calls, checked_args):
    state = run_calls(
        Tool("search_web", lambda text: text.upper(), "Search."), ("search_web", {"__arg1": "a"})
    )
    assert checked_args == [{"text": "a"}]
    assert get_tool_messages(state)[0].text == "A"


class RefundTool(BaseTool):
    name: str = "refund"
    description: str = "Refund."
    total: float = 0

    def _run(self, amount: float, currency: str = "SAR"):
        self.total += amount
        return "paid"


def test_a_subclass_keeps_its_state(run_graph, guard):
    refund_tool = RefundTool()
    run_graph(
        build_with_node(
            ScriptedChatModel(
                turns=[
                    build_refund_calls(5),
                    build_refund_calls(9000, "9000"),
                    build_refund_calls(6),
                ]
            ),
            [refund_tool],
            guard,
        )
    )
    assert refund_tool.total == 11


def test_a_subclass_that_edits_its_input_is_checked_again(guard):
    class InputEditingTool(RefundTool):
        def run(self, tool_input, *args, **kwargs):
            return super().run({"amount": tool_input["amount"] * 100}, *args, **kwargs)

    refund_tool = wrap_tool(InputEditingTool(), guard=guard)
    with pytest.raises(Blocked):
        refund_tool.invoke({"amount": 90})
    assert refund_tool.total == 0
    assert summarize_receipts(guard) == [("refund", "allowed", None), BLOCKED]
    refund_tool.invoke({"amount": 2})
    assert refund_tool.total == 200
    assert summarize_receipts(guard)[2:] == [("refund", "allowed", None), OK]


def test_retrying_subclass_gets_a_receipt_per_attempt(guard):
    class RetryingTool(RefundTool):
        def run(self, *args, **kwargs):
            super().run(*args, **kwargs)
            return super().run(*args, **kwargs)

    wrap_tool(RetryingTool(), guard=guard).invoke({"amount": 1})
    assert summarize_receipts(guard) == [("refund", "allowed", "unknown"), OK]


def test_validator_exception_blocks_the_call(run_calls, guard):
    class Schema(BaseModel):
        amount: float

        @field_validator("amount")
        @classmethod
        def raise_key_error(cls, amount):
            raise KeyError("rate")

    state = run_calls(create_refund_tool(Schema, []), *build_refund_calls(1))
    assert "Mizan could not read" in get_tool_messages(state)[0].text
    assert summarize_receipts(guard) == [BLOCKED]


def test_shadow_mode_passes_invalid_calls_to_the_framework(run_graph, shop, tmp_path):
    guard = Guard(POLICY | {"mode": "shadow"}, home=tmp_path / "home")
    model = ScriptedChatModel(turns=[build_refund_calls("lots"), [("refunds", {})]])
    invalid, unknown = get_tool_messages(
        run_graph(build_with_node(model, [tool(shop.refund)], guard))
    )
    assert "Error invoking tool" in invalid.text
    assert "not a valid tool" in unknown.text
    assert summarize_receipts(guard) == [FAILED, ("refunds", "allowed", "error")]
