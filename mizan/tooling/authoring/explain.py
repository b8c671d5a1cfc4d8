"""Explains the decision for one call, rule by rule, without writing to the store."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from mizan.core.catalog import dry_runs as messages
from mizan.core.decision import Action, Decision
from mizan.engine.call import Call
from mizan.logic.syntax import Proof
from mizan.policy.rules import Rule
from mizan.tooling.authoring.engine import SilentGuard
from mizan.tooling.authoring.loading import PolicyFile


class RuleReport(NamedTuple):
    id: str
    line: int | None
    matched: bool
    action: Action | None
    """The action that this rule alone gives the call. A limit that is not exceeded gives none."""
    why: str
    proof: Proof | None = None
    file: str | None = None
    """The included file that has the rule, or None for the main one."""


class Explanation(NamedTuple):
    decision: Decision
    facts: dict[str, str]
    """Maps each fact to its source."""
    uncertain: list[str]
    rules: list[RuleReport]


def explain(
    file: PolicyFile,
    home: Path,
    call: Call,
    facts: Collection[str] = (),
    store: Path | str | None = None,
) -> Explanation:
    policy = file.policy
    guard = SilentGuard(policy, home, store)
    try:
        evaluation, uncertain = guard.evaluate_dry_run(call, facts)
    finally:
        guard.close()
    decision = evaluation.policy_result.decision
    fact_names = frozenset(evaluation.facts)
    call = evaluation.call  # with the time and claim statistics that the guard added
    variables = call.build_variables(call.user, fact_names)
    rules = []
    for rule, same_case in policy.get_plan(call.tool).rules:
        source, location = file.source.find_origin(rule.location)
        report = _build_rule_report(rule, same_case, call.args, variables, decision)
        included_file = None if source.name == file.source.name else source.name
        rules.append(report._replace(line=source.lines.get(location), file=included_file))
    return Explanation(policy.apply_mode(decision), evaluation.facts, sorted(uncertain), rules)


def _build_rule_report(
    rule: Rule,
    same_case: bool,
    args: Mapping[str, Any],
    context: Mapping[str, Any],
    final_decision: Decision,
) -> RuleReport:
    result = rule.evaluate(args, context)
    if result is None:
        why = messages.CONDITION_FALSE.format(condition=rule.when and rule.when.text)
        if final_decision.rule_id == rule.id:
            why += f" {messages.DECIDES_ON_UNCERTAIN_FACT}"
        return RuleReport(rule.id, None, False, None, why)
    rule_decision = result.decision
    if rule_decision.allowed and rule.admits and not same_case:
        why = messages.CASE_MISMATCH
        return RuleReport(rule.id, None, False, None, why)
    if final_decision.rule_id == rule.id:  # includes stored state: limits, `once` and approvals
        rule_decision = final_decision
    notes = [
        messages.CONDITION_TRUE.format(condition=rule.when.text)
        if rule.when and rule_decision == rule.decision
        else ""
    ]
    notes += [rule_decision.reason, rule_decision.detail]
    if rule_decision.action != "block":
        notes += [
            messages.CHARGE.format(amount=f"{charge.amount:f}", limit=charge.describe())
            for charge in result.charges
        ]
        notes += [messages.POSSIBLE_GRANT.format(fact=grant.fact) for grant in result.grants]
    proof = orjson.loads(result.proofs[0][1]) if result.proofs else None
    action = None if rule_decision.allowed and not rule.admits else rule_decision.action
    return RuleReport(
        rule.id, None, True, action, " ".join(filter(None, dict.fromkeys(notes))), proof
    )
