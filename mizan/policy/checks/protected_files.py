"""Detects paths, globs and recursive searches that access Mizan's own files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product

from mizan.core import limits
from mizan.core.file_names import HOME_NAME, KEY_FILES, POLICY_NAMES
from mizan.policy.checks.context import Context
from mizan.policy.checks.locations import (
    UNKNOWN,
    glob_overlaps_path,
    has_glob,
    is_inside,
    make_absolute,
    matches_glob,
    resolve_path,
)
from mizan.policy.checks.tools import Access

_KEY_FILE_WORDS = "algorithm ed25519 key_id public_key private_key versions"
_NOT_LITERAL = re.compile(r"\[[^\]]*\]+|\([^()]*\)[?*]|\\[A-Za-z]|.[?*]|\{[\d,]*\}")
_LITERALS = re.compile(r"""[^\s"':,{}\[\].*+?^$()\\-]+""")
_HEX = re.compile(r"[0-9a-f]+")
_VARIABLE = re.compile(r"\$\{?(\w+)")
_SHELL_TRACKED_VARIABLES = ("HOME", "PWD", "OLDPWD")


def is_protected(path: str, access: Access, context: Context) -> bool:
    if "mizan" in path and _has_protected_name(path, access):
        return True
    if UNKNOWN in path:
        known_suffix = path.rpartition(UNKNOWN)[2]
        if any(is_inside(known_suffix, suffix) for suffix in context.protected.suffixes):
            return True
    is_glob, is_recursive = has_glob(path), access == "delete"
    if not (is_glob or is_recursive or path.startswith(context.protected.prefixes)):
        return False
    for protected_path, original_path in context.protected.paths.items():
        # SQLite keeps auxiliary files next to the store, with the store's name as prefix.
        if is_inside(path, protected_path) or path.startswith(
            (f"{protected_path}-wal", f"{protected_path}-shm", f"{protected_path}-owners")
        ):
            return True
        if (
            is_glob
            and glob_overlaps_path(path, protected_path)
            and (is_recursive or path.count("/") >= protected_path.count("/"))
        ):
            # A read through `*` may include the policy, which is not secret.
            is_included = access != "read" or not protected_path.endswith(
                (".yaml", ".yml", "mizan.json")
            )
        else:
            is_included = is_recursive and is_inside(protected_path, path)
        if is_included and os.path.lexists(original_path):
            return True
    return False


def _has_protected_name(path: str, access: Access) -> bool:
    """Match in any directory: a guard started there would load a planted policy."""
    names = path.split("/")
    if HOME_NAME in names:
        return True
    has_known_parent = UNKNOWN not in path and not path.startswith("/proc/")
    return names[-1] in POLICY_NAMES and not (access == "read" and has_known_parent)


def find_protected_variables(command: str, context: Context) -> dict[str, str]:
    """Return the environment variables in `command` whose values overlap a protected path."""
    variables = {}
    for name in set(_VARIABLE.findall(command)).difference(_SHELL_TRACKED_VARIABLES):
        if value := os.environ.get(name, "").strip():
            resolved_paths = resolve_path(
                make_absolute(value[: limits.PATH_CHARS], context.workspace, context), context
            )
            pairs = product(resolved_paths, context.protected.paths)
            if any(
                is_inside(protected_path, path) or is_inside(path, protected_path)
                for path, protected_path in pairs
            ):
                variables[name] = value
    return variables


def iter_protected_files(
    directory: str, context: Context, names: Sequence[str] = ("*",), excluded: Iterable[str] = ()
) -> Iterator[str]:
    """Yield the key and policy files below `directory` that match `names` but not `excluded`."""
    patterns = [pattern.lower().strip("/").removeprefix("./") for pattern in excluded]
    for protected_path, original_path in context.protected.paths.items():
        if not is_inside(protected_path, directory):
            continue
        for name in _match_protected_names(protected_path.rpartition("/")[2], tuple(names)):
            path = f"{original_path}/{name}" if name in KEY_FILES else original_path
            if os.path.isfile(path) and not _is_excluded(path.lower(), directory, patterns):  # noqa: PTH113
                yield path


@lru_cache(maxsize=256)
def _match_protected_names(protected_name: str, patterns: tuple[str, ...]) -> list[str]:
    files = (*KEY_FILES, protected_name)
    return [
        file for file in files if any(matches_glob(file, pattern.lower()) for pattern in patterns)
    ]


def _is_excluded(path: str, directory: str, patterns: list[str]) -> bool:
    relative_path = path[len(directory) :].strip("/")
    variants = [*relative_path.split("/"), relative_path, f"./{relative_path}", path]
    return any(matches_glob(variant, pattern) for variant in variants for pattern in patterns)


def contains_key_files(
    directory: str, context: Context, names: Sequence[str] = ("*",), excluded: Iterable[str] = ()
) -> bool:
    return any(
        path.endswith(KEY_FILES)
        for path in iter_protected_files(directory, context, names, excluded)
    )


def could_match_key_file(pattern: str) -> bool:
    """Return whether the regular expression `pattern` could match a line of a key file."""
    for alternative in pattern.lower().split("|"):
        literals = _LITERALS.findall(_NOT_LITERAL.sub(" ", alternative))
        if all(text in _KEY_FILE_WORDS or _HEX.fullmatch(text) for text in literals):
            return True
    return False
