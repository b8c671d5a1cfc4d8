"""Builds a timeline of steps for each run, from a log of any length."""

import heapq
import marshal
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Self

from mizan.receipt.claim_records import iter_receipt_claims
from mizan.receipt.document import Document
from mizan.receipt.event_names import classify_receipt, needs_attention


class Step(NamedTuple):
    """A receipt summary. Fields are built-in types, for fast transfer between processes."""

    seq: int
    run_id: str | None
    receipt_id: str
    at: str
    event: str
    tool: str | None
    agent: str | None
    reason: str
    duration_us: int | None
    votes: list[tuple[str, bool]]
    false_claims: list[str]
    observation: str
    would: str | None
    needs_attention: bool

    @classmethod
    def from_receipt(cls, seq: int, receipt: Document) -> Self:
        subject, duration_us = receipt["subject"], receipt.get("duration_us")
        decisions = receipt["approval"]["decisions"] if "approval" in receipt else ()
        event = classify_receipt(receipt)
        claims = iter_receipt_claims(receipt) if event == "answer.false" else ()
        return cls(
            seq,
            subject["run_id"],
            receipt["receipt_id"],
            receipt["created_at"],
            event,
            subject["tool"],
            subject["agent_id"],
            (receipt.get("withheld") or receipt["decision"])["reason"],
            duration_us if isinstance(duration_us, int) else None,
            [(vote["by"], vote["approved"]) for vote in decisions],
            [claim["reason"] for claim in claims if claim["verdict"] != "verified"],
            receipt.get("observation", "seen"),
            receipt.get("policy", {}).get("would"),
            needs_attention(receipt),
        )


@dataclass
class Timeline:
    run_id: str | None
    length: int
    attention_count: int
    steps: list[Step] = field(default_factory=list)


class Timelines:
    """Keeps per-run counters in memory and buffers the steps in the `spool` file."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._runs: dict[str | None, tuple[int, int, int]] = {}

    def __len__(self) -> int:
        return len(self._runs)

    def add(self, rows: list[tuple[Any, ...]]) -> None:
        data = marshal.dumps(rows)
        self._spool.write(len(data).to_bytes(8) + data)
        for step in map(Step._make, rows):
            _, length, attention_count = self._runs.get(step.run_id, (0, 0, 0))
            self._runs[step.run_id] = step.seq, length + 1, attention_count + step.needs_attention

    def _read_rows(self) -> Iterator[tuple[Any, ...]]:
        self._spool.seek(0)
        while size := int.from_bytes(self._spool.read(8)):
            yield from marshal.loads(self._spool.read(size))

    def select_timelines(self, max_runs: int, max_steps: int) -> list[Timeline]:
        """Return up to `max_runs` timelines, newest first, with up to `max_steps` steps in total.

        When truncating, runs and steps that need attention take priority.
        """
        runs = self._runs
        run_ids = heapq.nlargest(max_runs, runs, key=lambda run: (runs[run][2] > 0, runs[run][0]))
        run_ids.sort(key=lambda run: -runs[run][0])
        selected = {run: Timeline(run, *runs[run][1:]) for run in run_ids}
        # Per run, the number of [ordinary, needs-attention] steps to skip, so that the latest are
        # shown.
        skip_counts: dict[str | None, list[int]] = {}
        for index, timeline in enumerate(
            sorted(selected.values(), key=lambda timeline: timeline.length)
        ):
            step_budget = min(timeline.length, max_steps // (len(selected) - index))
            max_steps -= step_budget
            attention_count = min(timeline.attention_count, step_budget)
            skip_counts[timeline.run_id] = [
                timeline.length - timeline.attention_count - step_budget + attention_count,
                timeline.attention_count - attention_count,
            ]
        for row in self._read_rows():
            if (skip := skip_counts.get(row[1])) is not None:
                step = Step._make(row)
                skip[step.needs_attention] -= 1
                if skip[step.needs_attention] < 0:
                    selected[step.run_id].steps.append(step)
        return list(selected.values())
