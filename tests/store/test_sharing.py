"""Concurrent callers: on threads and on an event loop."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from mizan import Call, Guard, receipt_tool
from mizan.core import threads
from mizan.signing import Ed25519Signer
from tests.helpers import POLICY, outcomes, output_of, record, sql, write_lock

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def guard():
    record(guard := Guard(POLICY))
    return guard


def test_the_loop_runs_while_a_call_waits_for_the_store(guard):
    guard = Guard({"rules": [{"id": "r", "tool": "*", "action": "allow", "limit": {"calls": 9}}]})

    async def run_scenario():
        entered, resume = asyncio.Event(), asyncio.Event()

        @receipt_tool(guard=guard)
        async def pay():
            entered.set()
            await resume.wait()
            return "paid"

        with write_lock():  # a blocked loop would never release this lock
            task = asyncio.create_task(pay())
            await asyncio.sleep(0.1)
            assert not entered.is_set()
        await entered.wait()
        with write_lock():
            resume.set()
            await asyncio.sleep(0.1)
            assert not task.done()
        return await task, pay.last_receipt["execution"]["observed_status"]

    assert asyncio.run(run_scenario()) == ("paid", "ok")


@pytest.mark.parametrize("method", ["timeout", "wait_for", "cancel"])
def test_a_slow_store_cannot_turn_a_result_into_a_timeout(guard, method):
    async def run_scenario():
        lock, events = write_lock(), []

        @receipt_tool(guard=guard)
        async def pay():
            lock.__enter__()
            asyncio.get_running_loop().call_later(0.4, lock.__exit__, None, None, None)
            return "paid"

        async def run_agent():
            if method == "wait_for":
                events.append(await asyncio.wait_for(pay(), 0.2))
            else:
                async with asyncio.timeout(0.2 if method == "timeout" else None):
                    events.append(await pay())
            await asyncio.sleep(0.01)
            events.append("went on")

        task = asyncio.create_task(run_agent())
        if method == "cancel":
            asyncio.get_running_loop().call_later(0.2, task.cancel)
        await asyncio.wait([task])
        return events, task.cancelled()

    assert asyncio.run(run_scenario()) == (
        (["paid"], True) if method == "cancel" else (["paid", "went on"], False)
    )


def test_call_cancelled_during_evaluation_does_not_run_and_is_not_charged():
    guard = Guard({"rules": [{"id": "r", "tool": "*", "action": "allow", "limit": {"calls": 2}}]})
    record(guard)
    skipped, executions = threading.Event(), []
    guard.on("call.skipped", lambda event: skipped.set())

    @receipt_tool(guard=guard)
    async def pay():
        executions.append(1)

    async def run_scenario():
        with write_lock(), pytest.raises(TimeoutError):
            await asyncio.wait_for(pay(), 0.1)

    asyncio.run(run_scenario())
    assert skipped.wait(10)
    assert (executions, outcomes(guard)) == ([], ["ok", None])
    assert guard.check("pay").allowed


def test_each_call_runs_once_when_no_thread_can_start(guard, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    @receipt_tool(guard=guard)
    async def search():
        return 1

    monkeypatch.setattr(threads._pool, "_threads", None)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        asyncio.run(search())
    asyncio.run(search())
    assert (outcomes(guard), sql("SELECT id FROM intents")) == (["ok"] * 3, [])


def test_a_child_forked_during_the_first_async_call_can_call():
    code = """
        import asyncio, os, signal
        from mizan import Guard, receipt_tool
        @receipt_tool(guard=Guard({"default": "allow"}))
        async def search():
            return 1
        async def main():
            task = asyncio.create_task(search())
            await asyncio.sleep(0.003)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(asyncio.new_event_loop().run_until_complete(search()) + 6)
            print(await task, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        asyncio.run(main())
    """
    assert output_of(code) == "1 7"


def test_queued_calls_share_one_commit(guard, monkeypatch, cli):
    database, queue = guard._store.database, guard._store._appender._committer._queue
    attempts = [guard.begin(Call("search", {"n": n})) for n in range(16)]
    monkeypatch.setattr(database, "commit", commit := Mock(wraps=database.commit))

    async def finish_attempts():
        with database.lock:
            tasks = [asyncio.create_task(attempt.afinish()) for attempt in attempts]
            async with asyncio.timeout(30):
                while len(queue) < len(attempts):
                    await asyncio.sleep(0.01)
        return await asyncio.gather(*tasks)

    assert all(asyncio.run(finish_attempts()))
    assert commit.call_count == 1
    assert cli("verify-log", "--expect-count", 17).status == 0


def test_one_callers_error_does_not_fail_its_commit_batch(guard):
    class Broken(Ed25519Signer):
        is_down = True

        def sign(self, message):
            if self.is_down:
                raise OSError("the key service is down")
            return super().sign(message)

    broken = guard._with_recorder(signer := Broken.generate(), None)
    attempts = [caller.begin(Call("search", {})) for caller in (guard, guard, broken, guard)]
    with ThreadPoolExecutor(4) as pool:
        with write_lock():
            receipts = pool.map(lambda attempt: attempt.finish(), attempts)
            time.sleep(0.1)
        assert [receipt is not None for receipt in receipts] == [True, True, False, True]
    signer.is_down = False
    assert outcomes(broken) == ["ok"] * 5


@pytest.mark.parametrize(
    "alphabet", ["\0\1\2a", "عربي", "😀😁😂😃\0", "".join(map(chr, range(0x4E00, 0x9000)))], ids=len
)
def test_any_name_can_be_stored_and_queried(alphabet, cli):
    name = "".join(random.Random(1).choices(alphabet, k=1024))
    guard = Guard(
        {"default": "hold", "rules": [{"tool": "t", "action": "allow", "grants": {"A": "true"}}]}
    )
    with guard.run(name):
        record(guard, "t", agent=name)
        record(guard, name)
    assert len(list(guard.receipts(name))) == 2
    assert len(guard.approvals.pending()) == 1
    assert cli("verify-log").status == 0
    assert sql("SELECT * FROM intents") == []
