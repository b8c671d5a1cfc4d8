"""`mizan approvals`."""

import getpass
import time
from typing import Any

import click
import orjson

from mizan.cli.evidence import Archive, home_option
from mizan.core.terminal import echo_fields, escape_controls, escape_json_controls
from mizan.engine.state.approval import Approval
from mizan.engine.state.approvals import Approvals

_MAX_ARGUMENTS_LENGTH = 100

_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object per line."
)
_all_option = click.option(
    "--all", "show_all", is_flag=True, help="List the last 50, in any state."
)
_by_option = click.option("--by", metavar="NAME", help="The approver. [default: your login name]")
_id_argument = click.argument("approval_id", metavar="ID")


def _open_approvals(home: str | None) -> Approvals:
    archive = Archive.open_for_subcommand(home)
    archive.store.count_receipts()  # raises for a missing store, unlike an empty one
    return Approvals(archive.encrypted_store, time.time)


@click.group(invoke_without_command=True)
@_all_option
@_json_option
@home_option
@click.pass_context
def approvals(context: click.Context, /, **options: Any) -> None:
    """List and decide held calls. With no subcommand, list the pending ones."""
    if context.invoked_subcommand is None:
        context.invoke(list_approvals, **options)


@approvals.command("list")
@_all_option
@_json_option
@home_option
def list_approvals(show_all: bool, as_json: bool, home: str | None) -> None:
    """List the calls that are pending approval."""
    selected = _open_approvals(home).recent() if show_all else _open_approvals(home).pending()
    if not selected and not as_json:
        click.echo("No call is waiting.")
    for approval in selected:
        if as_json:
            _echo_json(approval)
            continue
        arguments = approval.encoded_args.decode()
        if len(arguments) > _MAX_ARGUMENTS_LENGTH:
            arguments = f"{arguments[:_MAX_ARGUMENTS_LENGTH]}… (cut: see `mizan approvals show`)"
        click.echo(
            escape_controls(
                f"{approval.id}  {_format_status(approval)}  {approval.tool} {arguments}"
            )
        )
        click.echo(f"    {escape_controls(approval.reason)}")


@approvals.command()
@_id_argument
@_json_option
@home_option
def show(approval_id: str, as_json: bool, home: str | None) -> None:
    """Show a held call, with its exact arguments."""
    approval = _open_approvals(home).get(approval_id)
    if as_json:
        _echo_json(approval)
        return
    echo_fields(
        {
            "Approval": approval.id,
            "Status": _format_status(approval),
            "Tool": approval.tool,
            "Arguments": approval.encoded_args.decode(),
            "Reason": approval.reason,
            "Rule": approval.rule_id,
            "Grants": ", ".join(approval.facts) or None,
            "Run": approval.run_id,
            "User": approval.user,
            "Agent": approval.agent,
            "Asked": approval.created_at,
            "Expires": approval.expires_at,
            "Spent by": approval.receipt_id,
        }
    )
    for vote in approval.votes:
        vote_summary = f"{vote.by}, {vote.at}" + (f": {vote.comment}" if vote.comment else "")
        echo_fields({"Approved" if vote.approved else "Rejected": vote_summary})


@approvals.command()
@_id_argument
@_by_option
@click.option("--comment", "--reason", default="", help="Stored with the approval, encrypted.")
@home_option
def approve(approval_id: str, by: str | None, comment: str, home: str | None) -> None:
    """Allow a held call to run once."""
    _echo_status(
        _open_approvals(home).approve(approval_id, by=resolve_user_name(by), comment=comment)
    )


@approvals.command()
@_id_argument
@_by_option
@click.option("--reason", "--comment", default="", help="The reason sent to the model.")
@home_option
def reject(approval_id: str, by: str | None, reason: str, home: str | None) -> None:
    """Reject a held call."""
    _echo_status(_open_approvals(home).reject(approval_id, by=resolve_user_name(by), reason=reason))


def resolve_user_name(name: str | None) -> str:
    """Return `name`, or the login name if it is None."""
    try:
        return getpass.getuser() if name is None else name
    except (KeyError, OSError):
        raise click.UsageError("--by is required: the login name could not be determined") from None


def _format_status(approval: Approval) -> str:
    if approval.status == "pending" and approval.required_approver_count > 1:
        return f"pending ({len(approval.votes)} of {approval.required_approver_count} approvers)"
    return approval.status


def _echo_status(approval: Approval) -> None:
    click.echo(escape_controls(f"{approval.id} for {approval.tool} is {_format_status(approval)}."))


def _echo_json(approval: Approval) -> None:
    click.echo(escape_json_controls(orjson.dumps(approval.to_dict(with_payload=True))))
