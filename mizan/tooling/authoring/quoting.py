"""Escapes untrusted, model-generated names for YAML, globs and CEL."""

import json
import re

_PLAIN = re.compile(r"(?!(true|false|null|yes|no|on|off|y|n)\Z)[a-z_][a-z0-9_-]*", re.I | re.A)


def quote_string(text: str) -> str:
    """Return a single-line, printable string literal that is valid in YAML and CEL."""
    return '"{}"'.format("".join(map(_escape_char, text)))


def _escape_char(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    return char if char.isprintable() else f"\\U{ord(char):08x}"


def format_yaml_flow(value: object) -> str:
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{format_yaml_flow(k)}: {format_yaml_flow(v)}" for k, v in value.items())
            + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(format_yaml_flow, value))}]"
    if isinstance(value, str):
        return value if _PLAIN.fullmatch(value) else quote_string(value)
    return json.dumps(value)


def build_tool_pattern(name: str) -> tuple[str, bool]:
    """Return a glob that matches `name`, and whether it matches only `name`."""
    parts = [
        "?"
        if char in ",،|" or not char.isprintable() or (char == " " and index in (0, len(name) - 1))
        else f"[{char}]"
        if char in "*?["
        else char
        for index, char in enumerate(name)
    ]
    return "".join(parts) or "*", bool(parts) and "?" not in parts
