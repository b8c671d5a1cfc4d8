"""A file of JSON lines that many threads and processes append to."""

import fcntl
import logging
import os
from codecs import BOM_UTF8 as BOM
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from mizan.core import limits
from mizan.core.errors import StoreError
from mizan.core.files import StrPath, fsync_path, get_file_state
from mizan.core.forks import Handle
from mizan.receipt.reading import is_json_object

logger = logging.getLogger("mizan")

_TAIL_BYTES = 4096


class LineFile(Handle):
    """A context manager that locks the file and ensures that it ends in a complete line.

    An append takes constant time: only the last line is read, and only after another writer has
    appended.
    """

    def __init__(self, path: StrPath, *, line_start: bytes, sync: bool) -> None:
        super().__init__()
        self.path = Path(path).expanduser().absolute()
        self._name = os.fspath(self.path)
        self._line_start = line_start
        self._sync = sync
        self._file: FileIO | None = None
        self._descriptor = -1
        self._inode = self._size = -1
        self._in_use = False
        self.last_line = b""
        self.last_offset = 0

    def __enter__(self) -> None:
        self.lock.acquire()
        if self._in_use:
            # A finaliser or signal handler interrupted this thread's own append.
            self.lock.release()
            raise StoreError(f"{self.path}: an append is already in progress")
        self._in_use = True
        try:
            self._lock_file()
        except BaseException as error:
            self.close()
            self._in_use = False
            self.lock.release()
            if isinstance(error, OSError):
                raise StoreError(f"{self.path}: {error.strerror}") from error
            raise

    def __exit__(self, *_: object) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        finally:
            self._in_use = False
            self.lock.release()

    def _lock_file(self) -> None:
        while True:
            if self._file is None:
                self._open()
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            # Stat the path, not the descriptor, to detect a log that was moved or deleted.
            try:
                status = os.stat(self._name)
            except FileNotFoundError:
                status = None
            if status is not None and status.st_ino == self._inode:
                break
            self.close()
        if status.st_size != self._size or not self.has_line(self.last_offset, self.last_line):
            self._read_tail(status.st_size)

    @property
    def inode(self) -> int:
        return self._inode

    def has_changed(self) -> bool:
        """Return whether another writer has resized or replaced the file. It takes no lock."""
        state = get_file_state(self._name)
        return state is None or state[:2] != (self._inode, self._size)

    def has_line(self, offset: int, line: bytes) -> bool:
        return os.pread(self._descriptor, len(line), offset) == line

    def read_lines_backwards(self, start: int) -> Iterator[bytes]:
        """Yield the lines that begin at or after offset `start`, the last one first."""
        end = self._size
        while end > start:
            line, end, _ = self._read_previous_line(end)
            if line and end >= start:
                yield line

    def _open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = FileIO(
            self._name, "a+", opener=lambda path, flags: os.open(path, flags, 0o600)
        )
        self._descriptor = self._file.fileno()
        self._inode, self._size = os.fstat(self._descriptor).st_ino, -1
        if self._sync:
            fsync_path(self.path.parent)

    def close(self) -> None:
        with self.lock:
            if self._file is not None:
                self._file.close()
                self._file = None

    def __del__(self) -> None:
        self.close()

    def _read_tail(self, size: int) -> None:
        line, start, has_newline = self._read_previous_line(size)
        if line and not has_newline:
            if is_json_object(line):
                size += os.write(self._descriptor, b"\n")
            else:
                self._quarantine_torn_write(line, start)
                size = start
                line, start, _ = self._read_previous_line(size)
        self.last_line, self.last_offset, self._size = line, start, size

    def _read_previous_line(self, end: int) -> tuple[bytes, int, bool]:
        """Return the last non-blank line before `end`, its offset, and whether it has a newline."""
        read_size = _TAIL_BYTES
        while True:
            offset = max(0, end - read_size)
            tail = os.pread(self._descriptor, end - offset, offset)
            content = tail.rstrip()
            start = content.rfind(b"\n") + 1
            if start or not offset:
                line = content[start:].removeprefix(BOM)
                return line, offset + len(content) - len(line), b"\n" in tail[len(content) :]
            if read_size > limits.RECEIPT_BYTES:
                raise StoreError(
                    f"{self.path}: its last line is too long for a log: "
                    f"the limit is {limits.RECEIPT_BYTES:,} bytes"
                )
            read_size *= 8

    def _quarantine_torn_write(self, torn: bytes, start: int) -> None:
        """Move `torn` to the .torn file. Raise StoreError if it is not a prefix of a record."""
        content = torn.rstrip(b"\0")  # a power failure can leave zeros instead of data
        is_partial_record = content.startswith(self._line_start) or self._line_start.startswith(
            content
        )
        if not is_partial_record:
            raise StoreError(f"{self.path}: this is not a log of receipts, so it was left alone")
        torn_path = self.path.with_name(f"{self.path.name}.torn")
        torn_path.touch(0o600)
        with torn_path.open("ab") as file:
            file.write(torn + b"\n")
        os.ftruncate(self._descriptor, start)
        logger.warning(
            "%s ended in an unfinished write, which was moved to %s", self.path, torn_path
        )

    def write(self, line: bytes) -> None:
        """Append `line` atomically."""
        if len(line) > limits.RECEIPT_BYTES:
            raise StoreError(
                f"a receipt may take at most {limits.RECEIPT_BYTES:,} bytes, got {len(line):,}"
            )
        try:
            written_count = os.write(self._descriptor, line)
            while written_count < len(line):
                written_count += os.write(self._descriptor, line[written_count:])
            if self._sync:
                os.fsync(self._descriptor)
        except BaseException as error:
            with suppress(OSError):  # on failure, the next append quarantines the remainder
                os.ftruncate(self._descriptor, self._size)
            if isinstance(error, OSError):
                raise StoreError(f"{self.path}: {error.strerror}") from error
            raise
        self.last_line, self.last_offset = line, self._size
        self._size += written_count
