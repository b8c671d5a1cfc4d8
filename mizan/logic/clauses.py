"""Compiles formulas to Horn clauses over their own subformulas.

Each clause is one rule of LJ, so no new atom is introduced and a search can be converted to a
derivation. Case splits on a disjunction and assumptions of an antecedent are not Horn: they are
listed for the search to try.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass

from mizan.logic.deadline import Deadline
from mizan.logic.syntax import AND, FALSE, IMPLIES, OR, TRUE, FormulaTable

FALSE_ID = 0  # the id of `false` in every program


@dataclass(slots=True, eq=False)
class Clause:
    """`head` holds wherever all of `body` holds. Only learned clauses have `cases`."""

    rule: str
    head: int
    body: tuple[int, ...]
    cases: tuple[Trace, ...] = ()


@dataclass(slots=True, eq=False)
class Trace:
    """The derivation of `end` under one assumption."""

    end: int
    core: list[int]  # the assumption, and the formulas used that depend on outer assumptions
    ground: list[int]  # the formulas used that depend only on the premises
    clauses: list[Clause]  # in firing order
    sort_key: tuple[int, int]  # the ground formula count, and a serial number


ASSUMED = Clause("given", -1, ())

# A linked list node: a clause, the watched index in its body, and the next node. Nodes are
# immutable, so a shallow copy gives each search independent lists.
Watch = tuple[Clause, int, "Watch"] | None


class Program:
    """Compiled axioms and at most one goal. Searches share it read-only."""

    def __init__(self) -> None:
        self.table = FormulaTable()
        self.table.add((FALSE, ()))
        self.watches: list[Watch] = [None]
        self.implication_free = [True]  # by id; such a formula is false unless derived
        self.unit_clauses: list[Clause] = []
        self.disjunctions: set[int] = set()  # those that may be derived
        # Implications that may hold and whose antecedent contains `=>`.
        self.nested_implications: list[int] = []
        self.axioms: dict[int, tuple[str, list[int]]] = {}  # id: (text, subformula ids)
        self.goal = FALSE_ID
        self.goal_source = (FALSE, [FALSE_ID])
        self._compiled_ids: set[int] = set()  # n: compiled for the left side; ~n: for the right

    @property
    def is_horn(self) -> bool:
        return (
            not self.disjunctions
            and not self.nested_implications
            and self.implication_free[self.goal]
        )

    def add_axiom(self, text: str, deadline: Deadline) -> None:
        subformulas = self._parse_formula(text, deadline)
        self.axioms.setdefault(subformulas[-1], (text, subformulas))
        self._compile(subformulas[-1], deadline)

    def copy_with_goal(self, text: str, deadline: Deadline) -> Program:
        program = copy.copy(self)
        program.table = FormulaTable()
        program.table.nodes, program.table.ids = self.table.nodes[:], self.table.ids.copy()
        program.watches, program.implication_free, program.unit_clauses = (
            self.watches[:],
            self.implication_free[:],
            self.unit_clauses[:],
        )
        program.disjunctions, program.nested_implications = (
            set(self.disjunctions),
            self.nested_implications[:],
        )
        program._compiled_ids = set(self._compiled_ids)
        subformulas = program._parse_formula(text, deadline)
        program.goal, program.goal_source = subformulas[-1], (text, subformulas)
        program._compile(~program.goal, deadline)
        return program

    def _parse_formula(self, text: str, deadline: Deadline) -> list[int]:
        subformulas = self.table.read(text, deadline.check)
        implication_free = self.implication_free
        for op, parts in self.table.nodes[len(implication_free) :]:
            implication_free.append(
                not parts or (op != IMPLIES and all(implication_free[part] for part in parts))
            )
            self.watches.append(None)
            if not len(implication_free) & 1023:
                deadline.check()
        return subformulas

    def _compile(self, signed_id: int, deadline: Deadline) -> None:
        nodes, compiled_ids, pending = self.table.nodes, self._compiled_ids, [signed_id]
        while pending:
            signed_id = pending.pop()
            formula_id = max(signed_id, ~signed_id)
            op, parts = nodes[formula_id]
            if signed_id in compiled_ids or not (parts or op == TRUE):
                continue
            compiled_ids.add(signed_id)
            deadline.check()
            if signed_id >= 0 and op == IMPLIES:
                self._add_clause("implies-left", parts[1], (parts[0], formula_id), deadline)
                if not self.implication_free[parts[0]]:
                    self.nested_implications.append(formula_id)
                pending += (~parts[0], parts[1])
            elif signed_id >= 0:
                if op == OR:
                    self.disjunctions.add(formula_id)
                else:
                    for part in parts:
                        self._add_clause("and-left", part, (formula_id,), deadline)
                pending += parts
            elif op == IMPLIES:
                body = () if parts[0] == parts[1] else parts[1:]
                self._add_clause("implies-right", formula_id, body, deadline)
                pending += (parts[0], ~parts[1])
            else:
                if op == OR:
                    for part in parts:
                        self._add_clause("or-right", formula_id, (part,), deadline)
                else:
                    self._add_clause(
                        "and-right" if op == AND else "true-right", formula_id, parts, deadline
                    )
                pending += [~part for part in parts]

    def _add_clause(self, rule: str, head: int, body: tuple[int, ...], deadline: Deadline) -> None:
        deadline.check()
        clause = Clause(rule, head, body)
        if body:
            self.watches[body[0]] = (clause, 0, self.watches[body[0]])
        else:
            self.unit_clauses.append(clause)
