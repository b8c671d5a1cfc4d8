"""Checks a path that is passed directly as a tool argument."""

import os
import posixpath
import re
from urllib.parse import unquote

from mizan.core import limits
from mizan.policy.checks import paths, protected_files, removal
from mizan.policy.checks.context import Context
from mizan.policy.checks.locations import make_absolute, resolve_path
from mizan.policy.checks.tools import Access

_CONTROL = re.compile(r"[\0-\x1f]")
_FILE_URL = re.compile(r"file:(?://[^/]*)?(?:/(?=[a-z]:))?", re.IGNORECASE)


def check_path(
    raw_path: str, access: Access, context: Context, directory: str | None = None
) -> None:
    # The tool may trim or decode the path, or pass it to code that truncates it at a NUL.
    trimmed = raw_path.partition("\0")[0].strip().strip("\"'")
    if match := _FILE_URL.match(trimmed):
        trimmed = trimmed[match.end() :]
    variants = dict.fromkeys((raw_path.replace("\0", ""), trimmed, unquote(trimmed)))
    if not raw_path or (not context.is_certain and all(map(_is_inline_content, variants))):
        return
    base_directory = context.workspace
    if directory is not None:
        base_directory = make_absolute(directory, base_directory, context)
    if _CONTROL.search(raw_path.strip()):
        context.report_unparsed("path.unparsed")
    for variant in variants:
        _check_access(make_absolute(variant, base_directory, context), access, context)


def _is_inline_content(raw_path: str) -> bool:
    """Detect text too long for any file system path, such as base64 in a `file` argument."""
    if len(raw_path) <= limits.PATH_CHARS:
        return False
    return len(posixpath.normpath("/" + raw_path.replace("\\", "/"))) > limits.PATH_CHARS


def _check_access(path: str, access: Access, context: Context) -> None:
    if access == "move":
        removal.check_move(path, context)
    elif access in ("delete", "delete-tree"):
        resolved_path = resolve_path(path, context, follow_last=False)[0]
        is_directory = os.path.isdir(path) or paths.is_essential_directory(resolved_path, context)  # noqa: PTH112
        recursive = is_directory or (access == "delete-tree" and not removal.is_regular_file(path))
        removal.check_removal(path, context, recursive=recursive)
    else:
        for resolved_path in resolve_path(path, context):
            context.report(
                paths.get_path_finding(
                    resolved_path, "write" if access == "write" else "read", context
                )
            )
            if access == "copy" and protected_files.contains_key_files(resolved_path, context):
                context.report("mizan.protected")
        paths.check_roots(path, context)
