"""Applies a call's `x-mtg` constraints to its decision and its receipt."""

import logging
from collections.abc import Iterable

from mizan.core.decision import Decision
from mizan.core.values import parse_result
from mizan.engine.call import Call, Conversation
from mizan.engine.runs import get_current_run
from mizan.policy.constraints.findings import ConstraintFindings, build_constraint_stage, is_intact
from mizan.policy.constraints.schemas import Node
from mizan.policy.constraints.spec import KEYWORD
from mizan.policy.result import PolicyResult, Repair
from mizan.receipt.document import Document

logger = logging.getLogger("mizan")

_MAX_MESSAGE_COUNT = 20


class ConstraintCheck:
    def __init__(self, call: Call, nodes: Iterable[Node]) -> None:
        self._call = call
        self._findings = ConstraintFindings(nodes, call.args)
        self.policy_result = self._evaluate_constraints()

    def _evaluate_constraints(self) -> PolicyResult:
        findings = self._findings
        is_enforced = any(field.constraint.mode == "enforced" for field in findings.refused_fields)
        stages = (
            build_constraint_stage(
                "constrain", findings.constrained_fields, ok=not findings.refused_fields
            ),
        )
        if findings.is_partial:
            stages[0]["detail"]["too_large_to_check"] = True
        passed = Decision("allow", KEYWORD, "", stages=stages)
        if not findings.refused_fields:
            is_reconciled = any(
                field.constraint.mode == "reconciled" for field in findings.constrained_fields
            )
            return PolicyResult(passed, repairs=(Repair(None),) if is_reconciled else ())
        user_messages, turn = self._read_conversation()
        refusal = findings.build_refusal_decision("\n".join(user_messages[-_MAX_MESSAGE_COUNT:]))
        if is_enforced:
            return PolicyResult(refusal._replace(stages=stages))
        return PolicyResult(passed, repairs=(Repair(refusal, "" if turn is None else str(turn)),))

    def _read_conversation(self) -> Conversation:
        run, read_conversation = get_current_run(), self._call.conversation
        try:
            user_messages, turn = (
                Conversation() if read_conversation is None else read_conversation()
            )
        except Exception as error:  # the call is still refused, with a less specific hint
            logger.warning("The conversation behind a refused call cannot be read: %s", error)
            user_messages, turn = Conversation()
        return Conversation([*user_messages, run.input if run else ""], turn)

    def check_result(self, unsigned: Document, result: object) -> None:
        """Record contract violations in `unsigned`. Never raises, as the tool has already run."""
        try:
            if not self._findings.contract_fields:
                return
            fields = self._findings.check_contracts(parse_result(result))
            stage = build_constraint_stage("verify", fields, ok=is_intact(fields))
        except Exception:
            logger.exception("The result of %r could not be checked", self._call.tool)
            stage = build_constraint_stage("verify", (), ok=False)
        if not stage["ok"]:
            logger.warning("The result of %r broke its contract", self._call.tool)
        unsigned["stages"] = [*unsigned["stages"], stage]
