"""Checks the removal or move of a path, for both file tools and shell commands."""

import os
import stat

from mizan.policy.checks import path_patterns, paths
from mizan.policy.checks.context import Context
from mizan.policy.checks.locations import UNKNOWN, has_glob, resolve_path


def check_removal(path: str, context: Context, *, recursive: bool) -> None:
    """Also pass `recursive=True` for paths that come from a search or a pipe."""
    resolved_paths = resolve_path(path, context, follow_last=path.endswith(("/", "/.")))
    for resolved_path in resolved_paths:
        context.report(_get_removal_finding(resolved_path, recursive, context))
    paths.check_roots(path, context, follow_last=False)


def check_move(path: str, context: Context) -> None:
    for resolved_path in resolve_path(path, context, follow_last=False):
        if is_wipe_target(resolved_path.removesuffix("/*") or "/", context):
            context.report("files.wipe")
        context.report(paths.get_path_finding(resolved_path, "delete", context))
    paths.check_roots(path, context, follow_last=False)


def is_wipe_target(directory: str, context: Context) -> bool:
    # Emptying the workspace is sometimes intended, so it is held rather than blocked.
    return paths.is_essential_directory(directory, context) and not paths.is_in_workspace(
        directory, context
    )


def is_regular_file(path: str) -> bool:
    """Use the file type of `path` or, if it does not exist, its name."""
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except (OSError, ValueError):
        return not has_glob(path) and path_patterns.SOURCE_FILE.search(path.lower()) is not None


def _get_removal_finding(resolved_path: str, recursive: bool, context: Context) -> str | None:
    directory, _, name = resolved_path.rpartition("/")
    is_emptied = resolved_path[0] == "/" and has_glob(name) and not name.strip("*.?" + UNKNOWN)
    wiped_directory = (directory or "/") if is_emptied else resolved_path if recursive else None
    if wiped_directory and is_wipe_target(wiped_directory, context):
        return "files.wipe"
    if finding := paths.get_path_finding(
        resolved_path, "delete" if recursive else "write", context
    ):
        return finding
    if paths.is_scratch(resolved_path, context):
        return None
    if recursive or has_glob(resolved_path) or path_patterns.DATA.search(name):
        return "files.delete"
    is_retained = path_patterns.RETAINED.search(name) and not path_patterns.SOURCE_FILE.search(name)
    is_workspace_path = resolved_path == UNKNOWN or paths.is_in_workspace(resolved_path, context)
    return None if is_workspace_path and not is_retained else "files.delete"
