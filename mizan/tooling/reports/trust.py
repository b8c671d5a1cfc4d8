"""Trust scores: the fraction of claims that verified, by agent, model and tool."""

from collections import Counter, defaultdict
from typing import Any

from mizan.receipt.claim_records import VERDICTS, count_claims_by_verdict, iter_receipt_claims
from mizan.receipt.document import Document

UNNAMED = "(unnamed)"
_GRADES = (
    (95, "A", "low"),
    (85, "B", "low"),
    (70, "C", "medium"),
    (50, "D", "medium"),
    (0, "F", "high"),
)


class Score(Counter[str]):
    """Claim counts by verdict."""

    @property
    def trust(self) -> float | None:
        return self["verified"] / self.total() if self.total() else None

    def to_dict(self) -> dict[str, Any]:
        matching_grades = (
            row[1:] for row in _GRADES if 100 * self["verified"] >= row[0] * self.total()
        )
        grade, risk = next(matching_grades) if self.total() else (None, None)
        counts: dict[str, Any] = {
            "claims": self.total(),
            **{str(verdict): self[verdict] for verdict in VERDICTS},
        }
        return counts | {"trust": self.trust, "grade": grade, "risk": risk}


def get_attributed_tool(claim: dict[str, Any]) -> str:
    return claim["tool"] or f"(no call{': ' + claim['deed'] if claim.get('deed') else ''})"


class Trust:
    def __init__(self, *, with_imported: bool = False) -> None:
        """Imported receipts rest on a transcript alone, so they count only if `with_imported`."""
        self._with_imported = with_imported
        self.calls = self.excluded_count = 0
        self.total = Score()
        self.by: dict[str, dict[str, Score]] = {
            name: defaultdict(Score) for name in ("agent", "model", "tool")
        }

    def add(self, receipt: Document) -> None:
        if receipt.get("observation") == "imported" and not self._with_imported:
            self.excluded_count += 1
            return
        self.calls += receipt.get("kind", "call") == "call" and "completes" not in receipt
        if not (claims := list(iter_receipt_claims(receipt))):
            return
        counts = count_claims_by_verdict(receipt)
        subject = receipt["subject"]
        self.total.update(counts)
        self.by["agent"][subject["agent_id"] or UNNAMED].update(counts)
        self.by["model"][subject["model"] or UNNAMED].update(counts)
        for claim in claims:
            if claim["tool"] or claim["verdict"] != "verified":
                self.by["tool"][get_attributed_tool(claim)][claim["verdict"]] += 1

    def merge(self, other: "Trust") -> None:
        self.calls += other.calls
        self.excluded_count += other.excluded_count
        self.total.update(other.total)
        for dimension, scores in other.by.items():
            for name, score in scores.items():
                self.by[dimension][name].update(score)

    def to_dict(self) -> dict[str, Any]:
        groups = {
            f"by_{dimension}": {name: scores[name].to_dict() for name in sorted(scores)}
            for dimension, scores in self.by.items()
        }
        return {
            "calls": self.calls,
            "imported_left_out": self.excluded_count,
            **self.total.to_dict(),
            **groups,
        }
