"""The searchable columns of a receipt, and filters on them."""

import re
from dataclasses import dataclass
from typing import Any

from mizan.receipt.document import Document

COLUMNS = "id, created_at, kind, run_id, user_id, agent, tool, action, outcome"

_INDEXED_COLUMNS = ("id", "seq", "run_id", "user_id")
_LIKE = """LIKE lower(CAST(? AS TEXT) COLLATE BINARY) ESCAPE '!'"""
_TEXT = f"(lower(tool) {_LIKE} OR lower(agent) {_LIKE})"
_RECEIPT_CONDITIONS = {
    "since": "created_at >= ?",
    "before": "created_at < ?",
    "text": _TEXT,
    # Keys are sorted, and this one is a receipt's last.
    "is_false": """kind = 'answer' AND (document LIKE '%"verification":"unverified"}'
        OR document LIKE '%"verification":"tampered"}')""",
    "has_claims": """document NOT LIKE '%"verification":"not_applicable"}'""",
}
_TALLY_CONDITIONS = {
    "since": "hour >= substr(?, 1, 13)",
    "before": "hour <= ?",
    "text": _TEXT,
    "is_false": "unverified + tampered > 0",
    "has_claims": "verified + unverified + tampered > 0",
}


def extract_columns(receipt: Document) -> tuple[Any, ...]:
    subject, execution = receipt["subject"], receipt["execution"]
    return (
        receipt["receipt_id"],
        receipt["created_at"],
        receipt.get("kind"),
        subject["run_id"],
        receipt.get("user"),
        subject["agent_id"],
        subject["tool"],
        receipt["decision"]["action"],
        execution and execution["observed_status"],
    )


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Each field that is set narrows the receipts. `since` and `before` are UTC times."""

    id: str | None = None
    seq: int | None = None
    kind: str | None = None
    run_id: str | None = None
    user_id: str | None = None
    agent: str | None = None
    tool: str | None = None
    action: str | None = None
    outcome: str | None = None
    since: str | None = None
    before: str | None = None
    text: str | None = None
    """A substring of the tool name or the agent name."""
    is_false: bool = False
    """Matches only answers with a false claim."""
    has_claims: bool = False

    def _get_criteria(self) -> dict[str, Any]:
        values = vars(self).items()
        return {name: value for name, value in values if value is not None and value is not False}

    def to_sql(self) -> tuple[str, list[object]]:
        return _build_where_clause(self._get_criteria(), _RECEIPT_CONDITIONS)

    def to_tally_sql(self) -> tuple[str, list[object]] | None:
        """Return a condition for the tallies that may contain a match, or None if all may."""
        criteria = {
            name: value
            for name, value in self._get_criteria().items()
            if name not in _INDEXED_COLUMNS
        }
        return _build_where_clause(criteria, _TALLY_CONDITIONS) if criteria else None


def _build_where_clause(
    criteria: dict[str, Any], overrides: dict[str, str]
) -> tuple[str, list[object]]:
    if "text" in criteria:
        criteria["text"] = "%{}%".format(re.sub("[%_!]", r"!\g<0>", criteria["text"]))
    conditions = {name: overrides.get(name, f"{name} = ?") for name in criteria}
    values = [
        criteria[name]
        for name, condition in conditions.items()
        for _ in range(condition.count("?"))
    ]
    return " AND ".join(conditions.values()) or "TRUE", values


MATCH_ALL = Filter()
