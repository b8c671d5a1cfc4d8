"""`mizan checkpoint`."""

import shlex
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import click

from mizan.chain import checkpoint as notes
from mizan.chain import merkle
from mizan.chain.checkpoint_files import read_note
from mizan.chain.verification import LogConsumer, VerifiedReceipts, hash_leaves
from mizan.cli.evidence import Archive, home_option
from mizan.cli.logs import Log, add_key_options
from mizan.cli.output import out_option, write_output
from mizan.cli.signers import key_option, select_log_signer, select_store_signer
from mizan.core.errors import Malformed, VerificationError
from mizan.core.formatting import format_count
from mizan.core.terminal import escape_controls
from mizan.engine.audit.checkpoints import compute_current_head
from mizan.receipt.document import Document
from mizan.signing import TreeHead


def _read_tree_head(path: str) -> TreeHead:
    note = read_note(path)
    try:
        return notes.parse_unverified_head(note)
    except Malformed as error:
        raise Malformed(f"{path}: {error}") from None


@click.command()
@click.argument("log", required=False)
@out_option
@click.option("--since", metavar="FILE", help="An earlier checkpoint that the log must extend.")
@click.option("--proof", metavar="FILE", help="With --since: write the consistency proof here.")
@key_option
@add_key_options
@home_option
def checkpoint(
    log: str | None,
    out: str | None,
    since: str | None,
    proof: str | None,
    key: str | None,
    secret_env: str,
    public_keys: Sequence[str],
    home: str | None,
) -> None:
    """Sign the size and Merkle root of the store's log, or of the JSONL file LOG.

    Store it where the log's owner cannot change it: `verify-log --checkpoint` then detects a
    truncated or forked log. An earlier checkpoint is overwritten only if the log extends it.
    """
    if proof and (log or not since):
        raise click.UsageError("--proof requires --since, and cannot be used with LOG")
    if proof and out and Path(proof).resolve() == Path(out).resolve():
        raise click.UsageError("--proof and --out must be different files")
    archive = Archive(home)
    overwritten_paths = [out] if out and Path(out).is_file() and Path(out).stat().st_size else []
    earlier_heads = [
        _read_tree_head(path) for path in ([since] if since else []) + overwritten_paths
    ]
    try:
        if log is None:
            head = compute_current_head(archive.store, *earlier_heads)
            signer = select_store_signer(archive, key, secret_env)
        else:
            head, last_receipt = _compute_file_head(
                Log(log, home, secret_env, public_keys), earlier_heads
            )
            signer = select_log_signer(archive, last_receipt, key, secret_env)
    except VerificationError as error:
        raise type(error)(
            f"no checkpoint was made of {log or archive.store.name}: {error}"
        ) from None
    note = notes.sign_checkpoint(head, signer)
    if proof:
        hashes = merkle.prove_consistency(
            archive.store.index.build_subtree_lookup(head.size), earlier_heads[0].size, head.size
        )
        consistency_proof = (
            notes.ConsistencyProof(earlier_heads[0].size, hashes, note).to_text().encode()
        )
        write_output(
            proof,
            [consistency_proof],
            can_overwrite=lambda header: header.startswith(b"old "),
            private=False,
        )
    if write_output(out, [note.encode()], can_overwrite=lambda _: True, private=False):
        size = format_count(head.size, "receipt")
        log_arguments = f" {shlex.quote(log)} --public-key KEYS" if log else ""
        click.echo(
            escape_controls(f"Wrote a checkpoint of {size} to {out}. Keep it elsewhere, for:")
        )
        click.echo(
            escape_controls(
                f"  mizan verify-log{log_arguments} --checkpoint {shlex.quote(str(out))}"
            )
        )


def _get_last_receipt(block: VerifiedReceipts) -> Document:
    return block[-1][2]


def _compute_file_head(log: Log, earlier_heads: list[TreeHead]) -> tuple[TreeHead, Document | None]:
    tree, last_receipt = merkle.Frontier(), deque[Document](maxlen=1)
    readers = [
        LogConsumer(hash_leaves, tree.extend),
        LogConsumer(_get_last_receipt, last_receipt.append),
    ]
    verified = log.verify(heads=earlier_heads, readers=readers)
    if not log.keys:
        click.echo("No key was given, so its links were checked and not its signatures.", err=True)
    return TreeHead(verified.log_id or "unnamed", tree.size, tree.compute_root()), next(
        iter(last_receipt), None
    )
