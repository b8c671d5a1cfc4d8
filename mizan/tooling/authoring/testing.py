"""Runs each test case in a separate simulation."""

from mizan.core.decision import Decision
from mizan.core.errors import ApprovalError
from mizan.policy.policy import Policy
from mizan.tooling.authoring.cases import CallStep, Case, VoteStep, WaitStep
from mizan.tooling.authoring.engine import Simulation


def run_test_case(case: Case, policy: Policy) -> str | None:
    """Return a message, with file and line, for the first failing step, or None."""
    last_approval_id = None
    with Simulation(policy) as simulation:
        simulation.now = case.start_time or simulation.now
        for step in case.steps:
            problem = None
            if isinstance(step, WaitStep):
                simulation.now += step.seconds
            elif isinstance(step, VoteStep):
                problem = _cast_votes(simulation, step, last_approval_id)
            else:
                simulation.now = step.time or simulation.now
                attempt = simulation.begin(step.call, step.facts)
                attempt.finish(step.result, step.outcome)
                if attempt.decision.action == "hold":
                    last_approval_id = attempt.decision.approval_id
                problem = _describe_mismatch(step, attempt.decision)
            if problem is not None:
                message = f"{case.name}: {problem}" if case.name else problem
                return str(case.source.build_error(step.location, message))
    return None


def _cast_votes(simulation: Simulation, step: VoteStep, approval_id: str | None) -> str | None:
    if approval_id is None:
        return "no call has been held, so there is nothing to decide"
    vote = simulation.approvals.approve if step.approves else simulation.approvals.reject
    try:
        for approver in step.approvers:
            vote(approval_id, by=approver)
    except ApprovalError as error:
        return str(error).replace(f"approval {approval_id}", "the approval")
    return None


def _describe_mismatch(step: CallStep, decision: Decision) -> str | None:
    reason_text = decision.full_reason
    # `default` stands for no rule, unless a rule has that id.
    rule = decision.rule_id or "default"
    if decision.action != step.expect:
        expected: str = step.expect
    elif step.rule not in (None, rule):
        expected = f"{step.expect} by `{step.rule}`"
    elif step.reason is not None and step.reason not in reason_text:
        expected = f"a reason with {step.reason!r}"
    else:
        return None
    return f"expected {expected}, got {decision.action} by `{rule}`: {reason_text}"
