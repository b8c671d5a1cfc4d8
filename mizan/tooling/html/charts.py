"""Computes the geometry of the bar charts that the templates draw."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from mizan.tooling.reports.overview import ACTIONS

_MAX_COLUMNS = 60
_MAX_TOOLS = 15
_INTERVAL_MINUTES = (1, 5, 15, 60, 180, 360, 1440, 10_080)
_EPOCH_MONDAY = datetime(1, 1, 1, tzinfo=UTC)


class Bar(NamedTuple):
    label: str | None
    """None for the bar that aggregates the remaining tools."""
    counts: Counter[str]
    segments: list[tuple[str, float, float]]
    """(action, offset, length) for each segment, as percentages of the longest bar."""


def _build_bars(rows: list[tuple[str | None, Counter[str]]]) -> list[Bar]:
    max_total, bars = max((counts.total() for _, counts in rows), default=0) or 1, []
    for label, counts in rows:
        # The minimum length of 1 keeps one refusal in a million calls visible.
        lengths = {a: max(97 * counts[a] / max_total, 1) for a in ACTIONS if counts[a]}
        offsets = [sum(list(lengths.values())[:n]) for n in range(len(lengths))]
        segments = zip(lengths, offsets, lengths.values(), strict=True)
        bars.append(Bar(label, counts, [(a, round(s, 2), round(n, 2)) for a, s, n in segments]))
    return bars


def build_tool_bars(counts: Mapping[str, Counter[str]]) -> list[Bar]:
    rows: list[tuple[str | None, Counter[str]]]
    rows = sorted(counts.items(), key=lambda row: (-row[1].total(), row[0]))
    if len(rows) > _MAX_TOOLS:
        remainder = Counter[str]()
        for _, tool_counts in rows[_MAX_TOOLS - 1 :]:
            remainder.update(tool_counts)
        rows[_MAX_TOOLS - 1 :] = [(None, remainder)]
    return _build_bars(rows)


def build_time_bars(counts: Mapping[str, Counter[str]]) -> list[Bar]:
    """Return one bar per interval. Keys of `counts` are UTC times cut to the hour or minute."""
    if not counts:
        return []
    minute = timedelta(minutes=1)
    minute_offsets = {
        key: (datetime.fromisoformat(key).replace(tzinfo=UTC) - _EPOCH_MONDAY) // minute
        for key in counts
    }
    first, last = min(minute_offsets.values()), max(minute_offsets.values())
    resolution = 60 if len(next(iter(counts))) <= len("2000-01-01T00") else 1
    min_width = max((last - first) // (_MAX_COLUMNS - 1) + 1, resolution)
    width = next(
        (minutes for minutes in _INTERVAL_MINUTES if minutes >= min_width),
        -(-min_width // 10_080) * 10_080,
    )
    columns: dict[int, Counter[str]] = defaultdict(Counter)
    for key, interval_counts in counts.items():
        columns[minute_offsets[key] // width].update(interval_counts)
    label_format = "%Y-%m-%d" if width >= 1440 else "%Y-%m-%d %H:%M"
    column_indexes = range(first // width, last // width + 1)
    return _build_bars(
        [
            ((_EPOCH_MONDAY + n * width * minute).strftime(label_format), columns[n])
            for n in column_indexes
        ]
    )
