"""Prints data as a table or as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from mizan.core.terminal import escape_controls, escape_json_controls
from mizan.receipt.encoding import encode

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo_json(data: object) -> None:
    click.echo(escape_json_controls(encode(data)))


def echo_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print `rows` with their keys as the header. Strings align left, and other values right."""
    lines = [
        list(rows[0]),
        *([escape_controls(_format_cell(value)) for value in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.ljust if isinstance(value, str) else str.rjust for value in rows[0].values()]
    for line in lines:
        cells = (
            align(cell, width) for align, cell, width in zip(aligners, line, widths, strict=True)
        )
        click.echo("  ".join(cells).rstrip())


def _format_cell(value: object) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int | float) else str(value)
