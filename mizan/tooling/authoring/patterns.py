"""Tests `tool` patterns for coverage and overlap without pairwise comparison."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

_WILDCARD = re.compile(r"[*?]|\[!?\]?[^\]]*\]")


def is_glob(pattern: str) -> bool:
    return _WILDCARD.search(pattern) is not None


def _get_affixes(pattern: str) -> tuple[str, str]:
    """Return the literal prefix and suffix of `pattern`."""
    parts = _WILDCARD.split(pattern)
    return parts[0], parts[-1]


class Patterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = dict.fromkeys(patterns)
        self._sorted = sorted(self._patterns)
        self._globs: dict[str, dict[str, list[str]]] = {}
        for pattern in filter(is_glob, self._patterns):
            prefix, suffix = _get_affixes(pattern)
            self._globs.setdefault(prefix, {}).setdefault(suffix, []).append(pattern)

    def _find_by_prefix(self, prefix: str) -> Iterator[dict[str, list[str]]]:
        return filter(None, (self._globs.get(prefix[:length]) for length in range(len(prefix) + 1)))

    def find_covering(self, pattern: str) -> str | None:
        """Return a pattern that matches every name that `pattern` matches, if one is known."""
        if pattern in self._patterns:
            return pattern
        prefix, suffix = _get_affixes(pattern)
        # No pattern contains NUL, so only `*` can match a wildcard that is replaced with NUL.
        name = _WILDCARD.sub("\0", pattern)
        for by_suffix in self._find_by_prefix(prefix):
            for length in range(len(suffix) + 1):
                for glob in by_suffix.get(suffix[length:], ()):
                    comparable = name == pattern or not ("?" in glob or "[" in glob)
                    if comparable and fnmatchcase(name, glob):
                        return glob
        return None

    def may_overlap(self, pattern: str) -> bool:
        """Return False only if no name matches both `pattern` and a stored pattern."""
        if not is_glob(pattern):
            return self.find_covering(pattern) is not None
        prefix, suffix = _get_affixes(pattern)

        def has_compatible_suffix(other: str) -> bool:
            return suffix.endswith(other) or other.endswith(suffix)

        for index in range(bisect_left(self._sorted, prefix), len(self._sorted)):
            if not (other := self._sorted[index]).startswith(prefix):
                break
            if (
                has_compatible_suffix(_get_affixes(other)[1])
                if is_glob(other)
                else fnmatchcase(other, pattern)
            ):
                return True
        return any(
            has_compatible_suffix(other)
            for by_suffix in self._find_by_prefix(prefix)
            for other in by_suffix
        )
