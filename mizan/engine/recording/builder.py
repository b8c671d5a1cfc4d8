"""Builds receipt drafts: the fields to sign, and the payload that is stored with them."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import orjson

from mizan.core.decision import Decision
from mizan.engine.call import Call, Identity
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.recorder import Recorder
from mizan.engine.state.evaluation import StatefulEvaluation
from mizan.policy.policy import Policy
from mizan.policy.result import PolicyResult
from mizan.receipt import document
from mizan.receipt.decoding import decode
from mizan.receipt.document import Document, truncate_name
from mizan.receipt.encoding import encode


def start_draft(
    recorder: Recorder,
    policy: Policy,
    call: Call,
    identity: Identity,
    decision: Decision,
    encoded_args: bytes,
) -> ReceiptDraft:
    subject = {
        "agent_id": truncate_name(call.agent),
        "model": truncate_name(call.model),
        "run_id": truncate_name(identity.run_id),
        "tool": truncate_name(call.tool),
    }
    action = document.ACTIONS[decision.action]
    observation = "reported" if call.is_reported else call.observation
    if observation == "reported" and not (call.is_reported or decision.allowed):
        observation = "gated"  # nothing ran, so the receipt relies on no report
    unsigned = document.build_unsigned_receipt(
        "call", observation, subject, action, decision.reason
    )
    user = identity.user
    unsigned["user"] = None if user is None else document.derive_pseudonym(recorder.mac, user)
    unsigned["call_id"] = truncate_name(call.call_id)
    unsigned["hash_scheme"] = recorder.hash_scheme
    unsigned["policy"] = {"digest": policy.digest, "rule_id": decision.rule_id}
    if decision.would is not None:
        unsigned["policy"]["would"] = document.ACTIONS[decision.would]
    if call.claim_stats is not None:
        unsigned["standing"] = call.claim_stats._asdict()
    if decision.stages:
        unsigned["stages"] = list(decision.stages)
    draft = ReceiptDraft.start(
        unsigned, recorder.create_salt(unsigned["receipt_id"]), encoded_args, call.redact
    )
    draft.receipt_lists, draft.lease = identity.receipt_lists, call.lease
    if (
        user is not None
        or identity.facts
        or call.aliases
        or call.context
        or call.now
        or call.siblings
        or (call.problem is not None)
    ):
        draft.context = _encode_context(call, identity)
    return draft


def _encode_context(call: Call, identity: Identity) -> bytes:
    context: dict[str, Any] = {
        "user": identity.user,
        "facts": sorted(identity.facts),
        "aliases": list(call.aliases),
        "siblings": list(call.siblings),
        "context": dict(call.context) if call.context else None,
        "now": call.now and call.now.isoformat(),
        "problem": None if call.problem is None else call.problem.reason,
    }
    return encode({name: value for name, value in context.items() if value not in (None, [])})


def restore_call_fields(context: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Call` that a payload's decoded `context` has."""
    return {
        "aliases": tuple(context.get("aliases", ())),
        "context": context.get("context"),
        "now": datetime.fromisoformat(context["now"]) if "now" in context else None,
    }


def build_certificate(unsigned: Document, ttl_seconds: float) -> Document:
    """Return the unsigned certificate that authorizes the call of the receipt `unsigned`."""
    header = document.build_unsigned_receipt(
        "certificate", "gated", unsigned["subject"], **unsigned["decision"]
    )
    expires_at = document.format_timestamp(time.time_ns() // 1000 + int(ttl_seconds * 1e6))
    fields = {
        "output": unsigned["input"],
        "for_receipt": unsigned["receipt_id"],
        "expires_at": expires_at,
    }
    return unsigned | header | fields


def add_reservation(draft: ReceiptDraft, reserved: dict[str, Any]) -> None:
    draft.context = encode(decode(draft.context or b"{}") | {"reserved": reserved})


def add_proofs(unsigned: Document, result: PolicyResult) -> None:
    if result.proofs and result.decision.allowed:
        proofs = [{"rule_id": rule, "proof": orjson.loads(proof)} for rule, proof in result.proofs]
        unsigned["proofs"] = proofs


def add_state(
    unsigned: Document, evaluation: StatefulEvaluation, facts_read: frozenset[str] | None
) -> None:
    origins = {
        fact: origin for fact, origin in evaluation.facts.items() if fact in (facts_read or ())
    }
    if origins:
        # A list, since a fact's name need not be ASCII and the keys of a receipt are.
        unsigned["facts"] = [{"name": fact, "origin": origins[fact]} for fact in sorted(origins)]
    if evaluation.approval is not None:
        unsigned["approval"] = evaluation.approval.build_receipt_summary()
    if evaluation.repeated_receipt_id is not None:
        unsigned["repeat_of"] = evaluation.repeated_receipt_id
    for hint_receipt_id in evaluation.pending_hints:
        unsigned["retry_of"] = hint_receipt_id
    if evaluation.replay is not None:
        unsigned["replay_of"] = evaluation.replay.receipt_id
