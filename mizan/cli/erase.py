"""`mizan erase`."""

import re
from datetime import UTC, datetime, timedelta

import click

from mizan.cli.approvals import resolve_user_name
from mizan.cli.evidence import Archive, home_option
from mizan.cli.log import parse_time_option
from mizan.cli.signers import key_option, secret_option, select_store_signer
from mizan.core.errors import MizanError
from mizan.core.formatting import format_count
from mizan.engine.audit import erasure
from mizan.engine.events import Events
from mizan.engine.recording.store_recorder import StoreRecorder


def _parse_cutoff(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if re.fullmatch(r"[\d. ]+m", str(text).strip()):
        raise click.BadParameter("`m` could be minutes or months: give hours or days, as in 180d")
    cutoff = parse_time_option(context, option, text)
    if cutoff and cutoff > (datetime.now(UTC) + timedelta(days=1)).isoformat():
        raise click.BadParameter("is in the future, so it would match every receipt")
    return cutoff


@click.command()
@click.argument("receipt_id", metavar="[ID]", required=False)
@click.option("--user", metavar="ID", help="This user's payloads, by id or pseudonym.")
@click.option("--run", "run_id", metavar="ID", help="This run's payloads.")
@click.option(
    "--older-than",
    "--before",
    "before",
    callback=_parse_cutoff,
    metavar="WHEN",
    help="Payloads older than this: 90d, 12h, or a UTC time.",
)
@click.option(
    "--by", metavar="NAME", help="The name in the erasure receipt. [default: your login name]"
)
@click.option("--yes", "-y", is_flag=True, help="Erase. Without it, payloads are only counted.")
@key_option
@secret_option
@home_option
def erase(
    receipt_id: str | None,
    user: str | None,
    run_id: str | None,
    before: str | None,
    by: str | None,
    yes: bool,
    key: str | None,
    secret_env: str,
    home: str | None,
) -> None:
    """Permanently delete arguments and results from the store. The receipts still verify.

    A receipt must match every filter. The erasure is recorded in a new receipt.
    """
    if receipt_id is user is run_id is before is None:
        raise click.UsageError("expected at least one of ID, --user, --run and --older-than")
    archive = Archive(home)
    store = archive.store
    resolved_id = None if receipt_id is None else archive.load_receipt(receipt_id)["receipt_id"]
    selection = erasure.Selection(resolved_id, user, run_id, before)
    untimed_filter = selection._replace(before=None).build_filter(archive.encrypted_store)
    if (user, run_id) != (None, None) and not store.find_newest_positions(1, untimed_filter):
        raise MizanError("no receipt has that user or run, so nothing was erased; check its id")
    if not yes:
        count = sum(map(len, selection.iter_pages(archive.encrypted_store)))
        cutoff = f" from before {before[:19]} UTC" if before else ""
        raise MizanError(
            f"nothing was erased. With --yes, {format_count(count, 'payload')}{cutoff} would be, "
            f"for good, with any approvals of those calls. "
            f"The log has {store.count_receipts():,} receipts"
        )
    recorder = StoreRecorder(
        archive.encrypted_store, select_store_signer(archive, key, secret_env), Events()
    )
    erasure_receipts = erasure.erase(
        archive.encrypted_store, recorder, selection, resolve_user_name(by)
    )
    count = sum(len(receipt["erased"]["receipts"]) for receipt in erasure_receipts)
    if erasure_receipts:
        click.echo(
            f"Erased {format_count(count, 'payload')}. See {erasure_receipts[-1]['receipt_id']}."
        )
    else:
        click.echo("No payload that is still kept matches, so nothing was erased.")
    if receipt_id is None and (running_count := store.count_intents()):
        click.echo(
            f"Not covered: {format_count(running_count, 'call')} still running. Erase again later."
        )
