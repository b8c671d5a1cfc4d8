"""A store in one SQLite file."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from mizan.core import limits
from mizan.core.errors import StoreError, Unavailable
from mizan.core.files import fsync_path, lock_directory
from mizan.store.database import Database, Values, Work
from mizan.store.read_only import ReadOnlyAccess, create_missing_tables, is_read_only
from mizan.store.schema import FORMAT_VERSION, MIGRATIONS, validate_format_version

_APPLICATION_ID = int.from_bytes(b"MIZN")
_READ_ATTEMPTS = 5


class Sqlite(Database):
    is_remote = False

    def __init__(self, path: Path, *, sync: bool) -> None:
        self._connection: sqlite3.Connection | None = None
        super().__init__()
        self.path = path
        self.name = os.fspath(path)
        self._sync = sync
        self._inode: int | None = None
        self._read_only: ReadOnlyAccess | None = None

    def exists(self) -> bool:
        return os.access(self.name, os.F_OK)

    def is_writable(self) -> bool:
        return not is_read_only(self.path)

    def read[T](self, work: Work[T]) -> T:
        with self.lock:
            for _ in range(_READ_ATTEMPTS):
                try:
                    result = work(self._get_connection())
                    if not self._close_if_stale():
                        return result
                except (sqlite3.Error, OSError) as error:
                    if not self._close_if_stale():
                        raise self._wrap_error(error) from error
        raise Unavailable(f"{self.path}: it is read-only, and changed during every read")

    def _close_if_stale(self) -> bool:
        if is_stale := self._read_only is not None and self._read_only.is_stale():
            self.close()
        return is_stale

    def write(self, sql: str, rows: Sequence[Values]) -> list[bool]:
        def run(connection: sqlite3.Connection) -> list[bool]:
            return [connection.execute(sql, values).rowcount > 0 for values in rows]

        with self.lock:
            try:
                # A single statement is faster without an explicit transaction.
                return (
                    run(self._get_writable_connection())
                    if len(rows) == 1
                    else _run_transaction(self._get_writable_connection(), run)
                )
            except (sqlite3.Error, OSError) as error:
                raise self._wrap_error(error) from error

    def commit[T](self, work: Work[T], *, repeatable: bool = False) -> T:
        with self.lock:
            try:
                return _run_transaction(self._get_writable_connection(), work)
            except (sqlite3.Error, OSError) as error:
                raise self._wrap_error(error) from error

    def ensure_durable(self) -> None:
        # Writers with `sync=False` leave the flush to the OS. SQLite holds no lock on the WAL.
        if (wal_path := Path(f"{self.path.resolve()}-wal")).exists() and self.is_writable():
            fsync_path(wal_path)

    def _get_writable_connection(self) -> sqlite3.Connection:
        connection = self._get_connection()
        if self._read_only is not None:
            if not self.is_writable():
                raise Unavailable(f"{self.path}: the store or its directory is read-only")
            self.close()
            connection = self._get_connection()
        if connection.in_transaction:
            # A finaliser or signal handler interrupted this thread's own transaction.
            raise StoreError(f"{self.path}: a write is already in progress")
        # SQLite would keep writing to a deleted file, and the receipts would be lost.
        if os.stat(self.name).st_ino != self._inode:
            raise StoreError(f"{self.path}: it was replaced while in use; restart")
        return connection

    def close(self) -> None:
        with self.lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _wrap_error(self, error: Exception) -> StoreError:
        error_type = (
            Unavailable if isinstance(error, sqlite3.OperationalError | OSError) else StoreError
        )
        return error_type(f"{self.path}: {getattr(error, 'strerror', None) or error}")

    def _get_connection(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._inode is None:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Switching a new file to WAL ignores the busy timeout, so connections are serialized.
            with lock_directory(self.path.parent):
                self._connection = self._connect()
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        if self._inode is None:
            if not self.path.exists():
                self.path.touch(0o600)
            self._inode = self.path.stat().st_ino
        self._read_only = read_only = None if self.is_writable() else ReadOnlyAccess(self.path)
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?{read_only.uri_query if read_only else 'mode=rw'}",
            uri=True,
            timeout=limits.STORE_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if read_only is not None:
                read_only.configure(connection)
                create_missing_tables(connection, self._read_version(connection))
                return connection
            version = self._read_version(connection)
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._sync else 'NORMAL'}")
            connection.execute(f"PRAGMA fullfsync = {self._sync}")
            connection.execute("PRAGMA secure_delete = ON")  # erasure relies on it
            if not self._sync:  # WAL checkpoints are then the only disk flushes
                connection.execute("PRAGMA wal_autocheckpoint = 4000")
            if version < FORMAT_VERSION:
                connection.execute("PRAGMA journal_mode = WAL")
                _run_transaction(connection, self._migrate)
        except BaseException:
            connection.close()
            raise
        return connection

    def _read_version(self, connection: sqlite3.Connection) -> int:
        application_id, version, table_count = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application_id != _APPLICATION_ID and table_count:
            raise StoreError(f"{self.path}: this database is not a Mizan store")
        return validate_format_version(version, self.name)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        version = self._read_version(connection)
        for statement in chain.from_iterable(MIGRATIONS[version:]):
            connection.execute(statement)
        if version == 1:  # it was written without secure_delete
            connection.execute("INSERT INTO meta VALUES ('has_remnants', '')")
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def read_empty[T](work: Work[T]) -> T:
    """Run `work` on an empty in-memory store, for a dry run that must not create one."""
    return work(_get_empty_database())


@cache
def _get_empty_database() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", check_same_thread=False, cached_statements=0)
    connection.executescript(";".join(chain.from_iterable(MIGRATIONS)))
    return connection


def _run_transaction[T](
    connection: sqlite3.Connection, work: Callable[[sqlite3.Connection], T]
) -> T:
    try:
        connection.execute("BEGIN IMMEDIATE")
        result = work(connection)
        connection.execute("COMMIT")
    except BaseException:
        connection.rollback()
        raise
    return result
