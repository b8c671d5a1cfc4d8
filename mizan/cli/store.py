"""`mizan store`."""

import os

import click

from mizan.cli.evidence import Archive, home_option
from mizan.core.file_names import STORE
from mizan.core.formatting import format_count
from mizan.core.terminal import escape_controls
from mizan.store.home import parse_store_location
from mizan.store.receipts import Store


@click.group()
@home_option
def store(home: str | None) -> None:
    """Migrate the store to PostgreSQL, or rebuild its index."""


@store.command()
@click.argument("url", required=False)
@click.option(
    "--from", "source", metavar="FILE", help="[default: the home directory's receipts.db]"
)
@click.option("--trial", is_flag=True, help="Leave the SQLite store in use.")
@home_option
def copy(url: str | None, source: str | None, trial: bool, home: str | None) -> None:
    """Copy the SQLite store into an empty PostgreSQL one.

    The target is URL, or else MIZAN_STORE. The SQLite store stays readable but accepts no more
    calls, so that the log cannot fork.
    """
    url = url or os.environ.get("MIZAN_STORE")
    if not url or not isinstance(location := parse_store_location(url), str):
        raise click.UsageError("expected a postgresql:// URL, as URL or in MIZAN_STORE")
    archive = Archive.open_for_subcommand(home)
    if source or isinstance(archive.home.store, str):
        archive = Archive(str(archive.home.path), source or archive.home.path / STORE)
    target = Store(location, archive.home.path)
    from mizan.store import transfer

    count = transfer.copy_store(archive.store, target, retire=not trial)
    click.echo(escape_controls(f"Copied {format_count(count, 'receipt')} to {target.name}."))
    click.echo("Set MIZAN_STORE to its URL. Each host also needs this home's data key.")
    if not trial:
        click.echo(
            escape_controls(f"Once `mizan verify-log` passes there, delete {archive.store.name}:")
        )
        click.echo("it still holds every payload, and no later erasure will reach it.")


@store.command()
@click.option("--accept-truncation", is_flag=True, help="Let guards append to a truncated log.")
@home_option
def reindex(accept_truncation: bool, home: str | None) -> None:
    """Rebuild the Merkle nodes and the search index."""
    store = Archive.open_for_subcommand(home).store
    if not accept_truncation:
        store.track_head()  # the rebuild deletes the evidence of a truncation
    store.index.rebuild(size := store.count_receipts())
    click.echo(f"Indexed {format_count(size, 'receipt')}.")
