"""`mizan demo`."""

import copy
import json
from importlib import import_module

import click

from mizan.cli.evidence import Archive, home_option
from mizan.cli.log import HEADER, format_log_row
from mizan.core.errors import BadSignature, MizanError
from mizan.engine.guard import Guard
from mizan.receipt.verification import check_signature

_POLICY = """\
rules:
  - {id: refunds, tool: refund, action: allow}
  - id: large-refunds
    tool: refund
    when: args.amount > 500
    action: block
    reason: Refunds over 500 are not allowed.
"""


@click.command()
@home_option
def demo(home: str | None) -> None:
    """Run a real LangGraph agent with a scripted model, and record it in the home directory."""
    from mizan.policy.parser import parse

    try:
        run_demo = import_module("mizan.adapters.langgraph.demo").run_demo
    except ImportError as error:
        raise MizanError(f"the demo needs the langgraph extra: {error}") from None
    archive = Archive(home)
    guard = Guard(parse(_POLICY, "demo").data, home=archive.home.path)

    _echo_heading("1. The policy")
    click.echo(_POLICY, nl=False)

    _echo_heading("2. An agent at work")
    with guard.run() as run:
        messages = run_demo(guard)
    for message in messages:
        call_text = (
            f"{message['tool']}({json.dumps(message['args'])})" if message.get("tool") else ""
        )
        click.echo(f"{message['role']:>9}: {call_text or message['text']}")
    if len(run.receipts) != 2:
        raise MizanError(f"the calls could not be recorded in {guard.home}")

    _echo_heading(f"3. Its receipts, in {guard.home}")
    click.echo(HEADER)
    keys = archive.load_trusted_keys(None)
    for receipt in run.receipts:
        check_signature(receipt, keys)
        click.echo(format_log_row(receipt["position"]["seq"], receipt))
    click.echo("Both signatures are valid.")

    _echo_heading("4. A tampered copy, with `blocked` changed to `allowed`")
    forged = copy.deepcopy(run.receipts[0])
    forged["decision"]["action"] = "allowed"
    try:
        check_signature(forged, keys)
    except BadSignature as error:
        click.echo(f"Caught: {error}.")
    else:
        raise MizanError("the tampered receipt passed signature verification")
    click.echo("\nNext, try `mizan show last`, `mizan verify-log` and `mizan init`.")


def _echo_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)
