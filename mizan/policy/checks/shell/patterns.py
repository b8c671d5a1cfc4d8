"""Matches a command against its program's patterns in programs.toml."""

import re
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import translate
from functools import cache
from itertools import pairwise
from pathlib import Path

_Predicate = Callable[[str], object]

_DRY_RUN_OPTION = re.compile(r"--dry-?run(?:=(?!none|false).*)?|--help|-help|--what-?if|-whatif")
_BOOLEAN_FLAGS = "--recursive|--all|--force|--yes|--delete|--quiet|--verbose"
_ANY_WORDS = "..."
_LITERAL_WORDS = re.compile(r"\w[\w-]*(?:\|\w[\w-]*)*")


@cache
def _load_program_table() -> dict[str, list[tuple[str, list[str]]]]:
    table: dict[str, list[tuple[str, list[str]]]] = {}
    data = tomllib.loads(Path(__file__).with_name("programs.toml").read_text("utf-8"))
    for finding, lines in data.items():
        for line in lines:
            programs, *terms = line.split()
            for program in programs.split("|"):
                table.setdefault(program, []).append((finding, terms))
    return table


@cache
def _compile_term(term: str) -> _Predicate:
    """A short option also matches in a cluster (-f in -fdx), and a long one with a value."""
    if _LITERAL_WORDS.fullmatch(term):
        return frozenset(term.split("|")).__contains__
    choices = []
    for choice in term.split("|"):
        if re.fullmatch(r"-\w", choice):
            choices.append(rf"-(?=[A-Za-z0-9]{{1,8}}$)\w*{choice[1]}\w*$")
        else:
            choices += translate(choice), *([translate(f"{choice}=*")] * choice.startswith("-"))
    return re.compile("|".join(choices)).match


def iter_findings(program: str, words: list[str]) -> Iterator[str]:
    for finding, terms in _load_program_table().get(program, ()):
        if _matches_terms(terms, words) and not _is_dry_run(terms, words):
            yield finding


def _is_dry_run(terms: list[str], words: list[str]) -> bool:
    """Detect `--help` or `--dry-run`, unless it may be the previous option's value."""
    flags = [_compile_term(term) for term in (_BOOLEAN_FLAGS, *terms) if term[0] == "-"]
    for previous, word in pairwise(["", *words]):
        if word == "--":
            break
        is_value = (
            previous[:1] == "-"
            and "=" not in previous
            and not any(is_flag(previous) for is_flag in flags)
        )
        if not is_value and _DRY_RUN_OPTION.fullmatch(word):
            return True
    return False


def _matches_terms(terms: list[str], words: list[str]) -> bool:
    ordered = [term for term in terms if term[0] not in "-+!"]
    if not _matches_operands(ordered, words):
        return False
    return all(
        any(map(_compile_term(term[1:] if term[0] in "+!" else term), words)) != (term[0] == "!")
        for term in terms
        if term[0] in "-+!"
    )


def _matches_operands(terms: list[str], words: list[str]) -> bool:
    """Return whether the operands start with `terms`. A word after an option may be its value."""
    states, after_option = {0}, False
    for word in words:
        if len(terms) in states or not states:
            break
        if word.startswith("-"):
            after_option = "=" not in word
            continue
        next_states = set(states) if after_option else set()
        for index in states:
            if terms[index] == _ANY_WORDS:
                next_states.add(index)
                index += 1
            if _compile_term(terms[index])(word):
                next_states.add(index + 1)
        states, after_option = next_states, False
    return len(terms) in states
