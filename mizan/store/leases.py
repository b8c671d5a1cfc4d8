"""Liveness of processes on any host, for a PostgreSQL store.

A process is alive while it is connected, and for one lease after its last renewal, because a server
restart also ends connections. On the same host, its file lock shows its exit sooner.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mizan.core import limits
from mizan.core.errors import StoreError
from mizan.core.files import is_writable
from mizan.store.owners import Owners
from mizan.store.postgres import Postgres

logger = logging.getLogger("mizan")

_RENEWALS_PER_LEASE = 6
# Rows are kept for a day, so that a host that reconnects can look up its last commit's outcome.
_PRUNE = "DELETE FROM sessions WHERE has_ended AND seen < now() - interval '1 day'"
_END = """UPDATE sessions SET has_ended = true WHERE NOT has_ended AND {} AND NOT EXISTS (
    SELECT 1 FROM pg_locks WHERE locktype = 'advisory'
    AND (classid::bigint << 32 | objid::bigint) = hashtextextended(name, 0))"""
_END_ONE = _END.format("name = ?")
_END_EXPIRED = _END.format(
    "greatest(seen, pg_postmaster_start_time()) < now() - make_interval(secs => ?)"
)


class Leases(Owners):
    def __init__(self, directory: Path, database: Postgres) -> None:
        super().__init__(directory)
        self._database = database
        self._maintenance_tasks: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._is_suspended = False

    def get_owner_name(self) -> str:
        if self._is_suspended:
            self._database.renew_session()
            self._is_suspended = False
        return super().get_owner_name()

    def suspend_renewal(self, has_calls: Callable[[str], bool]) -> None:
        with suppress(StoreError):
            self._is_suspended = self._is_suspended or (
                self._name is not None and not has_calls(self._name)
            )

    def _register(self, name: str) -> str:
        self._database.renew_session()
        # Separate threads, so that a slow signer or listener cannot delay the renewal.
        for job in (self._renew_lease, self._run_maintenance_tasks):
            args = (weakref.WeakMethod(job),)
            threading.Thread(
                target=_run_periodically, args=args, name="mizan-lease", daemon=True
            ).start()
        session = self._database.session
        # Without the file lock, a dead process is detected only when its lease expires.
        return super()._register(session) if is_writable(self._directory) else session

    def schedule_maintenance(self, maintenance_task: Callable[[], None]) -> None:
        self._maintenance_tasks.append(weakref.WeakMethod(maintenance_task))

    def _renew_lease(self) -> None:
        if not self._is_suspended:
            self._database.renew_session()

    def _run_maintenance_tasks(self) -> None:
        for maintenance_task in (
            ()
            if self._is_suspended
            else filter(None, [reference() for reference in self._maintenance_tasks])
        ):
            maintenance_task()

    def list_live_owners(self) -> set[str]:
        database = self._database
        if is_writable(self._directory) and (dead_local_names := self._partition_owners()[1]):
            database.write(_END_ONE, [(name,) for name in dead_local_names])
        # After an outage, other processes get one lease to reconnect.
        if time.monotonic() - database.reconnected_at > limits.LEASE_SECONDS:
            database.write(_END_EXPIRED, [(limits.LEASE_SECONDS,)])
            database.write(_PRUNE, [()])
        return {name for (name,) in database.query("SELECT name FROM sessions WHERE NOT has_ended")}


def _run_periodically(reference: "weakref.WeakMethod[Callable[[], None]]") -> None:
    while True:
        time.sleep(limits.LEASE_SECONDS / _RENEWALS_PER_LEASE)
        if (job := reference()) is None:
            return
        try:
            job()
        except Exception as error:
            logger.warning("The store cannot be reached for maintenance: %s", error)
        del job
