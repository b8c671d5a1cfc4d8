"""Reads a host's SQLite database through a private copy.

Even in read-only mode SQLite makes or writes the `-shm` file of a WAL database, and with
`immutable` it misses the changes that are still in the WAL.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from mizan.tooling.transcripts.events import ParseError

_MAX_COPY_ATTEMPTS = 5
_WAL_HEADER_BYTES = 32


def _read_generation(path: Path) -> object:
    """Return a value that changes when the database and its WAL may have become inconsistent.

    Until the WAL restarts, which changes its header, it holds every page that a checkpoint has
    written to the database. Concurrent writes therefore do not invalidate the copy.
    """
    with suppress(FileNotFoundError), Path(f"{path}-wal").open("rb") as wal:
        if header := wal.read(_WAL_HEADER_BYTES):
            return header
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _copy_database(path: Path, copy_path: Path) -> None:
    for _ in range(_MAX_COPY_ATTEMPTS):
        generation = _read_generation(path)
        shutil.copyfile(path, copy_path)
        for suffix in ("-wal", "-journal"):
            Path(f"{copy_path}{suffix}").unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{suffix}", f"{copy_path}{suffix}")
        if _read_generation(path) == generation:
            return
    raise ParseError("database that kept changing as it was copied")


@contextmanager
def open_snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a copy of `path`. Text is returned as bytes, so invalid UTF-8 affects only its row."""
    with tempfile.TemporaryDirectory(prefix="mizan-import-") as directory:
        _copy_database(path.resolve(), copy_path := Path(directory, "copy.db"))
        with closing(sqlite3.connect(copy_path, isolation_level=None)) as db:
            db.text_factory, db.row_factory = bytes, sqlite3.Row
            # Not `trusted_schema = OFF`: SQLite 3.40 then refuses OpenClaw's JSON functions.
            db.execute("BEGIN")
            db.execute("SELECT count(*) FROM sqlite_master").fetchall()
            # Unlink the open copy, so that no plaintext remains on disk if this process is killed.
            shutil.rmtree(directory, ignore_errors=True)
            yield db


def decode_column(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")
