"""Forward chaining under a stack of assumptions, with the reason for each derived formula."""

from collections.abc import Iterable

from mizan.logic.clauses import ASSUMED, FALSE_ID, Clause, Program, Trace, Watch
from mizan.logic.deadline import Deadline


class Trail:
    def __init__(self, program: Program, facts: Iterable[int], deadline: Deadline) -> None:
        # Maps each formula that holds to the clause that derived it, in the order of `formulas`.
        self.reasons = dict.fromkeys((*facts, *program.axioms), ASSUMED)
        for unit in program.unit_clauses:
            self.reasons.setdefault(unit.head, unit)
        self.formulas = list(self.reasons)
        self.positions = {formula: position for position, formula in enumerate(self.formulas)}
        self.assumptions: list[int] = []
        # indexed by the assumption level at which they hold
        self._learned: list[list[Clause]] = [[]]
        self._watches = program.watches[:]
        self._propagated_count = 0
        self._trace_count = 0
        self._deadline = deadline

    def propagate(self, goal: int, false_id: int = FALSE_ID) -> bool:
        """Fire clauses to a fixed point. Return True as soon as `goal` or `false_id` holds."""
        reasons, formulas, positions, watches = (
            self.reasons,
            self.formulas,
            self.positions,
            self._watches,
        )
        propagated_count, visit_count = self._propagated_count, 0
        self._deadline.check()
        while goal not in reasons and false_id not in reasons:
            if propagated_count == len(formulas):
                self._propagated_count = propagated_count
                return False
            formula = formulas[propagated_count]
            propagated_count += 1
            watch = watches[formula]
            retained: Watch = None
            while watch:
                visit_count += 1
                if not visit_count & 1023:
                    self._deadline.check()
                clause, watched_index, watch = watch
                if clause.head not in reasons:
                    body = clause.body
                    # Scanning cyclically from the last watch keeps a long body linear.
                    next_index = watched_index - 1
                    stop = watched_index - len(body)
                    while next_index > stop and body[next_index] in reasons:
                        next_index -= 1
                    if next_index > stop:
                        watches[body[next_index]] = (
                            clause,
                            next_index % len(body),
                            watches[body[next_index]],
                        )
                        continue
                    reasons[clause.head] = clause
                    positions[clause.head] = len(formulas)
                    formulas.append(clause.head)
                retained = (clause, watched_index, retained)
            watches[formula] = retained
        self._propagated_count = propagated_count
        return True

    def assume(self, formula: int) -> None:
        """Assume `formula`, which must not hold. `propagate` must have reached a fixed point."""
        self.assumptions.append(formula)
        self._learned.append([])
        self._add_formula(formula, ASSUMED)

    def retract(self) -> None:
        start = self._propagated_count = self.positions[self.assumptions.pop()]
        for formula in self.formulas[start:]:
            del self.reasons[formula]
        del self.formulas[start:]
        # No watch triggers a lemma that does not depend on this assumption, so reapply it.
        for lemma in self._learned.pop():
            if all(formula in self.reasons for formula in lemma.body):
                self._apply_lemma(lemma)

    def learn_lemma(self, lemma: Clause) -> None:
        """Add `lemma`, whose body must hold now, for the rest of the search."""
        if lemma.body:
            last = max(lemma.body, key=self.positions.__getitem__)
            self._watches[last] = (lemma, lemma.body.index(last), self._watches[last])
        self._apply_lemma(lemma)

    def build_trace(self, goal: int) -> Trace:
        """Trace `goal`, or `false`, back to the last assumption."""
        reasons, positions = self.reasons, self.positions
        ground, start = positions[self.assumptions[0]], positions[self.assumptions[-1]]
        self._trace_count += 1
        trace = Trace(
            FALSE_ID if FALSE_ID in reasons else goal, [], [], [], (ground, self._trace_count)
        )
        pending, seen = [trace.end], {trace.end}
        for formula in pending:
            if positions[formula] < ground:
                trace.ground.append(formula)
            elif positions[formula] <= start:
                trace.core.append(formula)
            else:
                trace.clauses.append(reasons[formula])
                for part in reasons[formula].body:
                    if part not in seen:
                        seen.add(part)
                        pending.append(part)
        trace.clauses.sort(key=lambda clause: positions[clause.head])
        return trace

    def _apply_lemma(self, lemma: Clause) -> None:
        self._learned[-1].append(lemma)
        if lemma.head not in self.reasons:
            self._add_formula(lemma.head, lemma)

    def _add_formula(self, formula: int, reason: Clause) -> None:
        self.reasons[formula] = reason
        self.positions[formula] = len(self.formulas)
        self.formulas.append(formula)
