"""Scans each tool descriptor once, blocks a poisoned tool, and records any findings."""

import logging
import threading
from collections.abc import Collection
from hashlib import blake2s
from typing import Any

from cachetools import LRUCache

from mizan.core.catalog import engine as messages
from mizan.core.decision import Decision
from mizan.core.forks import ProcessLocal
from mizan.engine.call import Call, Identity
from mizan.engine.recording import builder
from mizan.engine.recording.recorder import Recorder
from mizan.mcpscan.findings import ScanResult
from mizan.mcpscan.scanner import scan_tool
from mizan.policy.policy import Policy
from mizan.receipt.document import build_stage_entry
from mizan.receipt.encoding import encode

logger = logging.getLogger("mizan")

_CACHE_SIZE = 20_000


def build_scan_stage(result: ScanResult, *, ok: bool) -> dict[str, Any]:
    unique_findings = dict.fromkeys(
        (finding.rule_id, finding.severity) for finding in result.findings
    )
    findings = [{"id": rule_id, "severity": severity} for rule_id, severity in unique_findings]
    return build_stage_entry("scan", "mcpscan", ok=ok, findings=findings)


class DescriptorScanner(ProcessLocal):
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._reset_cache()
        super().__init__()

    def _reset_cache(self) -> None:
        self._decisions = LRUCache[tuple[bytes, int], Decision](_CACHE_SIZE)
        self._lock = threading.Lock()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child and self._lock.locked():  # by a thread that the child does not have
            self._reset_cache()

    def find_refusal(
        self, descriptor: object, siblings: Collection[str], recorder: Recorder, identity: Identity
    ) -> Decision | None:
        encoded = encode(descriptor)
        key = blake2s(encoded).digest(), hash(frozenset(siblings))
        with self._lock:
            decision = self._decisions.get(key)
        if decision is None:
            result = scan_tool(descriptor, siblings=siblings)
            decision = self._decide_scan(result)
            with self._lock:
                self._decisions[key] = decision
            if result.findings:
                self._record_scan(result, decision, encoded, recorder, identity)
        return None if decision.allowed else decision

    def _decide_scan(self, result: ScanResult) -> Decision:
        accepted = self._policy.get_accepted_findings(result.tool_name)
        blocking = [
            finding
            for finding in result.findings
            if finding.severity == "high" and finding.rule_id not in accepted
        ]
        stages = (build_scan_stage(result, ok=not blocking),)
        if not blocking:
            return Decision("allow", None, messages.DESCRIPTOR_ALLOWED, stages=stages)
        reason = messages.DESCRIPTOR_POISONED.format(rule_id=blocking[0].rule_id)
        return Decision("block", blocking[0].rule_id, reason, stages=stages)

    def _record_scan(
        self,
        result: ScanResult,
        decision: Decision,
        encoded: bytes,
        recorder: Recorder,
        identity: Identity,
    ) -> None:
        if not decision.allowed:
            logger.warning("Mizan withholds %r: %s", result.tool_name, decision.reason)
        try:
            recorder.ensure_ready()
            call, decision = Call(result.tool_name, {}), self._policy.apply_mode(decision)
            draft = builder.start_draft(recorder, self._policy, call, identity, decision, encoded)
        except Exception as error:  # the decision still applies, and calls are refused anyway
            logger.error("The scan of %r cannot be recorded: %s", result.tool_name, error)
            return
        draft.unsigned["kind"] = "scan"
        draft.end(encode(result.findings), None)
        recorder.record(draft)
