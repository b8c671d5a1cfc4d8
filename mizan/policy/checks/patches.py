"""Extracts file paths from patches."""

import re

_HEADER = re.compile(
    r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)"
    r"|^--- (?:a/)?([^\t\n]+)(?:\t.*)?\n\+\+\+ (?:b/)?([^\t\n]+)",
    re.MULTILINE,
)


def list_patched_files(text: str) -> list[str]:
    """Return the paths changed by a `*** Begin Patch` block or a unified diff."""
    paths = (name.strip() for names in _HEADER.findall(text) for name in names)
    return [name for name in paths if name not in ("", "/dev/null")]
