"""The fastest peer for each case. This runs in an environment without Mizan.

`python -m benchmarks.peers fill|verify ALGORITHM FILE [COUNT]` serves the verification timings.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.workload import ARGS, LARGE, LARGE_WITH_NULLS, SECRET, SEED, SMALL

KEY = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(SEED))


def _build_agt_decision(count):
    from agent_os.policies import PolicyDocument, PolicyEvaluator

    condition = {"field": "tool_name", "operator": "eq"}
    rules = [
        {"name": f"rule {n}", "action": "deny", "condition": condition | {"value": f"tool_{n}"}}
        for n in range(count)
    ]
    engine = PolicyEvaluator([PolicyDocument(rules=rules, defaults={"action": "allow"})])
    assert engine.evaluate({"tool_name": "search"}).allowed
    assert not engine.evaluate({"tool_name": f"tool_{count - 1}"}).allowed
    return partial(engine.evaluate, {"tool_name": "search"})


def _build_agt_event(result):
    identity = {"event_type": "tool_invocation", "agent_did": "did:mesh:a", "action": "search"}
    return identity | {"data": {"args": ARGS, "result": result}}


def _build_agt_receipt(result):
    from agentmesh.governance.audit import AuditEntry
    from agentmesh.governance.audit_backends import SignedAuditEntry

    event, key = _build_agt_event(result), SECRET.encode()
    return lambda: SignedAuditEntry.from_entry(AuditEntry(**event), "", key)


def _build_agt_append(path):
    from agentmesh.governance.audit import AuditLog
    from agentmesh.governance.audit_backends import FileAuditSink

    return partial(
        AuditLog(sink=FileAuditSink(path, SECRET.encode())).log, **_build_agt_event(SMALL)
    )


def _build_toolproof_append(path):
    from toolproof import ReceiptStore, ToolProxy

    return partial(ToolProxy(ReceiptStore(path), secret=SECRET).record, "search", ARGS, SMALL)


def _build_obsigna_call(path):
    import obsigna

    store = obsigna.open_store(str(path))
    pem = KEY.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    chain = obsigna.ReceiptChain(
        chain_id="chain",
        private_key=pem.decode(),
        verification_method="did:agent:a#key",
        emitter=SimpleNamespace(
            emit=lambda receipt: store.insert(receipt, obsigna.hash_receipt(receipt))
        ),
    )
    parties = {
        "issuer": obsigna.Issuer(id="did:agent:a"),
        "principal": obsigna.Principal(id="did:user:u"),
    }

    def call():
        digest = obsigna.sha256(obsigna.canonicalize(ARGS))
        action = obsigna.ActionInput(type="data.api.read", risk_level="low", parameters_hash=digest)
        outcome = obsigna.Outcome(status="success")
        chain.emit(
            obsigna.ChainEmitInput(action=action, outcome=outcome, response_body=SMALL, **parties)
        )

    return call


def build_cases(directory):
    return {
        "AGT decision": _build_agt_decision(100),
        "AGT append": _build_agt_append(directory / "agt.jsonl"),
        "toolproof append": _build_toolproof_append(directory / "toolproof.jsonl"),
        "AGT large": _build_agt_receipt(LARGE),
        "AGT large with nulls": _build_agt_receipt(LARGE_WITH_NULLS),
        "obsigna default": _build_obsigna_call(directory / "obsigna.db"),
    }


def fill_log(algorithm, path, count):
    if algorithm == "HMAC":
        append = _build_toolproof_append(path)
        for _ in range(count):
            append()
        return
    from mcp_receipt_governed.receipt import GovernanceReceipt, hash_tool_args, sign_receipt

    call = {"tool_name": "search", "agent_did": "did:mesh:a", "cedar_decision": "allow"}
    parent = None
    with path.open("w") as file:
        for _ in range(count):
            receipt = GovernanceReceipt(
                args_hash=hash_tool_args(ARGS), parent_receipt_hash=parent, **call
            )
            line = sign_receipt(receipt, SEED).to_dict()
            parent = line.pop("payload_hash")
            print(json.dumps(line), file=file)


def time_verification(algorithm, path):
    """Return the seconds to read and verify the log. Start-up and imports are not counted."""
    from mcp_receipt_governed.receipt import GovernanceReceipt, verify_receipt_chain
    from toolproof import ReceiptStore

    started = time.perf_counter()
    if algorithm == "HMAC":
        valid = all(receipt.verify_integrity(SECRET) for receipt in ReceiptStore(path).all())
    else:
        with path.open() as file:
            receipts = [GovernanceReceipt(**json.loads(line)) for line in file]
        trusted = [KEY.public_key().public_bytes_raw().hex()]
        valid = not verify_receipt_chain(receipts, trusted_keys=trusted)
    assert valid
    return time.perf_counter() - started


if __name__ == "__main__":
    operation, algorithm, name, *count = sys.argv[1:]
    print(
        {"fill": fill_log, "verify": time_verification}[operation](
            algorithm, Path(name), *map(int, count)
        )
    )
