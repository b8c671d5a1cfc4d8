"""A compiled policy: selects the rules for a tool, and combines their results."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mizan.core import limits
from mizan.core.catalog import policy as messages
from mizan.core.decision import Decision
from mizan.core.outcomes import ResultOutcome, classify_result
from mizan.core.values import parse_result
from mizan.policy.arguments import BadArgument
from mizan.policy.checks.settings import NO_SETTINGS, Settings
from mizan.policy.claim_settings import ClaimSettings
from mizan.policy.extension_settings import ExtensionSetting
from mizan.policy.result import Grant, PolicyResult
from mizan.policy.rules import Rule
from mizan.policy.tool_settings import ToolSettings

if TYPE_CHECKING:
    from mizan.policy.conditions import Condition
    from mizan.policy.requirements import Reasoner

InspectFunction = Callable[[Settings], PolicyResult | None]
"""Runs the built-in checks on the call, with the settings of the rules that match it."""

NO_FACTS: frozenset[str] = frozenset()

_DEFAULT_CLAIM_SETTINGS = ClaimSettings()
_PLAN_CACHE_SIZE = 16_384
_TOO_UNCERTAIN = Decision("block", None, messages.TOO_MANY_UNCERTAIN_FACTS)


class Plan(NamedTuple):
    """The part of a policy that concerns one tool."""

    rules: Sequence[tuple[Rule, bool]]
    """In order, each with whether it spells the tool's name in the same case."""
    reads_facts: bool
    facts: frozenset[str] | None
    """The facts that can change its result, or None if any can."""
    grants: frozenset[str]
    can_hold: bool
    has_state: bool
    reads_claim_stats: bool
    reads_caller: bool
    """Whether an expression reads `user` or `context`, or a limit is per run."""
    reads_time: bool
    context_keys: frozenset[str] | None
    """The keys of `context` that can change its result, or None if any can."""
    failure_conditions: Sequence["Condition"] = ()

    @property
    def uses_run_state(self) -> bool:
        return self.reads_facts or bool(self.grants)


class Policy:
    def __init__(
        self,
        rules: Sequence[Rule],
        default: Decision,
        *,
        shadow: bool = False,
        digest: str | None = None,
        reasoner: "Reasoner | None" = None,
        claims: ClaimSettings = _DEFAULT_CLAIM_SETTINGS,
        tools: Sequence[ToolSettings] = (),
    ) -> None:
        self.path: Path | None = None
        """The file that it was read from."""
        self.included_paths: Sequence[Path] = ()
        self.rules = rules
        """The entries of `rules`, and then those of `limits`."""
        self.default = PolicyResult.from_decision(default)
        self.shadow = shadow
        self.digest = digest
        self.reasoner = reasoner
        self.claims = claims
        self._tools = tools
        self.declarable: frozenset[str] = frozenset()
        """Facts that an agent may assert of its own run."""
        self.certificate_seconds = 60.0
        self.accepted_findings: Sequence[tuple[str, Sequence[str]]] = ()
        """A pattern for tools, and the scanner's rules that do not withhold them."""
        self.extensions: Sequence[ExtensionSetting] = ()
        self._rules_by_name: dict[str, list[tuple[int, str]]] = {}
        self._glob_rules: list[tuple[int, str, Callable[[str], object]]] = []
        for index, rule in enumerate(rules):
            for pattern in rule.tools:
                if "*" in pattern or "?" in pattern or "[" in pattern:
                    matches = re.compile(translate(pattern), re.IGNORECASE).match
                    self._glob_rules.append((index, pattern, matches))
                else:
                    self._rules_by_name.setdefault(pattern.casefold(), []).append((index, pattern))
        self.global_plan = self._build_plan([(rule, True) for rule in rules])
        self.get_plan = lru_cache(_PLAN_CACHE_SIZE)(self._build_tool_plan)
        """Returns the plan for a tool's name and aliases."""

    @property
    def paths(self) -> list[Path]:
        """Every file that it was read from."""
        return [*filter(None, [self.path]), *self.included_paths]

    def _build_tool_plan(self, *names: str) -> Plan:
        same_case_by_index: dict[int, bool] = {}
        for name in names:
            glob_matches = [
                (index, pattern) for index, pattern, matches in self._glob_rules if matches(name)
            ]
            for index, pattern in self._rules_by_name.get(name.casefold(), []) + glob_matches:
                same_case = pattern == name or re.match(translate(pattern), name) is not None
                same_case_by_index[index] = same_case_by_index.get(index, False) or same_case
        plan = self._build_plan(
            [(self.rules[index], same_case_by_index[index]) for index in sorted(same_case_by_index)]
        )
        conditions = [
            settings.failed_when
            for settings in self._tools
            if any(fnmatchcase(name.casefold(), settings.pattern.casefold()) for name in names)
        ]
        return plan._replace(failure_conditions=conditions)

    def classify_result(
        self, tool: str, args: object, result: object, aliases: Sequence[str] = ()
    ) -> ResultOutcome:
        """Return the outcome of a call that returned `result`, by `failed_when` if there is one."""
        plan = self.get_plan(tool, *aliases)
        if not plan.failure_conditions:
            # A policy that grants facts by a boolean result treats both values as data.
            is_data = result is False and any(rule.reads_result for rule, _ in plan.rules)
            return "ok" if is_data else classify_result(result, tool, args)
        arguments = args if isinstance(args, Mapping) else {}
        context = {"tool": tool, "result": parse_result(result)}
        try:
            has_failed = any(
                condition.evaluate(arguments, context) for condition in plan.failure_conditions
            )
        except BadArgument:
            # The result does not have the form that the condition expects, so it is not a success.
            return "error" if classify_result(result, tool) == "error" else "unknown"
        if classify_result(result, tool) == "unknown":  # the operation has not finished
            return "unknown"
        return "error" if has_failed else "ok"

    def _build_plan(self, selected: Sequence[tuple[Rule, bool]]) -> Plan:
        rules = [rule for rule, _ in selected]
        fact_sets = [
            facts for rule in rules for facts in _iter_read_facts(rule) if facts != NO_FACTS
        ]
        approvable = self.reasoner is not None and self.reasoner.approvable
        can_hold = self.default.decision.action == "hold" or any(
            rule.decision.action == "hold"
            or (rule.limit and rule.limit.on_exceeded == "hold")
            or rule.once
            or rule.settings
            or (rule.requires and approvable)
            for rule in rules
        )
        expressions = [expression for rule in rules for expression in rule.expressions]
        key_sets = [expression.context_keys for expression in expressions]
        return Plan(
            selected,
            reads_facts=bool(fact_sets),
            facts=None if None in fact_sets else NO_FACTS.union(*filter(None, fact_sets)),
            grants=frozenset(grant.fact for rule in rules for grant in rule.grants),
            reads_claim_stats=any(expression.reads_claim_stats for expression in expressions),
            reads_time=any("now" in expression.variables for expression in expressions),
            context_keys=None if None in key_sets else NO_FACTS.union(*filter(None, key_sets)),
            reads_caller=any(rule.reads_caller for rule in rules),
            can_hold=can_hold and not self.shadow,
            has_state=bool(fact_sets) or can_hold or any(rule.has_state for rule in rules),
        )

    def evaluate(
        self,
        plan: Plan,
        args: Mapping[str, Any],
        context: Mapping[str, Any],
        inspect: InspectFunction,
        uncertain: Collection[str] = (),
    ) -> PolicyResult:
        """Return the result before shadow mode applies. `context` has the CEL variables.

        `uncertain` has the facts that a running or sibling call may set. The call must pass for
        every combination of them.
        """
        result = self._evaluate_rules(plan, args, context, inspect)
        if not uncertain:
            return result
        facts = context["facts"]
        uncertain_facts = sorted(
            fact for fact in {*uncertain} - facts if plan.facts is None or fact in plan.facts
        )
        if len(uncertain_facts) > limits.UNCERTAIN_FACTS:
            return result.join(PolicyResult(_TOO_UNCERTAIN))
        for size in range(len(uncertain_facts)):
            for selected in combinations(uncertain_facts, size + 1):
                other = self._evaluate_rules(
                    plan, args, {**context, "facts": facts.union(selected)}, inspect
                )
                # Proofs and grants that depend on an uncertain fact are not definite.
                grants = _mark_uncertain(
                    grant for grant in other.grants if grant not in result.grants
                )
                result = result.join(other._replace(proofs=(), grants=grants))
        return result

    def _evaluate_rules(
        self,
        plan: Plan,
        args: Mapping[str, Any],
        context: Mapping[str, Any],
        inspect: InspectFunction,
    ) -> PolicyResult:
        result = case_mismatch = None
        settings = NO_SETTINGS
        limit_results = []
        for rule, same_case in plan.rules:
            if (rule_result := rule.evaluate(args, context)) is None:
                continue
            if rule_result.decision.action == "block" and not self.shadow:
                return rule_result
            if not rule.admits:
                limit_results.append(rule_result)
                continue
            if rule.settings is not None:
                settings = settings.join(
                    rule.settings if same_case else rule.settings.get_strict_subset()
                )
            # A rule that matches only in another letter case can restrict a call, never allow it.
            if same_case or rule.decision.action != "allow":
                result = rule_result if result is None else result.join(rule_result)
            else:
                rule_result = rule_result._replace(grants=_mark_uncertain(rule_result.grants))
                case_mismatch = (
                    rule_result if case_mismatch is None else case_mismatch.join(rule_result)
                )
        result = (
            (result or self.default)
            if case_mismatch is None
            else self._join_case_mismatch(result, case_mismatch)
        )
        for limit_result in limit_results:
            result = result.join(limit_result)
        check_result = inspect(settings)
        return result if check_result is None else result.join(check_result)

    def _join_case_mismatch(
        self, result: PolicyResult | None, case_mismatch: PolicyResult
    ) -> PolicyResult:
        if result is None:
            result, default = self.default, self.default.decision
            if not default.allowed:
                hint = messages.CASE_MISMATCH.format(rule_id=case_mismatch.decision.rule_id)
                default = default._replace(reason=f"{default.reason} {hint}")
                result = result._replace(decision=default)
        return result.join(case_mismatch)

    def get_accepted_findings(self, tool: str) -> set[str]:
        return {
            rule
            for pattern, rules in self.accepted_findings
            if fnmatchcase(tool, pattern)
            for rule in rules
        }

    def may_admit(self, tool: str) -> bool:
        """Return whether any call to `tool` could run, with or without approval."""
        rules = [rule for rule, _ in self.get_plan(tool).rules if rule.admits]
        if any(rule.decision.action == "block" and rule.when is None for rule in rules):
            return False
        decisions = self.default.decision, *(rule.decision for rule in rules)
        return any(decision.action != "block" for decision in decisions)

    @property
    def reads_agent(self) -> bool:
        has_agent_limit = any(rule.limit and rule.limit.per == "agent" for rule in self.rules)
        has_agent_condition = any(
            expression.reads_agent for rule in self.rules for expression in rule.expressions
        )
        return has_agent_limit or has_agent_condition or self.global_plan.reads_claim_stats

    def apply_mode(self, decision: Decision) -> Decision:
        """In shadow mode, convert a refusal to an allow that records the original action."""
        if not self.shadow or decision.allowed:
            return decision
        prefix = messages.SHADOW_HOLD if decision.action == "hold" else messages.SHADOW_BLOCK
        reason = f"{prefix} {decision.reason}"
        return decision._replace(
            action="allow", reason=reason, would=decision.action, approval_id=None
        )


def _mark_uncertain(grants: Iterable[Grant]) -> tuple[Grant, ...]:
    return tuple(Grant(grant.fact, None) for grant in grants)


def _iter_read_facts(rule: Rule) -> Iterator[frozenset[str] | None]:
    if rule.requires is not None:
        yield rule.requires.facts
    yield from (expression.facts for expression in rule.expressions)


NO_POLICY = Policy((), Decision("allow", None, messages.NO_POLICY))
