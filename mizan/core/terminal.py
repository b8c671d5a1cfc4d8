"""Escapes untrusted text so that a terminal cannot interpret it as control sequences."""

import json
from collections.abc import Callable, Mapping

import click

# Arabic and Persian need the two zero-width joiners, and neither can reorder or hide text.
_JOINERS = "\u200c\u200d"


def echo_fields(fields: Mapping[str, object]) -> None:
    for label, value in fields.items():
        if value is not None:
            click.echo(f"{label:10} {escape_controls(str(value))}")


def escape_json_controls(encoded: bytes) -> str:
    """Return the same JSON value, with non-printable characters written as JSON escapes."""
    lines = encoded.decode(errors="replace").split("\n")
    return "\n".join(
        _escape_characters(line, lambda char: json.dumps(char)[1:-1]) for line in lines
    )


def escape_controls(text: str) -> str:
    """Escape the control characters, line breaks and direction overrides in `text`."""
    return _escape_characters(text, lambda char: ascii(char)[1:-1])


def _escape_characters(text: str, escape: Callable[[str], str]) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else escape(c) for c in text)
