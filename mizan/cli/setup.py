"""`mizan init` and `mizan keygen`. Neither overwrites a file."""

import os
from pathlib import Path

import click

from mizan.core.errors import MizanError
from mizan.core.file_names import POLICY_NAMES
from mizan.signing import Ed25519Signer
from mizan.store import key_files


@click.command()
@click.argument(
    "directory", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path)
)
def init(directory: Path) -> None:
    """Write a commented starter policy, mizan.yaml, in DIR or the working directory."""
    for name in POLICY_NAMES:
        if os.path.lexists(directory / name):
            raise MizanError(f"{directory / name} already exists, and was not overwritten")
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / POLICY_NAMES[0]
    _create_file(path, Path(__file__).with_name("starter.yaml").read_bytes(), 0o666)
    click.echo(f"Wrote {path}. Put your own tools' names in it: any other tool is blocked.")
    click.echo("Or set `mode: shadow`, run your agent, and have `mizan policy suggest` draft it.")


@click.command()
@click.option("--key-id", metavar="ID", help="The key's name. [default: its fingerprint]")
@click.option("--out", metavar="FILE", help="Where to write. [default: standard output]")
def keygen(key_id: str | None, out: str | None) -> None:
    """Generate an Ed25519 key file. Rarely needed: a home directory generates its own key."""
    signer = Ed25519Signer.generate(key_id)
    text = key_files.serialize_private_key(signer)
    if out is None:
        click.echo(text, nl=False)
        return
    _create_file(Path(out), text, 0o600)
    click.echo(f"Wrote {out}. Keep it secret, and give verifiers only the public key:")
    click.echo(signer.public_key_hex())


def _create_file(path: Path, data: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
