"""Times the prover, and prints Markdown tables: python -m benchmarks.logic"""

import json
from collections.abc import Callable
from functools import partial
from itertools import count
from statistics import median
from time import perf_counter

from benchmarks.iltp import FAMILIES
from mizan.logic import Theory, Undecided, check_proof, prove

SIZES = range(1, 21)


def benchmark_families() -> None:
    print("| Family | Theorem | Decided within 1 s | Largest size | Slowest, ms | Most steps |")
    print("|---|---|--:|--:|--:|--:|")
    total = 0
    for name, problem, valid in FAMILIES:
        times, steps = {}, 0
        for size in SIZES:
            goal, premises = problem(size)
            start = perf_counter()
            try:
                proof = prove(goal, premises, timeout=1)
            except Undecided:
                continue
            times[size] = perf_counter() - start
            if (proof is not None) != valid or (proof and not check_proof(proof)):
                raise SystemExit(f"wrong answer: {name}, size {size}")
            steps = max(steps, len(proof["steps"]) if proof else 0)
        total += len(times)
        print(
            f"| {name} | {'yes' if valid else 'no'} | {len(times)} of {len(SIZES)} | {max(times)} "
            f"| {max(times.values()) * 1000:.0f} | {steps or ''} |"
        )
    problems = len(FAMILIES) * len(SIZES)
    print(f"| All | | {total} of {problems} ({total / problems:.0%}) | | | |")


def build_horn_chain(length: int, prefix: str = "p") -> tuple[str, list[str]]:
    links = [f"{prefix}{i} => {prefix}{i + 1}" for i in range(length)]
    return f"{prefix}{length}", [f"{prefix}0", *links]


def time_call_ms(call: Callable[[], object]) -> float:
    start = perf_counter()
    if not call():
        raise SystemExit("no proof")
    return (perf_counter() - start) * 1000


def benchmark_horn_chains() -> None:
    print("| Horn chain, median | Cold, ms | Again, ms | `Theory`, ms | Check, ms | Proof, KB |")
    print("|---|--:|--:|--:|--:|--:|")
    prefix_counter = count()
    for length, repeats in ((10, 300), (200, 300), (1000, 30), (10_000, 7)):
        goal, premises = build_horn_chain(length)
        proof = prove(goal, premises, timeout=60)
        columns = [
            # New names each time, so that nothing is cached.
            (
                partial(prove, *build_horn_chain(length, f"q{next(prefix_counter)}_"), timeout=60)
                for _ in count()
            ),
            [partial(prove, goal, premises, timeout=60)] * repeats,
            [partial(Theory(premises[1:]).prove, goal, premises[:1], timeout=60)] * repeats,
            [partial(check_proof, proof)] * repeats,
        ]
        times = [
            median(time_call_ms(call) for _, call in zip(range(repeats), calls, strict=False))
            for calls in columns
        ]
        size = len(json.dumps(proof, separators=(",", ":"))) / 1000
        print(f"| {length:,} axioms | {' | '.join(f'{t:.2f}' for t in times)} | {size:.0f} |")


if __name__ == "__main__":
    benchmark_horn_chains()
    print()
    benchmark_families()
