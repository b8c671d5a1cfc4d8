"""Runs the preflight check of a user's request, and records the result."""

from mizan.core.catalog import engine as messages
from mizan.core.decision import Decision
from mizan.core.errors import Contradicted
from mizan.engine.call import Call, Identity
from mizan.engine.recording import builder
from mizan.engine.recording.recorder import Recorder
from mizan.engine.runs import get_current_run
from mizan.policy.policy import Policy
from mizan.prompt.context import PreflightContext
from mizan.prompt.rewriting import Preflight, preflight
from mizan.receipt.encoding import encode

_PASSED = Decision("allow", None, messages.REQUEST_CONSISTENT)
_CONTRADICTED = Decision("block", None, messages.REQUEST_CONTRADICTORY)


def run_preflight(
    text: str,
    context: PreflightContext | None,
    policy: Policy,
    recorder: Recorder,
    call: Call,
    identity: Identity,
) -> Preflight:
    result = preflight(text, context)
    stages = tuple(record.to_dict() for record in result.receipt.stages)
    decision = (_PASSED if result.ok else _CONTRADICTED)._replace(stages=stages)
    decision = policy.apply_mode(decision)
    recorder.ensure_ready()
    draft = builder.start_draft(recorder, policy, call, identity, decision, encode(text))
    draft.unsigned["kind"], draft.unsigned["subject"]["tool"] = "preflight", None
    output = {"output": result.output, "trace": list(map(list, result.trace))}
    draft.end(encode(output | {"contradiction": result.contradiction}), None)
    recorder.record(draft)
    if not decision.allowed:
        raise Contradicted(result.contradiction or "", decision, draft.receipt)
    if (run := get_current_run()) is not None:
        run.input = text
    return result
