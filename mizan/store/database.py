"""The database interface of the store. All SQL is written in SQLite's dialect."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Protocol

from mizan.core.errors import LogTruncated, StoreError
from mizan.core.forks import Handle
from mizan.store import truncation
from mizan.store.group_commit import GroupCommitter
from mizan.store.truncation import Head

Values = Sequence[Any]


class Rows(Protocol):
    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """A statement may be deferred until its rows are fetched, so execute all before fetching any.

    Then fetch every result promptly: in SQLite, an unfinished cursor holds a snapshot open.
    """

    def execute(self, sql: str, values: Values = ..., /) -> Rows: ...

    def executemany(self, sql: str, rows: Iterable[Values], /) -> object: ...


type Work[T] = Callable[[Connection], T]


class Database(Handle, ABC):
    """One connection, shared by a process's threads."""

    name: str
    """The display name. It contains no password."""
    is_remote: bool

    def __init__(self) -> None:
        super().__init__()
        self._committer = GroupCommitter[Work[Any], Any](self.lock)
        self.head: Head | None = None
        """The last head that this process saw as a writer. The log must continue to contain it."""
        self._saved_lost_head: Head | None = None

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_writable(self) -> bool:
        """Return False for a read-only copy, a standby, or a role that may only select."""

    @abstractmethod
    def read[T](self, work: Work[T]) -> T: ...

    @abstractmethod
    def write(self, sql: str, rows: Sequence[Values]) -> list[bool]:
        """Commit idempotent `sql` for each of `rows`, and return whether each changed a row."""

    @abstractmethod
    def commit[T](self, work: Work[T], *, repeatable: bool = False) -> T:
        """Run `work` in one transaction under the write lock.

        `work` may be retried after a rollback and, if `repeatable`, after an unknown outcome.
        """

    @abstractmethod
    def ensure_durable(self) -> None:
        """Block until all data that has been read is durable."""

    def query(self, sql: str, values: Values = ()) -> list[Any]:
        return self.read(lambda db: db.execute(sql, values).fetchall())

    def transaction[T](self, work: Work[T]) -> T:
        """`commit`, batched with the work of other waiting threads."""
        context = copy_context()  # another thread may run `work`
        result: T = self._committer.submit(lambda db: context.run(work, db), self._commit_batch)
        return result

    def _commit_batch(self, works: list[Work[Any]]) -> list[Any]:
        return self.commit_if_intact(lambda db: [work(db) for work in works])

    def commit_if_intact[T](self, work: Work[T], *, repeatable: bool = False) -> T:
        """`commit`, but roll back and raise LogTruncated if the log was truncated."""
        if (head := self.head) is None:
            return self.commit(work, repeatable=repeatable)
        has_head = True

        def run(db: Connection) -> T:
            nonlocal has_head
            rows: Iterable[Any] = db.execute(truncation.EVIDENCE, head)
            # A remote query is fetched last, so that it shares the first round trip of `work`.
            rows = rows if self.is_remote else list(rows)
            result = work(db)
            (evidence,) = rows
            if cause := truncation.describe_truncation(head, evidence):
                has_head = evidence[0]
                raise truncation.build_truncation_error(self.name, cause)
            return result

        try:
            return self.commit(run, repeatable=repeatable)
        except LogTruncated:
            if not has_head:
                self.save_lost_head(head)
            raise

    def save_lost_head(self, head: Head) -> None:
        """Record the truncation for other processes. Once only, so that it can be accepted."""
        if head != self._saved_lost_head:
            with suppress(StoreError):
                self.write(truncation.SAVE_LOST_HEAD, [(truncation.encode_head(head),)])
                self._saved_lost_head = head

    def __del__(self) -> None:
        self.close()
