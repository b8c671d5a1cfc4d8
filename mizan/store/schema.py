"""The store's tables. A released version's statements never change: add the next version."""

import re
from collections.abc import Iterator
from itertools import chain

from mizan.core.errors import StoreError

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE receipts (
            seq INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            created_at TEXT NOT NULL,
            kind TEXT NOT NULL,
            run_id TEXT,
            user_id TEXT,
            agent TEXT,
            tool TEXT,
            action TEXT NOT NULL,
            outcome TEXT,
            prev TEXT NOT NULL,
            digest TEXT NOT NULL,
            document TEXT NOT NULL,
            payload BLOB
        )""",
        "CREATE INDEX receipts_by_run ON receipts (run_id)",
        """CREATE TABLE intents (
            id TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            sealed BLOB NOT NULL
        ) WITHOUT ROWID""",
        """CREATE TRIGGER receipt_ends_intent AFTER INSERT ON receipts
            BEGIN DELETE FROM intents WHERE id = NEW.id; END""",
        # A `key` is a keyed hash, so these tables show no user and no argument.
        """CREATE TABLE approvals (
            id TEXT PRIMARY KEY,
            key BLOB NOT NULL,
            tool TEXT NOT NULL,
            run_id TEXT NOT NULL,
            user_id TEXT,
            status TEXT NOT NULL,
            expires_us INTEGER NOT NULL,
            receipt_id TEXT,
            sealed BLOB NOT NULL
        )""",
        "CREATE INDEX approvals_by_key ON approvals (key, expires_us) WHERE receipt_id IS NULL",
        "CREATE INDEX approvals_by_tool ON approvals (tool, expires_us) WHERE receipt_id IS NULL",
        "CREATE INDEX approvals_by_status ON approvals (status, expires_us)",
        """CREATE TABLE spends (
            key BLOB NOT NULL,
            at_us INTEGER NOT NULL,
            total TEXT NOT NULL,
            PRIMARY KEY (key, at_us)
        ) WITHOUT ROWID""",
        """CREATE TABLE effects (
            key BLOB NOT NULL,
            receipt_id TEXT NOT NULL,
            outcome TEXT,
            PRIMARY KEY (key, receipt_id)
        ) WITHOUT ROWID""",
        """CREATE TABLE facts (
            run_id TEXT NOT NULL,
            fact TEXT NOT NULL,
            doubted_by TEXT NOT NULL,
            origin TEXT NOT NULL,
            PRIMARY KEY (run_id, fact, doubted_by)
        ) WITHOUT ROWID""",
        """CREATE TABLE slots (
            batch TEXT NOT NULL,
            key BLOB NOT NULL,
            approval_id TEXT,
            receipt_id TEXT,
            outcome TEXT,
            PRIMARY KEY (batch, key)
        ) WITHOUT ROWID""",
    ),
    (
        "CREATE INDEX receipts_by_user ON receipts (user_id) WHERE user_id IS NOT NULL",
        "CREATE TABLE public_keys (public_key TEXT PRIMARY KEY, sealed BLOB NOT NULL)",
        "CREATE TABLE notes (key BLOB PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
        # These three tables can be rebuilt from the receipts: see index.py.
        """CREATE TABLE nodes (
            level INTEGER NOT NULL,
            position INTEGER NOT NULL,
            hash BLOB NOT NULL,
            PRIMARY KEY (level, position)
        ) WITHOUT ROWID""",
        """CREATE TABLE tallies (
            first_seq INTEGER PRIMARY KEY,
            last_seq INTEGER NOT NULL,
            hour TEXT NOT NULL,
            kind TEXT NOT NULL,
            agent TEXT,
            tool TEXT,
            action TEXT NOT NULL,
            outcome TEXT,
            receipts INTEGER NOT NULL,
            verified INTEGER NOT NULL,
            unverified INTEGER NOT NULL,
            tampered INTEGER NOT NULL
        )""",
        """CREATE TABLE runs (
            run_id TEXT PRIMARY KEY,
            last_seq INTEGER NOT NULL,
            receipts INTEGER NOT NULL,
            troubles INTEGER NOT NULL
        ) WITHOUT ROWID""",
        "CREATE INDEX runs_by_last ON runs (last_seq)",
    ),
)

FORMAT_VERSION = len(MIGRATIONS)
TABLES = re.findall(r"CREATE TABLE (\w+)", " ".join(chain.from_iterable(MIGRATIONS)))

TILE_LEVEL = 8
INDEXED_SIZE = f"""SELECT coalesce(max(position) + 1, 0) * {1 << TILE_LEVEL} FROM nodes
    WHERE level = {TILE_LEVEL}"""

_POSTGRES_REWRITES = {
    r"\bINTEGER\b": "BIGINT",
    r"\bBLOB\b": "BYTEA",
    r"\bTEXT\b": 'TEXT COLLATE "C"',
    " WITHOUT ROWID": "",
    # SQLite appends the rowid to each index implicitly.
    r"ON receipts \((\w+)\)": r"ON receipts (\1, seq)",
    r"(?s)(CREATE TRIGGER (\w+) .*?)BEGIN(.*)END": (
        r"CREATE FUNCTION \2() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN \3 RETURN NULL; END$$"
        r"\n--\n\1 FOR EACH ROW EXECUTE FUNCTION \2()"
    ),
}
_SESSIONS = """CREATE TABLE IF NOT EXISTS sessions (
    name TEXT PRIMARY KEY, seen TIMESTAMPTZ NOT NULL, last_commit TEXT,
    has_ended BOOLEAN NOT NULL DEFAULT false
)"""


def iter_postgres_migrations(version: int) -> Iterator[str]:
    for statement in chain.from_iterable(MIGRATIONS[version:]):
        for pattern, replacement in _POSTGRES_REWRITES.items():
            statement = re.sub(pattern, replacement, statement)
        yield from statement.split("\n--\n")
    yield _SESSIONS


def validate_format_version(version: int, name: str) -> int:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{name}: its format is version {version}, and this Mizan reads up to "
            f"{FORMAT_VERSION}; upgrade Mizan"
        )
    return version
