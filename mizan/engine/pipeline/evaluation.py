"""Evaluates the stateless part of a decision: size limits, the policy and all checks."""

import logging
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from mizan.core import limits
from mizan.core.catalog import engine as messages
from mizan.core.decision import STRICTNESS, Decision, build_error_decision, run_check
from mizan.core.errors import ConstraintError
from mizan.engine.call import Call, Identity
from mizan.engine.pipeline.rule_set import Check
from mizan.engine.runs import is_forked_in_scope
from mizan.policy.checks.context import ProtectedPaths
from mizan.policy.checks.findings import FINDINGS
from mizan.policy.checks.inspection import inspect_call
from mizan.policy.checks.settings import Settings
from mizan.policy.constraints.declarations import read_constraints
from mizan.policy.policy import NO_FACTS, Plan, Policy
from mizan.policy.result import HoldReason, PolicyResult
from mizan.receipt.document import Outcome, build_stage_entry
from mizan.receipt.encoding import TooDeep, encode

if TYPE_CHECKING:
    from mizan.engine.pipeline.constraint_check import ConstraintCheck
    from mizan.engine.pipeline.result_checks import ResultCheck

logger = logging.getLogger("mizan")

_TOO_DEEP = Decision("block", None, messages.ARGUMENTS_TOO_DEEP.format(limit=limits.VALUE_DEPTH))
_TOO_LARGE = Decision(
    "block", None, messages.ARGUMENTS_TOO_LARGE.format(limit=f"{limits.PAYLOAD_BYTES:,}")
)
_INVALID_CONSTRAINTS = Decision("block", "x-mtg", messages.INVALID_CONSTRAINTS)
_NO_RUN = Decision("block", None, messages.NO_RUN, is_fault=True)
_LOST_SCOPE = Decision("block", None, messages.SCOPE_LOST_IN_FORK, is_fault=True)
_UNTRACKED_HISTORY = Decision("block", None, messages.UNTRACKED_HISTORY, is_fault=True)


class ResolvedCall:
    """A call together with its resolved caller, and the policy and checks that apply to it."""

    __slots__ = (
        "_cached_inspection",
        "_cached_result",
        "_declarations",
        "_protected",
        "call",
        "constraint_check",
        "encoded_args",
        "external_result",
        "identity",
        "is_inspected",
        "plan",
        "policy",
        "result_checks",
    )

    def __init__(
        self,
        policy: Policy,
        checks: Sequence[Check],
        protected: ProtectedPaths,
        call: Call,
        identity: Identity,
        declarations: Sequence[object] = (),
    ) -> None:
        """`declarations` are the schemas and functions that may declare `x-mtg` constraints."""
        self._declarations = declarations
        self.constraint_check: ConstraintCheck | None = None
        self.result_checks: Sequence[ResultCheck] = ()
        self.policy, self.call, self.identity = policy, call, identity
        self.plan: Plan = policy.get_plan(str(call.tool), *call.aliases)
        self._cached_result: tuple[object, PolicyResult] | None = None
        self._protected, self.is_inspected = protected, True
        self._cached_inspection: tuple[Settings, PolicyResult | None] | None = None
        problem = call.problem
        try:
            self.encoded_args = encode(call.args, reject_too_deep=True)
            if len(self.encoded_args) > limits.PAYLOAD_BYTES:
                problem = _TOO_LARGE
        except TooDeep:
            self.encoded_args, problem = encode(call.args), _TOO_DEEP
        if problem is None and self.plan.uses_run_state:
            if not identity.has_run:
                problem = _NO_RUN
            elif call.has_untracked_history and policy.global_plan.reads_facts:
                problem = _UNTRACKED_HISTORY
        elif problem is None and not identity.has_run and is_forked_in_scope():
            problem = _LOST_SCOPE if self.plan.reads_caller else None
        elif problem is not None and problem.is_fault:
            logger.error("%s The call was to %r. %s", problem.reason, call.tool, problem.detail)
        self.external_result = None if problem is None else PolicyResult.from_decision(problem)
        """The combined result of everything other than the policy."""
        if problem is None:
            for check in checks:
                self.apply_check(check)

    def _run_builtin_checks(self, settings: Settings) -> PolicyResult | None:
        if not self.is_inspected:
            return None
        call = self.call
        if self._cached_inspection is None or self._cached_inspection[0] != settings:
            arguments_by_finding = inspect_call(
                str(call.tool), call.args, self.encoded_args, settings, self._protected
            )
            self._cached_inspection = (
                settings,
                _decide_findings(arguments_by_finding, settings) if arguments_by_finding else None,
            )
        return self._cached_inspection[1]

    def _apply_constraints(self, result: PolicyResult) -> PolicyResult:
        nodes = (*result.constraint_nodes, *filter(None, map(read_constraints, self._declarations)))
        if not nodes or (result.decision.action == "block" and not self.policy.shadow):
            return result
        from mizan.engine.pipeline.constraint_check import ConstraintCheck

        self.constraint_check = ConstraintCheck(self.call, nodes)
        return result.join(self.constraint_check.policy_result)

    def apply_check(self, check: Check) -> None:
        try:
            decision = run_check(check, self.call)
            # Otherwise the tool would run with arguments other than those recorded and approved.
            if encode(self.call.args, reject_too_deep=True) != self.encoded_args:
                raise ValueError("a check changed the arguments, which are read-only")
            check_result = None if decision is None else PolicyResult.from_decision(decision)
        except Exception as error:
            logger.exception("A check failed on a call to %r", self.call.tool)
            check_result = PolicyResult(build_error_decision("check this call", error))
        if check_result is not None:
            self.external_result = (
                check_result
                if self.external_result is None
                else self.external_result.join(check_result)
            )

    def classify_result(self, result: object, reported: Outcome) -> Outcome:
        """Return the call's outcome. A `reported` success may be a returned failure."""
        if reported != "ok":
            return reported
        call = self.call
        try:
            return self.policy.classify_result(str(call.tool), call.args, result, call.aliases)
        except Exception:
            logger.exception("The result of %r could not be classified", call.tool)
            return "unknown"

    @property
    def approval_scope(self) -> bytes:
        """The context that its rules read. An approval for one tenant must not cover another."""
        if not (context := self.call.context):
            return b""
        keys = self.plan.context_keys
        values = {key: value for key, value in context.items() if keys is None or key in keys}
        return encode(values) if values else b""

    @property
    def needs_store(self) -> bool:
        # Another call in the batch may yet be held, and resuming it must not rerun this one.
        is_in_pausable_batch = self.call.slot is not None
        return (
            self.plan.reads_facts
            or is_in_pausable_batch
            or self.evaluate_policy(NO_FACTS).needs_state
        )

    def evaluate_policy(
        self, facts: frozenset[str], uncertain: Collection[str] = ()
    ) -> PolicyResult:
        """Evaluate the policy. The result is cached until a fact that the rules read changes."""
        if (referenced_facts := self.plan.facts) is None:
            cache_key: object = facts, frozenset(uncertain)
        else:
            cache_key = referenced_facts and (
                referenced_facts & facts,
                referenced_facts.intersection(uncertain),
            )
        if self._cached_result is None or self._cached_result[0] != cache_key:
            self._cached_result = cache_key, self._compute_result(facts, uncertain)
        return self._cached_result[1]

    def _compute_result(self, facts: frozenset[str], uncertain: Collection[str]) -> PolicyResult:
        call, policy, external = self.call, self.policy, self.external_result
        if external is not None and external.decision.action == "block" and not policy.shadow:
            return external
        if call.siblings and self.plan.reads_facts:
            uncertain = {*uncertain}.union(
                *(policy.get_plan(name).grants for name in call.siblings)
            )
        context = call.build_variables(self.identity.user, facts)
        try:
            result = policy.evaluate(
                self.plan, call.args, context, self._run_builtin_checks, uncertain
            )
            if external is not None:
                is_first = external.decision.action == "block"
                result = external.join(result) if is_first else result.join(external)
            return (
                self._apply_constraints(result)
                if result.constraint_nodes or self._declarations
                else result
            )
        except ConstraintError as error:
            return PolicyResult(_INVALID_CONSTRAINTS._replace(detail=f"{error}."))
        except Exception as error:
            logger.exception("The policy failed on a call to %r", call.tool)
            return PolicyResult(build_error_decision("check this call", error))


def _decide_findings(arguments_by_finding: dict[str, str], settings: Settings) -> PolicyResult:
    """Decide by the strictest finding. `arguments_by_finding` maps ids to argument names."""
    actions = {finding: settings.get_finding_action(finding) for finding in arguments_by_finding}
    # On a tie, the finding that is listed first.
    ordered = sorted(
        (finding for finding in FINDINGS if finding in arguments_by_finding),
        key=lambda finding: -STRICTNESS[actions[finding]],
    )
    reasons = {
        finding: messages.CHECK_FINDING.format(finding=finding, description=FINDINGS[finding][1])
        for finding in ordered
    }
    findings = [{"id": finding, "action": actions[finding]} for finding in ordered]
    first = ordered[0]
    # An argument's name can come from the model, so it goes in the detail and is not signed.
    argument_name = arguments_by_finding[first][:200]
    detail = messages.SEE_ARGUMENT.format(name=argument_name) if argument_name else ""
    stages = (build_stage_entry("scan", "checks", ok=actions[first] == "allow", findings=findings),)
    decision = Decision(actions[first], first, reasons[first], detail, stages=stages)
    return PolicyResult(
        decision,
        tuple(
            HoldReason(finding, reasons[finding])
            for finding in ordered
            if actions[finding] == "hold"
        ),
    )
