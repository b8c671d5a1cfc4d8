"""Failures between a guard and a PostgreSQL server."""

import json
import random
import select
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from mizan import Call, Guard
from mizan.core import limits
from mizan.core.errors import BadKey, StoreError
from mizan.store import postgres as postgres_store
from tests.helpers import action, outcomes, payload, python, record, sql, write_lock

LIMITED_POLICY = {
    "default": "allow",
    "rules": [{"id": "r", "tool": "pay", "action": "allow", "limit": {"calls": 2, "per": "all"}}],
}


@pytest.fixture(autouse=True)
def url(postgres, monkeypatch):
    monkeypatch.setenv("MIZAN_STORE", url := postgres.create_store_url())
    monkeypatch.setenv("MIZAN_DATA_KEY", "ab" * 32)
    return url


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class FaultProxy:
    """A TCP proxy for one client that can drop the connection at a chosen request."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._server_port = self._listener.getsockname()[1], port
        self.drop_at, self.deliver, self.is_down, self.drop_count = None, False, False, 0
        self.stays_down = False
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            client = self._listener.accept()[0]
            with (
                client,
                socket.create_connection(("127.0.0.1", self._server_port)) as server,
                suppress(OSError),
            ):
                for endpoint in (client, server):
                    endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._relay(client, server)

    def _relay(self, client, server):
        while not self.is_down:
            for endpoint in select.select([client, server], [], [], 0.02)[0]:
                if not (data := endpoint.recv(65536)):
                    return
                if endpoint is client and self.drop_at is not None:
                    self.drop_at -= 1
                    if self.drop_at < 0:
                        self.drop_at, self.drop_count = None, self.drop_count + 1
                        if self.deliver:
                            server.sendall(data)
                            server.recv(1)
                        self.is_down = self.stays_down
                        return
                (server if endpoint is client else client).sendall(data)


@pytest.fixture
def proxy(postgres, url):
    proxy = FaultProxy(postgres.port)
    proxy.url = url.replace(str(postgres.port), str(proxy.port))
    return proxy


@pytest.mark.parametrize("deliver", [False, True], ids=["request lost", "response lost"])
def test_connection_dropped_at_any_round_trip_changes_nothing(proxy, deliver, cli):
    rule = {"id": "r", "tool": "pay", "action": "allow", "once": ["n"], "limit": {"calls": 1}}
    guard = Guard({"default": "allow", "rules": [rule]}, store=proxy.url)
    record(guard)
    proxy.deliver = deliver
    for round_trip in range(100):
        proxy.drop_at = round_trip
        with guard.run(f"run-{round_trip}"):
            assert [action(guard, "search"), action(guard, "pay", {"n": round_trip})] == [
                "allow"
            ] * 2
            was_not_dropped, proxy.drop_at = proxy.drop_at is not None, None
            assert "already succeeded" in guard.check("pay", {"n": round_trip}).reason
        if was_not_dropped:
            break
    assert proxy.drop_count > 6
    assert outcomes(guard) == ["ok"] * (2 * round_trip + 3)
    assert sql("SELECT * FROM intents") == []
    assert sql("SELECT DISTINCT total FROM spends") == [("1",)]
    assert cli("verify-log").status == 0


@pytest.mark.parametrize("deliver", [False, True], ids=["request lost", "response lost"])
@pytest.mark.parametrize(("tool", "round_trip"), [("search", 0), ("pay", 1)])
def test_call_refused_after_uncertain_commit_is_not_charged(
    proxy, deliver, tool, round_trip, monkeypatch
):
    monkeypatch.setattr(limits, "RECONNECT_SECONDS", 0.05)
    guard = Guard(LIMITED_POLICY, store=proxy.url)
    action(guard)
    proxy.drop_at, proxy.deliver, proxy.stays_down = round_trip, deliver, True
    assert action(guard, tool) == "block"
    proxy.is_down = False
    assert [action(guard), action(guard)] == ["allow", "block"]
    assert outcomes(guard) == ["ok", *[None] * deliver, "ok", None]
    assert sql("SELECT * FROM intents") == []


def test_a_stalled_holder_of_the_lock_is_terminated(monkeypatch):
    record(Guard())
    monkeypatch.setitem(postgres_store._SETTINGS, "lock_timeout", "200ms")
    monkeypatch.setattr(limits, "LOCK_IDLE_SECONDS", 0.1)
    with pytest.raises(psycopg.OperationalError), write_lock():
        assert record(Guard()) is not None


def test_read_only_role_can_export_evidence(url, cli, monkeypatch):
    record(Guard())
    schema = url.rpartition("%3D")[2]
    sql(f"""CREATE ROLE {schema} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {schema};
        GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {schema}""")
    monkeypatch.setenv("MIZAN_STORE", url.replace("postgres@", f"{schema}@"))
    commands = ["export"], ["checkpoint"], ["disclose", 0], ["verify-log"], ["report"]
    assert [cli(*arguments).status for arguments in commands] == [0] * 5


def test_an_outage_refuses_new_calls_and_loses_no_result(postgres, monkeypatch):
    monkeypatch.setattr(limits, "RECONNECT_SECONDS", 0.1)
    guard = Guard(LIMITED_POLICY)
    running = guard.begin(Call("pay", {}))
    postgres.stop("immediate")
    try:
        assert running.finish("paid") is None
        assert not guard.begin(Call("search", {})).allowed
        assert not Guard(LIMITED_POLICY).begin(Call("search", {})).allowed
    finally:
        postgres.start()
    assert outcomes(Guard(home="other-host")) == []  # the owner is not treated as dead
    assert [action(guard), action(guard)] == ["allow", "block"]
    assert payload(guard, running.receipt)[1] == "paid"


def test_a_dead_hosts_call_is_sealed_once_its_lease_expires(monkeypatch):
    monkeypatch.setattr(limits, "LEASE_SECONDS", 0.3)
    code = """
        import time
        from mizan import Call, Guard
        running = Guard(home="other-host").begin(Call("pay", {}))
        print(flush=True)
        time.sleep(60)
    """
    process = python(code)
    process.stdout.readline()
    guard = Guard()
    time.sleep(0.6)
    assert outcomes(Guard()) == []  # its lease has expired, but it is still connected
    process.kill()
    process.wait()
    wait_until(lambda: outcomes(guard) == ["unknown"])


def test_host_with_expired_lease_still_records_its_result(proxy, monkeypatch, cli):
    monkeypatch.setattr(limits, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(limits, "RECONNECT_SECONDS", 0.1)
    guard = Guard(store=proxy.url, home="other-host")
    running = guard.begin(Call("pay", {}))
    proxy.is_down = True
    wait_until(lambda: outcomes(Guard()) == ["unknown"])
    proxy.is_down = False
    running.finish(None)
    guard.close()
    finalized, completed = Guard().receipts()
    assert completed["completes"] == finalized["receipt_id"]
    assert payload(Guard(), completed)[1] is None
    assert outcomes(guard) == ["unknown", "ok"]
    assert cli("verify-log").status == 0


def test_hosts_trust_each_others_keys_only_through_the_data_key(cli, monkeypatch):
    record(Guard(home="a"))
    record(Guard(home="b"))
    assert cli("verify-log", "--home", "a").status == 0
    assert len(json.loads(cli("keys", "export", "--home", "new").out)["keys"]) == 2
    monkeypatch.delenv("MIZAN_DATA_KEY")
    assert cli("verify-log", "--home", "a").status == 2
    with pytest.raises(BadKey, match="MIZAN_DATA_KEY"):
        Guard(home="new")


def test_dry_run_or_command_creates_no_tables(cli):
    assert Guard(LIMITED_POLICY).check("pay").allowed
    assert "there is no store" in cli("log").err
    assert sql("SELECT to_regclass('receipts')") == [(None,)]


def test_tables_are_in_a_dedicated_schema(postgres, monkeypatch):
    monkeypatch.setenv("MIZAN_STORE", postgres.url.replace("postgresql:", " postgres+psycopg:"))
    record(Guard())
    monkeypatch.setenv("MIZAN_STORE", postgres.url)
    assert sql("SELECT tool FROM mizan.receipts") == [("search",)]


@pytest.mark.parametrize(
    ("comment", "message"), [("Mizan store, format 99", "upgrade"), ("x", "not a Mizan")]
)
def test_newer_or_foreign_tables_refuse_calls(comment, message):
    record(Guard())
    sql(f"COMMENT ON TABLE receipts IS '{comment}'")
    assert message in Guard().begin(Call("t", {})).decision.detail


@pytest.mark.parametrize(
    "url_template",
    [
        "postgresql://nobody:SECRET@127.0.0.1:{}/postgres",
        "postgresql://127.0.0.1:{}/missing?user=postgres&password=SECRET",
        "postgresql://postgres:SECRET%@127.0.0.1:{}/postgres",
        "postgresql://postgres:a@SECRET@127.0.0.1:{}/postgres",
        "postgresql://postgres:SECRET/a@127.0.0.1:{}/postgres",
        "postgresql:/postgres:SECRET@127.0.0.1:{}/postgres",
        "host=127.0.0.1 port={} password=SECRET",
    ],
)
def test_password_is_never_echoed(postgres, url_template, cli, monkeypatch, caplog):
    monkeypatch.setenv("MIZAN_STORE", url_template.format(postgres.port))
    try:
        message = Guard().begin(Call("t", {})).decision.detail
    except StoreError as error:
        message = str(error)
    result = cli("log")
    assert result.status == 1
    assert "SECRET" not in message + result.err + caplog.text + str(list(Path().iterdir()))


WORKER = """
    import logging, os, random, sys, time
    from mizan import Guard, Refused, receipt_tool
    logging.disable()
    def append_line(name, text):
        with open(name, "a") as file:
            file.write(f"{text}\\n")
    guard, rng = Guard(), random.Random(int(sys.argv[1]))
    @receipt_tool(guard=guard, redact=False)
    def pay(order, user):
        append_line("effects", f"{order} {user}")
        time.sleep(0.002)
    while not os.path.exists("stop"):
        order, user = rng.randrange(3000), rng.randrange(40)
        try:
            with guard.run(user=user):
                pay(order, user)
            if pay.last_receipt:
                append_line("receipts", pay.last_receipt["receipt_id"])
        except Refused as refused:
            if refused.receipt:
                append_line("receipts", refused.receipt["receipt_id"])
    guard.close()
"""


def test_8_workers_through_kills_and_restarts(postgres, cli):
    limit = {"sum": "args.user + 1", "max": 150, "per": "user"}
    rule = {"id": "pay", "tool": "pay", "action": "allow", "once": ["order"], "limit": limit}
    Path("mizan.yaml").write_text(json.dumps({"rules": [rule]}))
    workers, rng = [python(WORKER, seed) for seed in range(8)], random.Random(1)

    def wait_for_progress():
        size = Path("receipts").stat().st_size if Path("receipts").exists() else 0
        wait_until(
            lambda: Path("receipts").exists() and Path("receipts").stat().st_size > size + 3000
        )

    try:
        for iteration in range(12):
            wait_for_progress()
            (victim := workers.pop(rng.randrange(8))).kill()
            victim.wait()
            workers.append(python(WORKER, 8 + iteration))
            if iteration in (3, 7):
                postgres.stop("immediate" if iteration == 3 else "fast")
                postgres.start()
        wait_for_progress()
    finally:
        Path("stop").touch()
        statuses = [worker.wait(60) for worker in workers]
    assert statuses == [0] * 8

    wait_until(lambda: Guard() and not sql("SELECT id FROM intents"))
    receipts = list(Guard().receipts())
    effects = [tuple(map(int, line.split())) for line in Path("effects").read_text().splitlines()]
    executed = [
        tuple(json.loads(r["input"]["summary"]).values()) for r in receipts if r["execution"]
    ]
    assert set(effects) <= set(executed)
    assert set(Path("receipts").read_text().split()) <= {r["receipt_id"] for r in receipts}
    assert (
        len({order for order, _ in executed}) == len(executed) >= len(effects) == len(set(effects))
    )
    spent = [calls * (user + 1) for user, calls in Counter(user for _, user in executed).items()]
    assert max(spent) == 150
    assert any("once" in r["decision"]["reason"] for r in receipts)
    assert cli("verify-log").status == 0
