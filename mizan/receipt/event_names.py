"""Classifies a receipt by the event name that listeners, reports and the console share."""

from mizan.receipt.document import Document, get_call_outcome

SUCCESS_EVENTS = frozenset(
    ("call.ok", "call.skipped", "answer.sound", "preflight.passed", "scan.passed", "erasure.passed")
)


def classify_receipt(receipt: Document) -> str:
    kind, passed = receipt.get("kind", "call"), receipt["decision"]["action"] == "allowed"
    if receipt["verification"] in ("unverified", "tampered"):
        return "answer.false"
    if kind in ("answer", "attestation"):
        return "answer.sound"
    if kind != "call":
        return f"{kind}.{'passed' if passed else 'refused'}"
    if "withheld" in receipt:
        return "call.withheld"
    skipped = passed and receipt["execution"] is None
    return "call.skipped" if skipped else f"call.{get_call_outcome(receipt)}"


def needs_attention(receipt: Document) -> bool:
    return classify_receipt(receipt) not in SUCCESS_EVENTS or "would" in receipt.get("policy", ())
