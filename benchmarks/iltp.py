"""The twelve scalable families of the ILTP propositional library, written from their definitions.

Each function returns the goal and premises for one size. SYJ201 to SYJ206 are theorems, and
SYJ207 to SYJ212 are the same six, modified so that they are not.
"""

from functools import partial, reduce
from itertools import combinations

Problem = tuple[str, list[str]]


def de_bruijn(n: int, valid: bool) -> Problem:
    count = 2 * n + valid
    conjunction = " & ".join(f"p{i + 1}" for i in range(count))
    ring = [f"(p{i + 1} <=> p{(i + 1) % count + 1}) => {conjunction}" for i in range(count)]
    return conjunction if valid else f"p0 | {conjunction} | ~p0", ring


def pigeonhole(n: int, valid: bool) -> Problem:
    pigeons, holes = range(1, n + 2), range(1, n + 1)
    premises = [
        " | ".join(f"{'' if valid or h < n else '~~'}o{p}_{h}" for h in holes) for p in pigeons
    ]
    shared = (f"o{p}_{h} & o{q}_{h}" for h in holes for p, q in combinations(pigeons, 2))
    return " | ".join(shared), premises


def franzen(n: int, valid: bool) -> Problem:
    names = [f"p{i + 1}" for i in range(n)]
    negations = [f"({'' if valid or name != 'p1' else '~~'}{name} => f)" for name in names]
    return "f", [f"{' & '.join(names)} | {' | '.join(negations)} => f"]


def schwichtenberg(n: int, valid: bool) -> Problem:
    steps = [f"p{i} => p{i} => p{i - 1}" for i in range(1, n + 1)]
    return "p0", [f"p{n}" if valid else f"~~p{n}", *steps]


def korn_kreitz(n: int, valid: bool) -> Problem:
    b = "b" if valid else "~~b"
    links = [f"({b}{i - 1} => a{i}) => a{i - 1}" for i in range(1, n + 1)]
    parts = ["a0 => f", f"({b}{n} => b0) => a{n}", *links]
    if not valid:
        return "f", parts
    forward, backward = (" & ".join(f"({p})" for p in order) for order in (parts, parts[::-1]))
    return f"({forward} => f) & ({backward} => f)", []


def equivalences(n: int, valid: bool) -> Problem:
    rest = [f"a{i}" for i in range(2, n + 1)]
    left = reduce(lambda chain, name: f"({chain} <=> {name})", rest, "a1" if valid else "~~a1")
    right = reduce(lambda chain, name: f"({name} <=> {chain})", rest, "a1")
    return f"{left} <=> {right}", []


_GENERATORS = [de_bruijn, pigeonhole, franzen, schwichtenberg, korn_kreitz, equivalences]
FAMILIES = [
    (f"SYJ{first + i} {generator.__name__}", partial(generator, valid=valid), valid)
    for first, valid in ((201, True), (207, False))
    for i, generator in enumerate(_GENERATORS)
]
