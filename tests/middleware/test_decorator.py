import asyncio
import functools
import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from mizan import Blocked, Call, Guard, Held, receipt_tool, receipt_v0
from tests.helpers import outcomes, payload, read_log


def test_allowed_blocked_and_held(guard):
    effects = []

    @receipt_tool(guard=guard)
    def refund(amount: float, currency="SAR"):
        """Refund."""
        effects.append(amount)
        return "done"

    assert refund.last_receipt is None
    assert refund(20) == "done"
    assert payload(guard, refund.last_receipt) == ({"amount": 20, "currency": "SAR"}, "done")
    for amount in (9000, "9000", "nan", float("nan")):
        with pytest.raises(Blocked) as blocked:
            refund(amount)
        assert blocked.value.decision.rule_id == "limit"
        assert blocked.value.receipt == refund.last_receipt
    with pytest.raises(Held) as held:
        receipt_tool(effects.append, guard=guard, tool_name="wire")(1)
    assert pickle.loads(pickle.dumps(held.value)).decision.action == "hold"
    assert effects == [20]
    assert outcomes(guard) == ["ok", None, None, None, None, None]
    assert (refund.__doc__, list(inspect.signature(refund).parameters)) == (
        "Refund.",
        ["amount", "currency"],
    )


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (lambda amount=9000: None, (), {}),
        (lambda *, amount=9000: None, (), {}),
        (lambda **kwargs: None, (), {"amount": 9000}),
        (lambda amount, /, **kwargs: None, (9000,), {"amount": 1}),
        (lambda amount=9000, /, **kwargs: None, (), {"amount": 1}),
        (functools.partial(lambda amount: None, amount=9000), (), {}),
    ],
)
def test_the_policy_sees_the_value_that_the_function_would(guard, function, args, kwargs):
    with pytest.raises(Blocked, match="blocks this call"):
        receipt_tool(function, guard=guard, tool_name="refund")(*args, **kwargs)


def test_arguments_are_recorded_before_the_tool_changes_them(guard):
    tool = receipt_tool(lambda items, *extra: items.clear(), guard=guard)
    tool([1], 2, 3)
    assert payload(guard, tool.last_receipt)[0] == {"items": [1], "extra": [2, 3]}


def test_instance_class_static_and_bound_methods(guard):
    class Register:
        @receipt_tool(guard=guard)
        def refund(self, amount):
            return amount

        @receipt_tool(guard=guard, tool_name="refund")
        @classmethod
        def by_class(cls, amount):
            return amount

        @staticmethod
        @receipt_tool(guard=guard, tool_name="refund")
        def static(amount):
            return amount

        def plain(self, amount):
            return amount

    register = Register()
    bound = receipt_tool(register.plain, guard=guard, tool_name="refund")
    for method in (register.refund, register.by_class, register.static, bound):
        assert method(5) == 5
        assert payload(guard, method.last_receipt)[0] == {"amount": 5}
        with pytest.raises(Blocked):
            method(9000)


@pytest.mark.parametrize(
    ("error", "outcome"), [(ValueError("SECRET"), "error"), (KeyboardInterrupt(), "cancelled")]
)
def test_an_exception_is_an_outcome_and_passes_through(guard, error, outcome):
    @receipt_tool(guard=guard)
    def tool():
        raise error

    with pytest.raises(type(error)) as raised:
        tool()
    assert raised.value is error
    assert tool.last_receipt["decision"]["action"] == "allowed"
    assert tool.last_receipt["execution"]["result_hash"] is None
    assert outcomes(guard) == [outcome]
    assert "SECRET" not in json.dumps(tool.last_receipt)
    assert payload(guard, tool.last_receipt)[1]["message"] == str(error)


def test_async_functions(guard):
    @receipt_tool(guard=guard)
    async def refund(amount):
        await asyncio.sleep(amount)
        return amount

    async def run_scenario():
        assert await refund(0) == 0
        with pytest.raises(Blocked):
            await refund(9000)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(refund(400), 0.01)

    assert inspect.iscoroutinefunction(refund)
    asyncio.run(run_scenario())
    assert outcomes(guard) == ["ok", None, "cancelled"]


def test_callable_returning_coroutine_is_recorded_on_completion(guard):
    async def fail():
        raise ValueError

    class Tool:
        async def __call__(self):
            raise ValueError

    for tool in (lambda: fail(), Tool()):
        with pytest.raises(ValueError):
            asyncio.run(receipt_tool(tool, guard=guard)())
    assert outcomes(guard) == ["error", "error"]


def test_returned_generator_or_task_is_recorded_on_completion(guard):
    def generate():
        yield 1 / 0

    async def generate_async():
        yield 1 / 0

    async def fail():
        raise ZeroDivisionError

    async def run_scenario():
        with pytest.raises(ZeroDivisionError):
            next(receipt_tool(lambda: generate(), guard=guard)())
        with pytest.raises(ZeroDivisionError):
            await anext(receipt_tool(lambda: generate_async(), guard=guard)())
        with pytest.raises(ZeroDivisionError):
            await receipt_tool(lambda: asyncio.create_task(fail()), guard=guard)()

    asyncio.run(run_scenario())
    receipt_tool(lambda: generate(), guard=guard)()
    assert outcomes(guard) == ["error", "error", "error", "unknown"]


def test_ordinary_argument_named_cls_is_recorded(guard):
    book = receipt_tool(lambda cls="economy": None, guard=guard)
    for args, kwargs in ((("first",), {}), ((), {"cls": "first"})):
        book(*args, **kwargs)
        assert payload(guard, book.last_receipt)[0] == {"cls": "first"}


def test_script_uses_adjacent_policy_and_warns_if_missing(tmp_path):
    script = tmp_path / "app" / "main.py"
    script.parent.mkdir()
    script.write_text("import mizan; mizan.receipt_tool(print)('ran')")
    run = functools.partial(
        subprocess.run, [sys.executable, script], capture_output=True, text=True
    )
    assert "found no policy" in run().stderr
    script.with_name("mizan.yaml").write_text("default: block")
    assert run().stdout == ""


def test_generators(guard):
    @receipt_tool(guard=guard)
    def refund(amount):
        value = [1]
        try:
            value[0] = yield value
        except KeyError:
            value[0] = "caught"
        yield value
        return "end"

    assert inspect.isgeneratorfunction(refund)
    sent = refund(1)
    next(sent)
    assert sent.send(2) == [2]
    assert outcomes(guard) == []
    with pytest.raises(StopIteration, match="end"):
        next(sent)
    assert payload(guard, refund.last_receipt)[1] == {"yielded": [[1], [2]], "returned": "end"}

    thrown = refund(1)
    next(thrown)
    assert thrown.throw(KeyError()) == ["caught"]
    with pytest.raises(ValueError):
        thrown.throw(ValueError())
    abandoned = refund(1)
    next(abandoned)
    del abandoned
    with pytest.raises(Blocked):
        next(refund(9000))
    assert outcomes(guard) == ["ok", "error", "cancelled", None]


def test_async_generators(guard):
    closed = []

    @receipt_tool(guard=guard)
    async def refund(amount):
        try:
            yield 1
            yield 1 / amount
        finally:
            closed.append(amount)

    async def run_scenario():
        assert [item async for item in refund(2)] == [1, 0.5]
        assert payload(guard, refund.last_receipt)[1] == [1, 0.5]
        with pytest.raises(ZeroDivisionError):
            _ = [item async for item in refund(0)]
        early = refund(3)
        await anext(early)
        await early.aclose()
        with pytest.raises(Blocked):
            await anext(refund(9000))

    assert inspect.isasyncgenfunction(refund)
    asyncio.run(run_scenario())
    assert closed == [2, 0, 3]
    assert outcomes(guard) == ["ok", "error", "cancelled", None]


def test_the_bare_form_uses_the_nearest_policy_even_after_a_chdir(tmp_path, monkeypatch):
    for name in ("project", "other"):
        Path(name).mkdir()
    monkeypatch.chdir("project")
    Path("mizan.yaml").write_text("default: block")

    @receipt_tool
    def tool(): ...

    monkeypatch.chdir(tmp_path / "other")
    with pytest.raises(Blocked):
        tool()
    assert list(Guard(home=tmp_path / "project" / ".mizan").receipts()) == [tool.last_receipt]


def test_options_are_recorded_and_sink_creates_no_home():
    receipts = []
    options = {"agent_id": "a", "model": "m", "run_id": "r", "tool_name": "t", "key_id": "k"}
    receipt_tool(lambda x: "y" * 900, secret="s", sink=receipts.append, redact=False, **options)(1)
    assert receipts[0]["subject"] == {"agent_id": "a", "model": "m", "run_id": "r", "tool": "t"}
    assert (receipts[0]["signature"]["key_id"], receipts[0]["input"]["summary"]) == ("k", '{"x":1}')
    assert len(receipts[0]["output"]["summary"]) == 200
    assert list(Path().iterdir()) == []


def test_environment_variable_sets_default_sink(monkeypatch):
    monkeypatch.setenv("MIZAN_RECEIPT_LOG", "receipts.jsonl")
    tool = receipt_tool(lambda: 1, secret="s")
    tool()
    assert read_log("receipts.jsonl") == [tool.last_receipt]


def test_invalid_usage_raises_descriptive_type_error(guard):
    async def sink(receipt): ...

    with pytest.raises(TypeError, match="no option 'gaurd'"):
        receipt_tool(gaurd=guard)
    with pytest.raises(TypeError, match="by name"):
        receipt_tool(guard)
    with pytest.raises(TypeError, match="plain function"):
        receipt_tool(len, guard=guard, sink=sink)


class TestBehindAnAdapter:
    def call_through_adapter(self, guard, function, **args):
        attempt = guard.begin(Call("renamed", args, function=function))
        if attempt.allowed:
            with attempt:
                attempt.finish(function(**args))
        return attempt

    def test_adapter_records_only_outermost_call(self, guard):
        @receipt_tool(guard=guard)
        def count(n):
            return n and count(n - 1)

        self.call_through_adapter(guard, count, n=2)
        assert [r["subject"]["tool"] for r in guard.receipts()] == ["count", "count", "renamed"]

    @pytest.mark.parametrize("adapter_policy", [None, {"default": "allow"}])
    def test_decorator_policy_and_tool_name_still_apply(self, guard, adapter_policy):
        @receipt_tool(guard=guard)
        def refund(amount): ...

        outer = Guard(adapter_policy, home="outer") if adapter_policy else guard
        assert not self.call_through_adapter(outer, refund, amount=9000).allowed
        assert self.call_through_adapter(outer, refund, amount=1).allowed
        assert outcomes(outer) == [None, "ok"]

    def test_bare_decorator_policy_still_applies(self, guard):
        Path("mizan.yaml").write_text("default: block")
        assert not self.call_through_adapter(guard, receipt_tool(lambda: None)).allowed

    def test_decorator_sink_still_receives_receipts(self, guard):
        sink_receipts = []
        refund = receipt_tool(
            lambda amount: 1, secret="s", sink=sink_receipts.append, tool_name="refund"
        )
        for amount in (1, 9000):
            self.call_through_adapter(guard, refund, amount=amount)
        assert [r["receipt_id"] for r in sink_receipts] == [
            r["receipt_id"] for r in guard.receipts()
        ]
        assert [receipt_v0.verify(receipt, "s") for receipt in sink_receipts] == ["ok", "ok"]

    def test_stateful_decorator_guard_decides_separately(self, guard):
        rule = {"id": "r", "tool": "pay", "action": "allow", "limit": {"calls": 1, "per": "all"}}
        pay = receipt_tool(lambda: 1, guard=Guard({"rules": [rule]}, home="own"), tool_name="pay")
        self.call_through_adapter(guard, pay)
        with pytest.raises(Blocked):
            self.call_through_adapter(guard, pay)

    def test_arguments_changed_by_wrapper_are_reevaluated(self, guard):
        @receipt_tool(guard=guard)
        def refund(amount): ...

        @functools.wraps(refund)
        def refund_in_halalas(amount):
            return refund(amount * 100)

        with pytest.raises(Blocked):
            self.call_through_adapter(guard, refund_in_halalas, amount=90)
