"""Intuitionistic propositional logic: a prover, and a checker for its proofs. No I/O."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = [
    "Formula",
    "Proof",
    "Theory",
    "Undecided",
    "atoms",
    "check_proof",
    "is_fact_name",
    "parse",
    "prove",
    "render",
]

if TYPE_CHECKING:
    from mizan.logic.checker import check_proof
    from mizan.logic.deadline import Undecided
    from mizan.logic.display import render
    from mizan.logic.syntax import Formula, Proof, atoms, is_fact_name, parse
    from mizan.logic.theory import Theory, prove
else:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "checker": "check_proof",
            "deadline": "Undecided",
            "display": "render",
            "syntax": "Formula Proof atoms is_fact_name parse",
            "theory": "Theory prove",
        },
    )
