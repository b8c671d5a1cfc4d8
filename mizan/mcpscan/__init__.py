"""Detects poisoned MCP descriptors, whose text instructs the agent instead of describing a tool."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = [
    "Finding",
    "ScanConfig",
    "ScanDecision",
    "ScanResult",
    "decide",
    "get_descriptor_name",
    "has_directives",
    "report",
    "scan_tool",
    "scan_tools",
]

if TYPE_CHECKING:
    from mizan.mcpscan.decisions import (
        ScanConfig,
        ScanDecision,
        decide,
        has_directives,
        report,
        scan_tools,
    )
    from mizan.mcpscan.findings import Finding, ScanResult
    from mizan.mcpscan.scanner import get_descriptor_name, scan_tool
else:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "decisions": "ScanConfig ScanDecision decide has_directives report scan_tools",
            "findings": "Finding ScanResult",
            "scanner": "get_descriptor_name scan_tool",
        },
    )
