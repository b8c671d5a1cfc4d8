import time
from types import SimpleNamespace

from mizan import Guard
from tests.helpers import sql


def test_value_is_encrypted(database):
    key_values = Guard({}, sync=False).pipeline.key_values
    key_values.put("tools", "PRIVATE \0 \ud800")
    assert key_values.get("tools") == "PRIVATE \0 \ud800"
    assert "PRIVATE" not in str(sql("SELECT value FROM notes"))


def test_plaintext_value_is_readable(database):
    key_values = Guard({}, sync=False).pipeline.key_values
    key_values.put("call", "")
    sql("UPDATE notes SET value = 'run_1'")
    for number in range(20):
        key_values.put(number, "", 60)
    assert key_values.get("call") == "run_1"


def test_expired_rows_are_pruned(database, monkeypatch):
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr("mizan.engine.state.key_value.time", clock)
    key_values = Guard({}, sync=False).pipeline.key_values
    key_values.put("lasting", "kept")
    for number in range(600):
        key_values.put(number, "brief", 50)
        clock.now += 1
    assert [key_values.get(name) for name in ("lasting", 560, 540)] == ["kept", "brief", None]
    assert 50 <= sql("SELECT count(*) FROM notes")[0][0] < 100
