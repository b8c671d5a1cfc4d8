"""The guard for callers that name none."""

import os
import threading
from pathlib import Path

from mizan.chain.sinks import jsonl_sink
from mizan.engine.discovery import find_home, find_policy
from mizan.engine.guard import Guard

_ENVIRONMENT_VARIABLES = (
    "MIZAN_POLICY",
    "MIZAN_HOME",
    "MIZAN_STORE",
    "MIZAN_DATA_KEY",
    "MIZAN_SIGNING_KEY",
    "MIZAN_RECEIPT_LOG",
)
_default_guards: dict[tuple[object, ...], Guard] = {}
default_guards_lock = threading.RLock()


def get_default_guard(start_directory: Path | None = None) -> Guard:
    """Return the shared guard for the nearest policy and home directory.

    The search for a policy begins in `start_directory`, so that a later `chdir` does not lose it.
    """
    working_directory = Path.cwd()
    policy = find_policy(None, start_directory or working_directory)
    policy = policy or find_policy(None, working_directory)
    home = find_home(None, policy, working_directory)
    key = (policy, home, *map(os.environ.get, _ENVIRONMENT_VARIABLES))
    with default_guards_lock:
        if key not in _default_guards:
            log = os.environ.get("MIZAN_RECEIPT_LOG")
            _default_guards[key] = Guard(policy, home=home, sink=jsonl_sink(log) if log else None)
        return _default_guards[key]


def resolve_guard(guard: object, start_directory: Path | None = None) -> Guard:
    if not isinstance(guard, Guard | None):
        raise TypeError(f"a Guard is needed, such as Guard('mizan.yaml'), not {guard!r}")
    return guard or get_default_guard(start_directory)
