"""File operations shared by keys, policies and logs."""

import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mizan.core.errors import MizanError

StrPath = str | os.PathLike[str]


def read_text(path: StrPath, limit: int, error_type: type[MizanError]) -> str:
    """Read a UTF-8 file of at most `limit` bytes. Any failure raises `error_type`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise error_type(f"{path}: larger than the limit of {limit:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as cause:
        raise error_type(f"{path}: {cause.strerror}") from None
    except UnicodeDecodeError:
        raise error_type(f"{path}: not UTF-8 text; save it with that encoding") from None


def is_writable(path: Path) -> bool:
    """Return whether this process can write to `path`, or create it if it is missing."""
    existing = next(
        candidate for candidate in (path, *path.parents) if os.access(candidate, os.F_OK)
    )
    return os.access(existing, os.W_OK, effective_ids=True)


def get_file_state(path: StrPath) -> tuple[int, int, int] | None:
    """Return a value that changes when `path` is written or replaced, or None if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class FileMonitor:
    """Detects changes to one file, at the cost of one `stat` for each poll."""

    def __init__(self, path: Path) -> None:
        self._name = os.fspath(path)
        self._state: object = ()

    def run_if_changed(self, callback: Callable[[], object]) -> None:
        """Call `callback` unless it has already succeeded for the file's current state."""
        if (state := get_file_state(self._name)) != self._state:
            callback()
            self._state = state


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a private temporary file. If the block succeeds, sync it and rename it to `path`."""
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        temporary_path.touch(0o600, exist_ok=False)
        yield temporary_path
        fsync_path(temporary_path)
        temporary_path.replace(path)
        fsync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_private(path: Path, data: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, across threads and processes."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # Closing does not release the lock if a forked child shares the descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def make_absolute(path: StrPath) -> Path:
    """Return `path` as an absolute path, which a later `chdir` cannot affect."""
    # An environment variable that was read from a file often ends in a line break.
    return Path(os.fspath(path).rstrip()).expanduser().absolute()
