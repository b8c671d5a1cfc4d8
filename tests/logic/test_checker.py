import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mizan.logic import check_proof, parse, prove
from tests.logic.kripke import format_formula, generate_formula, is_entailed

PROBLEMS = [
    ("c", ["a", "b", "a & b => c"]),
    ("c", ["a | b", "a => c", "~b"]),
    ("a & b => true & (b | c)", []),
    ("~~(a | ~a)", []),
    ("b", ["e <=> ~g", "~(~(f & g) | g)"]),  # uses the lemma ~g, from an omitted premise
]
INVALID_VALUES = [None, True, False, 0.0, 1.0, -1, 10**30, "", "0", [], [0], [[]], {}]
RULES = {"axiom", "cut", "true-right", "false-left"} | {
    f"{op}-{side}" for op in ("and", "or", "implies") for side in ("left", "right")
}


def generate_corruptions(value):
    """Yield every value that differs from `value` in one position."""
    yield from (invalid for invalid in INVALID_VALUES if repr(invalid) != repr(value))
    if isinstance(value, int):
        yield from (float(value), *(n for n in range(20) if n != value))
    elif isinstance(value, str):
        yield from {*RULES, "&", "|", "=>", "a", "false", f"~{value}", f"{value}x"} - {value}
    elif isinstance(value, dict):
        yield {**value, "extra": 1}
        for key in value:
            yield {k: v for k, v in value.items() if k != key}
            yield from ({**value, key: corrupted} for corrupted in generate_corruptions(value[key]))
    else:
        yield from ([*value, extra] for extra in (*range(10), "z", *value))
        if value != value[::-1]:
            yield value[::-1]
        for i, item in enumerate(value):
            yield value[:i] + value[i + 1 :]
            yield from (
                [*value[:i], corrupted, *value[i + 1 :]] for corrupted in generate_corruptions(item)
            )


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem[0])
def test_every_corruption_is_rejected(problem):
    proof = prove(*problem)
    assert check_proof(proof)
    assert [corrupted for corrupted in generate_corruptions(proof) if check_proof(corrupted)] == []


def test_the_corrupted_proofs_cover_every_rule():
    assert {step["rule"] for p in PROBLEMS for step in prove(*p)["steps"]} == RULES


def build_proof(goal, *steps):
    """Build a proof with no premises from steps of (rule, on, from, left, right)."""
    return {
        "format": "mizan.lj.v1",
        "goal": goal,
        "premises": [],
        "formulas": [[op, *parts] for op, parts in parse(goal).nodes],
        "steps": [
            dict(zip(("rule", "on", "from", "left", "right"), s, strict=True)) for s in steps
        ],
    }


def test_accepts_a_proof_that_the_prover_did_not_write():
    assert check_proof(
        build_proof("a => a", ("axiom", 0, [], [0], 0), ("implies-right", 1, [0], [], 1))
    )


A, B = ("axiom", 0, [], [0], 0), ("axiom", 1, [], [1], 1)
FORGERIES = {
    "no steps": build_proof("a"),
    "open hypothesis": build_proof("a", A),
    "circle": build_proof("a", ("cut", 0, [0, 0], [], 0)),
    "axiom of another": build_proof(
        "a => b", ("axiom", 0, [], [0], 1), ("implies-right", 2, [0], [], 2)
    ),
    "assumes the consequent": build_proof("a => b", B, ("implies-right", 2, [0], [], 2)),
    "cut assumes its own formula": build_proof("a", A, ("cut", 0, [0, 0], [], 0)),
    "one case of two": build_proof(
        "a | b => a", A, ("or-left", 2, [0], [2], 0), ("implies-right", 3, [1], [], 3)
    ),
    "one step for both cases": build_proof(
        "a | b => a", A, ("or-left", 2, [0, 0], [2], 0), ("implies-right", 3, [1], [], 3)
    ),
    "half a conjunction": build_proof(
        "a => a & b", A, ("and-right", 2, [0], [0], 2), ("implies-right", 3, [1], [], 3)
    ),
    "not a disjunct": build_proof(
        "a => b | c", A, ("or-right", 3, [0], [0], 3), ("implies-right", 4, [1], [], 4)
    ),
    # Sound, but many steps could then each read one long context.
    "two parts at once": build_proof(
        "a & b => a & b",
        A,
        B,
        ("and-right", 2, [0, 1], [0, 1], 2),
        ("and-left", 2, [2], [2], 2),
        ("implies-right", 3, [3], [], 3),
    ),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_forgeries_are_rejected(name):
    assert not check_proof(FORGERIES[name])


def test_steps_moved_to_another_goal_never_prove_a_non_theorem():
    rng, theorems, non_theorems = random.Random(0), [], []
    for _ in range(1500):
        goal = generate_formula(rng, 3, "ab")
        (theorems if is_entailed(goal) else non_theorems).append(format_formula(goal))
    proofs = [prove(goal) for goal in sorted(set(theorems))[::3]]
    assert len(proofs) > 20
    for goal in non_theorems[:300]:
        blank = build_proof(goal)
        assert not any(check_proof({**blank, "steps": proof["steps"]}) for proof in proofs), goal


def test_unused_formulas_and_premises_are_rejected():
    proof = prove("a => a")
    assert not check_proof({**proof, "formulas": [*proof["formulas"], ["&", 0, 1]]})
    assert not check_proof({**proof, "premises": ["a => a"]})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(JSON, st.sampled_from(["format", "goal", "premises", "formulas", "steps"]))
def test_arbitrary_json_is_rejected_without_raising(value, field):
    assert check_proof(value) is False
    assert check_proof({**prove("صحيح", ["صحيح & true"]), field: value}) is False


def test_deep_nesting_is_rejected_without_raising():
    deep = []
    for _ in range(5000):
        deep = [deep]
    proof = prove("a => a")
    assert not any(check_proof({**proof, field: deep}) for field in proof)
    assert not check_proof({**proof, "goal": "(" * 100_000})
