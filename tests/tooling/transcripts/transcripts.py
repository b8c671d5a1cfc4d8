"""Writes a conversation as each host stores it. The layouts are those of the released hosts."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

START = 1_767_225_600  # 2026-01-01
HERMES = """
CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, model TEXT, parent_session_id TEXT);
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT,
    role TEXT, content TEXT, tool_call_id TEXT, tool_calls TEXT, effect_disposition TEXT,
    timestamp REAL);
CREATE INDEX IF NOT EXISTS idx_messages_session ON messages(session_id, timestamp);
"""
OPENCLAW = """
CREATE TABLE IF NOT EXISTS transcript_events (session_id TEXT, seq INTEGER, event_json TEXT,
    created_at INTEGER, event_zstd BLOB, PRIMARY KEY (session_id, seq));
"""


def format_timestamp(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).isoformat().replace("+00:00", "Z")


class Writer:
    """Each step is a second after the last. `how` is ok, error or refused."""

    def __init__(self, root, session="s1", timestamp=START):
        self.root, self.session, self.at = Path(root), session, timestamp
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def tick(self):
        self.at += 1
        return self.at

    def ran(self, call_id, tool="cancel_order", args=None, text="cancelled", how="ok"):
        self.call(call_id, tool, {"order_id": "A1001"} if args is None else args)
        self.result(call_id, text, how)

    def append(self, entry):
        with self.path.open("a") as file:
            file.write(json.dumps(entry) + "\n")


class Claude(Writer):
    host = "claude"

    @property
    def path(self):
        return self.root / "projects/-shop" / f"{self.session}.jsonl"

    def entry(self, role, content):
        timestamp = self.tick()
        message = {"role": role, "content": content}
        if role == "assistant":
            message |= {"id": f"msg_{timestamp}", "model": "m-1"}
        names = {"uuid": f"{self.session}-{timestamp}", "sessionId": self.session}
        self.append(
            {"type": role, **names, "timestamp": format_timestamp(timestamp), "message": message}
        )

    def user(self, text):
        self.entry("user", text)

    def say(self, text):
        self.entry("assistant", [{"type": "text", "text": text}])

    def call(self, call_id, tool, args):
        self.entry("assistant", [{"type": "tool_use", "id": call_id, "name": tool, "input": args}])

    def result(self, call_id, text, how="ok"):
        text = "The user doesn't want to proceed with this tool use." if how == "refused" else text
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        self.entry("user", [block | {"is_error": how != "ok"}])


class Database(Writer):
    def execute(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.executescript(f"PRAGMA synchronous = OFF; {self.schema}")
            db.execute(statement, values)


class Hermes(Database):
    host, schema = "hermes", HERMES

    def __init__(self, root, session="s1", timestamp=START, parent=None):
        super().__init__(root, session, timestamp)
        self.execute("INSERT OR IGNORE INTO sessions VALUES (?, 'm-1', ?)", session, parent)

    @property
    def path(self):
        return self.root / "state.db"

    def row(self, role, content, call_id=None, calls=None, effect=None):
        values = self.session, role, content, call_id, calls, effect, self.tick()
        self.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", *values)

    def user(self, text):
        self.row("user", text)

    def say(self, text):
        self.row("assistant", text)

    def call(self, call_id, tool, args):
        call = {"id": call_id, "function": {"name": tool, "arguments": json.dumps(args)}}
        self.row("assistant", None, calls=json.dumps([call]))

    def result(self, call_id, text, how="ok"):
        text = text if how == "ok" else json.dumps({"error": text})
        self.row("tool", text, call_id, effect="none" if how == "refused" else None)


class OpenClaw(Database):
    host, schema = "openclaw", OPENCLAW

    @property
    def path(self):
        return self.root / "agents/main/agent/openclaw-agent.sqlite"

    def append(self, entry):
        insert = "INSERT INTO transcript_events VALUES (?, ?, ?, 0, NULL)"
        self.execute(insert, self.session, int(self.at), json.dumps(entry))

    def message(self, role, content, **extra_fields):
        timestamp = self.tick()
        message = {
            "role": role,
            "content": content,
            "timestamp": int(timestamp * 1000),
            **extra_fields,
        }
        self.append(
            {
                "type": "message",
                "id": f"e{timestamp}",
                "timestamp": format_timestamp(timestamp),
                "message": message,
            }
        )

    def user(self, text):
        self.message("user", text)

    def say(self, text):
        self.message("assistant", [{"type": "text", "text": text}], model="m-1")

    def call(self, call_id, tool, args):
        block = {"type": "toolCall", "id": call_id, "name": tool, "arguments": args}
        self.message("assistant", [block], model="m-1")

    def result(self, call_id, text, how="ok"):
        denied = {"status": "blocked", "deniedReason": "plugin-before-tool-call"}
        self.message(
            "toolResult",
            [{"type": "text", "text": text}],
            toolCallId=call_id,
            isError=how == "error",
            details=denied if how == "refused" else {},
        )


class OpenClawFile(OpenClaw):
    append = Writer.append

    @property
    def path(self):
        return self.root / "agents/main/sessions" / f"{self.session}.jsonl"
