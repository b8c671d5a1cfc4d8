import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager
from pathlib import Path

from mizan import Call
from mizan.cli.evidence import Archive

POLICY = {
    "default": "allow",
    "rules": [
        {"id": "limit", "tool": "refund", "when": "args.amount > 500", "action": "block"},
        {"id": "ask", "tool": "wire", "action": "hold"},
    ],
}


def record(guard, tool="search", args=None, result="found", **fields):
    attempt = guard.begin(Call(tool, args or {}, **fields))
    return attempt.finish(result)


def outcomes(guard):
    return [r["execution"] and r["execution"]["observed_status"] for r in guard.receipts()]


def payload(guard, receipt):
    opened = Archive(str(guard.home)).load_payload(receipt)
    return json.loads(opened.input), json.loads(opened.output)


def sql(statement, *values):
    """Straight to the database, as someone with no key could."""
    if not (url := os.environ.get("MIZAN_STORE")):
        with closing(sqlite3.connect(".mizan/receipts.db")) as db, db:
            return db.execute(statement, values).fetchall()
    import psycopg

    with psycopg.connect(url) as db:
        rows = db.execute(statement.replace("?", "%s"), values or None)
        return rows.fetchall() if rows.description else []


@contextmanager
def write_lock():
    """Keeps every writer waiting, as a slow disk or a busy fleet would."""
    if not (url := os.environ.get("MIZAN_STORE")):
        with closing(sqlite3.connect(".mizan/receipts.db", check_same_thread=False)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield
        return
    import psycopg

    with psycopg.connect(url) as db:
        db.execute("SELECT pg_advisory_xact_lock('receipts'::regclass::oid::bigint)")
        yield


def python(code, *args, **options):
    """Start a script in a process of its own."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def output_of(code, *args, **options):
    process = python(code, *args, **options)
    out = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return out.strip()


# The format, written again from docs/receipts.md with the standard library alone.


def plain_canonical(document):
    return json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def read_log(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_log(path, lines):
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


def rechain(receipts):
    prev, lines = "0" * 64, []
    for seq, receipt in enumerate(receipts):
        digest = hashlib.sha256(bytes.fromhex(prev) + plain_canonical(receipt)).hexdigest()
        lines.append({"seq": seq, "prev": prev, "digest": digest, "receipt": receipt})
        prev = digest
    return lines


def call(guard, tool="pay", args=None, result="done", outcome="ok", **fields):
    """A whole call, and its attempt."""
    attempt = guard.begin(Call(tool, args or {}, **fields))
    attempt.finish(result, outcome)
    return attempt


def action(guard, tool="pay", args=None, **options):
    return call(guard, tool, args, **options).decision.action
