"""Read-only copies of a store, and guards in a read-only directory."""

import shutil
from pathlib import Path

import pytest

from mizan import Call, Guard, chain_sink
from mizan.cli.evidence import Archive
from mizan.core.errors import StoreError
from mizan.signing import Ed25519Signer
from tests.helpers import POLICY, action, record, sql
from tests.store.permissions import make_read_only
from tests.store.test_formats import FIXTURE_DIRECTORIES, unpack_fixture

READING_COMMANDS = [
    "verify-log",
    "verify last",
    "log",
    "show 0",
    "diff 0 0",
    "export",
    "status",
    "analyze",
    "feedback",
    "ci --min-trust 0",
    "approvals --all",
    "keys list",
    "keys export",
    "checkpoint",
    "disclose 0",
    "report --payloads",
    "policy explain search",
    "policy replay",
    "policy suggest",
]


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def run_reading_commands(cli, home):
    Path("mizan.yaml").write_text("default: allow")
    results = {command: cli(*command.split(), "--home", home) for command in READING_COMMANDS}
    assert {command: result.err for command, result in results.items() if result.status} == {}
    return results


@pytest.mark.parametrize("are_files_read_only", [True, False])
@pytest.mark.parametrize("suffixes", [(), ("-wal",), ("-wal", "-shm")], ids=str)
def test_copy_is_read_with_its_wal(guard, cli, suffixes, are_files_read_only):
    record(guard)
    guard.close()  # so the database file alone is a valid, shorter log
    record(guard)
    record(guard, "wire")
    if not suffixes:
        guard.close()
    ignored = [f"*{suffix}" for suffix in ("-wal", "-shm") if suffix not in suffixes]
    shutil.copytree(guard.home, "copy", ignore=shutil.ignore_patterns(".gitignore", *ignored))
    files = read_files("copy")
    with make_read_only("copy", files=are_files_read_only):
        results = run_reading_commands(cli, "copy")
    assert results["verify-log"].out.startswith("3 receipts")
    assert "wire" in results["approvals --all"].out
    assert not are_files_read_only or read_files("copy") == files


@pytest.mark.parametrize("fixture", FIXTURE_DIRECTORIES, ids=lambda path: path.name)
def test_copy_of_each_format_is_read_unchanged(cli, fixture):
    unpack_fixture(fixture)
    Path(".mizan/signing-key.json").write_text(Ed25519Signer.generate().private_key_hex())
    files = read_files(".mizan")
    with make_read_only(".mizan"):
        run_reading_commands(cli, ".mizan")
    assert read_files(".mizan") == files


def test_proofs_need_no_index(guard, cli):
    for _ in range(1100):
        record(guard)
    expected_checkpoint = cli("checkpoint").out
    guard.close()
    sql("DELETE FROM nodes WHERE position > 0 OR level > 8")
    with make_read_only(guard.home):
        assert cli("checkpoint").out == expected_checkpoint
        assert cli("disclose", 700).status == 0


def test_reader_sees_a_writer_that_starts_later(guard):
    record(guard)
    guard.close()
    with make_read_only(guard.home):
        store = Archive(None).store
        assert store.count_receipts() == 1
    record(guard)
    with make_read_only(guard.home):
        assert store.count_receipts() == 2


def test_calls_are_refused_until_the_store_is_writable(guard):
    record(guard)
    guard.close()
    with make_read_only(guard.home):
        guard = Guard(POLICY)
        assert action(guard) == "block"
    assert action(guard) == "allow"


@pytest.fixture
def application_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MIZAN_SIGNING_KEY", "ab" * 32)
    monkeypatch.setenv("MIZAN_DATA_KEY", "cd" * 32)
    (directory := tmp_path / "application").mkdir()
    monkeypatch.chdir(directory)
    return directory


def test_sink_needs_no_home(application_directory, tmp_path):
    with make_read_only(application_directory):
        assert action(Guard(POLICY, sink=(log := chain_sink(tmp_path / "log.jsonl")))) == "allow"
    assert len(log) == 1


def test_store_elsewhere_needs_no_home(database, application_directory, tmp_path, monkeypatch, cli):
    if database == "sqlite":
        monkeypatch.setenv("MIZAN_STORE", str(tmp_path / "receipts.db"))
    with make_read_only(application_directory):
        running = (guard := Guard(POLICY)).begin(Call("search", {}))
        assert action(Guard(POLICY), "wire") == "hold"
        assert running.finish("done")["execution"]["observed_status"] == "ok"
        assert len(guard.approvals.pending()) == 1
        assert cli("verify-log", "--expect-count", 2).status == 0


def test_missing_key_names_its_variable(application_directory, monkeypatch, caplog):
    monkeypatch.delenv("MIZAN_DATA_KEY")
    with make_read_only(application_directory):
        assert action(Guard(POLICY, sink=[].append)) == "block"
    assert "set MIZAN_DATA_KEY" in caplog.text


@pytest.mark.parametrize(
    "location",
    [
        ":memory:",
        Path(":memory:"),
        "file::memory:?cache=shared",
        "file:a.db",
        "sqlite:///a.db",
        "sqlite::memory:",
        Path("sqlite:///a.db"),
    ],
)
def test_sqlite_special_names_are_rejected(location, monkeypatch, cli):
    with pytest.raises(StoreError, match="temporary directory"):
        Guard(POLICY, store=location)
    monkeypatch.setenv("MIZAN_STORE", str(location))
    with pytest.raises(StoreError, match="temporary directory"):
        Guard(POLICY)
    assert "temporary directory" in cli("log").err
    assert list(Path().iterdir()) == []
