"""`mizan verify` and `mizan verify-log`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from io import BufferedReader, RawIOBase
from typing import cast

import click

from mizan.chain import checkpoint, disclosure
from mizan.chain.verification import LogVerification
from mizan.cli.evidence import Archive, home_option, is_stored_receipt_reference
from mizan.cli.logs import (
    HEX_32_BYTES,
    Log,
    add_key_options,
    check_not_empty,
    checkpoints_option,
    format_key_hint,
    get_anchored_size,
    parse_trusted_keys,
    read_checkpoints,
)
from mizan.cli.receipt_files import open_input, parse_receipt_stream
from mizan.core import limits
from mizan.core.errors import BrokenChain, Malformed, NoKey, Unsigned, VerificationError
from mizan.core.formatting import format_count
from mizan.core.terminal import echo_fields, escape_controls
from mizan.receipt.document import Document
from mizan.receipt.verification import (
    check_claim,
    check_consistency,
    check_signature,
    check_unexpired,
)
from mizan.signing import TreeHead, TrustedKeys

_Checks = list[Callable[[Document], None]]

_HEADER_BYTES = 4096


@click.command()
@click.argument("file")
@add_key_options
@click.option("--allow-unsigned", is_flag=True, help="Accept a receipt that has no signature.")
@click.option("--allow-claim-mismatch", is_flag=True, help="Accept a mismatched claim.")
@click.option("--allow-expired", is_flag=True, help="Accept an expired certificate.")
@click.option(
    "--checkpoint",
    "checkpoint_path",
    metavar="FILE",
    help="The checkpoint to verify a proof against.",
)
@home_option
def verify(
    file: str,
    secret_env: str,
    public_keys: Sequence[str],
    allow_unsigned: bool,
    allow_claim_mismatch: bool,
    allow_expired: bool,
    checkpoint_path: str | None,
    home: str | None,
) -> None:
    """Verify FILE: a receipt, JSONL receipts, a disclosure, a checkpoint or a consistency proof.

    FILE may also be the id of a stored receipt, which is verified with the home directory's keys.

    Exit status: 0 valid, 1 malformed, 2 bad signature, 3 unsigned, 4 no key, 5 the claim
    differs from what ran.
    """
    keys = parse_trusted_keys(secret_env, public_keys)
    checks: _Checks = [check_consistency]
    checks += [] if allow_expired else [check_unexpired]
    checks += [] if allow_claim_mismatch else [check_claim]
    annotate_errors = partial(_annotate_errors, hint=format_key_hint(secret_env))
    with annotate_errors(""):
        heads = [
            anchor.head
            for anchor in read_checkpoints([checkpoint_path] if checkpoint_path else [], keys)
        ]
    if is_stored_receipt_reference(file) and not checkpoint_path:
        log = Log(None, home, secret_env, public_keys)
        archive = cast(Archive, log.archive)
        verify_stored = partial(archive.verify_signature, keys=log.keys)
        return _verify_receipts(
            iter([(file, archive.load_receipt(file))]),
            verify_stored,
            checks,
            allow_unsigned,
            annotate_errors,
        )
    with open_input(file) as stream:
        reader = BufferedReader(cast(RawIOBase, stream))
        header = reader.peek(_HEADER_BYTES)
        with annotate_errors(file):
            if checkpoint.is_note(header):
                return _verify_note(reader.read(limits.KEY_FILE_BYTES + 1), keys, heads)
            if disclosure.is_disclosure(header):
                data = reader.read(limits.DISCLOSURE_BYTES + 1)
                return _verify_disclosure(data, keys, heads, checks)
        if checkpoint_path:
            raise click.UsageError(
                "--checkpoint requires FILE to be a disclosure or a consistency proof"
            )
        verify_standalone = partial(check_signature, keys=keys)
        return _verify_receipts(
            parse_receipt_stream(reader, file),
            verify_standalone,
            checks,
            allow_unsigned,
            annotate_errors,
        )


@contextmanager
def _annotate_errors(location: str, hint: str) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        suffix = f". {hint}" if isinstance(error, NoKey) else ""
        raise type(error)(f"{location}{': ' if location else ''}{error}{suffix}") from None


def _verify_note(data: bytes, keys: TrustedKeys, heads: list[TreeHead]) -> None:
    if len(data) > limits.KEY_FILE_BYTES:
        raise Malformed(f"longer than the limit of {limits.KEY_FILE_BYTES:,} bytes")
    text = data.decode("utf-8-sig", "replace")
    if text.lstrip().startswith(checkpoint.PREFIX):
        if heads:
            raise click.UsageError("two checkpoints need a proof: see `mizan checkpoint --proof`")
        head = checkpoint.verify_checkpoint_note(text, keys)
        click.echo(
            escape_controls(f"A valid checkpoint of {head.size:,} receipts in {head.log_id}.")
        )
        return
    if len(heads) != 1:
        raise click.UsageError(
            "a consistency proof requires the earlier checkpoint, as --checkpoint"
        )
    head = checkpoint.ConsistencyProof.parse(text).check(heads[0], keys)
    click.echo(f"Valid: the log only grew, from {heads[0].size:,} receipts to {head.size:,}.")


def _verify_disclosure(
    data: bytes, keys: TrustedKeys, heads: list[TreeHead], checks: _Checks
) -> None:
    receipt, input_text, output_text, head = disclosure.verify_disclosure(
        disclosure.parse_disclosure(data), keys
    )
    for check in checks:
        check(receipt)
    if heads and head not in heads:
        raise BrokenChain("it is proved against another checkpoint; see `disclose --checkpoint`")
    click.echo(escape_controls(f"{receipt['receipt_id']}: valid"))
    echo_fields(
        {
            "Place": f"number {receipt['position']['seq']:,} of {head.size:,} in {head.log_id}",
            "Time": receipt["created_at"],
            "Tool": receipt["subject"]["tool"],
            "Decision": "{action}: {reason}".format_map(receipt["decision"]),
            "Outcome": (receipt["execution"] or {}).get("observed_status"),
            "Input": input_text or "not disclosed",
            "Output": output_text or "not disclosed",
        }
    )


def _verify_receipts(
    receipts: Iterator[tuple[str, Document]],
    verify_signature: Callable[[Document], object],
    checks: _Checks,
    allow_unsigned: bool,
    annotate_errors: Callable[[str], AbstractContextManager[None]],
) -> None:
    count = unsigned_count = 0
    for location, receipt in receipts:
        count += 1
        with annotate_errors(location):
            try:
                verify_signature(receipt)
            except Unsigned:
                unsigned_count += 1
                if not allow_unsigned:
                    raise
            for check in checks:
                check(receipt)
    if count == 1:
        verdict = "well formed, but not signed" if unsigned_count else "valid"
        click.echo(f"{escape_controls(receipt['receipt_id'])}: {verdict}")
    else:
        suffix = f", and {unsigned_count:,} are not signed" if unsigned_count else ""
        click.echo(f"{count - unsigned_count:,} receipts are valid{suffix}.")
        click.echo("Each was checked alone: only `mizan verify-log` checks order and gaps.")


@click.command("verify-log")
@click.argument("file", required=False)
@add_key_options
@checkpoints_option
@click.option("--expect-head", metavar="HEX", help="The last digest, as recorded earlier.")
@click.option(
    "--allow-growth", is_flag=True, help="Accept signed receipts after the expected head."
)
@click.option(
    "--expect-count", type=click.IntRange(0), metavar="N", help="The expected number of receipts."
)
@home_option
def verify_log(
    file: str | None,
    secret_env: str,
    public_keys: Sequence[str],
    checkpoints: Sequence[str],
    expect_head: str | None,
    allow_growth: bool,
    expect_count: int | None,
    home: str | None,
) -> None:
    """Verify every link and signature of the JSONL log in FILE, or of the store.

    Exit status: 0 valid, 1 chain, checkpoint or anchor broken, 2 bad signature, 4 no key and no
    --expect-head. An empty log exits 1, unless --expect-count is 0.
    """
    if expect_head is not None and not HEX_32_BYTES.fullmatch(expect_head := expect_head.strip()):
        raise click.BadParameter("must be 64 hex digits", param_hint="--expect-head")
    log = Log(file, home, secret_env, public_keys)
    archive, name, keys = log.archive, log.name, log.keys
    if expect_head is None:
        log.require_keys()
    anchors = read_checkpoints(checkpoints, keys)
    checkpoint_size = get_anchored_size(anchors)
    try:
        expected_head = expect_head and expect_head.lower()
        verified = log.verify(expected_head, [anchor.head for anchor in anchors])
        if expect_count is not None and verified.count != expect_count:
            raise BrokenChain(
                f"it has {format_count(verified.count, 'receipt')}, not {expect_count:,}"
            )
        if expected_head and verified.head != expected_head:
            if not verified.has_anchor:
                raise BrokenChain(
                    "it does not contain the expected head: it was truncated or rewritten"
                )
            if not (allow_growth and keys):
                raise BrokenChain("it has receipts after the expected head; see --allow-growth")
        if expect_count is None:
            check_not_empty(verified.count)
    except VerificationError as error:
        raise type(error)(f"{name}: {error}") from None
    _echo_log_summary(
        verified, is_signed=bool(keys), is_anchored=bool(expect_head) or checkpoint_size is not None
    )
    if checkpoint_size is None and anchors:
        click.echo("It holds the checkpoint, which proves nothing, as its key has been revoked.")
    elif checkpoint_size is not None:
        suffix = f" The {verified.count - checkpoint_size:,} since then are in no checkpoint." * (
            verified.count > checkpoint_size
        )
        click.echo(
            f"It holds the {format_count(checkpoint_size, 'receipt')} of the checkpoint.{suffix}"
        )
    if archive and (unfinished_count := archive.store.count_intents()):
        click.echo(
            f"{unfinished_count:,} more calls are still running, or are waiting to be sealed."
        )


def _echo_log_summary(verified: LogVerification, *, is_signed: bool, is_anchored: bool) -> None:
    summary = "the chain is whole and every signature is valid"
    if not is_signed:
        summary = "the chain is whole and ends at the expected head; signatures were not checked"
    if not verified.count:
        summary = "the log is empty, so it proves nothing"
    click.echo(f"{format_count(verified.count, 'receipt')}: {summary}.")
    if verified.log_id:
        click.echo(f"Log   {escape_controls(verified.log_id)}")
    click.echo(f"Head  {verified.head}")
    if verified.unanchored_count:
        qualifier = "" if verified.unanchored_count == verified.count else "last "
        click.echo(
            f"The {qualifier}{verified.unanchored_count:,} receipts have no signed position, "
            "so their order rests on an anchor alone."
        )
    if not is_anchored:
        click.echo("A log cut short still verifies: see `mizan checkpoint`, and --checkpoint.")
