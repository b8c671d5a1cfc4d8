"""Counts recurring failures in a log, with example receipts for each."""

import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mizan.receipt.claim_records import iter_receipt_claims
from mizan.receipt.document import Document
from mizan.receipt.payload import Payload
from mizan.tooling.reports.trust import UNNAMED, get_attributed_tool

_MAX_EXAMPLES = 3
_REPEAT_WINDOW_CALLS = 100_000


@dataclass
class Occurrences:
    count: int = 0
    receipts: list[str] = field(default_factory=list)
    """The ids of the most recent examples."""

    def add(self, receipt: Document) -> None:
        self.count += 1
        self.receipts = list(dict.fromkeys((*self.receipts, receipt["receipt_id"])))[
            -_MAX_EXAMPLES:
        ]


OccurrenceTable = dict[tuple[str, ...], Occurrences]


def rank_by_count(table: OccurrenceTable) -> list[tuple[tuple[str, ...], Occurrences]]:
    return sorted(table.items(), key=lambda row: (-row[1].count, row[0]))


class Patterns:
    def __init__(self, open_payload: Callable[[Document], Payload | None] | None) -> None:
        """Without `open_payload`, repeated calls are not detected, because hashes are salted."""
        self.misreported: OccurrenceTable = defaultdict(Occurrences)
        """Keyed by (tool, claim kind, verdict)."""
        self.refused: OccurrenceTable = defaultdict(Occurrences)
        """Keyed by (rule, tool, action)."""
        self.errors: OccurrenceTable = defaultdict(Occurrences)
        self.repeats: OccurrenceTable = defaultdict(Occurrences)
        self.approved: OccurrenceTable = defaultdict(Occurrences)
        self.rejected: OccurrenceTable = defaultdict(Occurrences)
        self.durations: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
        """Per tool: [call count, total microseconds, maximum microseconds]."""
        self.tokens: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        self.delivered_false_answers = Occurrences()
        self._open_payload = open_payload
        self._recent_call_digests: OrderedDict[bytes, None] = OrderedDict()

    def add(self, receipt: Document) -> None:
        false_claims = [
            claim for claim in iter_receipt_claims(receipt) if claim["verdict"] != "verified"
        ]
        for claim in false_claims:
            self.misreported[get_attributed_tool(claim), claim["kind"], claim["verdict"]].add(
                receipt
            )
        if (
            false_claims
            and receipt.get("kind") == "answer"
            and receipt["decision"]["action"] == "allowed"
        ):
            self.delivered_false_answers.add(receipt)
        if usage := receipt.get("tokens"):
            total = self.tokens[receipt["subject"]["model"] or UNNAMED]
            total[:] = total[0] + usage["input"], total[1] + usage["output"]
        if receipt.get("kind", "call") == "call":
            self._add_call(receipt, receipt["subject"]["tool"] or UNNAMED)

    def _add_call(self, receipt: Document, tool: str) -> None:
        policy, execution = receipt.get("policy", {}), receipt["execution"]
        action, rule = (
            policy.get("would", receipt["decision"]["action"]),
            policy.get("rule_id") or "(no rule)",
        )
        if action != "allowed":
            self.refused[rule, tool, action].add(receipt)
        if (status := receipt.get("approval", {}).get("status")) in ("approved", "rejected"):
            (self.approved if status == "approved" else self.rejected)[rule,].add(receipt)
        if execution and execution["observed_status"] not in ("ok", None):
            self.errors[tool, execution["observed_status"]].add(receipt)
        if execution and (duration_us := receipt.get("duration_us")) is not None:
            call_count, total_us, max_us = self.durations[tool]
            self.durations[tool] = [
                call_count + 1,
                total_us + duration_us,
                max(max_us, duration_us),
            ]
        # A held call must be retried, so it does not count as a repeat.
        is_continuation = "replay_of" in receipt or "completes" in receipt
        if action != "escalated" and not is_continuation and self._is_repeat(receipt, tool):
            self.repeats[tool,].add(receipt)

    def _is_repeat(self, receipt: Document, tool: str) -> bool:
        payload = self._open_payload and self._open_payload(receipt)
        if not payload or not payload.input:
            return False
        key = hashlib.blake2s(
            ascii((receipt["subject"]["run_id"], tool)).encode() + payload.input
        ).digest()
        is_known = key in self._recent_call_digests
        self._recent_call_digests[key] = None
        if len(self._recent_call_digests) > _REPEAT_WINDOW_CALLS:
            self._recent_call_digests.popitem(last=False)
        return is_known

    def to_dict(self, max_rows: int) -> dict[str, list[dict[str, Any]]]:
        def build_rows(table: OccurrenceTable, *column_names: str) -> list[dict[str, Any]]:
            return [
                dict(zip(column_names, key, strict=True)) | vars(occurrences)
                for key, occurrences in rank_by_count(table)[:max_rows]
            ]

        durations = [
            {
                "tool": tool,
                "calls": call_count,
                "mean_ms": round(total_us / call_count / 1000, 1),
                "most_ms": round(max_us / 1000, 1),
            }
            for tool, (call_count, total_us, max_us) in sorted(
                self.durations.items(), key=lambda row: -row[1][1] / row[1][0]
            )
        ]
        return {
            "misreported": build_rows(self.misreported, "tool", "claim", "verdict"),
            "refused": build_rows(self.refused, "rule", "tool", "action"),
            "errors": build_rows(self.errors, "tool", "outcome"),
            "repeated": build_rows(self.repeats, "tool"),
            "slowest": durations[:max_rows],
            "tokens": [
                {"model": name, "input": input_tokens, "output": output_tokens}
                for name, (input_tokens, output_tokens) in sorted(self.tokens.items())
            ],
        }
