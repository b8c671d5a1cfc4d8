"""Checks a shell command's reads, writes and removals of files."""

import re
from collections.abc import Iterable, Sequence
from os.path import lexists

from mizan.core import limits
from mizan.core.file_names import KEY_FILES, POLICY_NAMES, STORE
from mizan.policy.checks import path_patterns, paths, protected_files, removal
from mizan.policy.checks.locations import UNKNOWN, has_glob, matches_glob
from mizan.policy.checks.shell.state import SECRET, Shell, merge_taint

_SECRET_FINDINGS = ("path.credentials", "path.secrets-file")
_MAX_TRACKED_CHARS = 256 * 1024


def check_read(
    shell: Shell, words: Iterable[str], *, recursive: bool = False, excluded: Sequence[str] = ()
) -> str:
    """Return the known content of the files in `words`, skipping `excluded` patterns."""
    content = []
    for word in words:
        if word == "/dev/null":
            continue
        file_content = shell.get_content(word)
        if not word.startswith("/dev/"):
            for path in shell.resolve_paths(word):
                finding = paths.get_path_finding(path, "read", shell.context)
                shell.report(finding)
                file_content += SECRET * (finding in _SECRET_FINDINGS)
                file_content += SECRET * (recursive and paths.is_home(path, shell.context))
                if recursive and protected_files.contains_key_files(
                    path, shell.context, excluded=excluded
                ):
                    shell.report("mizan.protected")
            paths.check_roots(shell.get_absolute_path(word), shell.context)
        content.append(file_content)
    return "".join(content)


def check_write(shell: Shell, word: str, content: str = UNKNOWN, *, append: bool = False) -> None:
    if word.startswith("/dev/fd/<"):
        return
    resolved_paths = check_modification(shell, word)
    existing = shell.files.get(resolved_paths[0], UNKNOWN + "\n") if append else ""
    fits = len(existing) < _MAX_TRACKED_CHARS
    shell.files[resolved_paths[0]] = (existing if fits else merge_taint(existing) + "\n") + content
    if (
        not append
        and path_patterns.DATA.search(resolved_paths[0])
        and not paths.is_scratch(resolved_paths[0], shell.context)
    ):
        shell.report("files.delete")


def check_modification(shell: Shell, word: str) -> list[str]:
    resolved_paths = shell.resolve_paths(word)
    for path in resolved_paths:
        shell.report(paths.get_path_finding(path, "write", shell.context))
    if shell.context.settings.roots and not path_patterns.HARMLESS_DEVICE.search(resolved_paths[0]):
        paths.check_roots(shell.get_absolute_path(word), shell.context)
    return resolved_paths


def get_copy_destinations(shell: Shell, source: str, directory: str) -> list[str]:
    """Return the paths in `directory` that a copy of `source` would create."""
    name = source.rstrip("/").rpartition("/")[2]
    if name != "." and not has_glob(name):
        return [f"{directory}/{name}"]
    # The source may expand to any name, but only existing policy files matter.
    matching_names = (
        policy_name
        for policy_name in POLICY_NAMES
        if name == "." or matches_glob(policy_name, name)
    )
    parent = shell.get_absolute_path(source.rstrip("/").removesuffix(name) or ".")
    policy_paths = [
        f"{directory}/{policy_name}"
        for policy_name in matching_names
        if lexists(f"{parent}/{policy_name}")
    ]
    return [f"{directory}/{UNKNOWN}", *policy_paths]


def list_protected_files(
    shell: Shell,
    roots: Iterable[str],
    names: Sequence[str] = ("*",),
    excluded: Sequence[str] = (),
    *,
    keys: bool = True,
) -> list[str]:
    """Return the protected files that a search of `roots` could list.

    Each is returned as a glob, because the command did not name it. If `keys` is false, the key
    files and the store are omitted.
    """
    directories = (path for root in roots for path in shell.resolve_paths(root))
    protected_paths = (
        file
        for directory in directories
        for file in protected_files.iter_protected_files(directory, shell.context, names, excluded)
    )
    return [
        re.sub(r"[^/](?=/[^/]*$|$)", r"[\g<0>]", path)
        for path in protected_paths
        if keys or not path.endswith((*KEY_FILES, STORE))
    ]


def sample_by_risk(shell: Shell, words: Iterable[str]) -> Iterable[str]:
    """Return one word per risk class, for a list too long to evaluate word by word."""
    context, word_by_risk = shell.context, {}
    for word in (word for word in words if len(word) <= limits.PATH_CHARS):
        for path in shell.resolve_paths(word):
            risks = (paths.get_path_finding(path, access, context) for access in ("read", "write"))
            if any(risk := (*risks, paths.is_essential_directory(path, context))):
                word_by_risk[risk] = word
    return word_by_risk.values()


def check_removal(shell: Shell, word: str, *, recursive: bool) -> None:
    """Also pass `recursive=True` for paths that come from a search or a pipe."""
    if not word:
        return
    if word.startswith(UNKNOWN + "/") and recursive and not word.strip(UNKNOWN + "/*"):
        shell.report("files.wipe")  # with the variable unset, this is the root
    removal.check_removal(shell.get_absolute_path(word), shell.context, recursive=recursive)
