"""Splits an identifier into its words."""

import re

NAME_CACHE_SIZE = 8192

_PARTS = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])")


def split_identifier(name: str) -> list[str]:
    return [part.lower() for part in _PARTS.findall(name.replace("PowerShell", "powershell"))]
