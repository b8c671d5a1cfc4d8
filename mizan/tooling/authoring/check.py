"""Warns about a valid policy that probably does not do what its author intends."""

from collections.abc import Collection, Iterator

from mizan.policy.policy import Policy
from mizan.policy.rules import Rule
from mizan.policy.source import Source
from mizan.tooling.authoring.fact_check import Finding, check_facts
from mizan.tooling.authoring.patterns import Patterns

_SHADOW_WARNING = "shadow mode stops nothing; set `mode: enforce` when the policy is ready"
_GLOBAL_LIMIT_WARNING = (
    "allows every tool, so the policy's default never applies. "
    "To only limit calls, move it to the top-level `limits`"
)


def get_policy_warnings(
    source: Source, policy: Policy, application_facts: Collection[str] = ()
) -> list[str]:
    """Return warnings in file order. `application_facts` are the facts passed to `guard.run`."""
    findings = [*_check_rules(policy), *check_facts(source, policy, application_facts)]
    if policy.shadow:
        findings.append((("mode",), _SHADOW_WARNING))

    def get_position(finding: Finding) -> tuple[bool, str, int]:
        file, location = source.find_origin(finding[0])
        return file.name != source.name, file.name, file.lines.get(location, 0)

    findings.sort(key=get_position)
    return [str(source.build_error(*finding)) for finding in findings]


def _is_unconditional(rule: Rule) -> bool:
    return rule.when is None or rule.when.text == "true"


def _never_matches(rule: Rule) -> bool:
    if rule.when is None:
        return False
    from mizan.tooling.authoring.probing import is_always_false

    return is_always_false(rule.when, rule.tools)


def _check_rules(policy: Policy) -> Iterator[Finding]:
    blocking_rule_ids: dict[str, str] = {}
    admitted_tools: list[str] = []
    for rule in (rule for rule in policy.rules if rule.admits):
        action, is_unconditional = rule.decision.action, _is_unconditional(rule)
        if action == "block" and is_unconditional:
            # Block rules match tool names case-insensitively; allow rules do not.
            blocking_rule_ids.update({tool.lower(): rule.id for tool in rule.tools})
        elif action == "allow" or (action == "hold" and is_unconditional):
            admitted_tools += rule.tools
    blocked, allowed = Patterns(blocking_rule_ids), Patterns(admitted_tools)

    for rule in policy.rules:
        location, action = rule.location, rule.decision.action
        is_global_limit = rule.limit and rule.admits and "*" in rule.tools and not rule.when
        if is_global_limit and action == "allow" and policy.default.decision.action != "allow":
            yield location, _GLOBAL_LIMIT_WARNING
        if _never_matches(rule):
            yield (*location, "when"), "is always false, so the rule never matches"
        elif not rule.admits:
            continue
        elif action == "block":
            if rule.schemas:
                problem = (
                    "does not narrow a block: calls are blocked whether they pass it or not. "
                    "Use `when`, or move `args` to a rule that allows"
                )
                yield (*location, "args"), problem
        elif all(covering_patterns := [blocked.find_covering(tool.lower()) for tool in rule.tools]):
            rule_ids = dict.fromkeys(
                blocking_rule_ids[pattern] for pattern in covering_patterns if pattern
            )
            names = " and ".join(f"`{rule_id}`" for rule_id in rule_ids)
            yield (
                location,
                f"never {action}s a call: all that it matches is always blocked by {names}",
            )
        elif action == "hold" and not _is_unconditional(rule):
            unallowed_tools = [tool for tool in rule.tools if not allowed.may_overlap(tool)]
            if unallowed_tools and policy.default.decision.action == "block":
                problem = (
                    f"no rule allows `{unallowed_tools[0]}`, so a person can admit the calls "
                    "that this holds while all the others are blocked. Add a rule that allows it"
                )
                yield location, problem
