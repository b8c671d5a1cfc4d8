"""Reader for Hermes Agent: one `state.db` per profile, with one row per message."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mizan.core import limits
from mizan.core.outcomes import classify_result
from mizan.tooling.transcripts import events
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
from mizan.tooling.transcripts.hermes_copies import CopyDetector
from mizan.tooling.transcripts.lines import build_oversize_entry
from mizan.tooling.transcripts.snapshots import decode_column, open_snapshot

_JSON_PREFIX = "\0json:"
_SUMMARY = re.compile(r"\[CONTEXT (?:COMPACTION|SUMMARY)")
_WRAPPED = re.compile(r"<untrusted_tool_result .*?\n\n(.*)\n</untrusted_tool_result>", re.DOTALL)
_REFUSED = re.compile(r"BLOCKED: |Mizan (?:blocked|held|holds) this call")
_ROW_SIZE_QUERY = """SELECT coalesce(length(CAST(content AS BLOB)), 0)
    + coalesce(length(CAST(tool_calls AS BLOB)), 0) FROM messages WHERE id = ?"""


class _Session(NamedTuple):
    parent: str
    model: str | None


def default_location() -> Path:
    if configured := os.environ.get("HERMES_HOME", "").strip():
        return Path(configured).expanduser()
    return Path.home() / ".hermes"


def is_transcript_source(path: Path) -> bool:
    return path.name == "state.db"


def load_transcripts(path: Path, exit_stack: ExitStack) -> list[events.Transcript]:
    """Return one transcript per session tree, since compaction can continue in a child session."""
    db = exit_stack.enter_context(open_snapshot(path))
    sessions = {
        decode_column(session_id): _Session(decode_column(parent), decode_column(model) or None)
        for session_id, parent, model in db.execute(
            "SELECT id, parent_session_id, model FROM sessions"
        )
    }
    roots: dict[str, str] = {}
    trees: dict[str, list[str]] = {}
    for (session_id,) in db.execute("SELECT session_id FROM messages GROUP BY 1 ORDER BY min(id)"):
        trees.setdefault(_find_root(decode_column(session_id), sessions, roots), []).append(
            decode_column(session_id)
        )
    return [
        events.Transcript(
            tuple(session_ids), partial(_read_sessions, db, path, session_ids, sessions)
        )
        for session_ids in trees.values()
    ]


def _find_root(session_id: str, sessions: dict[str, _Session], roots: dict[str, str]) -> str:
    visited = set()
    while (
        session_id not in roots
        and session_id not in visited
        and session_id in sessions
        and sessions[session_id].parent
    ):
        visited.add(session_id)
        session_id = sessions[session_id].parent
    roots.update(dict.fromkeys(visited, root := roots.get(session_id, session_id)))
    return root


def _read_sessions(
    db: sqlite3.Connection, path: Path, session_ids: list[str], sessions: dict[str, _Session]
) -> Iterator[Event]:
    copy_detector = CopyDetector()
    try:
        query = "SELECT id FROM messages WHERE session_id = ?"
        row_ids = sorted(
            row[0] for session_id in session_ids for row in db.execute(query, (session_id,))
        )
    except sqlite3.Error:
        yield UnparsedEntry("damaged session", f"{path}, session {session_ids[0]}")
        return
    for row_id in row_ids:
        location = f"{path}, message {row_id}"
        try:
            if db.execute(_ROW_SIZE_QUERY, (row_id,)).fetchone()[0] > limits.MESSAGE_BYTES:
                yield build_oversize_entry(location)
                continue
            row = dict(db.execute("SELECT * FROM messages WHERE id = ?", (row_id,)).fetchone())
        except (sqlite3.Error, TypeError):
            yield UnparsedEntry("damaged row", location)
        else:
            yield from events.catch_parse_errors(
                _parse_row(row, sessions, copy_detector, location), location
            )


def _parse_row(
    row: dict[str, Any], sessions: dict[str, _Session], copy_detector: CopyDetector, location: str
) -> Iterator[Event]:
    run_id, role, stored = (
        decode_column(row[column]) for column in ("session_id", "role", "content")
    )
    content = (
        json.loads(stored.removeprefix(_JSON_PREFIX)) if stored.startswith(_JSON_PREFIX) else stored
    )
    text, at_us = events.extract_text(content), events.parse_timestamp_us(row["timestamp"])
    copy_detector.start_row(run_id, at_us)
    if role == "tool":
        ending = _classify_ending(text, decode_column(row.get("effect_disposition")))
        call_id = events.require_name(decode_column(row["tool_call_id"]))
        yield ResultEvent(call_id, events.Result.from_value(content), ending, location)
    elif role in ("user", "system"):
        if from_user := role == "user" and not _SUMMARY.search(text):
            copy_detector.add_prompt(text)
        yield ContextEvent(run_id, text, from_user)
    elif role == "assistant":
        model = sessions[run_id].model if run_id in sessions else None
        origin = Origin(run_id, "hermes", model, at_us)
        if _SUMMARY.search(text):
            yield ContextEvent(run_id, text, False)
        elif text := text.strip():
            yield AnswerEvent(copy_detector.get_answer_key(text), origin, text)
        for call in json.loads(row["tool_calls"] or "[]"):
            yield from events.catch_parse_errors(_parse_call(call, origin, copy_detector), location)
    elif role != "session_meta":
        raise events.ParseError(events.describe_type("message", role))


def _parse_call(call: Any, origin: Origin, copy_detector: CopyDetector) -> Iterator[Event]:
    function = call.get("function") or call
    call_id = events.require_name(call.get("call_id") or call.get("id"))
    tool, args = events.require_name(function.get("name")), function.get("arguments") or {}
    if isinstance(args, str):
        with suppress(ValueError):  # keep the model's raw text if it is not JSON
            args = json.loads(args)
    yield CallEvent(copy_detector.get_call_key(call_id, tool, args), origin, call_id, tool, args)


def _classify_ending(text: str, effect: str) -> Ending:
    text = (wrapped[1] if (wrapped := _WRAPPED.match(text)) else text).lstrip()
    if effect == "unknown" or text.startswith("[Orphan recovery: "):
        return "unknown"
    if effect == "none":
        return "refused"
    try:
        data = json.JSONDecoder().raw_decode(text)[0]  # a hint for the model may follow
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        return "refused" if text.startswith("[Tool execution ") else "ok"
    error, status = str(data.get("error") or ""), data.get("status")
    was_stopped = status in ("blocked", "pending_approval") and data.get("exit_code") == -1
    if was_stopped or _REFUSED.match(error):
        return "refused"
    if error.startswith("Tool execution cancelled"):
        return "cancelled"
    # The importer classifies other results, but cannot see inside this wrapper.
    return classify_result(data) if wrapped else "ok"
