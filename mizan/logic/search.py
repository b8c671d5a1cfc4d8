"""Decides a goal by trying to build a Kripke countermodel.

Each subsearch ends in a world or a lemma. Both are cached: a lemma is added to the clauses, and a
world answers any later subgoal that it also refutes. The search terminates because every nested
search assumes a subformula that did not hold, and every iteration follows a newly derived one.
"""

from collections.abc import Generator, Iterable

from mizan.logic.clauses import FALSE_ID, Clause, Program, Trace
from mizan.logic.deadline import Deadline
from mizan.logic.syntax import AND, IMPLIES, OR, TRUE
from mizan.logic.trail import Trail

# Yields its subsearches, so that depth uses no Python stack. Returns the bit of a world that
# refutes its goal, or 0 once the goal or `false` holds.
Subsearch = Generator["Subsearch", int, int]


class Search:
    def __init__(self, program: Program, facts: Iterable[int], deadline: Deadline) -> None:
        self.trail = Trail(program, facts, deadline)
        self._program = program
        self._nodes = program.table.nodes
        self._deadline = deadline
        self._worlds = 0  # a bit mask with one bit per world
        self._forced = [0] * len(self._nodes)  # by formula id: the mask of worlds that force it

    def run(self) -> bool:
        stack, result = [self._search_goal(self._program.goal, 0, record_world=False)], None
        while stack:
            try:
                stack.append(next(stack[-1]) if result is None else stack[-1].send(result))
                result = None
            except StopIteration as stop:
                stack.pop()
                result = stop.value
        return not result

    def _search_goal(self, goal: int, scan_index: int, *, record_world: bool) -> Subsearch:
        trail = self.trail
        while not trail.propagate(goal):
            if countermodels := self._get_compatible_worlds() & ~self._forced[goal]:
                return 1 << countermodels.bit_length() - 1
            scan_index = self._find_open_disjunction(scan_index)
            if scan_index < len(trail.formulas):
                world = yield from self._split_disjunction(goal, scan_index, record_world)
            else:
                world = yield from self._refute_goal(goal, scan_index, record_world)
            if world:
                return world
        return 0

    def _find_open_disjunction(self, start: int) -> int:
        """Return the trail index of the next disjunction of which no disjunct holds."""
        formulas, reasons, disjunctions = (
            self.trail.formulas,
            self.trail.reasons.keys(),
            self._program.disjunctions,
        )
        for index in range(start, len(formulas)) if disjunctions else ():
            if formulas[index] in disjunctions and reasons.isdisjoint(
                self._nodes[formulas[index]][1]
            ):
                return index
        return len(formulas)

    def _split_disjunction(self, goal: int, index: int, record_world: bool) -> Subsearch:
        """Try each case of the disjunction at `index`. If it returns 0, a new formula holds."""
        trail = self.trail
        disjunction = trail.formulas[index]
        cases, body = [], {disjunction: None}
        for part in self._nodes[disjunction][1]:
            if trail.propagate(goal) or part in trail.reasons:
                return 0
            trail.assume(part)
            if world := (yield self._search_goal(goal, index + 1, record_world=record_world)):
                trail.retract()
                return world
            if not (case := self._discharge_assumption(goal)):
                return 0
            cases.append(case)
            body.update((formula, None) for formula in case.core if formula != part)
        head = FALSE_ID if all(case.end == FALSE_ID for case in cases) else goal
        trail.learn_lemma(Clause("or-left", head, tuple(body), tuple(cases)))
        return 0

    def _refute_goal(self, goal: int, scan_index: int, record_world: bool) -> Subsearch:
        """Build a world from the formulas that hold. If it returns 0, a new formula holds."""
        trail, nodes, forced, implication_free = (
            self.trail,
            self._nodes,
            self._forced,
            self._program.implication_free,
        )
        derived, trail_length = trail.reasons, len(trail.formulas)
        # The world must refute the goal, and each antecedent whose consequent does not hold.
        pending = [
            nodes[implication][1][0]
            for implication in reversed(self._program.nested_implications)
            if implication in derived and nodes[implication][1][1] not in derived
        ]
        pending.append(goal)
        seen, successors, compatible_worlds = set(), 0, self._get_compatible_worlds()
        while pending:
            formula = pending.pop()
            if implication_free[formula] or formula in seen or successors & ~forced[formula]:
                continue
            self._deadline.check()
            seen.add(formula)
            op, parts = nodes[formula]
            if op == AND and any(implication_free[part] and part not in derived for part in parts):
                continue
            if op == IMPLIES and parts[0] in derived:
                pending.append(parts[1])
            elif countermodels := compatible_worlds & ~forced[formula]:
                successors |= 1 << countermodels.bit_length() - 1
            elif op == OR:
                pending += reversed(parts)
            elif op == AND:
                unproved = [part for part in parts if part not in derived]
                pending.append(min(unproved, key=lambda part: not self._is_refuted_locally(part)))
            else:
                trail.assume(parts[0])
                if world := (yield self._search_goal(parts[1], scan_index, record_world=True)):
                    trail.retract()
                    successors, compatible_worlds = (
                        successors | world,
                        self._get_compatible_worlds(),
                    )
                elif case := self._discharge_assumption(parts[1]):
                    body = tuple(dependency for dependency in case.core if dependency != parts[0])
                    trail.learn_lemma(Clause("implies-right", formula, body, (case,)))
                if len(trail.formulas) > trail_length:
                    return 0
        return self._record_world(successors) if record_world else -1

    def _is_refuted_locally(self, formula: int) -> bool:
        op, parts = self._nodes[formula]
        return op == IMPLIES and parts[0] in self.trail.reasons

    def _discharge_assumption(self, goal: int) -> Trace | None:
        """Retract the last assumption and return its trace.

        If it was unused, learn the conclusion as a lemma and return None.
        """
        trail = self.trail
        case, assumption = trail.build_trace(goal), trail.assumptions[-1]
        trail.retract()
        if assumption in case.core:
            return case
        trail.learn_lemma(Clause("same", case.end, tuple(case.core), (case,)))
        return None

    def _get_compatible_worlds(self) -> int:
        """Return the known worlds that force every assumption, and so every derived formula."""
        worlds = self._worlds
        for assumption in reversed(self.trail.assumptions):
            if not worlds:
                break
            worlds &= self._forced[assumption]
        return worlds

    def _record_world(self, successors: int) -> int:
        """Add a world that forces the derived atoms, and has the given `successors`."""
        world, forced = self._worlds + 1, self._forced
        self._worlds |= world
        true_formulas = set(self.trail.reasons)
        for formula, (op, parts) in enumerate(self._nodes):
            if not formula & 1023:
                self._deadline.check()
            if (
                formula in true_formulas
                or op == TRUE
                or (op == AND and true_formulas.issuperset(parts))
                or (op == OR and not true_formulas.isdisjoint(parts))
                or (
                    op == IMPLIES
                    and (parts[1] in true_formulas or parts[0] not in true_formulas)
                    and forced[formula] & successors == successors
                )
            ):
                true_formulas.add(formula)
                forced[formula] |= world
        return world
