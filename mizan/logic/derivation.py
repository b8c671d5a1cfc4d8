"""Converts a finished search to an LJ derivation, omitting steps that the goal does not need."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from mizan.logic.clauses import ASSUMED, FALSE_ID, Clause, Program, Trace
from mizan.logic.deadline import Deadline
from mizan.logic.syntax import PROOF_FORMAT, Node, Proof
from mizan.logic.trail import Trail


def collect_dependencies(
    trail: Trail, goal: int, deadline: Deadline
) -> tuple[list[int], list[Trace]]:
    """Return the ground formulas and traces that the proved `goal` depends on, oldest first."""
    reasons = trail.reasons
    ground: set[int] = set()
    traces: set[Trace] = set()
    pending = [goal if goal in reasons else FALSE_ID]
    while pending:
        formula = pending.pop()
        if formula in ground:
            continue
        ground.add(formula)
        reason = reasons[formula]
        pending += reason.body
        if not len(ground) & 1023:
            deadline.check()
        if reason.cases:
            cases = list(reason.cases)
            for case in cases:
                if case not in traces:
                    deadline.check()
                    traces.add(case)
                    pending += case.ground
                    cases += (inner for clause in case.clauses for inner in clause.cases)
    return sorted(ground, key=trail.positions.__getitem__), sorted(traces, key=lambda t: t.sort_key)


def build_proof(program: Program, trail: Trail, deadline: Deadline) -> Proof:
    nodes, reasons, goal = program.table.nodes, trail.reasons, program.goal
    ground, traces = collect_dependencies(trail, goal, deadline)
    premise_ids = sorted(formula for formula in ground if reasons[formula] is ASSUMED)
    sources = [program.axioms.get(f) or (nodes[f][0], [f]) for f in premise_ids]
    # Number the formulas in the order in which parsing the premises and goal yields them.
    order = dict.fromkeys(chain(*[source[1] for source in sources], program.goal_source[1]))
    order.update(dict.fromkeys(_find_extra_formulas(nodes, order, ground, traces, deadline)))
    proof_ids = dict(zip(order, range(len(order)), strict=True))
    formulas: list[list[Any]] = []
    for formula in order:
        op, parts = nodes[formula]
        formulas.append([op, *map(proof_ids.__getitem__, parts)] if parts else [op])
        if not len(formulas) & 1023:
            deadline.check()

    writer = _StepWriter(program, proof_ids, set(premise_ids), deadline)
    written_count = len(premise_ids)
    for trace in traces:
        end = max(
            written_count, bisect_left(ground, trace.sort_key[0], key=trail.positions.__getitem__)
        )
        writer.write_clauses(map(reasons.__getitem__, ground[written_count:end]))
        writer.write_trace(trace)
        written_count = end
    writer.write_clauses(map(reasons.__getitem__, ground[written_count:]))
    writer.write_goal(goal if goal in reasons else FALSE_ID, goal)
    deadline.check()
    return {
        "format": PROOF_FORMAT,
        "goal": program.goal_source[0],
        "premises": [source[0] for source in sources],
        "formulas": formulas,
        "steps": writer.steps,
    }


def _find_extra_formulas(
    nodes: list[Node],
    included: dict[int, None],
    ground: list[int],
    traces: list[Trace],
    deadline: Deadline,
) -> list[int]:
    """Return the lemmas, and their subformulas, that occur only in unused premises."""
    required = set(ground)
    for trace in traces:
        deadline.check()
        required.update(trace.core, (clause.head for clause in trace.clauses))
    pending, extra_ids = list(required.difference(included)), set()
    for formula in pending:
        if formula not in included and formula not in extra_ids:
            extra_ids.add(formula)
            pending += nodes[formula][1]
    return sorted(extra_ids)


class _StepWriter:
    """Writes proof steps, translating the program's formula ids to the proof's."""

    def __init__(
        self, program: Program, proof_ids: dict[int, int], premises: set[int], deadline: Deadline
    ) -> None:
        self.steps: list[dict[str, Any]] = []
        self._contexts: list[list[int]] = []
        self._nodes = program.table.nodes
        self._proof_ids = proof_ids
        self._premises = premises
        self._deadline = deadline
        self._proved: dict[int, int] = {}  # formula id: its step in the current scope
        self._axioms: dict[int, int] = {}
        self._traces: dict[Trace, int] = {}
        self._written: dict[tuple[object, ...], int] = {}
        self._lemmas: dict[Clause, int] = {}

    def write_clauses(self, clauses: Iterable[Clause]) -> None:
        proved = self._proved
        for clause in clauses:
            rule, head, body = clause.rule, clause.head, clause.body
            if rule == "implies-left":
                minor = self._get_step(body[0])
                children = [minor, self._write_axiom(head)]
                if body[1] in self._premises and not self._contexts[minor]:
                    proved[head] = self._append_step(rule, body[1], head, children, [])
                else:
                    step = self._write_step(rule, body[1], head, children, [None, head])
                    proved[head] = self._write_cuts(step, body[1:], head)
            elif rule in ("and-right", "or-right", "true-right"):
                children = list(map(self._get_step, body))
                if any(map(self._contexts.__getitem__, children)):
                    proved[head] = self._write_step(
                        rule, head, head, children, [None] * len(children)
                    )
                else:
                    proved[head] = self._append_step(rule, head, head, children, [])
            else:
                if clause not in self._lemmas:
                    self._lemmas[clause] = self._write_lemma(clause)
                proved[head] = self._write_cuts(self._lemmas[clause], body, head)

    def write_trace(self, trace: Trace) -> None:
        self.write_clauses(trace.clauses)
        self._traces[trace] = self._get_step(trace.end)
        for clause in trace.clauses:
            del self._proved[clause.head]

    def write_goal(self, end: int, goal: int) -> None:
        if end == goal:
            self._get_step(goal)
        else:
            self._write_cuts(
                self._write_step("false-left", FALSE_ID, goal, [], []), [FALSE_ID], goal
            )

    def _write_lemma(self, clause: Clause) -> int:
        """Return the step that derives `body ⊢ head`."""
        rule, head, cases = clause.rule, clause.head, clause.cases
        if rule == "same":
            return self._traces[cases[0]]
        if rule == "and-left":
            return self._write_step(rule, clause.body[0], head, [self._write_axiom(head)], [head])
        if rule == "or-left":
            children = [self._write_case(case, head) for case in cases]
            return self._write_step(
                rule, clause.body[0], head, children, self._nodes[clause.body[0]][1]
            )
        antecedent, consequent = self._nodes[head][1]
        step = self._write_case(cases[0], consequent) if cases else self._write_axiom(consequent)
        return self._write_step(rule, head, head, [step], [antecedent])

    def _write_case(self, trace: Trace, goal: int) -> int:
        step = self._traces[trace]
        if trace.end == goal:
            return step
        ex_falso = self._write_step("false-left", FALSE_ID, goal, [], [])
        return self._write_step("cut", FALSE_ID, goal, [step, ex_falso], [None, FALSE_ID])

    def _write_cuts(self, step: int, hypotheses: Iterable[int], right: int) -> int:
        """Cut each of `hypotheses` that has a derivation, and return the resulting step."""
        for formula in hypotheses:
            if formula in self._proved:
                step = self._write_step(
                    "cut", formula, right, [self._proved[formula], step], [None, formula]
                )
        return step

    def _get_step(self, formula: int) -> int:
        step = self._proved.get(formula)
        return self._write_axiom(formula) if step is None else step

    def _write_axiom(self, formula: int) -> int:
        step = self._axioms.get(formula)
        if step is None:
            left = [] if formula in self._premises else [self._proof_ids[formula]]
            step = self._axioms[formula] = self._append_step("axiom", formula, formula, [], left)
        return step

    def _write_step(
        self,
        rule: str,
        principal: int,
        right: int,
        children: list[int],
        assumed: Sequence[int | None],
    ) -> int:
        """Compute a step's context and write it once. Horn steps have none, and bypass this."""
        step = self._written.setdefault((rule, principal, right, *children), len(self.steps))
        if step < len(self.steps):
            return step
        proof_ids = self._proof_ids
        left = (
            {proof_ids[principal]}
            if rule.endswith("-left") and principal not in self._premises
            else set()
        )
        for child, formula in zip(children, assumed, strict=True):
            self._deadline.check()
            hypotheses = self._contexts[child]
            left.update(hypotheses if formula is None else set(hypotheses) - {proof_ids[formula]})
        return self._append_step(rule, principal, right, children, sorted(left))

    def _append_step(
        self, rule: str, principal: int, right: int, children: list[int], left: list[int]
    ) -> int:
        step, proof_ids = len(self.steps), self._proof_ids
        if not step & 255:
            self._deadline.check()
        self._contexts.append(left)
        self.steps.append(
            {
                "rule": rule,
                "on": proof_ids[principal],
                "from": children,
                "left": left,
                "right": proof_ids[right],
            }
        )
        return step
