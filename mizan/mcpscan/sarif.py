"""Formats findings as SARIF 2.1.0."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from mizan.mcpscan.findings import RULES
from mizan.mcpscan.inventory import InventoryEntry


def build_sarif_log(entries: Iterable[InventoryEntry], file: str | None) -> dict[str, Any]:
    rules = [
        {"id": rule_id, "shortDescription": {"text": message}, "help": {"text": remediation}}
        for rule_id, (message, remediation) in RULES.items()
    ]
    physical_location = (
        {"physicalLocation": {"artifactLocation": {"uri": quote(file)}}} if file else {}
    )
    results = [
        {
            "ruleId": finding.rule_id,
            "level": "error" if finding.severity == "high" else "warning",
            # SARIF reads unescaped brackets as links, and braces as placeholders.
            "message": {
                "text": f"{finding.message} {finding.evidence}".translate(_MESSAGE_ESCAPES)
            },
            "locations": [
                physical_location
                | {
                    "logicalLocations": [
                        {"fullyQualifiedName": f"{entry.server}/{entry.key}/{finding.field}"}
                    ]
                }
            ],
        }
        for entry in entries
        for finding in entry.result.findings
    ]
    return {
        "version": "2.1.0",
        "runs": [{"tool": {"driver": {"name": "mizan", "rules": rules}}, "results": results}],
    }


_MESSAGE_ESCAPES = str.maketrans({"[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})
