"""Guards without side effects: one that only reads a store, and one with a temporary store."""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from mizan.core.errors import StoreError
from mizan.engine.call import Call
from mizan.engine.discovery import find_home
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.runs import Run
from mizan.engine.state.approvals import Clock
from mizan.engine.state.evaluation import StatefulEvaluation
from mizan.policy.checks.context import ProtectedPaths
from mizan.policy.policy import Policy
from mizan.store import state
from mizan.store.database import Connection
from mizan.store.home import Home, get_protected_paths

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey


class SilentGuard(Guard):
    """Discards its receipts. Because it has a sink, it does not finalize orphaned calls."""

    _notifies_listeners = False

    def __init__(
        self, policy: Policy, home: Path, store: Path | str | None = None, clock: Clock = time.time
    ) -> None:
        super().__init__(
            policy,
            home=home,
            store=store,
            secret="these receipts are thrown away",
            sink=lambda receipt: None,
            sync=False,
            clock=clock,
        )
        # Protect the real guard's files, not those of a temporary home.
        real_home = find_home(None if store else home, policy.path, Path.cwd())
        protected = ProtectedPaths(get_protected_paths(Home(real_home), policy.paths))
        self.pipeline.resolver.rules = replace(self.rules, protected=protected)

    def evaluate_dry_run(
        self, call: Call, facts: Iterable[str]
    ) -> tuple[StatefulEvaluation, Collection[str]]:
        """Evaluate `call` as a dry run. Also return the run's uncertain facts."""
        # Not `self.run`, which would write the facts to the store.
        with Run(
            call.run_id, call.user, facts, lambda run_id, names: None, self.pipeline.check_answer
        ):
            resolved_call = self.pipeline.resolver.resolve_call(call)

        def evaluate(db: Connection, key: "DataKey") -> tuple[StatefulEvaluation, Collection[str]]:
            evaluation = self.pipeline.admission.evaluate_state(db, key, resolved_call)
            _, uncertain_facts = state.read_run_facts(db, evaluation.run_id)
            return evaluation, uncertain_facts - evaluation.facts.keys()

        return self.pipeline.state_reader.dry_run(evaluate)


class Simulation:
    """A guard with an empty store that is deleted afterwards. Its time is `now`."""

    def __init__(self, policy: Policy, now: float = 1_800_000_000.0) -> None:
        self.now = now
        self._directory = TemporaryDirectory(prefix="mizan-simulation-")
        home = Path(self._directory.name)
        # Pass the store explicitly, or MIZAN_STORE would select the real one.
        self._guard = SilentGuard(policy, home, home / "receipts.db", lambda: self.now)
        self.approvals = self._guard.approvals

    def begin(self, call: Call, facts: Iterable[str] = ()) -> Attempt:
        with self._guard.run(call.run_id, user=call.user, facts=facts):
            attempt = self._guard.begin(call)
        if not attempt.allowed and attempt.receipt is None:
            # A guard blocks when it cannot record; that must not be reported as a policy decision.
            raise StoreError(f"the simulation failed: {attempt.decision.detail}")
        return attempt

    def begin_approved(self, held: Attempt, facts: Iterable[str] = ()) -> Attempt:
        """Approve `held` with the required number of approvers, then retry its call."""
        approval = self.approvals.get(held.decision.approval_id or "")
        for index in range(approval.required_approver_count):
            self.approvals.approve(approval.id, by=f"approver {index}")
        return self.begin(held.call, facts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.close()
        self._directory.cleanup()
