"""Replays stored calls against another policy, in their original order and at their times."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mizan.core.catalog.records import REFUSED_OUTSIDE_POLICY
from mizan.core.decision import STRICTNESS, Action, Decision
from mizan.engine.pipeline.attempt import Attempt
from mizan.policy.compiler import compile_policy
from mizan.policy.constraints.spec import KEYWORD
from mizan.policy.policy import Policy
from mizan.policy.source import Source
from mizan.receipt.document import ACTIONS, Document
from mizan.store.receipts import Store
from mizan.tooling.authoring.engine import Simulation
from mizan.tooling.authoring.history import (
    OpenPayload,
    RecordedCall,
    Timeline,
    UnusableReceipt,
    get_start_time,
    restore_call,
)

_ACTION_BY_RECEIPT_VALUE = {ACTIONS[action]: action for action in STRICTNESS}
_DEFAULT_REASONS = [
    compile_policy(Source({"default": action})).default.decision.reason for action in STRICTNESS
]


class Change(NamedTuple):
    seq: int
    receipt: Document
    recorded: RecordedCall
    old: Action
    new: Action
    decision: Decision


class Replay:
    """Replays a store. The counters are final once `iter_changes` is exhausted."""

    def __init__(self, policy: Policy, store: Store, open_payload: OpenPayload) -> None:
        self.replayed = 0
        self.resumed = 0
        """Receipts that repeat a call: a resumed batch, or a retry of a held call."""
        self.assumed = 0
        """Calls that never ran and now would. Each is assumed to succeed, with no result."""
        self.skipped: Counter[str] = Counter()
        self._policy, self._open_payload = policy, open_payload
        self._timeline = Timeline(store)
        self._seen_approvals: set[str] = set()
        self._running: list[tuple[float, int, Attempt, Document, RecordedCall]] = []

    def iter_changes(self) -> Iterator[Change]:
        with Simulation(self._policy) as simulation:
            try:
                for seq, receipt in self._timeline:
                    simulation.now = get_start_time(receipt)
                    self._finish_until(simulation.now)
                    try:
                        if change := self._replay_call(simulation, seq, receipt):
                            yield change
                    except UnusableReceipt as error:
                        self.skipped[str(error)] += 1
            finally:
                self._finish_until(float("inf"))

    def _replay_call(self, simulation: Simulation, seq: int, receipt: Document) -> Change | None:
        if receipt["observation"] != "gated":
            raise UnusableReceipt("that no guard decided")
        if self._is_repeat(receipt):
            self.resumed += 1
            return None
        old = _ACTION_BY_RECEIPT_VALUE[
            receipt["policy"].get("would", receipt["decision"]["action"])
        ]
        recorded_call = restore_call(receipt, self._open_payload)
        call = recorded_call.call
        if is_external_refusal := old != "allow" and (
            recorded_call.had_problem or not _is_policy_refusal(receipt)
        ):
            # The call stays refused. It is submitted because shadow mode charges it to limits.
            call = replace(call, problem=Decision(old, None, REFUSED_OUTSIDE_POLICY))
        attempt = simulation.begin(call, recorded_call.facts)
        if attempt.decision.action == "hold" and old == "allow" and "approval" in receipt:
            attempt = simulation.begin_approved(attempt, recorded_call.facts)
        if attempt.allowed:
            end_time = simulation.now + (receipt.get("duration_us") or 0) / 1e6
            heapq.heappush(self._running, (end_time, seq, attempt, receipt, recorded_call))
        if is_external_refusal:
            raise UnusableReceipt("refused by an adapter or a check, not by the policy")
        self.replayed += 1
        decision = attempt.decision
        new = decision.would or decision.action
        if new == old or (new == "hold" and "approval" in receipt):
            return None
        return Change(seq, receipt, recorded_call, old, new, decision)

    def _is_repeat(self, receipt: Document) -> bool:
        if "replay_of" in receipt or "completes" in receipt:
            return True
        if "approval" not in receipt or receipt["decision"]["action"] == "allowed":
            return False
        approval = receipt["approval"]
        is_repeat = approval["id"] in self._seen_approvals or approval["status"] == "rejected"
        self._seen_approvals.add(approval["id"])
        return bool(is_repeat)

    def _finish_until(self, now: float) -> None:
        while self._running and self._running[0][0] <= now:
            _, _, attempt, receipt, recorded_call = heapq.heappop(self._running)
            if receipt["execution"] is not None:
                attempt.finish(recorded_call.result, receipt["execution"]["observed_status"])
            elif receipt["decision"]["action"] == "allowed":
                attempt.skip(recorded_call.result, cached=bool(receipt.get("cached")))
            elif attempt.decision.would or (
                "approval" in receipt
                and receipt["approval"]["id"] in self._timeline.used_approval_ids
            ):
                # The call is still refused, or its approved retry is charged instead.
                attempt.skip(None)
            else:
                self.assumed += 1
                attempt.finish(None)


def _is_policy_refusal(receipt: Document) -> bool:
    by_default = any(reason in receipt["decision"]["reason"] for reason in _DEFAULT_REASONS)
    return by_default or receipt["policy"]["rule_id"] not in (None, KEYWORD)
