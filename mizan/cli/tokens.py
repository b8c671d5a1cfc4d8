"""`mizan token`."""

import click

from mizan.cli.evidence import Archive, home_option
from mizan.cli.tables import echo_table
from mizan.policy.fields import parse_duration
from mizan.receipt.document import format_timestamp
from mizan.store.tokens import ROLES, Role, Tokens


@click.group()
def token() -> None:
    """Create, list and revoke bearer tokens."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES), required=True)
@click.option("--expires", metavar="DURATION", help="Such as 12h or 30d. [default: never]")
@home_option
def create(name: str, role: Role, expires: str | None, home: str | None) -> None:
    """Print a new token. Only its hash is stored."""
    if expires is not None and parse_duration(expires) is None:
        raise click.BadParameter("expected a duration such as 12h or 30d", param_hint="--expires")
    if not name.strip():
        raise click.BadParameter("must not be empty", param_hint="NAME")
    click.echo(Tokens(Archive(home).home).create(name.strip(), role, parse_duration(expires)))


@token.command("list")
@home_option
def list_tokens(home: str | None) -> None:
    """List the holders of tokens."""
    if holders := Tokens(Archive(home).home).list_holders():
        echo_table(
            [
                holder._asdict()
                | {
                    "expires": format_timestamp(int(holder.expires * 1e6))
                    if holder.expires
                    else "never"
                }
                for holder in holders
            ]
        )


@token.command()
@click.argument("name")
@home_option
def revoke(name: str, home: str | None) -> None:
    """Revoke a token immediately."""
    Tokens(Archive(home).home).revoke(name)
