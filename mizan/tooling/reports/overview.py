"""Aggregate statistics of a log: decisions by time and by tool, and trust."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from mizan.store.index import Tally
from mizan.tooling.reports.trust import Trust

ACTIONS = ("allowed", "escalated", "blocked")


class Overview:
    def __init__(self) -> None:
        self.receipts = 0
        self.decisions = Counter[str]()
        self.outcomes = Counter[str]()
        self.trust = Trust()
        """Updated from receipts, because a `Tally` does not distinguish imported claims."""
        self.by_time: dict[str, Counter[str]] = defaultdict(Counter)
        self.by_tool: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, tallies: Iterable[Tally]) -> None:
        for tally in tallies:
            self.receipts += tally.receipts
            if tally.kind in ("call", None):
                by_tool = self.by_tool[tally.tool or "-"]
                for counts in (self.decisions, self.by_time[tally.hour], by_tool):
                    counts[tally.action] += tally.receipts
                if tally.outcome is not None:
                    self.outcomes[tally.outcome] += tally.receipts
