"""Evidence for a conversation of any length, in bounded memory."""

from collections import deque
from collections.abc import Callable

from mizan.claims.acts import format_evidence_text
from mizan.claims.claim import Claim
from mizan.claims.evidence import ActionWordsLookup, Evidence
from mizan.claims.replies import verify_turn
from mizan.core.limits import EVIDENCE_CHARS, EVIDENCE_PART_CHARS

_OVERHEAD_CHARS = 200

_Update = Callable[[Evidence], None]


class EvidenceBudget:
    """Bounds the size of an `Evidence`, which cannot remove single entries.

    The owner rebuilds the evidence from the newest `window_size` of its entries whenever it has
    grown by another `window_size`, so reindexing is amortized O(1) per unit of size.
    """

    def __init__(self, window_size: int, entry_overhead: int) -> None:
        self.window_size, self.entry_overhead = window_size, entry_overhead
        self.size = 0
        self.baseline_size = window_size
        """The size from which growth is measured."""

    @property
    def is_exceeded(self) -> bool:
        return self.size > self.baseline_size + self.window_size

    def add_entry(self, content_size: int) -> int:
        """Count one entry, and return its size including the overhead."""
        entry_size = content_size + self.entry_overhead
        self.size += entry_size
        return entry_size


class RecentEvidence:
    """Evidence that evicts its oldest entries, as a model's context does, but never the newest."""

    def __init__(self, get_action_words: ActionWordsLookup) -> None:
        self._get_action_words = get_action_words
        self._evidence = Evidence({}, get_action_words)
        self._updates: deque[tuple[_Update, int, int]] = deque()
        self._budget = EvidenceBudget(EVIDENCE_CHARS, _OVERHEAD_CHARS)

    @property
    def request(self) -> str:
        return self._evidence.request

    def add_source_message(self, text: str, *, from_user: bool) -> None:
        text = text[:EVIDENCE_PART_CHARS]
        self._apply_update(
            lambda evidence: evidence.add_source_message(text, from_user=from_user), len(text)
        )

    def add(self, id: str, tool: str, args: object, result: str, outcome: str) -> None:
        arguments_text, result = format_evidence_text(args), result[:EVIDENCE_PART_CHARS]
        if len(arguments_text) > EVIDENCE_PART_CHARS:
            args = arguments_text = arguments_text[:EVIDENCE_PART_CHARS]
        size = len(arguments_text) + len(result)
        self._apply_update(lambda evidence: evidence.add(id, tool, args, result, outcome), size)

    def verify_reply(self, reply: str) -> list[Claim]:
        """Verify the claims in `reply`, and advance the turn if it claims an action."""
        return verify_turn(reply, self._evidence)

    def _apply_update(self, update: _Update, size: int) -> None:
        update(self._evidence)
        self._updates.append((update, self._budget.add_entry(size), self._evidence.turn))
        if self._budget.is_exceeded:
            self._evict_oldest()

    def _evict_oldest(self) -> None:
        budget = self._budget
        while budget.size - self._updates[0][1] >= budget.window_size:
            budget.size -= self._updates.popleft()[1]
        request, listed_codes = self._evidence.request, self._evidence.listed_codes
        self._evidence = evidence = Evidence({}, self._get_action_words)
        for update, _, turn in self._updates:
            evidence.turn = turn
            update(evidence)
        evidence.add_source_message(request, from_user=True)
        evidence.listed_codes = listed_codes
