import random
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import pytest

from mizan.logic import Theory, Undecided, check_proof
from tests.logic.kripke import format_formula, generate_formula, is_entailed


def test_atoms_and_derivable():
    theory = Theory(["a & b => c | d", "(e => f) => g", "~h", "i <=> j", "k"])
    assert theory.atoms == set("abcdefghijk")
    assert theory.derivable == set("cdgijk")


def test_a_contradiction_proves_anything_but_completes_nothing():
    theory = Theory(["~(a & b)"])
    assert theory.consistent(["a"])
    assert not theory.consistent(["a", "b"])
    assert check_proof(theory.prove("g", ["a", "b"]))
    assert theory.missing("g", ["a"], ["b"]) is None
    assert theory.missing("a", ["a", "b"], []) is None


def generate_horn_axiom(rng):
    return "=>", ("&", *rng.choices("abcd", k=2)), rng.choice([*"abcdgg", "false", "false"])


@pytest.mark.parametrize(
    "axiom", [generate_horn_axiom, lambda rng: generate_formula(rng, 2, "abcdg")]
)
def test_missing_agrees_with_trying_every_subset(axiom):
    rng, sizes = random.Random(1), set()
    for _ in range(150):
        axioms = [axiom(rng) for _ in range(4)]
        goal, facts = generate_formula(rng, rng.randrange(2), "abg"), rng.choice([[], ["d"]])
        solutions = [
            set(extra)
            for size in range(4)
            for extra in combinations("abc", size)
            if is_entailed(goal, [*axioms, *facts, *extra])
            and not is_entailed("false", [*axioms, *facts, *extra])
        ]
        minimal = [sorted(a) for a in solutions if not any(other < a for other in solutions)]
        theory = Theory([format_formula(a) for a in axioms])
        missing = theory.missing(format_formula(goal), facts, ["c", "b", "a"], timeout=60)
        assert missing in (minimal or [None]), (axioms, goal, facts)
        assert theory.consistent(facts) != is_entailed("false", [*axioms, *facts])
        sizes.add(None if missing is None else len(missing))
    assert sizes >= {None, 0, 1, 2}


def test_unrelated_conflicts_are_not_enumerated():
    theory = Theory([*(f"~(yes{i} & no{i})" for i in range(60)), "yes7 & no9 => g"])
    candidates = theory.atoms - {"g"}
    assert theory.missing("g", [], candidates, timeout=30) == ["no9", "yes7"]
    assert theory.missing("other", [], candidates, timeout=30) is None


def test_facts_are_names_and_never_formulas():
    for fact in ("false", "a & b", "a => g"):
        with pytest.raises(ValueError, match="not a fact name"):
            Theory([]).prove("g", [fact])


def test_error_quotes_the_invalid_axiom():
    with pytest.raises(ValueError, match="in 'b -> c', at character 3"):
        Theory(["a => b", "b -> c"])


def test_every_method_honors_timeout():
    theory = Theory(["a => b", "~c"])
    with pytest.raises(Undecided):
        theory.prove("b", ["a"], timeout=0)
    with pytest.raises(Undecided):
        theory.consistent(["a"], timeout=0)
    with pytest.raises(Undecided):
        theory.missing("b", [], ["a"], timeout=0)


def test_threads_share_a_theory():
    axioms = [f"p{i} => p{i + 1} | q{i}" for i in range(100)] + [f"~q{i}" for i in range(100)]
    shared = Theory(axioms)
    queries = [(f"p{i}", [f"p{i * 7 % 100}"]) for i in range(100)]
    with ThreadPoolExecutor(8) as pool:
        proofs = list(pool.map(lambda q: shared.prove(*q, timeout=60), queries))
    assert proofs == [Theory(axioms).prove(*q, timeout=60) for q in queries]
    assert [a is not None for a in proofs] == [i * 7 % 100 <= i for i in range(100)]
