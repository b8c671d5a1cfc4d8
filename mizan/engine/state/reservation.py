"""Reserves limits, `once` keys and approvals when a call starts, and updates them when it ends."""

import logging
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from typing import Any, Self

from mizan.core.values import parse_result
from mizan.engine.state.evaluation import PAUSED, RAISED, StatefulEvaluation
from mizan.receipt.encoding import OversizedResult
from mizan.store import approvals, state
from mizan.store.approvals import SlotRow
from mizan.store.database import Connection

logger = logging.getLogger("mizan")

CommitHook = Callable[[Connection], None]

_PRE_CALL_VARIABLES = frozenset(("args", "tool", "agent", "user", "facts", "context", "now"))


def request_approval(db: Connection, evaluation: StatefulEvaluation) -> str:
    """Save the approval that a held call waits for, and return its id."""
    approval = evaluation.approval
    assert approval is not None
    for outdated in evaluation.outdated_approvals:
        approvals.expire_approval(db, outdated.id, evaluation.now_us)
    if approvals.get_approval_state(db, approval.id) is None:
        approvals.save_approval(db, approval.to_row(evaluation.key))
    _save_slot(db, evaluation, SlotRow(approval.id))
    return approval.id


def record_hint(db: Connection, evaluation: StatefulEvaluation, receipt_id: str) -> None:
    """A `reconciled` constraint refused this call, so the next attempt may pass."""
    state.save_effect(db, evaluation.build_hint_key(), receipt_id, evaluation.turn)


def _save_slot(db: Connection, evaluation: StatefulEvaluation, row: SlotRow) -> None:
    if evaluation.call.slot is not None:
        approvals.save_slot(db, evaluation.call.slot.batch, evaluation.build_slot_key(), row)


class Reservation:
    """The state that a call has reserved. Until it finishes, its outcome counts as unknown."""

    def __init__(
        self,
        evaluation: StatefulEvaluation,
        receipt_id: str,
        once_keys: list[bytes],
        uncertain_facts: Iterable[str],
    ) -> None:
        self.is_resumable = False
        self._evaluation, self._receipt_id = evaluation, receipt_id
        self._once_keys, self._uncertain_facts = once_keys, set(uncertain_facts)
        self._spends: list[tuple[bytes, int, Decimal]] = []
        self._approval: tuple[str, str | None] | None = None
        """The approval's id, and the receipt id of the call that had spent it before."""

    @classmethod
    def take(cls, db: Connection, evaluation: StatefulEvaluation, receipt_id: str) -> Self:
        uncertain_facts = (grant.fact for grant in evaluation.policy_result.grants)
        reservation = cls(evaluation, receipt_id, evaluation.build_once_keys(), uncertain_facts)
        reservation._reserve(db)
        return reservation

    @classmethod
    def deserialize(
        cls, evaluation: StatefulEvaluation, receipt_id: str, serialized: dict[str, Any]
    ) -> Self:
        reservation = cls(evaluation, receipt_id, serialized["once"], serialized["doubts"])
        reservation._spends, reservation._approval = serialized["spends"], serialized["approval"]
        return reservation

    def serialize(self) -> dict[str, Any]:
        """Return what another process needs to finish or release the reservation."""
        return {
            "spends": self._spends,
            "approval": self._approval,
            "once": self._once_keys,
            "doubts": sorted(self._uncertain_facts),
            "facts": sorted(self._evaluation.facts),
        }

    def _reserve(self, db: Connection) -> None:
        evaluation, receipt_id = self._evaluation, self._receipt_id
        policy_result = evaluation.policy_result
        for charge in policy_result.charges:
            account = evaluation.get_account(db, charge)
            at_us = account.spend(charge.amount)
            self._spends.append((account.key, at_us, charge.amount))
        # Spend an approval that is no longer needed too, so that it cannot admit a later call.
        admitting_approval = evaluation.approval if policy_result.decision.allowed else None
        if approval := admitting_approval or evaluation.unneeded_approval:
            self._approval = approval.id, approval.receipt_id
            approvals.set_approval_receipt(db, approval.id, receipt_id)
            state.add_facts(db, evaluation.run_id, policy_result.requested_facts, approval.id)
        for key in self._once_keys if evaluation.paused_receipt_id else ():
            state.drop_effect(db, key, evaluation.paused_receipt_id or "")
        for hint_receipt_id in evaluation.pending_hints:
            state.drop_effect(db, evaluation.build_hint_key(), hint_receipt_id)
        self._save_outcome(db, receipt_id, None)
        if self._uncertain_facts:
            state.add_facts(
                db, evaluation.run_id, self._uncertain_facts, receipt_id, uncertain=True
            )

    def _save_outcome(self, db: Connection, receipt_id: str, outcome: str | None) -> None:
        for key in self._once_keys:
            state.save_effect(db, key, receipt_id, "error" if outcome == RAISED else outcome)
        # The slot keeps its approval, in case the tool pauses itself and is entered again.
        approval_id = self._approval[0] if self._approval and outcome == PAUSED else None
        _save_slot(db, self._evaluation, SlotRow(approval_id, receipt_id, outcome))

    def prepare_finish(
        self, outcome: str, result: object, *, has_raised: bool = False
    ) -> CommitHook | None:
        """Evaluate the grants now: outside the store's lock, and before `result` can mutate."""
        if not (self._once_keys or self._uncertain_facts or self._evaluation.call.slot):
            return None
        granted, resolved = self._evaluate_grants(outcome, result)

        def on_commit(db: Connection) -> None:
            stored_outcome = RAISED if has_raised and outcome == "error" else outcome
            self._save_outcome(
                db, self._receipt_id, PAUSED if self.is_resumable else stored_outcome
            )
            self._update_facts(db, granted, resolved)

        return on_commit

    def prepare_cached_finish(self, outcome: str, result: object) -> CommitHook:
        """Release the reservation but set the facts, since the model received a cached result."""
        granted, resolved = self._evaluate_grants(outcome, result)

        def on_commit(db: Connection) -> None:
            self._release(db)
            self._update_facts(db, granted, resolved)

        return on_commit

    def undo(self, db: Connection, kept_scopes: Collection[str] = ()) -> None:
        """Release the reservation of a tool that never started, except in `kept_scopes`."""
        evaluation = self._evaluation
        self._release(
            db,
            {
                evaluation.build_charge_key(charge)
                for charge in evaluation.policy_result.charges
                if charge.per in kept_scopes
            },
        )
        if "run" not in kept_scopes:
            self._update_facts(db, set(), self._uncertain_facts)

    def prepare_fact_update(self, outcome: str, result: object) -> CommitHook | None:
        """Set the facts from `result`, after an `undo` that kept the run's state."""
        if not self._uncertain_facts:
            return None
        granted, resolved = self._evaluate_grants(outcome, result)
        return lambda db: self._update_facts(db, granted, resolved)

    def _release(self, db: Connection, kept_keys: Collection[bytes] = ()) -> None:
        for spend in (spend for spend in self._spends if spend[0] not in kept_keys):
            state.refund_spend(db, *spend)
        for key in self._once_keys:
            state.drop_effect(db, key, self._receipt_id)
        for hint_receipt_id, turn in self._evaluation.pending_hints.items():
            state.save_effect(db, self._evaluation.build_hint_key(), hint_receipt_id, turn)
        if (paused_id := self._evaluation.paused_receipt_id) is not None:
            self._save_outcome(db, paused_id, PAUSED)
        else:
            _save_slot(db, self._evaluation, SlotRow())
        if self._approval is not None:
            approvals.set_approval_receipt(db, *self._approval)

    def _update_facts(self, db: Connection, granted: set[str], resolved: set[str]) -> None:
        if self._uncertain_facts:
            state.add_facts(db, self._evaluation.run_id, granted, self._receipt_id)
            state.delete_uncertain_facts(db, self._evaluation.run_id, resolved, self._receipt_id)

    def _evaluate_grants(self, outcome: str, result: object) -> tuple[set[str], set[str]]:
        """Return the facts that the call granted, and those that are no longer uncertain."""
        if self._evaluation.call.is_reported:
            return set(), set()
        if outcome == "unknown":
            return set(), set()
        call, identity = self._evaluation.call, self._evaluation.identity
        grants = self._evaluation.policy_result.grants
        reads_result = any(grant.condition and grant.condition.reads_result for grant in grants)
        is_readable = not isinstance(result, OversizedResult)
        data = parse_result(result) if reads_result else None
        variables = call.build_variables(identity.user, frozenset(self._evaluation.facts))
        variables["result"] = data
        if any(grant.condition and grant.condition.reads_directives for grant in grants):
            from mizan.mcpscan.decisions import has_directives

            variables["has_directives"] = has_directives(parse_result(result))
        # A leased call may end under another policy than it began under.
        granted, unresolved = set(), self._uncertain_facts - {grant.fact for grant in grants}
        for fact, condition in grants:
            try:
                if condition is None or not (
                    is_readable or condition.variables <= _PRE_CALL_VARIABLES
                ):
                    unresolved.add(fact)
                elif outcome != "ok" and "result" in condition.variables:
                    unresolved.add(fact)  # the condition was written for a successful result
                elif condition.evaluate(call.args, variables):
                    granted.add(fact)
            except Exception as error:
                # Not setting it could lift a restriction, and setting it could grant a right.
                if outcome == "ok":
                    logger.warning("Fact %s stays uncertain after %r: %s", fact, call.tool, error)
                unresolved.add(fact)
        if outcome != "ok":
            # The model still reads a failure's text. An uncertain fact restricts, and never admits.
            return set(), self._uncertain_facts - unresolved - granted
        return granted, self._uncertain_facts - (unresolved - granted)
