"""Verifies an agent's answer against its run's receipts, and records the result."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from mizan.claims.claim import Claim, count_claim_verdicts, filter_false_claims
from mizan.claims.evidence import Evidence
from mizan.claims.replies import verify_reply_claims
from mizan.core import limits
from mizan.core.catalog import engine as messages
from mizan.core.decision import Decision
from mizan.core.values import parse_result
from mizan.engine.answer import UNSUPPORTED, Answer
from mizan.engine.call import AnswerContext, Call, Identity
from mizan.engine.inspection.run_evidence import RunEvidenceCache
from mizan.engine.recording import builder
from mizan.engine.recording.draft import ReceiptDraft
from mizan.engine.recording.recorder import Recorder
from mizan.engine.state.reader import StateReader
from mizan.policy.constraints.fields import iter_text_values
from mizan.policy.policy import Policy
from mizan.receipt.document import build_stage_entry, truncate_name
from mizan.receipt.encoding import encode

_SUPPORTED = Decision("allow", None, messages.ANSWER_SUPPORTED)


class AnswerChecker:
    def __init__(
        self, policy: Policy, state_reader: StateReader, descriptions: Mapping[str, str]
    ) -> None:
        self._policy, self._state_reader = policy, state_reader
        self._evidence_cache = RunEvidenceCache(
            state_reader, partial(Evidence, descriptions, policy.claims.get_tool_words)
        )

    def check(
        self,
        answer: object,
        call: Call,
        identity: Identity,
        context: AnswerContext,
        recorder: Recorder,
    ) -> Answer:
        recorder.ensure_ready()
        text = _extract_text(answer)
        with self._evidence_cache.lock_evidence(identity.run_id) as run_evidence:
            evidence = run_evidence.evidence
            for message in context.context:
                evidence.add_source_message(message)
            for message in context.user_messages:
                evidence.add_source_message(message, from_user=True)
            claims, request = verify_reply_claims(text, evidence), evidence.request
        if not (claims or context.tokens or context.always_record or run_evidence.retry_count):
            return Answer(text, claims, "allow", None)
        call.agent, call.model = call.agent or run_evidence.agent, call.model or run_evidence.model
        if identity.user is None and identity.has_run:
            identity = identity._replace(user=run_evidence.user)
        action = self._choose_action(
            claims,
            can_retry=context.can_retry and run_evidence.retry_count < self._policy.claims.retries,
        )
        decision = decide_claims(claims)
        decision = self._policy.apply_mode(
            decision if action == "allow" else decision._replace(action="block")
        )
        action = "allow" if decision.allowed else action
        draft = builder.start_draft(recorder, self._policy, call, identity, decision, encode(text))
        finish_answer_draft(draft, claims, request, context.tokens, sent_back=action == "retry")
        if claims:
            # Credit each call once, or one result with a long list could inflate the agent's trust.
            supporting_ids = {
                receipt_id
                for claim in claims
                if claim.verdict == "verified"
                for receipt_id in claim.receipts
            }
            counts = count_claim_verdicts(claims) | {
                "verified": len(supporting_ids - run_evidence.credited_receipt_ids)
            }
            run_evidence.credited_receipt_ids |= supporting_ids
            draft.on_commit = partial(self._state_reader.add_claim_stats, call.agent, counts)
        recorder.record(draft)
        return Answer(text, claims, action, draft.receipt)

    def _choose_action(
        self, claims: Sequence[Claim], *, can_retry: bool
    ) -> Literal["allow", "retry", "block"]:
        configured_action = self._policy.claims.action
        if configured_action == "record" or not filter_false_claims(claims):
            return "allow"
        return "retry" if configured_action == "retry" and can_retry else "block"


def _extract_text(answer: object) -> str:
    """Return the text of `answer`, joining the strings of a structured one."""
    data = (
        parse_result(answer)
        if not isinstance(answer, str) or answer.lstrip()[:1] in "{["
        else answer
    )
    return "\n".join(text for _, text in iter_text_values(data, ()))


def _select_signed_claims(claims: Sequence[Claim]) -> list[Claim]:
    return sorted(claims, key=lambda claim: claim.verdict == "verified")[: limits.SIGNED_CLAIMS]


def decide_claims(claims: Sequence[Claim]) -> Decision:
    return UNSUPPORTED if filter_false_claims(claims) else _SUPPORTED


def finish_answer_draft(
    draft: ReceiptDraft,
    claims: Sequence[Claim],
    request: str,
    tokens: tuple[int, int] | None = None,
    *,
    sent_back: bool = False,
) -> None:
    """Complete `draft`, whose input is the answer. The claims' text goes only into the payload."""
    unsigned = draft.unsigned
    counts, verdicts = count_claim_verdicts(claims), {claim.verdict for claim in claims}
    worst_verdict = next(
        (verdict for verdict in ("tampered", "unverified", "verified") if verdict in verdicts), None
    )
    unsigned["subject"]["tool"] = None
    unsigned |= {
        "kind": "answer",
        "verification": worst_verdict or "not_applicable",
        "claim_counts": counts,
    }
    unsigned["claims"] = [
        claim.signed() | {"tool": truncate_name(claim.tool)}
        for claim in _select_signed_claims(claims)
    ]
    unsigned["stages"] = [build_stage_entry("verify", "claims", ok=not filter_false_claims(claims))]
    if sent_back:
        unsigned["sent_back"] = True
    if tokens:
        unsigned["tokens"] = dict(zip(("input", "output"), map(int, tokens), strict=True))
    claim_spans = [
        {"text": claim.text, "start": claim.start, "end": claim.end}
        for claim in _select_signed_claims(claims)
    ]
    draft.end(encode({"claims": claim_spans, "request": request}), None)
