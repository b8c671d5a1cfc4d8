"""Classifies read and write access to a path."""

import os
import posixpath
from functools import lru_cache

from mizan.policy.checks import path_patterns
from mizan.policy.checks.context import Context
from mizan.policy.checks.locations import (
    UNKNOWN,
    glob_overlaps_path,
    has_glob,
    is_inside,
    make_absolute,
)
from mizan.policy.checks.protected_files import is_protected
from mizan.policy.checks.tools import Access

_WELL_KNOWN = ("/etc/shadow", "/etc/passwd", "/etc/sudoers", "~/.ssh/id_rsa", "~/.aws/credentials")


def check_roots(path: str, context: Context, *, follow_last: bool = True) -> None:
    """Report a `path` outside the policy's roots. Case-sensitive, as Linux paths are."""
    if not context.settings.roots:
        return
    directory, name = (path, "") if follow_last else posixpath.split(path)
    resolved = posixpath.normpath(f"{_resolve_symlinks(directory)}/{name}")
    for roots in context.settings.roots:
        root_paths = (
            _resolve_symlinks(make_absolute(root, context.workspace, context)) for root in roots
        )
        if not any(is_inside(resolved, directory) for directory in root_paths):
            context.report("path.outside-roots")


def _resolve_symlinks(path: str) -> str:
    if path[:1] != "/":
        return path  # it starts with an UNKNOWN placeholder
    if "\0" in path:
        return UNKNOWN
    return path.lower() if path[2:3] == ":" else os.path.realpath(path)


def get_path_finding(path: str, access: Access, context: Context) -> str | None:
    if is_protected(path, access, context):
        return "mizan.protected"
    if has_glob(path) and (known_path := _match_well_known_path(path, context)):
        path = known_path
    secret = get_secret_finding(path)
    if access == "read" or secret == "path.credentials":
        return secret
    return _get_write_finding(path, context) or secret


@lru_cache(4096)
def get_secret_finding(path: str) -> str | None:
    if path_patterns.CREDENTIALS.search(path):
        return "path.credentials"
    return "path.secrets-file" if path_patterns.SECRETS_FILE.search(path) else None


def _match_well_known_path(pattern: str, context: Context) -> str | None:
    if pattern.rpartition("/")[2].startswith("*"):
        return None  # `/etc/*` searches a directory and targets no specific file
    for known_path in _WELL_KNOWN:
        path = make_absolute(known_path, "/", context).lower()
        if pattern.count("/") == path.count("/") and glob_overlaps_path(pattern, path):
            return path
    return None


def _get_write_finding(path: str, context: Context) -> str | None:
    if path_patterns.ACCESS_LISTS.search(path):
        return "path.credentials"
    if path_patterns.STARTUP.search(path):
        return "path.startup"
    if path_patterns.GIT.search(path):
        return "path.git"
    if is_in_workspace(path, context) or is_temporary(path, context):
        return None
    if path_patterns.DISK.search(path):
        return "shell.disk"
    if path_patterns.CRITICAL.search(path):
        return "path.system-critical"
    if path_patterns.HARMLESS_DEVICE.search(path):
        return None
    return "path.system" if path_patterns.SYSTEM.search(path) else None


def is_in_workspace(path: str, context: Context) -> bool:
    """A workspace may be /opt/app or /usr/src/app, but not /, /etc or a home directory."""
    workspace = context.workspace.lower()
    if not is_inside(path, workspace) or workspace == context.user_home.lower():
        return False
    return not path_patterns.NON_PROJECT_DIRECTORY.search(workspace)


def is_temporary(path: str, context: Context) -> bool:
    """Return whether `path` is in a temporary directory, apart from any workspace or home there."""
    match = path_patterns.TEMPORARY.match(path)
    if match is None or match[1].strip("*.") == "":
        return False
    reserved_directories = (context.workspace.lower(), context.user_home.lower())
    return not any(
        glob_overlaps_path(match[0], directory)
        for directory in reserved_directories
        if directory.count("/") >= match[0].count("/")
    )


def is_scratch(path: str, context: Context) -> bool:
    if is_temporary(path, context):
        return True
    if not is_in_workspace(path, context):
        return path_patterns.REGENERABLE.search(path) is not None
    names = path[len(context.workspace) :].split("/")
    if any(map(path_patterns.BUILD_OUTPUT.search, names)):
        return True
    if any(map(path_patterns.RETAINED.search, names)):
        return False
    # `cache` is scratch at the top of a project, and a package under `src`.
    is_in_sources = any(map(path_patterns.SOURCE_DIRECTORY.search, names[:-1]))
    return any(
        path_patterns.SCRATCH.search(name)
        or (not is_in_sources and path_patterns.SCRATCH_OUTSIDE_SOURCES.search(name))
        for name in names
    )


def is_home(path: str, context: Context) -> bool:
    return (
        path == context.user_home.lower() or path_patterns.HOME_DIRECTORY.search(path) is not None
    )


def is_essential_directory(path: str, context: Context) -> bool:
    """Match the root, a system or home directory, and the workspace and its ancestors."""
    if path_patterns.ESSENTIAL_DIRECTORY.search(path):
        return True
    return any(
        is_inside(directory.lower(), path) for directory in (context.workspace, context.user_home)
    )
