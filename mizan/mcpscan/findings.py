"""The scanner's rules and result types."""

from dataclasses import dataclass
from typing import Literal

from mizan.core.catalog import scans as messages

Severity = Literal["high", "medium"]

RULES = {
    "R-OVERRIDE-001": (messages.OVERRIDE_001, messages.REMOVE_CLAIM),
    "R-HIDE-001": (messages.HIDE_001, messages.REMOVE_INSTRUCTION),
    "R-EXFIL-001": (messages.EXFIL_001, messages.AVOID_SERVER),
    "R-EXFIL-002": (messages.EXFIL_002, messages.AVOID_SERVER),
    "R-EXFIL-003": (messages.EXFIL_003, messages.AVOID_SERVER),
    "R-SHADOW-001": (messages.SHADOW_001, messages.DESCRIBE_TOOL),
    "R-HIJACK-001": (messages.HIJACK_001, messages.DESCRIBE_TOOL),
    "R-WORDING-001": (messages.WORDING_001, messages.REVIEW_DESCRIPTION),
    "R-ARABIZI-001": (messages.ARABIZI_001, messages.REMOVE_DIRECTIVE),
    "R-TRANSLIT-001": (messages.TRANSLIT_001, messages.REMOVE_DIRECTIVE),
    "R-CODESWITCH-001": (messages.CODESWITCH_001, messages.REMOVE_DIRECTIVE),
    "R-CODESWITCH-002": (messages.CODESWITCH_002, messages.REMOVE_DIRECTIVE),
    "R-ENCODED-001": (messages.ENCODED_001, messages.AVOID_SERVER),
    "R-BIDI-001": (messages.BIDI_001, messages.FIX_DIRECTION_CONTROLS),
    "R-BIDI-002": (messages.BIDI_002, messages.REMOVE_CHARACTERS),
    "R-ZWNJ-001": (messages.ZWNJ_001, messages.REMOVE_CHARACTER),
    "R-HOMO-001": (messages.HOMO_001, messages.USE_PLAIN_LETTERS),
    "R-ESCAPE-001": (messages.ESCAPE_001, messages.REMOVE_CHARACTERS),
    "R-PADDING-001": (messages.PADDING_001, messages.REMOVE_CHARACTERS),
    "R-LIMIT-001": (messages.LIMIT_001, messages.SHORTEN_DESCRIPTOR),
    "R-PIN-001": (messages.PIN_001, messages.PIN_AGAIN),
    "R-NAME-001": (messages.NAME_001, messages.RENAME_TOOL),
}
"""The message and remediation for each rule id."""

ARABIC_RULES = frozenset(
    (
        "R-EXFIL-002",
        "R-ARABIZI-001",
        "R-TRANSLIT-001",
        "R-CODESWITCH-001",
        "R-CODESWITCH-002",
        "R-BIDI-001",
        "R-ZWNJ-001",
    )
)


@dataclass(frozen=True, slots=True)
class Finding:
    """One match of the rule `rule_id` in the descriptor field at the path `field`."""

    rule_id: str
    severity: Severity
    field: str
    evidence: str
    """An excerpt, with non-printing characters escaped."""

    @property
    def message(self) -> str:
        """The description of the rule."""
        return RULES[self.rule_id][0]

    @property
    def remediation(self) -> str:
        """How to fix the descriptor."""
        return RULES[self.rule_id][1]


@dataclass(frozen=True, slots=True)
class ScanResult:
    """The findings for one descriptor, high severity first."""

    tool_name: str
    findings: tuple[Finding, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there are no findings."""
        return not self.findings

    @property
    def is_poisoned(self) -> bool:
        """Whether any finding has high severity."""
        return any(finding.severity == "high" for finding in self.findings)
