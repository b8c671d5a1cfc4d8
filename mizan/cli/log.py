"""`mizan log`."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import click

from mizan.chain.links import Link
from mizan.cli.evidence import Archive, home_option
from mizan.core.errors import StoreError
from mizan.core.terminal import escape_controls, escape_json_controls
from mizan.engine.audit.erasure import Selection
from mizan.policy.fields import parse_duration
from mizan.receipt.document import ACTIONS, Document, truncate_name
from mizan.store.filters import Filter
from mizan.store.receipts import Store

_DEFAULT_LIMIT = 50
_POLL_SECONDS = 0.2
_COLOURS = {"allowed": "green", "blocked": "red", "escalated": "yellow"}
_ROW_FORMAT = "{:>5}  {:19}  {:32}  {}  {:9}  {:18}  {}"
HEADER = _ROW_FORMAT.format("#", "time (UTC)", "receipt", "decision ", "outcome", "tool", "reason")


def format_log_row(seq: int, receipt: Document) -> str:
    action, execution = receipt["decision"]["action"], receipt["execution"]
    placeholder = (
        "cached" if receipt.get("cached") else "replayed" if "replay_of" in receipt else "-"
    )
    outcome = execution["observed_status"] if execution else placeholder
    return _ROW_FORMAT.format(
        seq,
        escape_controls(receipt["created_at"][:19].replace("T", " ")),
        escape_controls(receipt["receipt_id"]),
        click.style(escape_controls(action).ljust(9), fg=_COLOURS.get(action)),
        escape_controls(str(outcome)),
        escape_controls(receipt["subject"]["tool"] or f"({receipt.get('kind', '-')})"),
        escape_controls(receipt["decision"]["reason"]),
    )


def parse_time_option(
    context: click.Context, option: click.Parameter, text: str | None
) -> str | None:
    if text is None:
        return None
    try:
        if seconds := parse_duration(text):
            timestamp = datetime.now(UTC) - timedelta(seconds=seconds)
        else:
            timestamp = datetime.fromisoformat(text)
        utc = timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "expected a duration such as 15m, 2h or 7d, or an ISO 8601 time"
        ) from None
    return utc.isoformat(timespec="microseconds")


since_option = click.option(
    "--since", callback=parse_time_option, metavar="WHEN", help="15m, 2h, 7d, or a UTC time."
)


def _wait_for_store(archive: Archive) -> None:
    while not archive.encrypted_store.exists():
        time.sleep(_POLL_SECONDS)


def follow_links(archive: Archive, receipt_filter: Filter, start: int | None) -> Iterator[Link]:
    _wait_for_store(archive)
    while True:
        end = archive.store.count_receipts()
        yield from archive.store.iter_links(receipt_filter, start=start, end=end)
        start = end
        time.sleep(_POLL_SECONDS)


@click.command()
@click.option("--run", "run_id", metavar="ID", help="Only this run.")
@click.option("--tool", metavar="NAME", help="Only this tool.")
@click.option("--agent", metavar="NAME", help="Only this agent.")
@click.option("--user", metavar="ID", help="Only this user, by id or pseudonym.")
@click.option(
    "--decision",
    "--action",
    type=click.Choice([*ACTIONS, *ACTIONS.values()], case_sensitive=False),
    metavar="[allow|block|hold]",
)
@click.option("--outcome", type=click.Choice(["ok", "error", "cancelled", "unknown"], False))
@click.option("--kind", metavar="KIND", help="Only this kind of receipt, such as call.")
@since_option
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0),
    metavar="N",
    help=f"Only the last N; 0 for all. [default: {_DEFAULT_LIMIT}; with --json, all]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one receipt document per line.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing receipts as they are written.")
@home_option
def log(
    run_id: str | None,
    tool: str | None,
    agent: str | None,
    user: str | None,
    decision: str | None,
    outcome: str | None,
    kind: str | None,
    since: str | None,
    limit: int | None,
    as_json: bool,
    follow: bool,
    home: str | None,
) -> None:
    """List the store's receipts, oldest first. They are not verified: use verify-log for that."""
    archive = Archive(home)
    if follow:
        _wait_for_store(archive)
    store = archive.store
    receipt_filter = Filter(
        run_id=truncate_name(run_id),
        tool=truncate_name(tool),
        agent=truncate_name(agent),
        user_id=Selection(user=user).build_filter(archive.encrypted_store).user_id,
        action=decision and ACTIONS.get(decision, decision),
        outcome=outcome,
        kind=kind,
        since=since,
    )
    effective_limit = _DEFAULT_LIMIT if limit is None and not as_json else limit
    end = store.count_receipts()
    newest = (
        store.find_newest_positions(min(effective_limit, end) + 1, receipt_filter, end)
        if effective_limit
        else []
    )
    start = min(newest[:effective_limit], default=end) if effective_limit else None
    if not as_json:
        if limit is None and len(newest) > _DEFAULT_LIMIT:
            click.echo(f"The last {_DEFAULT_LIMIT} are shown; -n 0 shows all.", err=True)
        click.echo(HEADER)
    for link in (
        follow_links(archive, receipt_filter, start)
        if follow
        else store.iter_links(receipt_filter, start=start)
    ):
        click.echo(
            escape_json_controls(link.receipt) if as_json else _format_stored_row(store, link)
        )


def _format_stored_row(store: Store, link: Link) -> str:
    try:
        return format_log_row(link.seq, store.parse_document(link))
    except (KeyError, TypeError, AttributeError):
        raise StoreError(f"{store.name}: receipt {link.seq} is damaged") from None
