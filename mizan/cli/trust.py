"""`mizan status`, `ci`, `analyze`, `feedback` and `watch`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import click

from mizan.chain.verification import LogConsumer, VerifiedReceipts
from mizan.cli.evidence import Archive, home_option
from mizan.cli.log import follow_links, format_log_row, since_option
from mizan.cli.logs import Log, add_key_options
from mizan.cli.receipt_files import read_receipts
from mizan.cli.tables import echo_json, echo_table, json_option
from mizan.core.errors import BadKey, MizanError
from mizan.core.formatting import format_count
from mizan.core.terminal import escape_controls
from mizan.receipt.claim_records import iter_receipt_claims
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, truncate_name
from mizan.receipt.event_names import classify_receipt, needs_attention
from mizan.store.filters import Filter
from mizan.tooling.reports.advice import derive_advice
from mizan.tooling.reports.patterns import Patterns
from mizan.tooling.reports.trust import Score, Trust

_TITLES = {
    "misreported": "Most misreported",
    "refused": "Blocked and held, by rule",
    "errors": "Calls that did not end well",
    "repeated": "Identical calls within a run",
    "slowest": "Slowest tools",
    "tokens": "Tokens",
}


_imported_option = click.option(
    "--imported", is_flag=True, help="Count receipts that were imported from transcripts too."
)


def _add_log_options(command: Callable[..., Any]) -> Callable[..., Any]:
    agent_option = click.option("--agent", metavar="NAME", help="Only this agent.")
    for add_option in (
        home_option,
        json_option,
        since_option,
        agent_option,
        click.argument("file", required=False),
    ):
        command = add_option(command)
    return command


def _read_matching_receipts(
    file: str | None, home: str | None, agent: str | None, since: str | None
) -> Iterator[Document]:
    if file is None:
        store = Archive(home).store
        yield from map(
            store.parse_document, store.iter_links(Filter(agent=truncate_name(agent), since=since))
        )
        return
    yield from (
        receipt for _, receipt in read_receipts(file) if _matches_filters(receipt, agent, since)
    )


def _matches_filters(receipt: Document, agent: str | None, since: str | None) -> bool:
    matches_agent = truncate_name(agent) in (None, receipt["subject"]["agent_id"])
    return matches_agent and receipt["created_at"] >= (since or "")


def _format_summary(trust: Trust) -> str:
    call_count = format_count(trust.calls, "call")
    return f"{_format_score(trust.total)} {call_count}.{_format_excluded(trust)}"


def _format_excluded(trust: Trust) -> str:
    message = (
        f" Left out, without --imported: {format_count(trust.excluded_count, 'imported receipt')}."
    )
    return message if trust.excluded_count else ""


def _format_score(score: Score) -> str:
    data = score.to_dict()
    if score.trust is None:
        return "No claims, so no score."
    return (
        f"Trust {score.trust:.1%}, grade {data['grade']}, {data['risk']} risk: "
        f"{data['verified']:,} of {format_count(data['claims'], 'claim')} verified."
    )


@click.command()
@_imported_option
@_add_log_options
def status(imported: bool, as_json: bool, **selection: Any) -> None:
    """Show trust by agent, model and tool, in the store or in the log in FILE.

    The receipts are not verified: `mizan ci` verifies them first.
    """
    trust = Trust(with_imported=imported)
    for receipt in _read_matching_receipts(**selection):
        trust.add(receipt)
    if as_json:
        echo_json(trust.to_dict())
        return
    click.echo(_format_summary(trust))
    for dimension, scores in trust.by.items():
        if scores:
            click.echo()
            rows = ({dimension: name} | scores[name].to_dict() for name in sorted(scores))
            echo_table([record | {"trust": f"{record['trust']:.1%}"} for record in rows])


def _parse_fraction(context: click.Context, option: click.Parameter, text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = -1
    if not 0 <= value <= 100:
        raise click.BadParameter("expected a fraction such as 0.95, or a percentage such as 95%")
    return value / 100 if value > 1 or "%" in text else value


@click.command()
@click.option(
    "--min-trust", default="0.95", show_default=True, callback=_parse_fraction, metavar="FRACTION"
)
@click.option(
    "--min-receipts",
    default=1,
    show_default=True,
    type=click.IntRange(0),
    help="The minimum number of calls.",
)
@_imported_option
@add_key_options
@_add_log_options
def ci(
    min_trust: float,
    min_receipts: int,
    imported: bool,
    secret_env: str,
    public_keys: Sequence[str],
    as_json: bool,
    **selection: Any,
) -> int:
    """Verify the log, and fail unless it has enough receipts and enough trust.

    Exit status: 0 passed; 1 too little trust or evidence, or a broken chain; 2 and 4 as verify-log.
    """
    trust, exit_status, verified = Trust(), 1, None
    summarise_block = partial(
        _compute_block_trust, selection["agent"], selection["since"], imported
    )
    try:
        log = Log(selection["file"], selection["home"], secret_env, public_keys)
        log.require_keys()
        verified = log.verify(readers=[LogConsumer(summarise_block, trust.merge)])
    except MizanError as error:
        trust, failures, exit_status = Trust(), [str(error)], error.exit_status
    else:
        failures = list(_check_thresholds(trust, min_trust, min_receipts))
    if as_json:
        echo_json(
            {
                "ok": not failures,
                "log_verified": verified is not None,
                "failures": failures,
                **trust.to_dict(),
            }
        )
    else:
        failure_text = "\n".join(escape_controls(f"Failed: {failure}") for failure in failures)
        click.echo(
            failure_text + _format_excluded(trust)
            if failure_text
            else f"Passed. {_format_summary(trust)}"
        )
    return exit_status if failures else 0


def _compute_block_trust(
    agent: str | None, since: str | None, imported: bool, block: VerifiedReceipts
) -> Trust:
    trust = Trust(with_imported=imported)
    for _, _, receipt in block:
        if _matches_filters(receipt, agent, since):
            trust.add(receipt)
    return trust


def _check_thresholds(trust: Trust, min_trust: float, min_receipts: int) -> Iterator[str]:
    if trust.calls < min_receipts:
        yield f"the log has {format_count(trust.calls, 'call')}, and {min_receipts:,} are needed."
    if trust.total.trust is None:
        if min_trust:
            yield "the log has no claims, so there is no score."
    elif trust.total.trust < min_trust:
        yield f"trust is {trust.total.trust:.1%}, and {min_trust:.1%} is needed."


def _collect_patterns(selection: dict[str, Any]) -> Patterns:
    open_payload = None
    if selection["file"] is None:
        archive = Archive(selection["home"])
        archive.store.count_receipts()  # a missing store must not look like a missing key
        try:
            archive.load_data_key()
            open_payload = archive.load_payload
        except BadKey as error:
            click.echo(escape_controls(f"Identical calls cannot be found: {error}"), err=True)
    patterns = Patterns(open_payload)
    for receipt in _read_matching_receipts(**selection):
        patterns.add(receipt)
    return patterns


@click.command()
@click.option(
    "--top", default=10, show_default=True, type=click.IntRange(1), help="Rows per table."
)
@_add_log_options
def analyze(top: int, as_json: bool, **selection: Any) -> None:
    """Show misreported tools, blocks, errors, repeats, slow tools and tokens."""
    data = _collect_patterns(selection).to_dict(top)
    if as_json:
        echo_json(data)
        return
    for name, rows in data.items():
        click.echo(click.style(_TITLES[name], bold=True) + ("" if rows else ": none"))
        if rows:
            echo_table(
                [
                    record | {"receipts": record["receipts"][-1]}
                    if "receipts" in record
                    else record
                    for record in rows
                ]
            )
        click.echo()


@click.command()
@_add_log_options
def feedback(as_json: bool, **selection: Any) -> None:
    """Suggest changes to the prompt and the policy, each with its evidence."""
    suggestions = derive_advice(_collect_patterns(selection))
    if as_json:
        echo_json([advice._asdict() for advice in suggestions])
        return
    for advice in suggestions:
        click.echo(escape_controls(f"In the {advice.where}: {advice.change}"))
        click.echo(escape_controls(f"  {advice.because} See {', '.join(advice.receipts)}.") + "\n")
    if not suggestions:
        click.echo("The log shows nothing to change.")


@click.command()
@click.option("--agent", metavar="NAME", help="Only this agent.")
@since_option
@home_option
def watch(agent: str | None, since: str | None, home: str | None) -> None:
    """Print false claims, refusals and failures as they happen, with the trust since it started."""
    archive, trust = Archive(home), Trust()
    start = 0 if since or not archive.encrypted_store.exists() else archive.store.count_receipts()
    click.echo(escape_controls(f"Watching {archive.encrypted_store.store.name}"), err=True)
    for link in follow_links(archive, Filter(agent=truncate_name(agent), since=since), start):
        trust.add(receipt := archive.store.parse_document(link))
        if needs_attention(receipt):
            click.echo(format_log_row(link.seq, receipt))
        if classify_receipt(receipt) == "answer.false":
            for claim, text in zip(
                iter_receipt_claims(receipt), _load_claim_texts(archive, receipt), strict=False
            ):
                if claim["verdict"] != "verified":
                    click.echo(
                        escape_controls(f"       {claim['verdict']}: {text} {claim['reason']}")
                    )
            click.echo(f"       {_format_score(trust.total)}")


def _load_claim_texts(archive: Archive, receipt: Document) -> list[str]:
    try:
        payload = archive.load_payload(receipt)
    except BadKey:
        payload = None
    if payload is None:
        return [f"({claim['kind']})" for claim in iter_receipt_claims(receipt)]
    return [f'"{claim["text"]}"' for claim in decode(payload.output)["claims"]]
