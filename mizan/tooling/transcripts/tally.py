"""Statistics on what an import added and skipped."""

from dataclasses import dataclass, field

from mizan.tooling.transcripts.events import UnparsedEntry

_MAX_TYPES = 100
_MAX_LOCATIONS = 20


@dataclass
class LocationSample:
    count: int = 0
    places: list[str] = field(default_factory=list)
    """The first `_MAX_LOCATIONS` locations. The field name is a key in `--json` output."""


@dataclass
class ImportStats:
    transcripts: int = 0
    calls: int = 0
    answers: int = 0
    claims: int = 0
    false_claims: int = 0
    already_imported: int = 0
    recorded_live: int = 0
    running: int = 0
    not_understood: dict[str, LocationSample] = field(default_factory=dict)
    passed_over: dict[str, LocationSample] = field(default_factory=dict)
    """Files and directories that were not opened but might contain a transcript."""

    def record_unparsed(self, entry: UnparsedEntry) -> None:
        _record_entry(self.not_understood, entry)

    def record_skipped(self, entry: UnparsedEntry) -> None:
        _record_entry(self.passed_over, entry)


def _record_entry(by_type: dict[str, LocationSample], entry: UnparsedEntry) -> None:
    has_capacity = entry.description in by_type or len(by_type) < _MAX_TYPES
    sample = by_type.setdefault(
        entry.description if has_capacity else "entry of another type", LocationSample()
    )
    sample.count += 1
    if len(sample.places) < _MAX_LOCATIONS:
        sample.places.append(entry.location)
