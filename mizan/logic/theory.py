"""Proof, consistency and missing-fact queries over a set of axioms."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence, Set

from mizan.core.limits import CACHED_GOALS, CACHED_THEORIES, CACHED_THEORY_CHARS, PROOF_SECONDS
from mizan.logic.clauses import FALSE_ID, Program
from mizan.logic.deadline import Deadline
from mizan.logic.derivation import build_proof, collect_dependencies
from mizan.logic.search import Search
from mizan.logic.syntax import IMPLIES, Formula, Proof, atoms, is_fact_name
from mizan.logic.trail import Trail

_program_cache: dict[tuple[str, ...], Program] = {}


def prove(
    goal: str, premises: Iterable[str] = (), *, timeout: float = PROOF_SECONDS
) -> Proof | None:
    """Prove a goal from premises.

    Args:
        goal: The formula to prove.
        premises: The formulas to assume.
        timeout: The time limit in seconds.

    Returns:
        A proof, or None if the goal is not provable.

    Raises:
        Undecided: `timeout` expired.
        ValueError: A formula is invalid, or `timeout` is negative or NaN.
        TypeError: `premises` is a single string, or a formula is not a string.
    """
    deadline = Deadline(timeout)
    # Atomic premises stay out of the cache key, so calls that differ only in them share a program.
    facts, key = [], [goal]
    for count, text in enumerate(_ensure_stable_order(premises)):
        if not count & 1023:
            deadline.check()
        if isinstance(text, str) and " " not in text and is_fact_name(text):
            facts.append(text)
        else:
            key.append(text)
    program = _program_cache.get(tuple(key))
    if program is None:
        program = _compile_axioms(key[1:], deadline).copy_with_goal(goal, deadline)
        if sum(map(len, key)) <= CACHED_THEORY_CHARS:
            _cache_program(_program_cache, tuple(key), program, CACHED_THEORIES)
    return _prove_goal(program, _get_fact_ids(program, facts), deadline)


class Theory:
    """Axioms, compiled once. Thread-safe.

    Args:
        axioms: The formulas that every query assumes.

    Attributes:
        atoms: The fact names in the axioms.
        derivable: The subset of `atoms` that occurs in the conclusion of an axiom.

    Raises:
        ValueError: An axiom is invalid.
        TypeError: `axioms` is a single string, or an axiom is not a string.
    """

    def __init__(self, axioms: Sequence[str]) -> None:
        self._base = _compile_axioms(_ensure_stable_order(axioms), Deadline(math.inf))
        self._goals: dict[str, Program] = {}
        nodes = self._base.table.nodes
        conclusions = set(self._base.axioms)
        for formula_id in reversed(range(len(nodes))):
            if formula_id in conclusions:
                op, parts = nodes[formula_id]
                conclusions.update(parts[1:] if op == IMPLIES else parts)
        # Otherwise, making every fact true gives a model.
        self._can_conflict = FALSE_ID in conclusions
        self.atoms = atoms(Formula(tuple(nodes)))
        self.derivable = self.atoms & {nodes[formula_id][0] for formula_id in conclusions}

    def prove(
        self, goal: str, facts: Collection[str] = (), *, timeout: float = PROOF_SECONDS
    ) -> Proof | None:
        """Prove a goal from the axioms and facts.

        A contradiction proves any goal, so also call `consistent`.

        Args:
            goal: The formula to prove.
            facts: The names of the facts that hold.
            timeout: The time limit in seconds.

        Returns:
            A proof, or None if the goal is not provable.

        Raises:
            Undecided: `timeout` expired.
            ValueError: `goal`, a fact name or `timeout` is invalid.
        """
        deadline = Deadline(timeout)
        program = self._get_goal_program(goal, deadline)
        return _prove_goal(program, _get_fact_ids(program, _validate_fact_names(facts)), deadline)

    def consistent(self, facts: Collection[str] = (), *, timeout: float = PROOF_SECONDS) -> bool:
        """Check the axioms and facts for a contradiction.

        Args:
            facts: The names of the facts that hold.
            timeout: The time limit in seconds.

        Returns:
            True if `false` is not provable.

        Raises:
            Undecided: `timeout` expired.
            ValueError: A fact name or `timeout` is invalid.
        """
        deadline = Deadline(timeout)
        ids = _get_fact_ids(self._base, _validate_fact_names(facts))
        return not (self._can_conflict and Search(self._base, ids, deadline).run())

    def missing(
        self,
        goal: str,
        facts: Collection[str],
        candidates: Collection[str],
        *,
        timeout: float = PROOF_SECONDS,
    ) -> list[str] | None:
        """Find a minimal set of additional facts that proves a goal without a contradiction.

        Args:
            goal: The formula to prove.
            facts: The names of the facts that hold.
            candidates: The names of the facts that may be added.
            timeout: The time limit in seconds.

        Returns:
            The sorted names, which are empty if `facts` suffice, or None if no such set exists.

        Raises:
            Undecided: `timeout` expired.
            ValueError: `goal`, a fact name or `timeout` is invalid.
        """
        deadline = Deadline(timeout)
        program, known = self._get_goal_program(goal, deadline), _validate_fact_names(facts)

        def find_proof_facts(extra: Set[str]) -> Set[str] | None:
            return _find_used_facts(program, known, extra, deadline)

        def find_conflict_facts(extra: Set[str]) -> Set[str] | None:
            return (
                _find_used_facts(self._base, known, extra, deadline) if self._can_conflict else None
            )

        # A solution omits some member of each conflict. Branch on the first omitted member: earlier
        # members are pinned, so that no set is tried twice.
        pending: list[tuple[Set[str], Set[str]]] = [
            (set(_validate_fact_names(candidates)) - set(known), set())
        ]
        while pending:
            allowed, pinned = pending.pop()
            if (sufficient := find_proof_facts(allowed)) is None:
                continue
            sufficient = _minimize_facts(sufficient, find_proof_facts)
            if (conflict := find_conflict_facts(sufficient)) is None:
                return sorted(sufficient)
            for name in sorted(_minimize_facts(conflict, find_conflict_facts) - pinned):
                deadline.check()
                pending.append((allowed - {name}, pinned))
                pinned = pinned | {name}
        return None

    def _get_goal_program(self, goal: str, deadline: Deadline) -> Program:
        program = self._goals.get(goal)
        if program is None:
            program = self._base.copy_with_goal(goal, deadline)
            if len(goal) <= CACHED_THEORY_CHARS:
                _cache_program(self._goals, goal, program, CACHED_GOALS)
        return program


def _compile_axioms(axioms: Iterable[str], deadline: Deadline) -> Program:
    program = Program()
    for text in axioms:
        try:
            program.add_axiom(text, deadline)
        except ValueError as error:
            raise ValueError(f"in {text[:60]!r}, {error}") from None
    return program


def _cache_program[Key](
    cache: dict[Key, Program], key: Key, program: Program, max_size: int
) -> None:
    # Single dict operations need no lock, and a fork could leave a lock held.
    if len(cache) >= max_size:
        cache.clear()
    cache[key] = program


def _ensure_stable_order(texts: Iterable[str]) -> Iterable[str]:
    if isinstance(texts, str):
        raise TypeError("expected a collection of formulas or fact names, got a single string")
    # Set order differs between processes, but a proof must serialize identically.
    return sorted(texts) if isinstance(texts, set | frozenset) else texts


def _validate_fact_names(facts: Collection[str]) -> list[str]:
    names = sorted(_ensure_stable_order(facts))
    for name in names:
        if not is_fact_name(name):
            raise ValueError(f"{name!r} is not a fact name")
    return names


def _get_fact_ids(program: Program, facts: Iterable[str]) -> list[int]:
    """Return the formula ids of `facts`, skipping those that occur in no formula."""
    ids = program.table.ids
    return [ids[name, ()] for name in facts if (name, ()) in ids]


def _prove_goal(program: Program, facts: list[int], deadline: Deadline) -> Proof | None:
    search = Search(program, facts, deadline)
    return build_proof(program, search.trail, deadline) if search.run() else None


def _find_used_facts(
    program: Program, facts: list[str], extra: Set[str], deadline: Deadline
) -> Set[str] | None:
    """Return the subset of `extra` that one proof uses, or None if the goal is not provable."""
    ids, goal = _get_fact_ids(program, [*facts, *sorted(extra)]), program.goal
    if program.is_horn:
        # Consistent Horn facts never need ex falso. Ignoring `false` avoids enumerating conflicts
        # that are unrelated to the goal.
        trail = Trail(program, ids, deadline)
        proved = trail.propagate(goal, false_id=goal)
    else:
        search = Search(program, ids, deadline)
        trail, proved = search.trail, search.run()
    if not proved:
        return None
    return extra & {
        program.table.nodes[n][0] for n in collect_dependencies(trail, goal, deadline)[0]
    }


def _minimize_facts(
    names: Set[str], find_used_facts: Callable[[Set[str]], Set[str] | None]
) -> Set[str]:
    for name in sorted(names, reverse=True):
        if name in names and (subset := find_used_facts(names - {name})) is not None:
            names = subset
    return names
