"""Concurrency tests with 64 simultaneous callers in 4 processes."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from mizan import Guard
from tests.helpers import call, python

pytestmark = pytest.mark.usefixtures("database")

RACE_PROGRAM = """
    import sys, threading
    from mizan import Guard, Refused, receipt_tool
    guard = Guard(sync=False)
    pay = receipt_tool(lambda amount: None, guard=guard, tool_name="pay")
    start, ran = threading.Barrier(17), []
    def caller():
        start.wait()
        with guard.run(user="u"):
            try:
                pay(30)
                ran.append(1)
            except Refused:
                pass
    threads = [threading.Thread(target=caller) for _ in range(16)]
    for thread in threads:
        thread.start()
    print("ready", flush=True)
    sys.stdin.read()
    start.wait()
    for thread in threads:
        thread.join()
    print(len(ran))
"""


def run_race():
    processes = [python(RACE_PROGRAM, stdin=subprocess.PIPE) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    allowed_count = sum(int(process.stdout.read()) for process in processes)
    assert [process.wait() for process in processes] == [0] * 4
    return allowed_count


def create_guard(**rule):
    Path("mizan.json").write_text(json.dumps({"rules": [{"id": "r", "tool": "pay", **rule}]}))
    return Guard()


def test_one_approval_is_spent_once(cli):
    guard = create_guard(action="hold")
    approval = call(guard, args={"amount": 30}, user="u").decision.approval_id
    guard.approvals.approve(approval, by="ops")
    assert run_race() == 1
    assert len(guard.approvals.pending()) == 1
    actions = Counter(receipt["decision"]["action"] for receipt in guard.receipts())
    assert actions == {"allowed": 1, "escalated": 64}
    assert cli("verify-log").status == 0


@pytest.mark.parametrize(
    ("rule", "expected_count"),
    [
        ({"limit": {"calls": 10, "per": "all"}}, 10),
        ({"limit": {"sum": "args.amount", "max": 1000, "per": "user", "window": "1d"}}, 33),
        ({"once": ["amount"]}, 1),
    ],
)
def test_limit_is_never_exceeded(rule, expected_count):
    guard = create_guard(action="allow", **rule)
    assert run_race() == expected_count
    assert len(list(guard.receipts())) == 64


def test_a_repeat_after_a_crash_is_held():
    guard = create_guard(action="allow", once=["amount"])
    code = "import mizan, os; mizan.receipt_tool(lambda amount: os._exit(0), tool_name='pay')(30)"
    python(code).wait()
    assert call(guard, args={"amount": 30}).decision.action == "hold"
