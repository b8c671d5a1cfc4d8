"""Evaluates a call against the stored state, without writing to the store."""

from collections import ChainMap
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from decimal import Decimal
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from mizan.core.catalog import engine as messages
from mizan.core.decision import Decision
from mizan.engine.call import Call, Identity, Slot
from mizan.engine.state.approval import Approval, ApprovalRequest
from mizan.engine.state.lookup_keys import derive_lookup_key
from mizan.policy.result import Charge, PolicyResult
from mizan.receipt.document import format_timestamp, truncate_name
from mizan.store import approvals, state
from mizan.store.approvals import SlotRow
from mizan.store.database import Connection

if TYPE_CHECKING:
    from mizan.receipt.data_key import DataKey

PAUSED = "paused"
RAISED = "raised"
"""These two are stored in a slot instead of an outcome."""
_RETURNED_OUTCOMES = ("ok", "error", "unknown")

PolicyEvaluator = Callable[[frozenset[str], Collection[str]], PolicyResult]
"""Evaluates the policy for the call, given the run's facts and its uncertain facts."""


class Replay(NamedTuple):
    """The outcome of a call from the first time that its saved state was resumed."""

    receipt_id: str
    outcome: str
    """`unknown` also while it is still running."""
    has_result: bool = False
    """Whether `result` is available. A guard with a sink stores no results."""
    result: Any = None

    @property
    def text(self) -> str:
        """The message for the model, when the result itself cannot be returned."""
        result_text = (
            f"Its result: {self.result}" if self.has_result else "Its result is not at hand."
        )
        return f"This call was already made, with the outcome `{self.outcome}`. {result_text}"


@dataclass
class StatefulEvaluation:
    call: Call
    identity: Identity
    encoded_args: bytes
    key: "DataKey"
    now_us: int
    approval_scope: bytes = b""
    policy_result: PolicyResult = field(init=False)
    facts: dict[str, str] = field(default_factory=dict)
    """Maps each of the run's facts to its origin."""
    approval: Approval | None = None
    """The approval that a held call waits for, or that decided this call."""
    outdated_approvals: list[Approval] = field(default_factory=list)
    """Approvals of this call that no longer cover it."""
    unneeded_approval: Approval | None = None
    repeated_receipt_id: str | None = None
    paused_receipt_id: str | None = None
    """This call's receipt from before its tool paused itself. It is not charged again."""
    replay: Replay | None = None
    is_first_attempt: bool = False
    """Whether a `reconciled` constraint refuses the call, and allows a retry."""
    pending_hints: dict[str, str | None] = field(default_factory=dict)
    """Maps the receipt id of the `reconciled` refusal that this call retries to its turn."""
    _accounts: dict[Charge, state.SpendAccount] = field(default_factory=dict)
    _keys: dict[tuple[object, ...], bytes] = field(default_factory=dict)
    _slots: dict[bytes, SlotRow] = field(default_factory=dict)

    @property
    def run_id(self) -> str:
        return truncate_name(self.identity.run_id) or ""

    def _build_key(self, *parts: object) -> bytes:
        if (key := self._keys.get(parts)) is None:
            key = self._keys[parts] = derive_lookup_key(self.key.mac, parts)
        return key

    def build_slot_key(self) -> bytes:
        return self._build_key("slot", self.call.slot and self.call.slot.name)

    def build_charge_key(self, charge: Charge) -> bytes:
        run_id, user = self.identity.run_id, self.identity.user
        subject_by_scope = {"run": run_id, "user": user, "agent": str(self.call.agent), "all": None}
        # An expression's text is not in the key, so that rewriting it does not reset the limit.
        scope = charge.per if charge.subject is None else "expression"
        subject = subject_by_scope.get(scope, charge.subject)
        return self._build_key("limit", charge.rule_id, charge.measure, scope, subject)

    def build_hint_key(self) -> bytes:
        return self._build_key("hint", self.identity.run_id, self.call.tool)

    @property
    def turn(self) -> str:
        return max(repair.turn for repair in self.policy_result.repairs)

    def build_once_keys(self) -> list[bytes]:
        """For each `once`, the key of the exact values and then the keys of their spellings."""
        return [
            self._build_key("once folded" if index else "once", once.rule_id, values)
            for once in self.policy_result.once_checks
            for index, values in enumerate((once.values, *once.folded_values))
        ]

    def _build_approval_key(self) -> bytes:
        run_id, user = self.identity.run_id, self.identity.user
        caller = ("run", run_id) if user is None else ("user", user)
        prefix = self._build_key("approval", str(self.call.tool), caller)
        return self.key.mac(prefix + self.encoded_args)

    def evaluate(
        self, db: Connection, evaluate_policy: PolicyEvaluator, *, reads_facts: bool
    ) -> None:
        if self.call.slot is not None and self._detect_replay(db, self.call.slot):
            return
        uncertain: Collection[str] = ()
        if reads_facts:
            self.facts, uncertain = state.read_run_facts(db, self.run_id)
            self.facts = dict.fromkeys(self.identity.facts, "run") | self.facts
        self.policy_result = evaluate_policy(frozenset(self.facts), uncertain)
        if (requested_facts := self.policy_result.requested_facts) and not self._is_blocked:
            # The call would run with these facts, which complete the proof and can match rules.
            self.policy_result = self.policy_result.join(
                evaluate_policy(requested_facts.union(self.facts), uncertain)
            )
        if self._is_blocked:
            return
        approval_key = self._build_approval_key()
        # Send the queries together, since each round trip to a server blocks all other writers.
        effects = [state.query_effects(db, once_key) for once_key in self.build_once_keys()]
        self._accounts = {
            charge: self.get_account(db, charge) for charge in self.policy_result.charges
        }
        rows = approvals.list_open_approvals(db, approval_key, self.now_us)
        earlier_outcomes = list(map(dict, effects))
        spent = {charge: account.spent for charge, account in self._accounts.items()}
        open_approvals = list(map(self._decrypt_approval, rows))
        slot_approvals = self._find_slot_approval(db)
        self._check_rejection([*slot_approvals, *open_approvals])
        if self.paused_receipt_id is not None:
            self.policy_result = self.policy_result._replace(charges=())
            open_approvals += [
                approval
                for approval in slot_approvals
                if approval.receipt_id == self.paused_receipt_id
            ]
        self._check_once(earlier_outcomes)
        self._check_limits(spent)
        if self.policy_result.repairs and not self._is_blocked and self.paused_receipt_id is None:
            self._check_repair(db)
        if self._is_blocked:  # a blocked call never opens an approval
            return
        if self.call.slot is not None:
            open_approvals = self._select_slot_approvals(slot_approvals, open_approvals)
        if self.policy_result.hold_reasons:
            self._apply_approval_scope()
            if (
                approval := self._find_or_create_approval(open_approvals, approval_key)
            ).verdict == "approved":
                self._admit_approved_call(approval)
        elif pending := [
            candidate
            for candidate in open_approvals
            if candidate in slot_approvals and candidate.verdict == "pending"
        ]:
            # The policy was relaxed during the pause, but the person has yet to answer.
            self.approval = pending[0]
            self._refuse(Decision("hold", pending[0].rule_id, pending[0].reason))
        else:
            self.unneeded_approval = next(iter(open_approvals), None)

    def _apply_approval_scope(self) -> None:
        """The scope is not in the approval's key, so a call in another one still spends it."""
        if self.approval_scope:
            suffix = f" in {self._build_key('scope', self.approval_scope).hex()}"
            hold_reasons = tuple(
                reason._replace(name=reason.name + suffix)
                for reason in self.policy_result.hold_reasons
            )
            self.policy_result = self.policy_result._replace(hold_reasons=hold_reasons)

    def _select_slot_approvals(
        self, slot_approvals: list[Approval], open_approvals: list[Approval]
    ) -> list[Approval]:
        """Return the approvals that this slot may use. Each paused call waits for its own."""
        if slot_candidates := [
            approval for approval in open_approvals if approval in slot_approvals
        ]:
            return slot_candidates
        claimed_ids = {slot.approval_id for slot in self._slots.values()}
        return [
            candidate
            for candidate in open_approvals
            if candidate.verdict == "approved" and candidate.id not in claimed_ids
        ]

    @property
    def _is_blocked(self) -> bool:
        return self.policy_result.decision.action == "block"

    def _refuse(self, decision: Decision) -> None:
        self.policy_result = self.policy_result.join(PolicyResult(decision))

    def _decrypt_approval(self, row: approvals.ApprovalRow) -> Approval:
        return Approval.from_row(row, self.key, self.now_us)

    def _detect_replay(self, db: Connection, slot: Slot) -> bool:
        self._slots = approvals.get_batch_slots(db, slot.batch)
        slot_row = self._slots.get(self.build_slot_key(), SlotRow())
        if slot_row.outcome == PAUSED:
            self.paused_receipt_id = slot_row.receipt_id
            return False
        is_replayed = slot.replay_mode == "started" or (
            slot.replay_mode == "returned" and slot_row.outcome in _RETURNED_OUTCOMES
        )
        was_held = any(row.approval_id for row in self._slots.values())
        if slot_row.receipt_id is None or not (is_replayed or was_held):
            return False
        self.replay = Replay(
            slot_row.receipt_id,
            "error" if slot_row.outcome == RAISED else slot_row.outcome or "unknown",
        )
        self.policy_result = PolicyResult(Decision("allow", None, messages.REPLAYED))
        return True

    def _find_slot_approval(self, db: Connection) -> list[Approval]:
        """Return the approval of the paused call in this slot, even if it has expired."""
        slot_row = self._slots.get(self.build_slot_key()) if self._slots else None
        row = (
            slot_row
            and slot_row.approval_id
            and approvals.find_approval_row(db, slot_row.approval_id)
        )
        return [self._decrypt_approval(row)] if row else []

    def _check_rejection(self, open_approvals: list[Approval]) -> None:
        for approval in open_approvals:
            if approval.verdict == "rejected":
                self.approval = approval
                reason, comment = messages.REJECTED, approval.votes[-1].comment
                self._refuse(
                    Decision("block", approval.rule_id, reason, comment, None, approval.id)
                )
                return

    def _check_once(self, effects: list[dict[str, str | None]]) -> None:
        remaining = iter(effects)
        for once in self.policy_result.once_checks:
            exact = next(remaining)
            earlier = dict(ChainMap(exact, *islice(remaining, len(once.folded_values))))
            earlier.pop(self.paused_receipt_id or "", None)
            if not earlier:
                continue
            if succeeded := [receipt_id for receipt_id in earlier if exact.get(receipt_id) == "ok"]:
                self.repeated_receipt_id = succeeded[0]
                reason = messages.ALREADY_SUCCEEDED.format(
                    rule_id=once.rule_id, receipt_id=succeeded[0]
                )
                self._refuse(Decision("block", once.rule_id, reason))
                return
            self.repeated_receipt_id = latest = max(earlier)
            sentences = [once.repeat.reason, messages.SEE_EARLIER_CALL.format(receipt_id=latest)]
            if latest not in exact:
                sentences.append(messages.DIFFERENT_SPELLING)
            if not earlier[latest]:
                sentences.append(messages.EARLIER_CALL_UNFINISHED)
            # The name includes the attempt count, so that an approval covers only one retry.
            hold_reason = once.repeat._replace(
                name=f"{once.repeat.name} after {len(earlier)}", reason=" ".join(sentences)
            )
            held = PolicyResult(Decision("hold", once.rule_id, hold_reason.reason), (hold_reason,))
            self.policy_result = self.policy_result.join(held)

    def get_account(self, db: Connection, charge: Charge) -> state.SpendAccount:
        if charge in self._accounts:
            return self._accounts[charge]
        window_us = None if charge.window is None else int(charge.window * 1e6)
        return state.SpendAccount(db, self.build_charge_key(charge), self.now_us, window_us)

    def has_reservation_conflict(self, db: Connection, others: list["StatefulEvaluation"]) -> bool:
        if any(set(self.build_once_keys()) & set(other.build_once_keys()) for other in others):
            return True
        for charge in self.policy_result.charges:
            key, spent = self.build_charge_key(charge), self.get_account(db, charge).spent
            competing_amounts = [
                other_charge.amount
                for other in others
                for other_charge in other.policy_result.charges
                if other.build_charge_key(other_charge) == key
            ]
            if (
                competing_amounts
                and reduce(state.EXACT.add, (*competing_amounts, charge.amount), spent)
                > charge.maximum
            ):
                return True
        return False

    def _check_limits(self, spent: dict[Charge, Decimal]) -> None:
        for charge in self.policy_result.charges:
            remaining = state.EXACT.subtract(charge.maximum, spent[charge])
            if charge.amount > remaining:
                reason = messages.LIMIT_EXCEEDED.format(
                    limit=charge.describe(), rule_id=charge.rule_id
                )
                detail = ""
                if charge.measure == "sum":
                    detail = messages.LIMIT_REMAINDER.format(
                        amount=f"{max(remaining, Decimal(0)):f}"
                    )
                if charge.hold_reason is None:
                    self._refuse(Decision("block", charge.rule_id, reason, detail))
                    return
                decision = Decision("hold", charge.rule_id, reason, detail)
                held = PolicyResult(decision, (charge.hold_reason._replace(reason=reason),))
                self.policy_result = self.policy_result.join(held)

    def _check_repair(self, db: Connection) -> None:
        hints, turn = state.query_effects(db, self.build_hint_key()).fetchall(), self.turn
        self.pending_hints = dict([hint for hint in hints if not turn or hint[1] != turn][:1])
        refusals = [
            repair.refusal for repair in self.policy_result.repairs if repair.refusal is not None
        ]
        if refusals and not self.pending_hints:
            self.is_first_attempt = True
            self._refuse(refusals[0])

    def _find_or_create_approval(self, open_approvals: list[Approval], key: bytes) -> Approval:
        decision, hold_reasons = self.policy_result.decision, self.policy_result.hold_reasons
        covering = [
            candidate
            for candidate in open_approvals
            if candidate.covers(hold_reasons, self.run_id, self.now_us)
        ]
        self.outdated_approvals = [
            candidate
            for candidate in open_approvals
            if candidate not in covering and candidate.run_id == self.run_id
        ]
        covering.sort(key=lambda approval: approval.verdict != "approved")
        reason = " ".join(
            dict.fromkeys((decision.reason, *(hold_reason.reason for hold_reason in hold_reasons)))
        )
        if covering:
            self.approval = covering[0]
        else:
            request = ApprovalRequest(
                tool=truncate_name(self.call.tool) or "",
                rule_id=decision.rule_id,
                reason=reason,
                run_id=self.run_id,
                user=self.identity.user,
                agent=truncate_name(self.call.agent),
                created_at=format_timestamp(self.now_us),
                required_approver_count=max(hold_reason.approvers for hold_reason in hold_reasons),
                ttl_us=int(min(hold_reason.expires for hold_reason in hold_reasons) * 1e6),
                hold_reasons=[hold_reason.name for hold_reason in hold_reasons],
                facts=sorted(self.policy_result.requested_facts),
            )
            self.approval = Approval.create(request, key, self.encoded_args, self.now_us)
        self.policy_result = self.policy_result._replace(decision=decision._replace(reason=reason))
        return self.approval

    def _admit_approved_call(self, approval: Approval) -> None:
        held = self.policy_result.decision
        self.facts |= dict.fromkeys(self.policy_result.requested_facts, approval.id)
        reason = f"{messages.APPROVED} {held.reason}"
        allowed = Decision("allow", held.rule_id, reason, "", None, approval.id, held.stages)
        self.policy_result = self.policy_result._replace(decision=allowed)
