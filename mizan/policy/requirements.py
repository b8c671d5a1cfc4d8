"""Proves a rule's `requires` from the run's facts and the policy's axioms."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson

from mizan.core import limits
from mizan.core.catalog import policy as messages
from mizan.logic.deadline import Undecided
from mizan.logic.syntax import atoms, parse
from mizan.logic.theory import Theory

_PROOF_CACHE_SIZE = 4096


class ProofResult(NamedTuple):
    proof: bytes | None = None
    problem: str = ""
    """Why there is no proof: the `problem` of `messages.REQUIREMENT_UNMET`."""
    approvable: Sequence[str] = ()
    """The facts that a person could grant to complete the proof."""
    missing_facts: Sequence[str] = ()


class Reasoner:
    def __init__(self, axioms: Sequence[str], approvable: Collection[str]) -> None:
        self.theory = Theory(axioms)
        self.approvable = frozenset(approvable)
        self.grantable: frozenset[str] = frozenset()
        self._search_proof_cached = lru_cache(_PROOF_CACHE_SIZE)(self._search_proof)

    def prove_goal(self, requirement: "Requirement", facts: frozenset[str]) -> ProofResult:
        try:
            return self._search_proof_cached(requirement, facts & requirement.facts)
        except Undecided:
            return ProofResult(problem=messages.PROOF_TIMEOUT.format(goal=requirement.goal))

    def _search_proof(self, requirement: "Requirement", facts: frozenset[str]) -> ProofResult:
        goal, theory = requirement.goal, self.theory
        # Anything follows from a contradiction, so inconsistent facts must prove nothing.
        if not theory.consistent(facts):
            return ProofResult(problem=messages.FACTS_INCONSISTENT)
        if (proof := theory.prove(goal, facts)) is not None:
            encoded = orjson.dumps(proof)
            if len(encoded) > limits.PROOF_BYTES:
                return ProofResult(problem=messages.PROOF_TOO_LONG.format(goal=goal))
            return ProofResult(encoded)
        unset_facts = requirement.facts - facts
        if approvable := theory.missing(goal, facts, unset_facts & self.approvable):
            problem = messages.FACTS_NEED_APPROVAL.format(facts=_format_facts(approvable))
            return ProofResult(problem=problem, approvable=approvable, missing_facts=approvable)
        # Prefer facts that a call or an approval can set to facts that are only derived.
        primitive_facts = (unset_facts - theory.derivable) | (
            unset_facts & (self.grantable | self.approvable)
        )
        if missing := theory.missing(goal, facts, primitive_facts) or theory.missing(
            goal, facts, unset_facts
        ):
            return ProofResult(
                problem=messages.FACTS_MISSING.format(goal=goal, facts=_format_facts(missing)),
                missing_facts=missing,
            )
        return ProofResult(problem=messages.GOAL_UNPROVABLE.format(goal=goal))


class Requirement:
    """A goal to prove. The constructor raises ValueError if `goal` is not a formula."""

    def __init__(self, goal: str, reasoner: Reasoner) -> None:
        self.goal = goal
        self.facts = atoms(parse(goal)) | reasoner.theory.atoms
        self._reasoner = reasoner

    def evaluate(self, facts: frozenset[str]) -> ProofResult:
        return self._reasoner.prove_goal(self, facts)


def _format_facts(facts: Sequence[str]) -> str:
    text = f"`{facts[-1]}`"
    for fact in reversed(facts[:-1]):
        text = messages.FACT_LIST.format(fact=fact, remaining=text)
    return text
