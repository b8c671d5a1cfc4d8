"""`mizan audit` and `mizan check-claims`."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from mizan.claims.audit import audit_transcript
from mizan.claims.claim import Claim, filter_false_claims
from mizan.claims.structured import (
    ReceiptedCall,
    ReceiptedCallIndex,
    has_arguments,
    parse_claim_tool,
    verify_structured_claim,
)
from mizan.claims.transcripts import TranscriptToolCall, coerce_to_list, parse_transcript_events
from mizan.cli.evidence import Archive, home_option
from mizan.cli.tables import echo_json, json_option
from mizan.core import limits
from mizan.core.content import extract_content_texts
from mizan.core.errors import ClaimMismatch, TranscriptError
from mizan.core.formatting import format_count
from mizan.core.terminal import escape_controls
from mizan.engine.discovery import find_policy, load_policy
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, get_call_outcome, truncate_name
from mizan.store.filters import Filter
from mizan.tooling.authoring.json_files import read_json_values

_run_option = click.option("--run", "run_id", metavar="ID", help="Only this run's receipts.")
_show_all_option = click.option("--all", "show_all", is_flag=True, help="List verified claims too.")


def _read_recorded_calls(
    archive: Archive, run_id: str | None, tools: Collection[str]
) -> Iterator[ReceiptedCall]:
    receipt_filter = Filter(kind="call", run_id=truncate_name(run_id))

    def is_selected(receipt: Document) -> bool:
        return receipt["subject"]["tool"] in tools

    for receipt in archive.read_verified_receipts(receipt_filter, is_selected):
        payload, subject = archive.load_payload(receipt), receipt["subject"]
        args, result = (decode(encoded or b"null") for encoded in (payload or (b"",) * 3)[1:3])
        identifiers = (
            receipt["receipt_id"],
            subject["run_id"],
            receipt.get("call_id"),
            subject["tool"],
        )
        yield ReceiptedCall(*identifiers, args, result, get_call_outcome(receipt))


def _parse_conversations(values: list[Any]) -> list[dict[str, Any]]:
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if all(isinstance(value, dict) and "messages" not in value for value in values):
        values = [values]
    conversations = [{"messages": value} if isinstance(value, list) else value for value in values]
    if not all(
        isinstance(value, dict) and isinstance(value.get("messages"), list)
        for value in conversations
    ):
        raise TranscriptError('expected a list of messages, or objects with "messages"')
    events = (
        event for value in conversations for event in parse_transcript_events(value["messages"])
    )
    if not any(
        isinstance(event, TranscriptToolCall) or event.role == "assistant" for event in events
    ):
        raise TranscriptError("it has no message from an assistant")
    return conversations


def _create_receipt_matcher(
    calls: ReceiptedCallIndex, missing: list[TranscriptToolCall]
) -> Callable[[TranscriptToolCall], TranscriptToolCall]:
    """Return a function that matches a call to its receipt, or appends the call to `missing`."""

    def match_receipt(call: TranscriptToolCall) -> TranscriptToolCall:
        matches = (
            recorded
            for recorded in calls.get_calls_by_tool(call.tool)
            if _is_same_call(recorded, call)
        )
        if (recorded := next(matches, None)) is None:
            missing.append(call)
            return replace(call, outcome="unrecorded")
        calls.consume_call(recorded)
        # A held call has a second receipt if it was approved, and the transcript has one call.
        if recorded.outcome == "held" and recorded.call_id is not None:
            later_calls = (
                other
                for other in calls.get_calls_by_tool(call.tool)
                if other[1:3] == recorded[1:3] and other.outcome != "held"
            )
            recorded = next(map(calls.consume_call, list(later_calls)[:1]), recorded)
        return replace(
            call, id=recorded.receipt_id, result=recorded.result, outcome=recorded.outcome
        )

    return match_receipt


def _is_same_call(recorded: ReceiptedCall, call: TranscriptToolCall) -> bool:
    """Compare only string arguments when the ids match: validation may coerce "9" to 9.0."""
    if (
        recorded.call_id != call.id
        or not isinstance(call.args, dict)
        or not isinstance(recorded.args, dict)
    ):
        return recorded.call_id in (None, call.id) and has_arguments(recorded, call.args)
    string_args = {
        name: value
        for name, value in call.args.items()
        if isinstance(value, str) and isinstance(recorded.args.get(name), str)
    }
    return has_arguments(recorded, string_args)


def _echo_claim(location: str, claim: Claim) -> None:
    references = f" See {', '.join(claim.receipts)}." if claim.receipts else ""
    click.echo(
        escape_controls(
            f'{location}: {claim.verdict} {claim.kind}: "{claim.text}" {claim.reason}{references}'
        )
    )


def _format_claim_counts(claims: list[Claim]) -> str:
    verified_count = len(claims) - len(filter_false_claims(claims))
    return f"{format_count(len(claims), 'claim')}, {verified_count:,} verified."


@click.command()
@click.argument("file")
@click.option("--home", metavar="DIR", help="Also verify the calls against this directory's store.")
@click.option(
    "--policy", metavar="FILE", help="Supplies claims.words. [default: the nearest mizan.yaml]"
)
@_run_option
@_show_all_option
@json_option
def audit(
    file: str,
    home: str | None,
    policy: str | None,
    run_id: str | None,
    show_all: bool,
    as_json: bool,
) -> int:
    """Verify the assistant's claims in a transcript against its calls.

    FILE has OpenAI or Anthropic messages, as JSON or JSONL. Exit status: 0; 5 if a claim is not
    verified or a call has no receipt; 1 if FILE cannot be read.
    """
    values = read_json_values(file, limits.TRANSCRIPT_BYTES, TranscriptError)
    words = load_policy(find_policy(policy, Path.cwd())).claims.get_tool_words
    indexed_claims: list[tuple[int, Claim]] = []
    missing: list[tuple[int, TranscriptToolCall]] = []
    try:
        conversations, calls = _parse_conversations(values), None
        if home is not None or run_id is not None:
            events = (
                event
                for conversation in conversations
                for event in parse_transcript_events(conversation["messages"])
            )
            tools = {event.tool for event in events if isinstance(event, TranscriptToolCall)}
            calls = ReceiptedCallIndex(_read_recorded_calls(Archive(home), run_id, tools))
        for index, conversation in enumerate(conversations):
            unrecorded: list[TranscriptToolCall] = []
            claims = audit_transcript(
                conversation["messages"],
                system="\n".join(
                    extract_content_texts(
                        conversation.get("system") or conversation.get("instructions")
                    )
                ),
                tools=coerce_to_list(conversation.get("tools")),
                words=words,
                vouch=None if calls is None else _create_receipt_matcher(calls, unrecorded),
            )
            indexed_claims += ((index, claim) for claim in claims)
            missing += ((index, call) for call in unrecorded)
    except TranscriptError as error:
        raise TranscriptError(f"{file}: {error}") from None
    claims = [claim for _, claim in indexed_claims]
    if as_json:
        missing_calls = [
            {
                "conversation": index,
                "message_index": item.message_index,
                "id": item.id,
                "tool": item.tool,
            }
            for index, item in missing
        ]
        echo_json(
            {
                "claims": [
                    {"conversation": index} | item.to_dict() for index, item in indexed_claims
                ],
                "calls_without_receipts": missing_calls,
            }
        )
    else:
        prefix = "conversation {}, message {}" if len(conversations) > 1 else "message {1}"
        for index, claim in indexed_claims:
            if show_all or claim.verdict != "verified":
                _echo_claim(prefix.format(index, claim.message_index), claim)
        for index, call in missing:
            click.echo(
                escape_controls(
                    f"{prefix.format(index, call.message_index)}: no receipt for the call "
                    f"to `{call.tool}`."
                )
            )
        click.echo(
            _format_claim_counts(claims)
            + ("" if calls is None else f" {format_count(len(missing), 'call')} with no receipt.")
        )
    return ClaimMismatch.exit_status if missing or filter_false_claims(claims) else 0


@click.command()
@click.argument("file")
@_run_option
@_show_all_option
@json_option
@home_option
def check_claims(
    file: str, run_id: str | None, show_all: bool, as_json: bool, home: str | None
) -> int:
    """Verify a JSON or JSONL file of claims (tool, arguments and result) against the store.

    Exit status: 0 if all are verified, 5 if not, 1 if FILE cannot be read.
    """
    values = read_json_values(file, limits.TRANSCRIPT_BYTES, TranscriptError)
    if len(values) == 1 and isinstance(values[0], dict):
        values = [values[0].get("claims", values)]
    values = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not values:
        raise TranscriptError(f"{file}: it has no claims")
    try:
        tools = {
            parse_claim_tool(claim, claim_number) for claim_number, claim in enumerate(values, 1)
        }
    except TranscriptError as error:
        raise TranscriptError(f"{file}: {error}") from None
    calls = ReceiptedCallIndex(_read_recorded_calls(Archive(home), run_id, tools))
    claims = [
        verify_structured_claim(claim, claim_number, calls)
        for claim_number, claim in enumerate(values, 1)
    ]
    if as_json:
        echo_json({"claims": [claim.signed() for claim in claims]})
    else:
        for claim in claims if show_all else filter_false_claims(claims):
            _echo_claim(f"claim {claim.message_index}", claim)
        click.echo(_format_claim_counts(claims))
    return ClaimMismatch.exit_status if filter_false_claims(claims) else 0
