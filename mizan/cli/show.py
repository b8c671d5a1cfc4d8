"""`mizan show`."""

from typing import Any

import click
import orjson

from mizan.cli.evidence import Archive, home_option
from mizan.core.errors import BadKey, NoKey, VerificationError
from mizan.core.terminal import echo_fields, escape_controls, escape_json_controls
from mizan.receipt.document import Document
from mizan.receipt.payload import Payload
from mizan.receipt.verification import check_consistency


@click.command()
@click.argument("receipt_id", metavar="ID", default="last")
@click.option("--json", "as_json", is_flag=True, help="Print only the signed document.")
@home_option
def show(receipt_id: str, as_json: bool, home: str | None) -> None:
    """Show a receipt, with its arguments and result if the data key is available.

    ID is a receipt's id, its sequence number in `mizan log`, or `last`.
    """
    archive = Archive(home)
    receipt = archive.load_receipt(receipt_id)
    if as_json:
        click.echo(escape_json_controls(orjson.dumps(receipt, option=orjson.OPT_INDENT_2)))
        return
    signature = _describe_signature(archive, receipt)
    fields = _build_fields(receipt) | {"Signature": signature}
    try:
        if (payload := archive.load_payload(receipt)) is None:
            fields["Payload"] = archive.explain_missing_payload(receipt["receipt_id"])
        else:
            fields |= _build_payload_fields(receipt, payload)
    except BadKey as error:
        fields["Payload"] = f"cannot be opened: {error}"
    echo_fields(fields)
    for entry in receipt.get("proofs", ()):
        from mizan.logic.display import render

        click.echo(escape_controls(f"\nProof for rule `{entry['rule_id']}`"))
        for line in render(entry["proof"]):
            click.echo(escape_controls(line))


def _build_fields(receipt: Document) -> dict[str, Any]:
    subject, decision, execution = receipt["subject"], receipt["decision"], receipt["execution"]
    policy, position = receipt.get("policy", {}), receipt.get("position")
    facts = receipt.get("facts", ())
    if execution is None:
        outcome = "answered from a cache" if receipt.get("cached") else "did not run"
    elif receipt.get("duration_us") is None:
        outcome = execution["observed_status"]
    else:
        outcome = f"{execution['observed_status']}, in {receipt['duration_us'] / 1000:,.3f} ms"
    return {
        "Receipt": receipt["receipt_id"],
        "Kind": f"{receipt.get('kind')}, {receipt.get('observation')}",
        "Time": receipt["created_at"],
        "Position": position and f"{position['seq']} in {position['log_id']}",
        "Run": subject["run_id"],
        "User": receipt.get("user"),
        "Agent": subject["agent_id"],
        "Model": subject["model"],
        "Tool": subject["tool"],
        "Call": receipt.get("call_id"),
        "Decision": f"{decision['action']}: {decision['reason']}",
        "Rule": policy.get("rule_id"),
        "Policy": policy.get("digest"),
        "Facts": ", ".join(f"{fact['name']} (from {fact['origin']})" for fact in facts) or None,
        "Approval": _format_approval(receipt["approval"]) if "approval" in receipt else None,
        "Repeats": receipt.get("repeat_of"),
        "Replays": receipt.get("replay_of"),
        "Withheld": receipt.get("withheld", {}).get("reason"),
        "Completes": receipt.get("completes"),
        "Erased by": receipt.get("erased", {}).get("by"),
        "Erased": ", ".join(receipt.get("erased", {}).get("receipts", ())) or None,
        "Outcome": outcome if receipt.get("kind", "call") == "call" else None,
    }


def _format_approval(approval: dict[str, Any]) -> str:
    decisions = (
        f"{'approved' if vote['approved'] else 'rejected'} by {vote['by']} at {vote['at']}"
        for vote in approval["decisions"]
    )
    return f"{approval['id']}: {'; '.join(decisions) or approval['status']}"


def _describe_signature(archive: Archive, receipt: Document) -> str:
    signature = receipt["signature"]
    signer_label = " ".join(filter(None, (signature["algorithm"], signature["key_id"])))
    try:
        check_consistency(receipt)
        is_revoked = archive.verify_signature(receipt)
    except NoKey as error:
        return f"not checked: {error}"
    except VerificationError as error:
        raise type(error)(f"{receipt['receipt_id']}: {error}") from None
    return f"valid, {signer_label}" + ", from before that key was revoked" * is_revoked


def _build_payload_fields(receipt: Document, payload: Payload) -> dict[str, str]:
    if receipt.get("kind") == "erasure":
        return {}
    output_label = "Result" if receipt["decision"]["action"] == "allowed" else "Told"
    contents = {"Arguments": payload.input, output_label: payload.output}
    if receipt.get("kind") == "preflight":
        contents = {"Request": payload.input, "Result": payload.output}
    elif receipt.get("kind") == "answer" and payload.output:
        claims = zip(receipt["claims"], orjson.loads(payload.output)["claims"], strict=True)
        return {"Answer": payload.input.decode()} | {
            f"Claim {number}": f'{signed["verdict"]}: "{stored["text"]}" {signed["reason"]}'
            for number, (signed, stored) in enumerate(claims, 1)
        }
    return {label: content.decode() or "too large to keep" for label, content in contents.items()}
