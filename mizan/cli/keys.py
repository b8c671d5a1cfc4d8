"""`mizan keys`."""

import re

import click
import orjson

from mizan.chain.checkpoint import format_verifier_key
from mizan.cli.evidence import Archive, home_option
from mizan.cli.output import out_option, write_output
from mizan.cli.tables import echo_json, echo_table, json_option
from mizan.core.errors import BadKey, MizanError
from mizan.core.file_names import DATA_KEY
from mizan.core.formatting import format_count
from mizan.core.terminal import escape_controls
from mizan.signing import PublicKey
from mizan.store.key_files import build_key_entry, serialize_public_keys
from mizan.store.keyring import Keyring

_EXPORT_HEADER_PATTERN = re.compile(rb'\{\s*"keys": \[\s*\{\s*"algorithm": "Ed25519",\s*"key_id"')


def _open_keyring(home: str | None) -> tuple[Archive, Keyring, list[PublicKey]]:
    archive = Archive.open_for_subcommand(home)
    keyring = Keyring(archive.encrypted_store)
    if not (public_keys := keyring.list_keys()):
        raise BadKey(
            f"{archive.home.path} has no keys: nothing was signed there, except with a secret"
        )
    return archive, keyring, public_keys


def _is_current_key(archive: Archive, key: PublicKey) -> bool:
    return (
        archive.home.has_signer() and archive.home.load_signer().public_key_hex() == key.key.hex()
    )


@click.group()
@home_option
def keys(home: str | None) -> None:
    """List, rotate, revoke and export the keys that sign receipts."""


@keys.command("list")
@json_option
@home_option
def list_keys(as_json: bool, home: str | None) -> None:
    """List every key that has signed on any host."""
    archive, _, public_keys = _open_keyring(home)
    states = [
        "revoked" if key.revoked else "current" if _is_current_key(archive, key) else "trusted"
        for key in public_keys
    ]
    if as_json:
        echo_json(
            [
                build_key_entry(key) | {"state": state}
                for key, state in zip(public_keys, states, strict=True)
            ]
        )
        return
    echo_table(
        [
            {
                "id": key.key_id,
                "state": state,
                "since": (key.since or "-")[:10],
                "key": key.key.hex(),
            }
            for key, state in zip(public_keys, states, strict=True)
        ]
    )


@keys.command()
@click.option("--data-key", is_flag=True, help="Add a version of the data key instead.")
@home_option
def rotate(data_key: bool, home: str | None) -> None:
    """Sign with a new key from now on. Existing signatures and encrypted payloads stay valid."""
    archive, keyring, _ = _open_keyring(home)
    if data_key:
        version = keyring.rotate_data_key()
        click.echo(f"New payloads are encrypted with version {version} of the data key.")
        click.echo(escape_controls(f"Back up {archive.home.path / DATA_KEY} again."))
    else:
        _echo_rotation(keyring.rotate_signing_key().key_id)


def _echo_rotation(key_id: str) -> None:
    click.echo(f"The signing key is now {key_id}. Give verifiers `mizan keys export` again.")


@keys.command()
@click.argument("key_id", metavar="KEY")
@click.option(
    "--from",
    "first_seq",
    type=click.IntRange(0),
    metavar="N",
    help="Revoke it from this sequence number in `mizan log`. [default: the next receipt]",
)
@click.option("--yes", "-y", is_flag=True, help="Proceed even if that invalidates receipts.")
@home_option
def revoke(key_id: str, first_seq: int | None, yes: bool, home: str | None) -> None:
    """Stop trusting a key, by its id or its hex. This cannot be undone.

    Its receipts that are already in the log stay valid. If it is the current key, it is rotated.
    """
    archive, keyring, _ = _open_keyring(home)
    key = keyring.find_key(key_id)
    keyring.check_position(first_seq)
    if first_seq is not None and not yes and archive.encrypted_store.exists():
        key_id_field = orjson.dumps({"key_id": key.key_id})[1:-1]
        if count := sum(
            key_id_field in link.receipt for link in archive.store.iter_links(start=first_seq)
        ):
            raise MizanError(
                f"nothing was revoked. With --yes, {format_count(count, 'receipt')} would be "
                "invalid for good, and verify-log would always name them and exit 2"
            )
    if _is_current_key(archive, key) and not archive.home.has_environment_signer:
        _echo_rotation(keyring.rotate_signing_key().key_id)
    revoked = keyring.revoke(key, first_seq).revoked
    valid_count = revoked.trusted_head.size if revoked and revoked.trusted_head else 0
    scope = (
        f"except in the first {format_count(valid_count, 'receipt')} of the store's log"
        if valid_count
        else "anywhere"
    )
    click.echo(escape_controls(f"Key {key.key_id} is no longer trusted, {scope}."))
    click.echo("A verifier learns of this only from a new `mizan keys export`.")


@keys.command()
@out_option
@click.option("--note", is_flag=True, help="Write verifier keys for signed notes, one per line.")
@home_option
def export(out: str | None, note: bool, home: str | None) -> None:
    """Write the public keys, for --public-key.

    The output includes their revocations, and contains no secrets.
    """
    archive, _, public_keys = _open_keyring(home)
    data = serialize_public_keys(public_keys)
    if note:
        log_id = archive.store.read_meta()["log_id"]
        public_keys = [key for key in public_keys if key.revoked is None]
        data = "".join(f"{format_verifier_key(log_id, key.key)}\n" for key in public_keys).encode()

    def can_overwrite(header: bytes) -> bool:
        is_same_format = (
            header.startswith(b"mizan/") and b"\n\n" not in header
            if note
            else _EXPORT_HEADER_PATTERN.match(header)
        )
        return bool(is_same_format) and b"private" not in header

    if write_output(out, [data], can_overwrite=can_overwrite, private=False):
        click.echo(
            escape_controls(f"Wrote {format_count(len(public_keys), 'public key')} to {out}.")
        )
