"""A test oracle based on Kripke semantics. It shares no code with mizan.logic.

A formula is a name, a constant, or a tuple of a connective and its operands. A world is the set of
subformulas that it forces. Locally consistent sets are dropped if a false implication has no
witness among their successors. The remainder is a model into which every model maps.
"""


def format_formula(formula):
    if isinstance(formula, str):
        return formula
    op, *parts = formula
    return (
        f"~{format_formula(parts[0])}"
        if op == "~"
        else "(" + f" {op} ".join(map(format_formula, parts)) + ")"
    )


def generate_formula(rng, size, names="abc"):
    if size == 0:
        return rng.choice(["true", "false"] if rng.random() < 0.06 else names)
    op = rng.choice(["=>", "=>", "=>", "&", "|", "|", "~", "<=>"])
    if op == "~":
        return op, generate_formula(rng, size - 1, names)
    count = 3 if op in "&|" and rng.random() < 0.2 else 2
    cuts = [0, *sorted(rng.randrange(size) for _ in range(count - 1)), size - 1]
    return op, *(generate_formula(rng, cuts[i + 1] - cuts[i], names) for i in range(count))


def is_entailed(goal, premises=()):
    bits = {}

    def visit(formula):
        if not isinstance(formula, str):
            op, *parts = formula
            if op == "~":
                return visit(("=>", parts[0], "false"))
            if op == "<=>":
                return visit(("&", ("=>", *parts), ("=>", *parts[::-1])))
            formula = (op, *map(visit, parts))
        return bits.setdefault(formula, 1 << len(bits))

    premise_bits, goal_bit = [visit(premise) for premise in premises], visit(goal)
    worlds = [0]
    for formula, bit in bits.items():
        worlds = [w | bit * value for w in worlds for value in _get_truth_values(formula, w)]
    implications = [(bit, *f[1:]) for f, bit in bits.items() if f[0] == "=>"]
    model = []
    for world in sorted(worlds, reverse=True):  # successors are visited first
        successors = [world, *(other for other in model if other & world == world)]
        if all(
            world & bit or any(w & a and not w & b for w in successors)
            for bit, a, b in implications
        ):
            model.append(world)
    return all(w & goal_bit for w in model if all(w & premise for premise in premise_bits))


def _get_truth_values(formula, world):
    if isinstance(formula, str):
        return {"true": [True], "false": [False]}.get(formula, [False, True])
    op, *parts = formula
    values = [bool(world & part) for part in parts]
    if op != "=>":
        return [all(values) if op == "&" else any(values)]
    return [True] if values[1] else [False] if values[0] else [False, True]
