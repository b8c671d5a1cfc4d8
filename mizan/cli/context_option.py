"""The `--context` option, which gives conditions their `context`."""

from typing import Any

import click

from mizan.core.terminal import escape_controls


def _parse_context(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> Any:
    if not words:
        return None
    from mizan.tooling.authoring.arguments import parse_arguments

    try:
        return parse_arguments(words)
    except ValueError as error:
        raise click.BadParameter(escape_controls(str(error))) from None


context_option = click.option(
    "--context",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_context,
    help="Set context.KEY for conditions. A value that is not valid JSON is a string.",
)
