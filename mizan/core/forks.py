"""Fork hooks that stop a child from inheriting open files, connections and pending work."""

import os
import threading
from weakref import WeakSet

_instances: WeakSet["ProcessLocal"] = WeakSet()
_instances_lock = threading.RLock()
_prepared_instances: list["ProcessLocal"] = []


class ProcessLocal:
    """The base class of objects with state that must not be shared across a fork."""

    def __init__(self) -> None:
        with _instances_lock:
            _instances.add(self)

    def before_fork(self) -> None:
        """Run in the parent, while its other threads are still alive."""

    def after_fork(self, *, in_child: bool) -> None:
        """Run in both the parent and the child."""


class Handle(ProcessLocal):
    """A file or connection that is used under `lock`, opened on demand and closed before a fork.

    An inherited descriptor shares the parent's flock, and SQLite in a child assumes that it holds
    the parent's locks. Either would allow two concurrent writers.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        super().__init__()

    def close(self) -> None:
        raise NotImplementedError

    def before_fork(self) -> None:
        self.lock.acquire()
        self.close()

    def after_fork(self, *, in_child: bool) -> None:
        self.lock.release()


def _run_before_fork_hooks() -> None:
    _instances_lock.acquire()
    for instance in list(_instances):
        _prepared_instances.append(instance)
        instance.before_fork()


def _run_after_fork_hooks(*, in_child: bool) -> None:
    while _prepared_instances:
        _prepared_instances.pop().after_fork(in_child=in_child)
    _instances_lock.release()


os.register_at_fork(
    before=_run_before_fork_hooks,
    after_in_parent=lambda: _run_after_fork_hooks(in_child=False),
    after_in_child=lambda: _run_after_fork_hooks(in_child=True),
)
