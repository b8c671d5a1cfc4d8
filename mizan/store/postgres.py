"""A store in PostgreSQL. One advisory lock is the equivalent of SQLite's write lock."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import conninfo, sql

from mizan.core import limits
from mizan.core.errors import StoreError, Unavailable
from mizan.store import schema
from mizan.store.database import Database, Values, Work
from mizan.store.pipeline import Pipeline, escape_nul

# The URL can override these. Without them, an unreachable server blocks a call for hours.
_CONNECTION_DEFAULTS = {
    "application_name": "mizan",
    "connect_timeout": limits.RECONNECT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_SETTINGS = {
    "default_transaction_isolation": "read committed",
    "lock_timeout": f"{limits.STORE_WAIT_SECONDS}s",
    "idle_in_transaction_session_timeout": f"{limits.LOCK_IDLE_SECONDS}s",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    # A plan that is cached while a table is empty is still used when the table is large.
    "enable_seqscan": "off",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
}
# Keyed by the table, so that two stores in one database do not wait for each other.
_LOCK = "SELECT pg_advisory_xact_lock('receipts'::regclass::oid::bigint)"
_MIGRATION_LOCK = int.from_bytes(b"MIZN-DDL")
_RENEW_SESSION = """INSERT INTO sessions VALUES (?, now(), NULL)
    ON CONFLICT (name) DO UPDATE SET seen = excluded.seen, has_ended = false"""
# The server's own timeout misses a client that stalls in the middle of a statement.
_EVICT = """SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND objid = 'receipts'::regclass AND classid = 0
    AND datname = current_database() AND usename = current_user AND wait_event_type = 'Client'
    AND xact_start < now() - make_interval(secs => ?)"""
_SAVE_COMMIT_ID = """INSERT INTO sessions VALUES (?, now(), ?)
    ON CONFLICT (name) DO UPDATE SET last_commit = excluded.last_commit"""
_HAS_COMMIT_ID = "SELECT 1 FROM sessions WHERE name = ? AND last_commit = ?"
_IS_WRITABLE = """SELECT has_table_privilege('sessions', 'INSERT')
    AND current_setting('transaction_read_only') = 'off'"""
_SESSION_ENDED = ("08", "57P", "25P03")


class _LockTimeout(Unavailable):
    pass


class Postgres(Database):
    is_remote = True

    def __init__(self, url: str, *, sync: bool) -> None:
        self._connection: psycopg.Connection[Any] | None = None
        super().__init__()
        parameters = _parse_url(url)
        self._options: dict[str, Any] = (
            _CONNECTION_DEFAULTS | parameters | {"client_encoding": "UTF8"}
        )
        self.name = _format_display_name(parameters)
        self.session = os.urandom(12).hex()
        """This process's `name` in the `sessions` table."""
        self.reconnected_at = float("-inf")
        """The monotonic time of the last reconnection after an outage."""
        self._sync = sync
        self._pipeline: Pipeline | None = None
        self.schema = ""
        self._version = 0
        self._disconnected_at: float | None = None
        self._backoff_until = 0.0
        self._is_busy = False

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self.session = os.urandom(12).hex()
        super().after_fork(in_child=in_child)

    def close(self) -> None:
        with self.lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = self._pipeline = None

    def exists(self) -> bool:
        return self._version > 0 or self._run_with_retry(self._read_version, False) > 0

    def is_writable(self) -> bool:
        return bool(self.query(_IS_WRITABLE)[0][0])

    def read[T](self, work: Work[T]) -> T:
        return self._run_with_retry(work)

    def write(self, sql: str, rows: Sequence[Values]) -> list[bool]:
        def run(db: Pipeline) -> list[bool]:
            return [
                statement.rowcount > 0 for statement in [db.execute(sql, values) for values in rows]
            ]

        return self._run_with_retry(run)

    def commit[T](self, work: Work[T], *, repeatable: bool = False) -> T:
        results: list[T] = []
        commit_id = "" if repeatable else os.urandom(8).hex()

        def run(db: Pipeline) -> T:
            db.execute("BEGIN")
            # The lock is released before the disk flush, which `_RENEW_SESSION` then awaits.
            db.execute(f"{_LOCK}, set_config('synchronous_commit', 'off', true)")
            # Under the lock, an earlier attempt has either committed or never will.
            if not (
                results
                and commit_id
                and db.execute(_HAS_COMMIT_ID, (self.session, commit_id)).fetchone()
            ):
                results[:] = [work(db)]
                if commit_id:
                    db.execute(_SAVE_COMMIT_ID, (self.session, commit_id))
            db.execute("COMMIT")
            if self._sync:
                db.execute(_RENEW_SESSION, (self.session,))
            db.send()
            return results[0]

        try:
            return self._run_with_retry(run)
        except _LockTimeout:
            if not self.query(_EVICT, (limits.LOCK_IDLE_SECONDS,)):
                raise
        return self._run_with_retry(run)

    def renew_session(self) -> None:
        self.write(_RENEW_SESSION, [(self.session,)])

    def ensure_durable(self) -> None:
        def run(db: Pipeline) -> None:
            if db.execute(_IS_WRITABLE).fetchone()[0]:
                db.execute("SELECT set_config('synchronous_commit', 'on', true)")
                db.execute(_RENEW_SESSION, (self.session,))
                db.send()

        self._run_with_retry(run)

    def vacuum(self, *tables: str) -> None:
        for table in tables:
            self._run_with_retry(
                lambda _, name=table: self._get_connection().execute(f"VACUUM {name}")  # type: ignore[misc]
            )

    @contextmanager
    def bulk_load(self) -> Iterator[Callable[[str, Iterable[Values]], None]]:
        """Yield a function that loads one table. The load is atomic, and needs an empty store."""
        self.query("SELECT 1")
        connection = self._get_connection()

        def load_table(table: str, rows: Iterable[Values]) -> None:
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(
                        [escape_nul(value) if isinstance(value, str) else value for value in row]
                    )

        try:
            with self.lock, connection.transaction():
                connection.execute(_LOCK)
                tables = (name for name in schema.TABLES if name != "meta")
                row_checks = (f"EXISTS (SELECT 1 FROM {name})" for name in tables)
                if connection.execute(f"SELECT {' OR '.join(row_checks)}").fetchone() != (False,):
                    raise StoreError(f"{self.name} is already in use; copy into an empty one")
                connection.execute("DELETE FROM meta")
                yield load_table
        except psycopg.Error as error:
            raise StoreError(self._format_error(error)) from None

    def _get_connection(self) -> psycopg.Connection[Any]:
        assert self._connection is not None
        return self._connection

    def _run_with_retry[T](self, run: Callable[[Pipeline], T], needs_tables: bool = True) -> T:
        """Call `run`, retrying for the first RECONNECT_SECONDS of an outage and not after that."""
        with self.lock:
            if self._is_busy:  # a finalizer or signal handler interrupted this thread
                raise StoreError(f"{self.name}: a write is already in progress")
            while True:
                try:
                    return self._run_once(run, needs_tables)
                except psycopg.Error as error:
                    self.close()
                    if isinstance(error, psycopg.errors.LockNotAvailable):
                        raise _LockTimeout(self._format_error(error)) from None
                    if not isinstance(error, psycopg.OperationalError) and not _is_disconnect(
                        error
                    ):
                        raise StoreError(self._format_error(error)) from None
                    now = time.monotonic()
                    self._disconnected_at = self._disconnected_at or (
                        now if _is_disconnect(error) else None
                    )
                    elapsed = now - (self._disconnected_at or now)
                    if (
                        not (_is_disconnect(error) and self.schema)
                        or elapsed > limits.RECONNECT_SECONDS
                    ):
                        raise Unavailable(self._format_error(error)) from None
                    time.sleep(min(elapsed, 0.1))

    def _run_once[T](self, run: Callable[[Pipeline], T], needs_tables: bool) -> T:
        self._is_busy = True
        try:
            db = self._pipeline or self._connect()
            if needs_tables and self._version < schema.FORMAT_VERSION:
                self._migrate(db)
            result = run(db)
        except BaseException as error:
            if self._pipeline is None or not self._pipeline.is_between_round_trips:
                self.close()
            elif not isinstance(error, psycopg.Error):
                self._pipeline.roll_back()
            raise
        finally:
            self._is_busy = False
        if self._disconnected_at is not None:
            self._disconnected_at, self.reconnected_at = None, time.monotonic()
        return result

    def _format_error(self, error: psycopg.Error) -> str:
        # Only the first line is used, because later lines may quote a row.
        return f"{self.name}: {(str(error).strip() or type(error).__name__).splitlines()[0]}"

    def _connect(self) -> Pipeline:
        if (started_at := time.monotonic()) < self._backoff_until:
            raise Unavailable(f"{self.name}: the server does not answer")
        try:
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        except psycopg.errors.ConnectionTimeout:
            # Back off, or each queued caller would wait for the same timeout.
            self._backoff_until = 2 * time.monotonic() - started_at
            raise
        self._connection = connection
        db = Pipeline(connection.pgconn)
        encoding = connection.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"{self.name}: the database's encoding must be UTF8, got {encoding}")
        row = db.execute(
            """SELECT (SELECT (parse_ident(split_part(setting, ',', 1)))[1] FROM pg_settings
                WHERE name = 'search_path' AND source = 'client'),
            current_setting('synchronous_commit')"""
        ).fetchone()
        self.schema, durability = row[0] or "mizan", "on" if row[1] == "off" else row[1]
        settings = _SETTINGS | {
            "search_path": sql.Identifier(self.schema).as_string(connection),
            "synchronous_commit": durability if self._sync else "off",
        }
        db.executemany("SELECT set_config(?, ?, false)", settings.items())
        # Held until disconnection, which shows that even a stalled process is alive.
        db.execute("SELECT pg_advisory_lock_shared(hashtextextended(?, 0))", (self.session,))
        db.send()
        self._read_version(db)
        self._pipeline = db
        return db

    def _read_version(self, db: Pipeline) -> int:
        statement = db.execute(
            """SELECT obj_description(c.oid, 'pg_class') FROM pg_class c JOIN pg_namespace n
            ON n.oid = c.relnamespace WHERE nspname = ? AND relname = 'receipts'""",
            (self.schema,),
        )
        if (row := statement.fetchone()) is None:
            if self._version:
                raise StoreError(f"{self.name}: its tables were dropped while in use; restart")
            return 0
        if (match := re.fullmatch(r"Mizan store, format (\d+)", row[0] or "")) is None:
            raise StoreError(f"{self.name}: schema {self.schema} is not a Mizan store")
        self._version = schema.validate_format_version(int(match[1]), self.name)
        return self._version

    def _migrate(self, db: Pipeline) -> None:
        db.execute("BEGIN")
        db.execute("SELECT pg_advisory_xact_lock(?)", (_MIGRATION_LOCK,))
        # CREATE SCHEMA IF NOT EXISTS needs the CREATE privilege even if the schema exists.
        if not db.execute(
            "SELECT 1 FROM pg_namespace WHERE nspname = ?", (self.schema,)
        ).fetchone():
            db.execute(f"CREATE SCHEMA {sql.Identifier(self.schema).as_string()}")
        if (version := self._read_version(db)) < schema.FORMAT_VERSION:
            for statement in schema.iter_postgres_migrations(version):
                db.execute(statement)
            db.execute(
                f"COMMENT ON TABLE receipts IS 'Mizan store, format {schema.FORMAT_VERSION}'"
            )
        db.execute("COMMIT")
        db.send()
        self._version = schema.FORMAT_VERSION


def _is_disconnect(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_SESSION_ENDED)


def _parse_url(url: str) -> dict[str, Any]:
    # The error omits `url`, which may contain a password at any position.
    try:
        parameters = conninfo.conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        parameters = {"host": "@"}
    is_misparsed = "@" in f"{parameters.get('host')}{parameters.get('dbname')}"
    if is_misparsed or not re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
        raise StoreError(
            "the store's URL cannot be read. Write postgresql://user:password@host:5432/database, "
            "with any @, /, ?, % or space in the password percent-encoded"
        )
    return parameters


def _format_display_name(parameters: dict[str, Any]) -> str:
    user = f"{parameters['user']}@" if "user" in parameters else ""
    port = f":{parameters['port']}" if "port" in parameters else ""
    return f"postgresql://{user}{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"
