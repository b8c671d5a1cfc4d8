"""Turns scan results into a decision or a report."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from mizan.core.formatting import suggest_spelling
from mizan.mcpscan.findings import ARABIC_RULES, RULES, Finding, ScanResult
from mizan.mcpscan.scanner import get_sibling_names, scan_tool

_ANOMALY_RULES = (
    "R-WORDING-001",
    "R-BIDI-001",
    "R-BIDI-002",
    "R-ZWNJ-001",
    "R-HOMO-001",
    "R-PADDING-001",
)
MODES = ("audit", "warn", "block")


@dataclass(frozen=True)
class ScanConfig:
    """How `decide` turns findings into an action.

    Attributes:
        mode: `audit` always allows, `warn` warns of any finding, and `block` also blocks on a
            high-severity one.
        allow_rules: Ids of rules whose findings are ignored.
        deny_rules: Ids of rules whose findings count as high severity.

    Raises:
        ValueError: `mode` or a rule id is unknown.
    """

    mode: Literal["audit", "warn", "block"] = "audit"
    allow_rules: Collection[str] = ()
    deny_rules: Collection[str] = ()

    def __post_init__(self) -> None:
        for name, value, known in (
            ("mode", self.mode, MODES),
            *(("allow_rules", rule, RULES) for rule in self.allow_rules),
            *(("deny_rules", rule, RULES) for rule in self.deny_rules),
        ):
            if value not in known:
                raise ValueError(
                    f"`{name}`: {value!r} is not known. {suggest_spelling(value, known)}"
                )


@dataclass(frozen=True)
class ScanDecision:
    """The action that `decide` chose, and the findings that it considered."""

    action: Literal["allow", "warn", "block"]
    findings: tuple[Finding, ...]


def scan_tools(tools: Iterable[Any]) -> list[ScanResult]:
    """Scan all the tools of one server.

    Args:
        tools: A list of descriptors, `{"tools": [...]}`, or one descriptor.

    Returns:
        One result for each tool, in order.
    """
    descriptors = list(tools.get("tools", [tools]) if isinstance(tools, Mapping) else tools)
    names = get_sibling_names(descriptors)
    return [scan_tool(tool, siblings=names) for tool in descriptors]


def has_directives(result: object) -> bool:
    """Check a tool's result for instructions to the agent.

    Args:
        result: Any JSON data.

    Returns:
        Whether `result` has a directive or a high-severity finding. True if it is too large to
            scan.
    """
    return any(
        finding.rule_id not in _ANOMALY_RULES or finding.severity == "high"
        for finding in scan_tool({"result": result}).findings
    )


def _list_results(results: ScanResult | Iterable[ScanResult]) -> list[ScanResult]:
    return [results] if isinstance(results, ScanResult) else list(results)


def decide(
    results: ScanResult | Iterable[ScanResult], config: ScanConfig | None = None
) -> ScanDecision:
    """Choose an action for scan results.

    Args:
        results: One result or several.
        config: The mode and rule overrides. The default mode, `audit`, always allows.

    Returns:
        The action, and the findings whose rules are not in `config.allow_rules`.
    """
    config = config or ScanConfig()
    findings = tuple(
        finding
        for result in _list_results(results)
        for finding in result.findings
        if finding.rule_id not in config.allow_rules
    )
    if not findings or config.mode == "audit":
        return ScanDecision("allow", findings)
    is_high = any(
        finding.severity == "high" or finding.rule_id in config.deny_rules for finding in findings
    )
    return ScanDecision("block" if is_high and config.mode == "block" else "warn", findings)


def report(results: ScanResult | Iterable[ScanResult], *, arabic: bool = False) -> str:
    """Format scan results for a terminal.

    Args:
        results: One result or several.
        arabic: Whether to list Arabic-specific findings under their own heading.

    Returns:
        The findings of each tool, followed by a summary line.
    """
    scan_results, lines = _list_results(results), []
    for result in scan_results:
        if result.findings:
            lines.append(
                ascii(result.tool_name)[1:-1]
                if not result.tool_name.isprintable()
                else result.tool_name or "(no name)"
            )
        arabic_findings = [
            finding for finding in result.findings if arabic and finding.rule_id in ARABIC_RULES
        ]
        for title, findings in (
            ("", [finding for finding in result.findings if finding not in arabic_findings]),
            ("  Arabic-specific:", arabic_findings),
        ):
            lines += [title] * bool(title and findings)
            for finding in findings:
                lines.append(
                    f"  {finding.severity:6} {finding.rule_id} in {finding.field}: "
                    f"{finding.message}"
                )
                lines += f"         {finding.evidence}", f"         {finding.remediation}"
    flagged, high = (
        sum(not result.ok for result in scan_results),
        sum(result.is_poisoned for result in scan_results),
    )
    return "\n".join(
        [*lines, f"{len(scan_results):,} scanned, {flagged:,} flagged, {high:,} high."]
    )
