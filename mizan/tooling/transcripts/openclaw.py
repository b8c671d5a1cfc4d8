"""Reader for OpenClaw: a database per agent, and JSON Lines files for old or archived sessions."""

import io
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from mizan.core import limits
from mizan.core.outcomes import classify_result
from mizan.core.word_sets import build_word_set
from mizan.tooling.transcripts import events, lines
from mizan.tooling.transcripts.events import (
    AnswerEvent,
    CallEvent,
    ContextEvent,
    Ending,
    Event,
    Origin,
    ResultEvent,
    UnparsedEntry,
)
from mizan.tooling.transcripts.snapshots import decode_column, open_snapshot

_SESSION_FILE_NAME = re.compile(r"[^.]+\.jsonl(?:\.(?:reset|deleted)\..+)?")
_METADATA_TYPES = build_word_set(
    "model_change thinking_level_change custom label leaf reset session_info"
)
_SUMMARY_TYPES = build_word_set("compaction branch_summary custom_message")
_CONTEXT_ROLES = ("system", "custom", "bashExecution", "compactionSummary", "branchSummary")
_NO_ZSTD = "compressed entry, which needs Mizan's `openclaw` extra"
_ARCHIVE_TABLE_FILTERS = {
    "session_transcript_cold_archives": "TRUE",
    # Published ones also exist as files.
    "session_transcript_archives": "published_at IS NULL",
}


def default_location() -> Path:
    if state := os.environ.get("OPENCLAW_STATE_DIR", "").strip():
        return Path(state).expanduser() / "agents"
    return (
        Path(os.environ.get("OPENCLAW_HOME", "").strip() or "~").expanduser() / ".openclaw/agents"
    )


def is_transcript_source(path: Path) -> bool:
    if path.suffix == ".sqlite":
        return path.name == "openclaw-agent.sqlite"
    return path.parent.name == "sessions" and _SESSION_FILE_NAME.fullmatch(path.name) is not None


def load_transcripts(path: Path, exit_stack: ExitStack) -> list[events.Transcript]:
    directory = path.absolute().parent
    agent = directory.parent.name if directory.name in ("agent", "sessions") else "openclaw"
    if ".jsonl" in path.name:
        session = path.name.partition(".")[0]
        return [events.Transcript((session,), partial(_read_file, path, agent, session))]
    db = exit_stack.enter_context(open_snapshot(path))
    session_rows = db.execute(
        "SELECT session_id FROM transcript_events GROUP BY 1 ORDER BY min(rowid)"
    )
    transcripts = [
        events.Transcript((session_id,), partial(_read_rows, db, path, agent, session_id))
        for session_id in (decode_column(row[0]) for row in session_rows)
    ]
    archived = list(_list_archived_sessions(db, path))
    return [*transcripts, events.Transcript((), lambda: archived)] if archived else transcripts


def _list_archived_sessions(db: sqlite3.Connection, path: Path) -> Iterator[UnparsedEntry]:
    tables = {decode_column(row[0]) for row in db.execute("SELECT name FROM sqlite_master")}
    for table in sorted(tables & _ARCHIVE_TABLE_FILTERS.keys()):
        for (session_id,) in db.execute(
            f"SELECT session_id FROM {table} WHERE {_ARCHIVE_TABLE_FILTERS[table]}"
        ):
            yield UnparsedEntry("archived session", f"{path}, session {decode_column(session_id)}")


def _import_zstd() -> ModuleType | None:
    try:
        import zstandard
    except ImportError:
        return None
    return zstandard


def _read_file(path: Path, agent: str, session: str) -> Iterator[Event]:
    parse = _SessionParser(agent, session).parse
    if path.suffix != ".zst" or not path.is_file():
        yield from lines.read_file_events(path, parse)
    elif (zstd := _import_zstd()) is None:
        yield UnparsedEntry(_NO_ZSTD, str(path))
    else:
        try:
            with zstd.open(path, "rb") as file:
                yield from lines.read_line_events(io.BufferedReader(file), str(path), parse)
        except (OSError, zstd.ZstdError):
            yield UnparsedEntry("file that cannot be read", str(path))


def _read_rows(db: sqlite3.Connection, path: Path, agent: str, session: str) -> Iterator[Event]:
    parse, from_clause = (
        _SessionParser(agent, session).parse,
        "FROM transcript_events WHERE session_id = ?",
    )
    try:
        seqs = [row[0] for row in db.execute(f"SELECT seq {from_clause} ORDER BY seq", (session,))]
    except sqlite3.Error:
        yield UnparsedEntry("damaged session", f"{path}, session {session}")
        return
    for seq in seqs:
        location = f"{path}, session {session}, event {seq}"
        try:
            row = dict(db.execute(f"SELECT * {from_clause} AND seq = ?", (session, seq)).fetchone())
            text = row["event_json"] or _decompress(row["event_zstd"])
        except events.ParseError as error:
            yield UnparsedEntry(str(error), location)
        except (sqlite3.Error, KeyError, TypeError):
            yield UnparsedEntry("damaged row", location)
        else:
            if len(text) > limits.MESSAGE_BYTES:
                yield lines.build_oversize_entry(location)
            else:
                yield from lines.parse_json_events(text, location, parse)


def _decompress(compressed: bytes) -> bytes:
    if (zstd := _import_zstd()) is None:
        raise events.ParseError(_NO_ZSTD)
    try:
        # Stream the output, because the size that a frame declares is untrusted.
        return bytes(
            zstd.ZstdDecompressor().stream_reader(compressed).read(limits.MESSAGE_BYTES + 1)
        )
    except zstd.ZstdError:
        raise events.ParseError("damaged row") from None


class _SessionParser:
    def __init__(self, agent: str, run_id: str) -> None:
        self._agent, self._run_id = agent, run_id

    def parse(self, entry: dict[str, Any], location: str) -> Iterator[Event]:
        kind = entry.get("type")
        if kind == "session":
            self._run_id = events.require_name(entry.get("id"))
        elif kind == "message":
            yield from self._parse_message(entry, entry["message"], location)
        elif kind in _SUMMARY_TYPES:
            yield ContextEvent(self._run_id, _get_context_text(entry), False)
        elif kind not in _METADATA_TYPES:
            raise events.ParseError(events.describe_type("entry", kind))

    def _parse_message(self, entry: dict[str, Any], message: Any, location: str) -> Iterator[Event]:
        role = message.get("role")
        if role == "toolResult":
            call_id = events.require_name(message.get("toolCallId"))
            yield ResultEvent(
                call_id,
                events.Result.from_value(message.get("content")),
                _classify_ending(message),
                location,
            )
        elif role == "user" or role in _CONTEXT_ROLES:
            yield ContextEvent(self._run_id, _get_context_text(message), role == "user")
        elif role != "assistant":
            raise events.ParseError(events.describe_type("message", role))
        elif message.get("model") not in ("delivery-mirror", "gateway-injected"):
            # A fork or rewrite may change the entry's id and timestamp, but not the message's
            # timestamp.
            timestamp_ms = message.get("timestamp")
            at_us = events.parse_timestamp_us(
                timestamp_ms / 1000
                if isinstance(timestamp_ms, int | float)
                else entry.get("timestamp")
            )
            origin = Origin(self._run_id, self._agent, message.get("model"), at_us)
            for block in events.get_blocks(message["content"]):
                yield from events.catch_parse_errors(_parse_block(block, origin), location)


def _get_context_text(item: dict[str, Any]) -> str:
    return events.extract_text(item.get("content") or item.get("summary") or item.get("output"))


def _parse_block(block: Any, origin: Origin) -> Iterator[Event]:
    kind = block.get("type")
    if kind == "text":
        yield AnswerEvent((origin.at_us, text := events.get_block_text(block)), origin, text)
    elif kind == "toolCall":
        call_id, tool = events.require_name(block.get("id")), events.require_name(block.get("name"))
        args = block.get("arguments", block.get("input", {}))
        yield CallEvent((origin.at_us, call_id, tool), origin, call_id, tool, args)
    elif kind not in ("thinking", "image"):
        raise events.ParseError(events.describe_type("block", kind))


def _classify_ending(message: dict[str, Any]) -> Ending:
    details = value if isinstance(value := message.get("details"), dict) else {}
    status = details.get("status")
    if details.get("openclawSyntheticMissingToolResult") or (
        message.get("isError")
        and events.extract_text(message.get("content")).startswith("[openclaw] missing tool result")
    ):
        return "unknown"
    if details.get("deniedReason") == "tool_result_blocked":
        return "unknown"  # the tool ran and its result was withheld
    if details.get("deniedReason") or status == "approval-unavailable":
        return "refused"
    return "error" if message.get("isError") else classify_result(details)
