import asyncio
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from mizan import Decision, Guard, PolicyError, Withheld, receipt_tool
from tests.helpers import POLICY, call, outcomes, payload, record


def check_secrets(call, result):
    return Decision("block", "secret", "It holds a secret.") if "SECRET" in str(result) else None


def test_listeners_receive_matching_events(guard):
    observed, held_events = [], []
    unsubscribe = guard.on("*", lambda event: observed.append(event.name))
    guard.on(["call.held", "answer.*"], held_events.append)
    record(guard)
    call(guard, outcome="error")
    record(guard, "refund", {"amount": 900})
    receipt = record(guard, "wire")
    with guard.run() as run:
        run.check_answer("I have refunded your order.")
    unsubscribe()
    record(guard)
    assert observed == [
        *("call.started", "call.ok", "call.started", "call.error"),
        *("call.blocked", "call.held", "answer.false"),
    ]
    assert [event.receipt for event in held_events] == [receipt, run.receipts[0]]
    with pytest.raises(ValueError, match="no event matches"):
        guard.on("call.hold", print)


def test_a_listener_can_neither_fail_nor_change_a_call(guard, caplog, cli):
    guard.on("*", lambda event: event.receipt.clear())
    guard.on("*", lambda event: 1 / 0)
    guard.on("*", lambda event: sys.exit())
    assert record(guard)["decision"]["action"] == "allowed"
    assert "A listener failed on call.ok" in caplog.text
    assert cli("verify-log").status == 0


@pytest.mark.parametrize(
    "check", [check_secrets, lambda call, result: 1 / 0, lambda call, result: "no"]
)
def test_withheld_result_is_still_recorded(check):
    guard = Guard(POLICY, result_checks=[check])

    def plain():
        return "SECRET"

    async def coroutine():
        return "SECRET"

    def generator():
        yield "SECRET"

    for function, run in (plain, str), (coroutine, asyncio.run), (generator, list):
        with pytest.raises(Withheld, match="ran, and Mizan withheld") as raised:
            run(receipt_tool(function, guard=guard)())
        assert "SECRET" not in str(raised.value)
        assert "withheld" in raised.value.receipt
    assert outcomes(guard) == ["ok"] * 3
    assert payload(guard, next(guard.receipts()))[1] == "SECRET"


def test_shadow_mode_withholds_nothing():
    tool = receipt_tool(
        lambda: "SECRET", guard=Guard(POLICY | {"mode": "shadow"}, result_checks=[check_secrets])
    )
    assert (tool(), tool.last_receipt["policy"]["would"]) == ("SECRET", "blocked")


@pytest.fixture
def extension_module(monkeypatch):
    Path("site/shop_checks-1.dist-info").mkdir(parents=True)
    Path("site/shop_checks-1.dist-info/METADATA").write_text("Name: shop-checks\nVersion: 1\n")
    entry_points = "[mizan.extensions]\nceiling = shop_checks:Ceiling\nunnamed = no_such_module:X\n"
    Path("site/shop_checks-1.dist-info/entry_points.txt").write_text(entry_points)
    code = """
        from mizan import Decision
        event_names = []
        class Ceiling:
            def __init__(self, maximum):
                self.maximum = int(maximum)
            def before(self, call):
                if call.args["n"] > self.maximum:
                    return Decision("block", "ceiling", "Too much.")
            def after(self, call, result):
                if len(result) > self.maximum:
                    return Decision("block", "ceiling", "Too long.")
            def listen(self, event):
                event_names.append(event.name)
    """
    Path("site/shop_checks.py").write_text(textwrap.dedent(code))
    monkeypatch.syspath_prepend(Path("site").absolute())
    monkeypatch.setenv("MAXIMUM", "5")
    module = __import__("shop_checks")
    module.event_names.clear()
    return module


def test_only_extensions_named_in_policy_are_loaded(extension_module, cli):
    Path("mizan.yaml").write_text(
        "default: allow\nextensions:\n"
        "  - {use: ceiling, maximum: '${MAXIMUM}', events: [call.blocked]}\n"
    )
    guard = Guard()
    assert [call(guard, args=args).allowed for args in ({"n": 1}, {"n": 9}, {})] == [
        True,
        False,
        False,
    ]
    assert call(guard, args={"n": 1}, result="too long").result_refusal.rule_id == "ceiling"
    assert "Too much" in cli("policy", "explain", "pay", '{"n": 9}').out
    assert extension_module.event_names == ["call.blocked"] * 2
    assert guard == Guard()  # otherwise stacked guards would charge a limit twice


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("celing", "ceiling"),
        ("unnamed", "no_such_module"),
        ("{use: ceiling}", "maximum"),
        ("{use: ceiling, maximum: '${UNSET}'}", "UNSET is not set"),
        ("{use: ceiling, maximum: 1, events: held}", "no event matches"),
        ("{use: webhook, url: 'https://example.com', secret: short}", "whsec_"),
        ("{use: apprise, url: 'nothing://SECRET'}", "Apprise"),
        ("{maximum: 1}", "use"),
    ],
)
def test_a_mistake_stops_the_load(extension_module, entry, message, cli):
    Path("mizan.yaml").write_text(f"extensions:\n  - {entry}\n")
    with pytest.raises(PolicyError, match=f"mizan.yaml:2: .*{message}") as raised:
        Guard()
    assert "SECRET" not in str(raised.value)
    if message in ("ceiling", "maximum"):
        assert cli("policy", "check").status == 1


def test_a_scope_sees_the_tools_error_and_cannot_swallow_it(guard):
    observed = []

    @contextmanager
    def scope():
        try:
            yield
        except ZeroDivisionError as error:
            observed.append(error)

    guard.on("call.started", lambda event: event.scopes.append(scope))
    with pytest.raises(ZeroDivisionError):
        receipt_tool(lambda: 1 / 0, guard=guard, tool_name="search")()
    assert (len(observed), outcomes(guard)) == (1, ["error"])


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda call: call.args["items"].append(2), "changed the arguments"),
        (lambda call: False, "not bool"),
        (lambda call: Decision("deny", None, ""), "not 'deny'"),
    ],
)
def test_a_mistaken_check_blocks_and_says_why(check, message):
    attempt = call(Guard(POLICY, checks=[check]), "search", {"items": [1]})
    assert (attempt.allowed, message in attempt.decision.detail) == (False, True)


@pytest.mark.parametrize("check", ["x", asyncio.sleep])
def test_a_check_is_a_plain_function(check):
    with pytest.raises(TypeError, match="plain function"):
        Guard(POLICY, checks=[check])


@pytest.mark.parametrize("result", [{"card": 1}, '{"card": 1}', map(str, [1]), ["changed"]])
def test_no_form_of_a_result_escapes_its_check(result):
    def check(call, result):
        if isinstance(result, list):
            result.clear()
        return Decision("block", None, "A card.") if isinstance(result, dict) else None

    with pytest.raises(Withheld):
        receipt_tool(
            lambda: result, guard=Guard(POLICY, result_checks=[check]), tool_name="search"
        )()
