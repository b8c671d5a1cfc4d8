"""Durability of the store and of a JSONL log under concurrent and killed processes."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from mizan import Call, Guard
from tests.helpers import outcomes, output_of, payload, python, read_log

SETUP = """
        import os, sys, threading, time
        from mizan import Blocked, Guard, chain_sink, receipt_tool
        uses_sink = sys.argv[1] == "log"
        guard = Guard(sink=chain_sink("log.jsonl", sync=False) if uses_sink else None, sync=False)
        def append_line(name, text):
            file = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(file, f"{text}\\n".encode())
            os.close(file)
        @receipt_tool(guard=guard, redact=False)
        def tool(name):
            append_line("effects", name)
"""


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres), "log"])
def kind(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("MIZAN_STORE", request.getfixturevalue("postgres").create_store_url())
    return "log" if request.param == "log" else "store"


def read_verified_names(kind, cli):
    """Verify the log, and return the `name` argument of each recorded call."""
    if kind == "store":
        receipts = list(Guard().receipts())
        assert cli("verify-log").status == 0
    else:
        receipts = [line["receipt"] for line in read_log("log.jsonl")]
        assert cli("verify-log", "log.jsonl", "--public-key", ".mizan/public-keys.json").status == 0
    return [receipt["input"]["summary"].split('"')[3] for receipt in receipts]


def read_lines(name):
    return Path(name).read_text().split()


def test_4_processes_of_8_threads_lose_nothing(kind, cli):
    code = f"""{SETUP}
        def work(thread):
            for n in range(50):
                tool(f"{{os.getpid()}}-{{thread}}-{{n}}")
        sys.stdin.read()
        for thread in range(8):
            threading.Thread(target=work, args=(thread,)).start()
    """
    # They start together in an empty directory, so they also race to create the keys.
    processes = [python(code, kind, stdin=subprocess.PIPE) for _ in range(4)]
    for process in processes:
        process.stdin.close()
    assert [process.wait(120) for process in processes] == [0] * 4
    names = read_verified_names(kind, cli)
    assert len(names) == 4 * 8 * 50
    assert sorted(names) == sorted(read_lines("effects"))


def test_workers_forked_from_a_busy_parent_lose_nothing(kind, cli):
    code = f"""{SETUP}
        def work(worker):
            for n in range(100):
                tool(f"{{worker}}-{{n}}")
        tool("first")
        busy = threading.Thread(target=work, args=("parent",))
        busy.start()
        for child in range(4):
            if os.fork() == 0:
                work(child)
                os._exit(0)
        busy.join()
        guard.close()
    """
    output_of(code, kind)  # the pipe closes when the last child, outliving its parent, ends
    assert sorted(read_verified_names(kind, cli)) == sorted(read_lines("effects"))
    assert len(read_lines("effects")) == 501


def test_100_kills_at_random_points_lose_nothing(kind, cli):
    code = f"""{SETUP}
        import random
        rng = random.Random(7)
        tool("first")
        for iteration in range(100):
            if (child := os.fork()) == 0:
                for n in range(10**6):
                    tool(f"{{iteration}}-{{n}}")
                    append_line("returned", f"{{iteration}}-{{n}}")
            time.sleep(rng.uniform(0, 0.04))
            os.kill(child, 9)
            os.waitpid(child, 0)
        tool("last")
    """
    output_of(code, kind)
    names = read_verified_names(kind, cli)
    assert len(names) == len(set(names))
    assert set(read_lines("returned")) <= set(names)
    if kind == "store":
        assert set(read_lines("effects")) <= set(names)
        assert "unknown" in outcomes(Guard())


@pytest.mark.parametrize("kind", ["store", "log"])
@pytest.mark.parametrize("max_file_bytes", random.Random(3).sample(range(60_000, 200_000), 4))
def test_a_full_disk_refuses_calls_and_loses_nothing(kind, max_file_bytes, cli):
    code = f"""{SETUP}
        import logging, resource, signal
        logging.disable()
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        tool("first")
        resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_bytes}, resource.RLIM_INFINITY))
        refused = 0
        for n in range(300):
            try:
                tool(str(n))
            except Blocked:
                refused += 1
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        tool("last")
        print(refused)
    """
    refused = int(output_of(code, kind))
    assert refused > 0
    assert len(read_lines("effects")) == 302 - refused
    assert read_verified_names(kind, cli) == read_lines("effects")


HANGING_SCRIPT = f"""{SETUP}
        @receipt_tool(guard=guard)
        def pay(amount):
            if len(sys.argv) > 2 and os.fork() == 0:
                print(os.getpid(), flush=True)
            elif len(sys.argv) == 2:
                print(os.getpid(), flush=True)
            time.sleep(60)
        with guard.run(id="chat", user="u"):
            pay(20)
"""


def test_a_running_call_is_sealed_only_once_its_process_is_dead(database, cli):
    process = python(HANGING_SCRIPT, "store")
    process.stdout.readline()
    assert outcomes(Guard()) == []
    assert "1 more call" in cli("verify-log", "--expect-count", 0).out
    process.kill()
    process.wait()
    guard = Guard()
    (receipt,) = guard.receipts(run_id="chat")
    assert receipt["execution"]["observed_status"] == "unknown"
    assert payload(guard, receipt)[0] == {"amount": 20}
    assert outcomes(Guard()) == ["unknown"]


def test_live_child_does_not_keep_dead_parents_call_open(database):
    process = python(HANGING_SCRIPT, "store", "fork")
    child = int(process.stdout.readline())
    try:
        process.kill()
        process.wait()
        assert outcomes(Guard()) == ["unknown"]
    finally:
        os.kill(child, signal.SIGKILL)


def test_call_in_this_process_is_not_finalized_by_another_guard(database, guard):
    attempt = guard.begin(Call("search", {}))
    assert outcomes(Guard()) == []
    time.sleep(0.002)
    assert attempt.finish()["duration_us"] >= 2000
