"""Finds facts that are never granted or never read, and requirements that cannot be proved."""

from collections.abc import Collection, Iterator
from functools import cache

from mizan.core.formatting import suggest_spelling
from mizan.logic.deadline import Undecided
from mizan.logic.syntax import atoms, parse
from mizan.logic.theory import Theory
from mizan.policy.fields import FieldReader
from mizan.policy.policy import Policy
from mizan.policy.source import Location, Source

Finding = tuple[Location, str]

# Each spelling suggestion scans all the names, so the total comparisons are capped.
_MAX_SPELLING_COMPARISONS = 50_000


def check_facts(
    source: Source, policy: Policy, application_facts: Collection[str]
) -> Iterator[Finding]:
    return _FactChecker(source, policy, application_facts).iter_findings()


class _FactChecker:
    def __init__(self, source: Source, policy: Policy, application_facts: Collection[str]) -> None:
        self._theory = policy.reasoner.theory if policy.reasoner else Theory([])
        self._remaining_comparisons = _MAX_SPELLING_COMPARISONS
        self._granted: dict[str, Location] = {}
        self._tested: list[tuple[Location, str]] = []
        self._goals: list[tuple[Location, str]] = []
        self._reads_all_facts = False
        for rule in policy.rules:
            rule_path = rule.location
            expressions = [
                ((*rule_path, "when"), rule.when),
                *(((*rule_path, "limit"), expression) for expression in rule.limit_expressions),
                *(((*rule_path, "grants", grant.fact), grant.condition) for grant in rule.grants),
            ]
            for location, expression in expressions:
                if expression is not None:
                    self._reads_all_facts |= expression.facts is None
                    self._tested += [(location, fact) for fact in sorted(expression.facts or ())]
            for grant in rule.grants:
                self._granted.setdefault(grant.fact, (*rule_path, "grants", grant.fact))
            if rule.requires is not None:
                self._goals.append(((*rule_path, "requires"), rule.requires.goal))
        approvable = FieldReader(source).read_texts(
            source.data.get("approvable") or [], ("approvable",)
        )
        self._approvable = dict(approvable)
        self._required = self._theory.atoms.union(*(atoms(parse(goal)) for _, goal in self._goals))
        # An approver is asked for a fact only when a proof needs it.
        self._supplied = {
            *self._granted,
            *application_facts,
            *(self._approvable.keys() & self._required),
        }

    def iter_findings(self) -> Iterator[Finding]:
        for location, fact in self._tested:
            if fact not in self._supplied:
                yield location, self._describe_ungranted(fact, by_condition=True)
        check_goal = cache(self._check_goal)
        for location, goal in self._goals:
            yield from ((location, problem) for problem in check_goal(goal))
        read_facts = self._required.union(fact for _, fact in self._tested)
        unsupplied = read_facts - self._supplied
        for fact, location in self._granted.items():
            if fact not in read_facts and not self._reads_all_facts:
                yield (
                    location,
                    f"nothing reads the fact `{fact}`.{self._suggest_spelling(fact, unsupplied)}",
                )
        for fact, location in self._approvable.items():
            if fact not in self._required:
                problem = f"no `requires` or axiom reads `{fact}`, so nobody is asked to grant it."
                yield location, problem + self._suggest_spelling(fact, unsupplied)

    def _check_goal(self, goal: str) -> list[str]:
        theory, goal_atoms = self._theory, atoms(parse(goal))
        relevant = goal_atoms | theory.atoms
        available = relevant & self._supplied
        try:
            missing_facts = theory.missing(goal, (), available)
            # Prefer facts that must be granted over facts derived from them.
            for candidates in (available | (relevant - theory.derivable), relevant):
                if missing_facts is None:
                    missing_facts = theory.missing(goal, (), candidates)
        except Undecided:
            return ["the prover timed out; a call is blocked if its proof times out"]
        if missing_facts is None:
            hint = " A fact's absence proves nothing: test for it with `when`." * ("~" in goal)
            return [f"`{goal}` can never be proved, whatever is granted.{hint}"]
        if "~" not in goal and "=>" not in goal:  # also finds a misspelled alternative
            missing_facts += goal_atoms - theory.derivable
        return [
            self._describe_ungranted(fact) for fact in sorted(set(missing_facts) - self._supplied)
        ]

    def _describe_ungranted(self, fact: str, *, by_condition: bool = False) -> str:
        hint = self._suggest_spelling(fact, self._supplied)
        if by_condition and fact in self._theory.derivable:
            hint = " Only `requires` sees what axioms derive."
        return (
            f"nothing grants the fact `{fact}`.{hint} If your code passes it to "
            f"guard.run(facts=), say so with --fact {fact}"
        )

    def _suggest_spelling(self, fact: str, names: Collection[str]) -> str:
        self._remaining_comparisons -= len(names)
        hint = suggest_spelling(fact, names) if self._remaining_comparisons >= 0 else ""
        return f" {hint}" if hint.startswith("Did") else ""
