"""`mizan disclose`."""

import os
import shlex

import click

from mizan.chain import checkpoint, disclosure
from mizan.chain.checkpoint_files import read_note
from mizan.cli.evidence import Archive, home_option
from mizan.cli.output import out_option, write_output
from mizan.cli.signers import key_option, secret_option, select_store_signer
from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.terminal import escape_controls
from mizan.engine.audit.checkpoints import compute_current_head
from mizan.engine.audit.disclosure import disclose as build_disclosure
from mizan.store.keyring import Keyring


@click.command()
@click.argument("receipt_id", metavar="ID")
@out_option
@click.option(
    "--checkpoint", "checkpoint_path", metavar="FILE", help="Prove inclusion in this checkpoint."
)
@click.option("--without-payload", is_flag=True, help="Prove only the receipt and its position.")
@key_option
@secret_option
@home_option
def disclose(
    receipt_id: str,
    out: str | None,
    checkpoint_path: str | None,
    without_payload: bool,
    key: str | None,
    secret_env: str,
    home: str | None,
) -> None:
    """Write one receipt with its arguments, its result and a proof of its inclusion in the log.

    `mizan verify FILE --public-key KEY` verifies it with no other input. It reveals no other call.
    """
    archive = Archive(home)
    store, receipt = archive.store, archive.load_receipt(receipt_id)
    resolved_id = receipt["receipt_id"]
    payload = None if without_payload else archive.load_payload(receipt)
    if payload is None and not without_payload:
        reason = archive.explain_missing_payload(resolved_id)
        raise MizanError(
            f"the payload of {resolved_id} is {reason}; --without-payload discloses the rest"
        )
    signer = None if checkpoint_path else select_store_signer(archive, key, secret_env)
    note = (
        read_note(str(checkpoint_path))
        if signer is None
        else checkpoint.sign_checkpoint(compute_current_head(store), signer)
    )
    keys = Keyring(archive.encrypted_store).build_trusted_keys(os.environ.get(secret_env), signer)
    encoded = build_disclosure(store, receipt, payload, note, keys)

    def can_overwrite(header: bytes) -> bool:
        # After an erasure, a disclosure may be the only copy of its payload.
        with open(str(out), "rb") as file:  # noqa: PTH123
            is_disclosure = disclosure.is_disclosure(header)
            existing = (
                disclosure.parse_disclosure(file.read(limits.DISCLOSURE_BYTES + 1))
                if is_disclosure
                else {}
            )
        return existing.get("receipt") == receipt and bool(payload or not existing.get("salt"))

    if write_output(out, [encoded], can_overwrite=can_overwrite):
        contents = "the call's arguments and result in the clear" if payload else "no payload"
        click.echo(
            escape_controls(
                f"Wrote {resolved_id} to {out}, with {contents}. Anyone can check it with:"
            )
        )
        click.echo(escape_controls(f"  mizan verify {shlex.quote(str(out))} --public-key KEYS"))
        click.echo("KEYS is what `mizan keys export` writes.")
