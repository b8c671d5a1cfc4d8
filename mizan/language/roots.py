"""Derives the candidate roots and patterns of a stem."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from mizan.language.affixes import IMPERFECT, NOUN, PERFECT, Segmentation
from mizan.language.models import read_data_lines

UNLISTED_ROOT_COST = 4.0
"""The cost of an unlisted root, all of whose radicals must appear in the stem."""
_RARE_ROOT_COST = 0.7
_HAMZAS = str.maketrans("أإؤئ", "ءءءء")


class Derivation(NamedTuple):
    root: str
    pattern: str
    cost: float


class _Template(NamedTuple):
    letters: re.Pattern[str]
    radicals: str
    """The root, with `{}` for a written radical, `?` for a weak one and `=` for a doubled one."""
    pattern: str
    cost: float
    feminine: bool


@cache
def _load_root_costs() -> dict[str, float]:
    roots = " ".join(read_data_lines("roots.txt")).split()
    return {root.rstrip("*"): 0 if root.endswith("*") else _RARE_ROOT_COST for root in roots}


@cache
def _load_irregular_roots() -> dict[str, str]:
    lines = map(str.split, read_data_lines("irregular.txt"))
    return {stem: root for root, *stems in lines for stem in stems}


@cache
def _load_templates() -> dict[tuple[str, int], list[_Template]]:
    templates = defaultdict(list)
    for kind, pattern, cost, *shapes in map(str.split, read_data_lines("patterns.txt")):
        for entry in shapes:
            shape, _, extra = entry.partition("+")
            stem = shape.rstrip("=ة")
            letters = "".join(
                _build_letter_regex(char, index == 0) for index, char in enumerate(stem)
            )
            placeholder = "=" if "=" in shape else "?"
            radicals = "".join(
                "{}" if n in stem else placeholder for n in "1234"[: 3 + ("4" in stem)]
            )
            total = float(cost) + float(extra or 0)
            templates[kind, len(stem)].append(
                _Template(re.compile(letters), radicals, pattern, total, shape.endswith("ة"))
            )
    return dict(templates)


def _build_letter_regex(char: str, is_first: bool) -> str:
    if char.isdigit():
        return "([^ىة])" if is_first else "([^اىة])"
    return "[ءا]" if is_first and char in "أا" else "[ىا]" if char == "ى" else char


def iter_derivations(segmentation: Segmentation) -> Iterator[Derivation]:
    for form in (segmentation.core, segmentation.person + segmentation.stem):
        if root := _load_irregular_roots().get(form):
            yield Derivation(root, "", 0.3 if form != segmentation.core else -0.5)
    feminine = segmentation.ending.startswith(("ة", "ات", "ت"))
    for stem, spelling_cost in _iter_stem_spellings(segmentation):
        for template in _load_templates().get((segmentation.kind, len(stem)), ()):
            if (feminine or not template.feminine) and (match := template.letters.fullmatch(stem)):
                radicals = template.radicals.format(*match.groups()).replace("ء", "ا")
                cost = template.cost + spelling_cost + _get_misspelling_cost(stem, template, match)
                for root, rarity in _iter_roots(radicals):
                    yield Derivation(root, template.pattern, cost + rarity)


def _get_misspelling_cost(stem: str, template: _Template, match: re.Match[str]) -> float:
    """Return the cost of reading a bare ا as a hamza, or a hamza as a bare ا."""
    if stem[0] == "ا":
        return 1.2 if match.start(1) == 0 else 0.4 if template.pattern[0] in "أإ" else 0
    return 0.8 if stem[0] == "ء" and match.start(1) and template.pattern[0] not in "أإ" else 0


def _iter_stem_spellings(segmentation: Segmentation) -> Iterator[tuple[str, float]]:
    """Yield the stem as patterns spell it, restoring any letter elided before its ending."""
    stem = segmentation.stem.translate(_HAMZAS)
    yield stem.replace("آ", "ءا"), 0
    if "آ" in stem:
        yield stem.replace("آ", "ءء"), 0
    if segmentation.kind == PERFECT and segmentation.ending:
        yield (f"{stem[:-1]}ى", 0.2) if stem[-1] in "وي" else (f"{stem}ى", 0.8)
        if segmentation.ending[0] in "تن":
            yield f"{stem[:-1]}ا{stem[-1]}", 1.6
    elif segmentation.kind == IMPERFECT and segmentation.ending[:1] == "و":
        yield f"{stem}ي", 0.8
    elif segmentation.kind == NOUN and segmentation.ending == "ات":
        yield f"{stem}ا", 1


def _iter_roots(radicals: str) -> Iterator[tuple[str, float]]:
    root_costs = _load_root_costs()
    if radicals.endswith("="):
        radicals = radicals[:2] + radicals[1]
    if "?" not in radicals:
        if radicals in root_costs:
            yield radicals, root_costs[radicals]
            return
        yield (
            radicals,
            UNLISTED_ROOT_COST + (len(radicals) == 4) + sum(map(radicals.count, "اوي")) * 0.7,
        )
        # A final و often becomes ي.
        radicals = radicals[:2] + "?" if radicals[2:] == "ي" else ""
    for letters in product(*("وي" if char == "?" else char for char in radicals)):
        if (root := "".join(letters)) in root_costs:
            yield root, root_costs[root]
