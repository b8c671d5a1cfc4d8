import json
import os
import random
import subprocess
import sys
from itertools import count

import pytest

from benchmarks.iltp import FAMILIES, pigeonhole
from mizan.core.errors import MizanError
from mizan.logic import Undecided, check_proof, deadline, parse, prove, render
from tests.logic.kripke import format_formula, generate_formula, is_entailed

CLASSICAL_ONLY = [
    "a | ~a",
    "((a => b) => a) => a",
    "~~a => a",
    "~a | ~~a",
    "(a => b) | (b => a)",
    "~(a & b) => ~a | ~b",
    "(~a => b | c) => (~a => b) | (~a => c)",
    "((a <=> b) <=> c) => (a <=> (b <=> c))",
]


@pytest.mark.parametrize("formula", CLASSICAL_ONLY)
def test_classical_laws_hold_only_under_double_negation(formula):
    assert prove(formula) is None
    assert check_proof(prove(f"~~({formula})"))


def test_the_oracle_is_intuitionistic():
    excluded_middle = ("|", "a", ("~", "a"))
    assert not is_entailed(excluded_middle)
    assert not is_entailed(("=>", ("=>", ("=>", "a", "b"), "a"), "a"))
    assert is_entailed(("~", ("~", excluded_middle)))


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_kripke_models(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(500):
        premises = [
            generate_formula(rng, rng.randrange(5), "abcd") for _ in range(rng.randrange(4))
        ]
        goal = generate_formula(rng, rng.randrange(8), "abcd")
        proof = prove(format_formula(goal), map(format_formula, premises), timeout=60)
        assert (proof is not None) == is_entailed(goal, premises), (goal, premises)
        if proof:
            proved += 1
            assert check_proof(proof), (goal, premises)
            assert proof["goal"] == format_formula(goal)
            assert set(proof["premises"]) <= set(map(format_formula, premises))
    assert 100 < proved < 400


def test_problems_too_large_for_the_oracle():
    rng, extra_lemma_count = random.Random(0), 0
    for _ in range(600):
        goal, *premises = (format_formula(generate_formula(rng, 5, "abcdefgh")) for _ in range(11))
        proof = prove(goal, premises, timeout=60)
        assert (proof is None) == (prove(goal, premises[::-1], timeout=60) is None)
        if proof:
            assert check_proof(proof), (goal, premises)
            conjunction = parse(" & ".join(f"({t})" for t in [*proof["premises"], goal, goal]))
            extra_lemma_count += len(proof["formulas"]) >= len(conjunction.nodes)
    assert extra_lemma_count  # some proofs use a lemma from an omitted premise


@pytest.mark.parametrize(("name", "problem", "valid"), FAMILIES, ids=[f[0] for f in FAMILIES])
def test_iltp_families(name, problem, valid):
    for size in (1, 2, 3, 4) if name.startswith("SYJ202") else (1, 2, 3, 20):
        proof = prove(*problem(size), timeout=60)
        assert check_proof(proof) if valid else proof is None


def test_lists_only_the_premises_used_as_they_were_spelled():
    proof = prove(" c ", ["x => y", "a", "(a)=>b", "x", "b  =>  c", "a => b"])
    assert (proof["goal"], proof["premises"]) == (" c ", ["a", "(a)=>b", "b  =>  c"])


def test_calls_share_no_mutable_state():
    first = prove("b", ["a", "a => b"])
    saved = json.dumps(first)
    for part in (*first["formulas"], *first["steps"], first["premises"]):
        part.clear()
    assert prove("b", ["a => b"]) is None
    assert json.dumps(prove("b", ["a", "a => b"])) == saved


@pytest.mark.parametrize("link", ["p{0} => p{1}", "p{0} & q{0} => p{1} & q{1}"])
def test_a_long_horn_chain_has_a_linear_proof(link):
    links = [link.format(i, i + 1) for i in range(10_000)]
    proof = prove("p10000", ["p0", "q0", *reversed(links)], timeout=600)
    assert sum(1 + len(s["left"]) + len(s["from"]) for s in proof["steps"]) < 30 * len(links)
    assert check_proof(proof)


def test_long_chains_and_the_deepest_nesting_need_no_recursion():
    names = [f"p{i}" for i in range(3000)]
    assert check_proof(prove(" & ".join(names), [" & ".join(reversed(names))], timeout=600))
    assert check_proof(prove(" | ".join(names), [" | ".join(reversed(names))], timeout=600))
    assert check_proof(prove(" => ".join([*names[:1000], "p0"]), timeout=600))


def test_proof_is_identical_across_hash_seeds():
    program = (
        "import json; from mizan.logic import *\n"
        "rules = ['a => x | y', 'b => x', 'c => x', 'x => g', 'y => g']\n"
        "print(json.dumps([prove('g', {*rules, *'abc'}), Theory(rules).prove('g', {*'abc'})]))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(outputs) == 1
    assert all(map(check_proof, json.loads(outputs.pop())))


@pytest.fixture
def clock(monkeypatch):
    """Advance the prover's clock by one second on each read."""
    ticks = count()
    monkeypatch.setattr(deadline, "monotonic", lambda: next(ticks))


def test_a_hard_problem_is_undecided(clock):
    with pytest.raises(Undecided, match="no answer within 20000 s") as raised:
        prove(*pigeonhole(12, valid=True), timeout=20_000)
    assert isinstance(raised.value, MizanError)


def test_timeout_applies_to_parsing(clock):
    with pytest.raises(Undecided):
        prove("a & " * 50_000 + "a mistake that is never reached", timeout=20)


def test_timeout_at_any_stage_leaves_the_cache_valid(clock):
    stages = set()
    for timeout in count():
        try:
            proof = prove("late", ["u | v", "(w => u) => late", "~v"], timeout=timeout)
            break
        except Undecided as error:
            trace = error.__traceback__
            while trace:
                stages.add(trace.tb_frame.f_globals["__name__"].rpartition(".")[2])
                trace = trace.tb_next
    assert check_proof(proof)
    assert stages >= {"syntax", "clauses", "search", "derivation"}


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_timeout_must_be_a_duration(timeout):
    with pytest.raises(ValueError, match="timeout"):
        prove("a", timeout=timeout)


def test_string_as_premises_raises_type_error():
    with pytest.raises(TypeError):
        prove("a", "abc")


def test_render_shows_the_tree_and_a_shared_step_once():
    assert list(render(prove("b & b", ["a", "a=>b"]))) == [
        "Γ: a",
        "Γ: a=>b",
        "3. Γ ⊢ b & b  [and-right, from 2, 2]",
        "  2. Γ ⊢ b  [implies-left on a => b, from 0, 1]",
        "    0. Γ ⊢ a  [axiom]",
        "    1. Γ, b ⊢ b  [axiom]",
        "  2. (shown above)",
    ]
    assert "⊢ ~~(a <=> a) | b & c | d" in next(render(prove("~~(a<=>a)|b&c|d")))


def test_render_keeps_lines_short_and_refuses_a_bad_proof():
    proof = prove("p2000", ["p0", *(f"p{i} => p{i + 1}" for i in range(2000))], timeout=60)
    assert max(map(len, render(proof))) < 120
    with pytest.raises(ValueError, match="not a valid proof"):
        list(render({**proof, "goal": "q"}))
