"""Opens a SQLite store that this process cannot write, in place and with its whole WAL."""

import sqlite3
from itertools import chain
from pathlib import Path

from mizan.core.files import get_file_state, is_writable
from mizan.store.schema import MIGRATIONS


def _get_paths(path: Path) -> list[Path]:
    """Return the database, its WAL and its WAL index."""
    return [Path(f"{path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")]


def is_read_only(path: Path) -> bool:
    return not all(map(is_writable, _get_paths(path)))


class ReadOnlyAccess:
    """Connection options for the files' current state. SQLite's default creates -wal and -shm."""

    def __init__(self, path: Path) -> None:
        self._paths = _get_paths(path)
        self._states = list(map(get_file_state, self._paths))
        _, wal, shm = self._states
        self._is_locking = bool(wal and shm) or Path(f"{self._paths[0]}-journal").exists()
        if self._is_locking:
            self.uri_query = "mode=ro"
        elif wal:
            self.uri_query = "mode=ro&vfs=unix-none"
        else:
            self.uri_query = "immutable=1"  # which would ignore a WAL

    def configure(self, connection: sqlite3.Connection) -> None:
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        connection.execute("PRAGMA temp_store = MEMORY")
        if not self._is_locking:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the WAL index in memory

    def is_stale(self) -> bool:
        """Return whether a writer has changed files that are being read without locks."""
        return not self._is_locking and list(map(get_file_state, self._paths)) != self._states


def create_missing_tables(connection: sqlite3.Connection, version: int) -> None:
    """Create the tables that were added after format `version`, empty and in memory."""
    for statement in chain.from_iterable(MIGRATIONS[version:]):
        if statement.startswith("CREATE TABLE"):
            connection.execute(statement.replace("CREATE", "CREATE TEMP", 1))
