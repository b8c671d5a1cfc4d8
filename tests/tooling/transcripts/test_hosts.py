"""What is particular to each host's format."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from mizan import Call
from mizan.core import limits
from mizan.receipt.document import get_call_outcome
from tests import samples
from tests.helpers import outcomes, payload
from tests.tooling.transcripts.transcripts import (
    START,
    Claude,
    Hermes,
    OpenClaw,
    OpenClawFile,
    format_timestamp,
)

TRUE_CLAIM = "I cancelled order A1001."


def count_unparsed(stats):
    return {what: result["count"] for what, result in stats["not_understood"].items()}


def fork_transcript(transcript, lines, *, is_marked):
    copy = Claude(transcript.root, "s2", START + 500)
    entries = [json.loads(line) for line in transcript.path.read_text().splitlines()[:lines]]
    entries[-1]["timestamp"] = format_timestamp(copy.at)
    for entry in entries:
        mark = {"forkedFrom": {"sessionId": "s1"}} if is_marked else {}
        copy.append(entry | {"uuid": f"new-{entry['uuid']}", "sessionId": "s2"} | mark)
    os.utime(copy.path, (0, 0))  # so that it is read first
    return copy


@pytest.mark.parametrize("lines", [1, 3])
def test_claude_forks_create_no_duplicates(guard, run_import, lines):
    transcript = Claude("source")
    transcript.ran("c1")
    transcript.say(TRUE_CLAIM)
    fork_transcript(transcript, lines, is_marked=True)
    run_import(transcript)
    assert outcomes(guard) == ["ok", None]
    assert len(list(guard.receipts("s1"))) == 2


@pytest.mark.parametrize(("status", "outcome"), [("timeout", "error"), ("running", "unknown")])
def test_openclaw_unsuccessful_calls_are_not_ok(cli, guard, status, outcome):
    *call_entry, returned, _ = samples.DATA["openclaw.jsonl"]
    returned = returned | {"message": returned["message"] | {"details": {"status": status}}}
    Path("s.jsonl").write_text(
        samples.serialize_sample("s.jsonl", [*call_entry, returned]), encoding="utf-8"
    )
    assert cli("import", "openclaw", "s.jsonl").status == 0
    assert outcomes(guard) == [outcome]


def test_copy_of_call_recorded_by_hook_is_skipped(guard, run_import):
    guard.observe(Call("cancel_order", {}, "c1", run_id="s1"), "cancelled")
    transcript = Claude("source")
    transcript.ran("c1")
    fork_transcript(transcript, 2, is_marked=False).ran("c2")
    run_import(transcript)
    transcript.path.unlink()  # as Claude Code does to old sessions
    run_import(transcript)
    assert [receipt["call_id"] for receipt in guard.receipts()] == ["c1", "c2"]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Permission to use Bash has been denied.", "blocked"),
        ("PreToolUse:Bash hook error: no", "blocked"),
        ("<tool_use_error>InputValidationError: x</tool_use_error>", "blocked"),
        ("[Tool call not completed: an approval request expired with no answer", "blocked"),
        ("[Tool call not completed: your task was stopped.", "cancelled"),
        ("[Request interrupted by user for tool use]", "cancelled"),
        ("[Tool call interrupted: the session ended before", "unknown"),
        ("Exit code 1\nPermission to use it was denied", "error"),
    ],
)
def test_claude_errors(guard, run_import, text, outcome):
    transcript = Claude("source")
    transcript.ran("c1", text=text, how="error")
    transcript.ran("c2", text=text)
    run_import(transcript)
    result = {receipt["call_id"]: get_call_outcome(receipt) for receipt in guard.receipts()}
    is_returned_failure = text.startswith(("Exit code", "<tool_use_error>"))
    assert result == {"c1": outcome, "c2": "error" if is_returned_failure else "ok"}


def test_corrupt_entries_are_reported_and_skipped(guard, run_import, cli, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 10_000)
    transcript = Claude("source", "s\x1b[2J")
    transcript.path.write_bytes(
        b'{"secret\n\xff\n[1]\n' + b"[" * 5000 + b"\n" + b"x" * 30_000 + b"\n"
    )
    for entry in ({"type": "novel"}, {"type": "secret words"}, {"type": "user"}, {"type": "tag"}):
        transcript.append(entry)
    transcript.entry("assistant", [{"type": "hologram"}, {"type": "text"}, 7])
    transcript.result("nobody", "secret")
    transcript.ran("c1", text="cut in half \ud83d")
    os.mkfifo(transcript.path.with_name("pipe.jsonl"))
    stats = run_import(transcript)
    assert count_unparsed(stats) == {
        "entry that is not a JSON object in UTF-8": 4,
        "entry over 0 MiB": 1,
        "entry `novel`": 1,
        "entry with no type": 1,
        "entry of an unexpected shape": 3,
        "block `hologram`": 1,
        "result with no call": 1,
        "file that cannot be read": 1,
    }
    assert stats["not_understood"]["entry `novel`"]["places"] == [f"{transcript.path}:6"]
    assert outcomes(guard) == ["ok"]
    output = cli("import", "claude", "source").out
    assert "entry `novel` (1)" in output
    assert "\x1b" not in output
    assert "secret" not in output


@pytest.mark.parametrize("call_id", ["call_0", "toolu_01A09q90qw90lq917835lq9"])
@pytest.mark.parametrize(
    ("session", "time"),
    [("s1", "timestamp"), ("s1", f"{START + 50} + id * 1e-6"), ("s2", "timestamp + 50")],
    ids=["times kept", "new times", "in a child"],
)
def test_hermes_compaction_creates_no_duplicates(guard, run_import, call_id, session, time):
    transcript = Hermes("source")
    transcript.user("Cancel it.")
    transcript.ran(call_id, text="no", how="error")
    transcript.say(TRUE_CLAIM)
    run_import(transcript)
    later = Hermes("source", session, START + 100, parent="s1")
    transcript.execute(
        "INSERT INTO messages SELECT NULL, ?, role, iif(role = 'tool', '[pruned]', content),"
        f" tool_call_id, tool_calls, NULL, {time} FROM messages",
        session,
    )
    later.say("[CONTEXT COMPACTION] I refunded order A1001.")
    later.say("Order A1001 has been cancelled.")
    run_import(transcript)
    assert outcomes(guard) == ["error", None, None]
    assert list(guard.receipts())[-1]["verification"] != "verified"


def test_hermes_repeats_still_count_after_its_rows_are_replaced(run_import):
    transcript = Hermes("source")
    transcript.ran("call_0")
    transcript.ran("call_0")
    assert run_import(transcript)["calls"] == 2
    transcript.execute(
        f"UPDATE messages SET id = id + 10, timestamp = {transcript.tick()} + id * 1e-6"
    )
    assert run_import(transcript)["calls"] == 0
    transcript.ran("call_0")
    assert run_import(transcript)["calls"] == 1


def test_hermes_delegates_that_make_the_same_call_each_count(guard, run_import):
    for number in (1, 2):
        transcript = Hermes("source", f"child{number}", START + 100 * number, parent="s1")
        transcript.user(f"Task {number}")
        transcript.ran("call_0")
    run_import(transcript)
    assert outcomes(guard) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ('{"output": "", "exit_code": 0, "error": null}', "ok"),
        ('{"output": "", "exit_code": 2}\n\n[A hint]', "error"),
        ('{"exit_code": -1, "error": "Command denied", "status": "blocked"}', "blocked"),
        ('{"task": 7, "status": "blocked"}', "ok"),
        (
            '<untrusted_tool_result source="x">\nData.\n\n{"error": "x"}\n</untrusted_tool_result>',
            "error",
        ),
        ("[Orphan recovery: this tool may have executed", "unknown"),
        ('\0json:[{"type": "text", "text": "a picture"}]', "ok"),
    ],
)
def test_hermes_results(guard, run_import, text, outcome):
    transcript = Hermes("source")
    transcript.ran("c1", text=text)
    run_import(transcript)
    assert list(map(get_call_outcome, guard.receipts())) == [outcome]


def snapshot_files(root):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }


@pytest.mark.parametrize("writer", [Hermes, OpenClaw])
def test_wal_database_is_fully_read_and_not_modified(guard, run_import, writer):
    transcript = writer("source")
    transcript.ran("c1")
    with closing(sqlite3.connect(transcript.path)) as host:
        host.execute("PRAGMA journal_mode = WAL")
        host.execute("SELECT * FROM sqlite_master").fetchall()
        transcript.ran("c2")
        assert Path(f"{transcript.path}-wal").stat().st_size
        before = snapshot_files(transcript.root)
        assert run_import(transcript)["calls"] == 2
        assert snapshot_files(transcript.root) == before
    before = snapshot_files(transcript.root)
    assert run_import(transcript)["already_imported"] == 2
    assert snapshot_files(transcript.root) == before


def test_corrupt_profile_or_row_does_not_abort_import(run_import):
    transcript = Hermes("source/profiles/work")
    transcript.row("assistant", None, calls="[{")
    transcript.row("oracle", "x")
    transcript.ran("c1")
    Path("source/state.db").write_text("not a database" * 100)
    transcript.root = "source"
    stats = run_import(transcript)
    assert (stats["calls"], sum(count_unparsed(stats).values())) == (1, 3)


def test_openclaw_compressed_rows_and_archives(guard, run_import, monkeypatch):
    import zstandard

    transcript, old = OpenClaw("source"), OpenClawFile("source", "s0", START - 50)
    transcript.ran("c1")
    old.ran("c0")
    old.path.with_name("s0.jsonl.reset.2026.zst").write_bytes(
        zstandard.compress(old.path.read_bytes())
    )
    old.path.unlink()
    with closing(sqlite3.connect(transcript.path)) as db, db:
        db.create_function("packed", 1, lambda text: zstandard.compress(text.encode()))
        db.execute(
            "UPDATE transcript_events SET event_zstd = packed(event_json), event_json = NULL"
        )
        db.execute("INSERT INTO transcript_events VALUES ('s1', 0, NULL, 0, x'00112233445566')")
        db.execute("CREATE TABLE session_transcript_cold_archives AS SELECT 's9' AS session_id")
    transcript.ran("c2")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "zstandard", None)
        assert (
            count_unparsed(run_import(transcript))[
                "compressed entry, which needs Mizan's `openclaw` extra"
            ]
            == 4
        )
    assert count_unparsed(run_import(transcript)) == {"damaged row": 1, "archived session": 1}
    receipts = {receipt["call_id"]: receipt for receipt in guard.receipts()}
    assert sorted(receipts) == ["c0", "c1", "c2"]
    assert receipts["c1"]["subject"]["agent_id"] == "main"
    assert payload(guard, receipts["c1"])[1][0]["text"] == "cancelled"


def test_openclaw_schema_may_use_json_and_newer_functions(run_import):
    transcript = OpenClaw("source")
    transcript.ran("c1")
    with closing(sqlite3.connect(transcript.path)) as db:
        db.create_function("octet_length", 1, len, deterministic=True)
        db.execute("CREATE TABLE other (text TEXT CHECK (octet_length(text) < 9))")
        db.execute("CREATE INDEX by_name ON other (json_extract(text, '$.name'))")
    assert run_import(transcript)["calls"] == 1


def test_an_openclaw_file_that_was_moved_to_the_database_counts_once(run_import):
    for transcript in (OpenClawFile("source"), OpenClaw("source")):
        transcript.ran("c1")
    assert run_import(transcript)["calls"] == 1


@pytest.mark.parametrize("is_default", [True, False])
@pytest.mark.parametrize(
    ("writer", "variable"),
    [(Claude, "CLAUDE_CONFIG_DIR"), (Hermes, "HERMES_HOME"), (OpenClaw, "OPENCLAW_STATE_DIR")],
)
def test_all_finds_each_host_and_skips_the_rest(cli, monkeypatch, writer, variable, is_default):
    transcript = writer(Path.home() / f".{writer.host}" if is_default else "elsewhere")
    transcript.ran("c1")
    if not is_default:
        monkeypatch.setenv(variable, "elsewhere")
    status, out, _ = cli("import", "all")
    assert (status, out.count("skipped")) == (0, 2)
    assert f"{transcript.host}: added 1 call " in out


def test_import_without_transcripts(cli):
    assert cli("import", "all").status == 0
    assert "there is no transcript" in cli("import", "hermes", "missing").err
    assert not Path(".mizan").exists()
    assert cli("import", "all", "somewhere").status == 64
    Path("notes.txt").write_text("hello")
    assert cli("import", "claude", "notes.txt").status == 1
