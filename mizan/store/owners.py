"""Liveness of the process that began a call.

Each process locks its own file, and the kernel releases the lock however the process exits. Process
ids are unsuitable: they are reused, and are meaningless in another container.
"""

import fcntl
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from mizan.core.files import lock_directory
from mizan.core.forks import ProcessLocal


class Owners(ProcessLocal):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._name: str | None = None
        self._release: Callable[[], object] = lambda: None
        self._lock = threading.Lock()

    def suspend_renewal(self, has_calls: Callable[[str], bool]) -> None:
        """Suspend lease renewal until the next call, unless this process has running calls."""

    def get_owner_name(self) -> str:
        if self._name is None:
            with self._lock:
                self._name = self._name or self._register(os.urandom(12).hex())
        return self._name

    def _register(self, name: str) -> str:
        self._directory.mkdir(0o700, exist_ok=True)
        path = self._directory / name
        # Otherwise a liveness check could delete the file after its creation and before its lock.
        with lock_directory(self._directory):
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._release = finalizer = weakref.finalize(self, os.close, descriptor)
        finalizer.atexit = False  # calls in other threads may outlast the exit handlers
        return path.name

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            if self._name is not None:
                self._release()  # otherwise the parent appears alive while the child runs
            self._name, self._lock = None, threading.Lock()

    def schedule_maintenance(self, maintenance_task: Callable[[], None]) -> None:
        """Run `maintenance_task` periodically, if dead processes are detected with a delay."""

    def list_live_owners(self) -> set[str]:
        return self._partition_owners()[0]

    def _partition_owners(self) -> tuple[set[str], set[str]]:
        """Return the names of live owners and of dead owners, and delete the dead owners' files."""
        alive, dead = set[str](), set[str]()
        if self._directory.exists():
            with lock_directory(self._directory):
                for path in self._directory.iterdir():
                    with path.open("rb") as file:
                        try:
                            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        except BlockingIOError:
                            alive.add(path.name)
                        else:
                            dead.add(path.name)
                            path.unlink()
        return alive, dead
