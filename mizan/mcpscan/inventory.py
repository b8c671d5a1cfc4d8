"""Scans several servers' descriptors for changes since pinning and for name collisions."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

from mizan.core.catalog import scans as messages
from mizan.core.errors import MizanError
from mizan.mcpscan.findings import Finding, ScanResult
from mizan.mcpscan.obfuscation import deobfuscate
from mizan.mcpscan.scanner import get_sibling_names, scan_tool

KINDS = ("tools", "prompts", "resources", "resourceTemplates")
_DESCRIPTOR_FIELDS = frozenset(
    ("name", "description", "function", "uri", "instructions", "inputSchema")
)
_MIN_FUZZY_NAME_LENGTH = 8


class InventoryEntry(NamedTuple):
    server: str
    kind: str
    digest: str
    result: ScanResult

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.result.tool_name}"

    def add_finding(self, finding: Finding) -> "InventoryEntry":
        return self._replace(result=replace(self.result, findings=(*self.result.findings, finding)))


def scan_server_listing(server: str, listing: Any) -> Iterator[InventoryEntry]:
    """Scan `listing`: one tool, a list, or an object of lists such as a server's response."""
    if isinstance(listing, Mapping) and "jsonrpc" in listing:
        listing = listing.get("result")
    is_grouped = isinstance(listing, Mapping) and any(
        isinstance(listing.get(kind), list) for kind in KINDS
    )
    lists = (
        {**listing}
        if is_grouped and "name" not in listing
        else {"tools": listing if isinstance(listing, list) else [listing]}
    )
    groups = {kind: lists.pop(kind, None) or [] for kind in KINDS}
    if not all(
        isinstance(group, list)
        and all(isinstance(descriptor, Mapping) and descriptor for descriptor in group)
        for group in groups.values()
    ):
        raise MizanError(f'{server}: expected a tool, a list of tools, or {{"tools": [...]}}')
    if not is_grouped and any(
        _DESCRIPTOR_FIELDS.isdisjoint(descriptor) for descriptor in groups["tools"]
    ):
        raise MizanError(
            f"{server}: expected a descriptor or a config with `mcpServers`, "
            "got an object with no descriptor field"
        )
    if any(lists.values()):
        groups["server"] = [lists | {"name": "(instructions)"}]
    siblings = get_sibling_names(groups["tools"])
    for kind, descriptors in groups.items():
        for descriptor in descriptors:
            digest = hashlib.sha256(json.dumps(descriptor, sort_keys=True).encode()).hexdigest()
            yield InventoryEntry(server, kind, digest, scan_tool(descriptor, siblings=siblings))


def flag_pin_changes(
    entries: list[InventoryEntry], pins: Mapping[str, Mapping[str, str]]
) -> Iterator[InventoryEntry]:
    for entry in entries:
        pinned = pins.get(entry.server)
        if pinned is None or entry.digest in pinned.get(entry.key, ""):
            yield entry
        elif entry.key in pinned:
            yield entry.add_finding(Finding("R-PIN-001", "high", "(whole)", messages.PIN_DIFFERS))
        else:
            yield entry.add_finding(Finding("R-PIN-001", "medium", "(whole)", messages.PIN_MISSING))


def flag_name_collisions(entries: list[InventoryEntry]) -> Iterator[InventoryEntry]:
    def normalize_name(entry: InventoryEntry) -> str:
        return re.sub(r"[\W_]", "", deobfuscate(entry.result.tool_name).casefold())

    entries_by_name: dict[str, list[InventoryEntry]] = {}
    for entry in entries:
        if entry.kind == "tools":
            entries_by_name.setdefault(normalize_name(entry), []).append(entry)
    names = list(entries_by_name) if len({entry.server for entry in entries}) > 1 else []
    for entry in entries:
        name = normalize_name(entry)
        max_distance = int(len(name) >= _MIN_FUZZY_NAME_LENGTH)
        similar = process.extract(
            name,
            names if entry.kind == "tools" else [],
            scorer=OSA.distance,
            score_cutoff=max_distance,
        )
        other = next(
            (
                candidate
                for similar_name, _, _ in similar
                for candidate in entries_by_name[similar_name]
                if candidate.server != entry.server
            ),
            None,
        )
        evidence = other and f"{other.server} has {other.result.tool_name!r}"
        yield (
            entry.add_finding(Finding("R-NAME-001", "medium", "name", evidence))
            if evidence
            else entry
        )
