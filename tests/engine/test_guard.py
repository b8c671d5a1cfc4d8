import asyncio
import copy
import json
import threading

import pytest

from mizan import Blocked, Call, Guard, receipt_tool
from mizan.core import limits
from mizan.policy import Policy
from mizan.signing import HmacSigner
from tests.helpers import POLICY, outcomes, output_of, payload, record


def test_a_run_collects_its_receipts(guard):
    record(guard)
    with guard.run(id="chat-42", user="u-17") as run:
        record(guard)
        record(guard, "wire")
    record(guard)
    assert len(run.receipts) == 2
    assert run.receipts == list(guard.receipts(run_id="chat-42"))
    first, *_, last = guard.receipts()
    assert first["subject"]["run_id"] == last["subject"]["run_id"] != "chat-42"


def test_a_user_has_one_pseudonym_for_each_data_key(guard):
    names = [record(guard, user=user)["user"] for user in ("u-17", "u-17", "u-18", None)]
    assert names[0] == names[1] != names[2]
    assert names[3] is None
    assert record(Guard(home=guard.home), user="u-17")["user"] == names[0]
    assert record(Guard(home="other"), user="u-17")["user"] != names[0]


def test_an_inner_run_keeps_the_user_and_not_the_facts(guard):
    with guard.run(user="u", facts=["A"]) as outer:
        with guard.run(id="other") as inner:
            record(guard)
        record(guard)
    assert (inner.user, inner.facts, len(inner.receipts), len(outer.receipts)) == ("u", set(), 1, 1)


def test_scope_without_id_continues_enclosing_run(guard):
    with guard.run(id="chat", facts=["A"]) as outer, guard.run(user="u") as inner:
        record(guard)
    assert (inner.id, inner.facts, len(outer.receipts)) == ("chat", {"A"}, 1)
    with guard.run(user="u") as run:
        record(guard, run_id="thread")
    assert run.receipts == list(guard.receipts(run_id=run.id)) == list(guard.receipts("thread"))


def test_concurrent_runs_do_not_mix(guard):
    async def run_chat(name):
        async with guard.run(id=name) as run:
            for _ in range(3):
                await asyncio.sleep(0)
                record(guard)
        return [receipt["subject"]["run_id"] for receipt in run.receipts]

    async def run_chats():
        return await asyncio.gather(run_chat("a"), run_chat("b"))

    assert asyncio.run(run_chats()) == [["a"] * 3, ["b"] * 3]


def test_a_run_can_be_entered_again_in_a_thread(guard):
    def record_in_run():
        with run:
            record(guard)

    with guard.run() as run:
        thread = threading.Thread(target=record_in_run)
        thread.start()
        thread.join()
        record(guard)
    assert len(run.receipts) == 2


def test_one_string_is_not_a_list_of_facts(guard):
    with pytest.raises(TypeError, match="list of names"):
        guard.run(facts="SignedIn")


def test_call_ids_can_repeat(guard):
    attempts = [guard.begin(Call("search", {"n": n}, call_id="same")) for n in range(3)]
    for attempt in reversed(attempts):
        attempt.finish(attempt.call.args["n"])
    assert [payload(guard, r) for r in guard.receipts()] == [({"n": n}, n) for n in (2, 1, 0)]


def test_only_the_first_outcome_counts(guard):
    attempt = guard.begin(Call("search", {}))
    assert attempt.finish(None, "unknown") == attempt.finish("late")
    assert outcomes(guard) == ["unknown"]


def test_a_dropped_attempt_is_unknown(guard):
    guard.begin(Call("search", {}))
    assert outcomes(guard) == ["unknown"]


def test_observed_call_is_marked_and_never_refused(guard):
    receipt = guard.observe(Call("refund", {"amount": 9000}), "done")
    assert (receipt["observation"], receipt["decision"]["action"]) == ("seen", "allowed")
    assert receipt["decision"]["reason"].startswith("Not gated")


def test_a_model_cannot_break_a_receipt_with_a_name(guard, cli):
    receipt = record(
        guard, '\ud800\0\x1f\b"\\/\x7fب🙂' + "x" * 5_000_000, call_id="\udfff", run_id=17
    )
    assert len(receipt["subject"]["tool"]) == limits.NAME_CHARS
    assert list(guard.receipts(run_id="17")) == [receipt]
    assert cli("verify-log").status == 0


def test_a_crash_in_the_policy_blocks(guard, monkeypatch, caplog):
    monkeypatch.setattr(Policy, "evaluate", lambda *_, **__: {}["SECRET"])
    receipt = record(guard)
    assert receipt["decision"] == {
        "action": "blocked",
        "reason": "Mizan could not check this call.",
    }
    assert "SECRET" not in payload(guard, receipt)[1]
    assert "SECRET" in caplog.text


def test_arguments_past_a_limit_are_refused_and_a_result_is_still_hashed(guard, monkeypatch, cli):
    monkeypatch.setattr(limits, "PAYLOAD_BYTES", 5000)
    deep = []
    for _ in range(300):
        deep = [deep]
    for value in (deep, "x" * 5000):
        assert record(guard, args={"x": value})["decision"]["action"] == "blocked"
    record(guard, result="x" * 5000)
    assert outcomes(guard) == [None, None, "ok"]
    assert "too large to keep" in cli("show", "last").out


def test_copies_of_an_agent_share_the_guard(guard):
    assert copy.deepcopy({"guard": guard})["guard"] is guard


def test_shadow_mode_records_what_would_have_happened():
    receipt = record(Guard(POLICY | {"mode": "shadow"}), "wire")
    assert receipt["decision"]["action"] == "allowed"
    assert (receipt["policy"]["would"], receipt["policy"]["rule_id"]) == ("escalated", "ask")


class FlakySigner(HmacSigner):
    broken = False

    def sign(self, message):
        if self.broken:
            raise ConnectionError("the signer is away")
        return super().sign(message)


@pytest.mark.parametrize("has_sink", [False, True])
def test_a_failure_to_record_is_never_a_second_effect(has_sink, caplog):
    signer, effects = FlakySigner("s"), []
    guard = Guard(signer=signer, sink=[].append if has_sink else None)

    @receipt_tool(guard=guard)
    def pay(n):
        effects.append(n)
        signer.broken = n == 1
        return "paid"

    with guard.run() as run:
        assert pay(1) == "paid"
        assert "not recorded yet" in caplog.text
        with pytest.raises(Blocked, match="the signer is away"):
            pay(2)
        assert run.receipts == []
        signer.broken = False
        pay(3)
    assert effects == [1, 3]
    assert [r["execution"]["observed_status"] for r in run.receipts] == ["ok", "ok"]


def test_backlog_is_flushed_at_exit():
    code = """
        from mizan import Guard, receipt_tool
        tries = []
        def sink(receipt):
            tries.append(receipt)
            if len(tries) == 1:
                raise OSError
            print(receipt["subject"]["tool"])
        receipt_tool(lambda: 1, guard=Guard(secret="s", sink=sink), tool_name="kept")()
    """
    assert output_of(code) == "kept"


def test_plain_call_does_not_import_cachetools():
    code = """
        import sys
        from mizan import Call, Guard
        Guard({"default": "allow"}).begin(Call("search", {})).finish()
        print("cachetools" in sys.modules)
    """
    assert output_of(code) == "False"


def test_import_is_lazy_and_exports_resolve():
    code = """
        import json, sys, mizan
        heavy = {"yaml", "orjson", "sqlite3", "click", "cryptography"} & set(sys.modules)
        print(json.dumps([sorted(heavy), all(getattr(mizan, name) for name in mizan.__all__)]))
    """
    assert json.loads(output_of(code)) == [[], True]
