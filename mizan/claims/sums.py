"""Derives amounts from known ones by simple arithmetic."""

import re
from collections.abc import Collection, Iterable

_MAX_KNOWN = 150
_MAX_STATED = 24
_MAX_MULTIPLIER = 9
_FIELD = re.compile(r"""["'](\w{1,40})["']: ?-?(\d+(?:\.\d+)?)""")
_MAX_TOTALLED_CHARS = 4000


def _convert_to_cents(values: Iterable[float]) -> list[int]:
    return [round(value * 100) for value in values if 0 < value < 1e13]


def _update_lru(entries: dict[int, None], values: Iterable[int], max_size: int) -> None:
    for value in values:
        entries.pop(value, None)
        entries[value] = None
    for value in list(entries)[:-max_size]:
        del entries[value]


class AmountDeriver:
    """Uses only the newest numbers, because all of them together could derive any amount."""

    def __init__(self) -> None:
        self._known: dict[int, None] = {}
        self._totals: dict[int, None] = {}
        self._stated: dict[int, None] = {}

    def add_numbers(self, numbers: list[float], data: str) -> None:
        _update_lru(self._known, _convert_to_cents(numbers[-_MAX_KNOWN:]), _MAX_KNOWN)
        columns: dict[str, list[float]] = {}
        for name, value in _FIELD.findall(data) if len(data) < _MAX_TOTALLED_CHARS else ():
            columns.setdefault(name, []).append(float(value))
        totals = (sum(column) for column in columns.values() if len(column) > 1)
        _update_lru(self._totals, _convert_to_cents(totals), _MAX_STATED)

    def add_stated_amount(self, amount: float) -> None:
        """Record an `amount` that a reply stated and that was verified."""
        _update_lru(self._stated, _convert_to_cents([amount]), _MAX_STATED)

    def can_derive(self, amount: float, counts: Collection[int], rates: Collection[float]) -> bool:
        """Return whether `amount` follows from known amounts.

        It may be a sum or difference, multiplied by one of the reply's `counts`, or a percentage at
        one of its `rates`.
        """
        if not (target := round(amount * 100)):
            return True
        terms = {*self._known, *self._totals, *self._stated}
        stated = [*self._stated, *self._totals]
        multipliers = {1, 2, *counts}
        if any(
            target % n == 0 and target // n in terms
            for n in (*multipliers, *range(_MAX_MULTIPLIER + 1)[1:])
        ):
            return True
        if any(target * n in terms for n in multipliers):
            return True
        for quotient in (target // n for n in multipliers if target % n == 0):
            if any(quotient - term in terms or quotient + term in terms for term in terms):
                return True
        multiples = {term * n for term in stated for n in multipliers}
        if any(abs(target - term) in multiples or target + term in multiples for term in multiples):
            return True
        shares = (share for rate in rates for share in (rate, 100 + rate, 100 - rate))
        if any(abs(term * share / 100 - target) <= 1 for share in shares for term in terms):
            return True
        return self._is_subset_sum(target)

    def _is_subset_sum(self, target: int) -> bool:
        """Return whether `target` is the sum of a subset of the last stated amounts."""
        subset_sums = {0}
        for term in list(self._stated)[-8:]:
            subset_sums |= {total + term for total in subset_sums if total + term <= target}
        return target in subset_sums
