"""`mizan report`."""

import webbrowser
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click

from mizan.chain.verification import LogConsumer, LogVerification, VerifiedReceipts
from mizan.cli.evidence import Archive, home_option
from mizan.cli.log import since_option
from mizan.cli.logs import (
    Log,
    add_key_options,
    check_not_empty,
    checkpoints_option,
    get_anchored_size,
    read_checkpoints,
)
from mizan.cli.output import check_replaceable, write_output
from mizan.cli.receipt_files import read_receipts
from mizan.core import limits
from mizan.core.errors import StoreError, VerificationError
from mizan.core.terminal import escape_controls
from mizan.receipt.document import get_current_timestamp, truncate_name
from mizan.receipt.reading import is_blank, parse_json
from mizan.receipt.verification import check_consistency, check_signature
from mizan.store.filters import Filter
from mizan.store.index import Tally, compute_tallies
from mizan.tooling.html.payloads import DAMAGED, PayloadSection, get_payload_sections
from mizan.tooling.html.rendering import render
from mizan.tooling.html.words import LANGUAGES
from mizan.tooling.reports.overview import Overview
from mizan.tooling.reports.timelines import Step, Timelines
from mizan.tooling.reports.trust import Trust

# Keeps the page small enough for a browser to open quickly.
_MAX_PAYLOAD_BYTES = 2000
_MINUTE_PREFIX_LENGTH = len("2000-01-01T00:00")

_Summary = tuple[int, list[Tally], list[tuple[Any, ...]], Trust]


def _summarise_block(run_id: str | None, since: str | None, block: VerifiedReceipts) -> _Summary:
    selected = [
        (seq, receipt)
        for seq, _, receipt in block
        if run_id in (None, receipt["subject"]["run_id"]) and receipt["created_at"] >= (since or "")
    ]
    try:
        tallies = compute_tallies(0, (receipt for _, receipt in selected), _MINUTE_PREFIX_LENGTH)
        trust = Trust()
        for _, receipt in selected:
            trust.add(receipt)
        return len(block), tallies, [tuple(Step.from_receipt(*entry)) for entry in selected], trust
    except (LookupError, TypeError, AttributeError):
        raise VerificationError(
            "a Mizan field in a receipt is missing or has the wrong type"
        ) from None


class _ReportData:
    def __init__(self, timelines: Timelines) -> None:
        self.count, self.overview, self.timelines = 0, Overview(), timelines

    def add_summary(self, summary: _Summary) -> None:
        self.count += summary[0]
        self.overview.add(summary[1])
        self.timelines.add(summary[2])
        self.overview.trust.merge(summary[3])


def _is_unchained(path: str) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        first_line = next(
            (line for line in iter(partial(file.readline, 2**20), b"") if not is_blank(line)), b""
        )
    try:
        return "schema_version" in parse_json(first_line)
    except VerificationError:
        return False


def _read_unchained(log: Log, reader: LogConsumer) -> None:
    def verify_receipts() -> Iterator[tuple[int, bytes, dict[str, Any]]]:
        for seq, (location, receipt) in enumerate(read_receipts(log.name)):
            try:
                if log.keys:
                    check_signature(receipt, log.keys)
                check_consistency(receipt)
            except VerificationError as error:
                raise type(error)(f"{location}: {error}") from None
            yield seq, b"", receipt

    receipts = verify_receipts()
    while block := list(islice(receipts, 256)):
        reader.consume(reader.summarize(block))


def _get_log_status(
    log: Log, verified: LogVerification | None, count: int, checkpoint_size: int | None
) -> str:
    if not count:
        return "empty"
    if not log.keys:
        return "unchecked"
    is_anchored = verified and checkpoint_size == verified.count
    return (
        "verified" if verified and (is_anchored or not verified.unanchored_count) else "unordered"
    )


def _load_step_payload(archive: Archive, step: Step) -> list[PayloadSection]:
    for link in archive.store.iter_links(Filter(id=step.receipt_id)):
        receipt = archive.store.parse_document(link)
        try:
            return get_payload_sections(receipt, archive.load_payload(receipt), _MAX_PAYLOAD_BYTES)
        except StoreError:
            return DAMAGED
    return get_payload_sections({}, None, 0)


def _is_report(header: bytes) -> bool:
    return b'content="Mizan report"' in header


@click.command()
@click.argument("file", metavar="[LOG]", required=False)
@click.option("--out", metavar="FILE", help="[default: LOG.html, or mizan-report.html]")
@click.option("--open", "open_browser", is_flag=True, help="Open it in a browser.")
@click.option("--payloads", is_flag=True, help="Include arguments and results, in plaintext.")
@click.option("--run", "run_id", metavar="ID", help="Only this run.")
@since_option
@click.option("--lang", type=click.Choice(LANGUAGES, case_sensitive=False), default="en")
@checkpoints_option
@add_key_options
@home_option
def report(
    file: str | None,
    out: str | None,
    open_browser: bool,
    payloads: bool,
    run_id: str | None,
    since: str | None,
    lang: str,
    checkpoints: Sequence[str],
    secret_env: str,
    public_keys: Sequence[str],
    home: str | None,
) -> None:
    """Verify the store's log, or the JSONL file LOG, and write one HTML page about it.

    If verification fails, the page reports that first, and the exit status is that of verify-log.
    """
    out = out or (f"{file}.html" if file and Path(file).is_file() else "mizan-report.html")
    target = check_replaceable(out, _is_report)
    log = Log(file, home, secret_env, public_keys)
    archive = checkpoint_size = None
    if payloads:
        archive = log.archive or Archive(home)
        archive.store.check_data_key(archive.load_data_key().fingerprint)
    verified, failure = None, None
    with TemporaryFile() as spool:
        report_data = _ReportData(Timelines(spool))
        reader = LogConsumer(
            partial(_summarise_block, truncate_name(run_id), since), report_data.add_summary
        )
        try:
            anchors = read_checkpoints(checkpoints, log.keys)
            checkpoint_size = get_anchored_size(anchors)
            if file is not None and not anchors and _is_unchained(file):
                _read_unchained(log, reader)
            else:
                verified = log.verify(heads=[anchor.head for anchor in anchors], readers=[reader])
        except VerificationError as error:
            failure = error
        runs = report_data.timelines.select_timelines(limits.REPORT_RUNS, limits.REPORT_STEPS)
    status = (
        "failed" if failure else _get_log_status(log, verified, report_data.count, checkpoint_size)
    )
    notes = []
    if status == "verified":
        notes.append(
            ("no_checkpoint" if checkpoint_size is None else "has_checkpoint", checkpoint_size or 0)
        )
    if log.archive and (unfinished_count := log.archive.store.count_intents()):
        notes.append(("unfinished", unfinished_count))
    page = render(
        "report.html",
        lang,
        created_at=get_current_timestamp(),
        status=status,
        checked=report_data.count,
        problem=failure and str(failure),
        notes=notes,
        verified=verified,
        run_id=run_id,
        since=since,
        overview=report_data.overview,
        runs=runs,
        run_count=len(report_data.timelines),
        payloads=archive and partial(_load_step_payload, archive),
    )
    if write_output(out, [page.encode()], can_overwrite=_is_report):
        click.echo(
            escape_controls(f"Wrote {out}. Receipts: {report_data.count:,}. Status: {status}.")
        )
    if report_data.count and not report_data.overview.receipts:
        click.echo("No receipt matches --run and --since.", err=True)
    if open_browser and target is not None:
        webbrowser.open(target.as_uri())
    if failure is not None:
        raise type(failure)(f"{log.name}: {failure}")
    check_not_empty(report_data.count)
