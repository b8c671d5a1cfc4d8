"""`mizan export`."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from mizan.chain.links import GENESIS
from mizan.cli.evidence import Archive, home_option
from mizan.cli.output import out_option, write_output
from mizan.core.errors import MizanError
from mizan.store.keyring import Keyring
from mizan.tooling.reports.table import encode_csv


@click.command()
@out_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["jsonl", "csv"], case_sensitive=False),
    help="JSONL can be verified, and CSV is for a spreadsheet. [default: by FILE's extension]",
)
@click.option("--force", is_flag=True, help="Overwrite FILE even if its contents would be lost.")
@home_option
def export(out: str | None, output_format: str | None, force: bool, home: str | None) -> None:
    """Write the store's whole log as JSONL or CSV. It contains no arguments or results."""
    archive = Archive(home)
    store = archive.store
    is_csv = output_format == "csv" if output_format else str(out).lower().endswith(".csv")

    count = store.count_receipts()
    store.database.ensure_durable()
    head = next((link.digest for link in store.iter_links(start=count - 1, end=count)), GENESIS)

    def generate_chunks() -> Iterator[bytes]:
        links = store.iter_links(end=count)
        if is_csv:
            return encode_csv((link.seq, store.parse_document(link)) for link in links)
        return (link.to_line() for link in links)

    def can_overwrite(header: bytes) -> bool:
        if force or _is_file_prefix(str(out), generate_chunks()):
            return True
        raise MizanError(f"{out} is not an earlier export of this log; --force overwrites it")

    if write_output(out, generate_chunks(), can_overwrite=can_overwrite):
        click.echo(f"Wrote {count:,} receipts to {out}.")
        if not is_csv:
            _echo_verify_instructions(archive, str(out), head)


def _echo_verify_instructions(archive: Archive, out: str, head: str) -> None:
    click.echo("Anyone can check them with:")
    keys_path, local_keys = str(archive.home.public_keys_path), archive.home.read_public_keys()
    if Keyring(archive.encrypted_store).list_keys() != local_keys:  # other hosts have signed too
        click.echo(f"  mizan keys export --out {(keys_path := 'keys.json')}")
    key_flag = (
        f" --public-key {shlex.quote(keys_path)}" if local_keys or keys_path == "keys.json" else ""
    )
    click.echo(f"  mizan verify-log {shlex.quote(out)}{key_flag} --expect-head {head}")


def _is_file_prefix(path: str, chunks: Iterator[bytes]) -> bool:
    """Return whether the contents of `path` are a prefix of `chunks`, so none would be lost."""
    with Path(path).open("rb") as file:
        for chunk in chunks:
            if (existing := file.read(len(chunk))) != chunk:
                return not existing or (existing.endswith(b"\n") and chunk.startswith(existing))
        return not file.read(1)
