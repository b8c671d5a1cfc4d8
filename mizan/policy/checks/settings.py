"""A rule's settings for the built-in checks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mizan.core.decision import STRICTNESS, Action
from mizan.policy.checks.findings import FINDINGS

Kind = Literal["shell", "sql", "path", "url", "text"]


class Settings(NamedTuple):
    kinds: tuple[tuple[str, Kind], ...] = ()
    findings: tuple[tuple[str, Action], ...] = ()
    read_only: bool = False
    roots: tuple[tuple[str, ...], ...] = ()
    """One list per rule that sets `roots`. A path must be inside some root of every list."""
    hosts: tuple[tuple[str, ...], ...] = ()

    def join(self, other: "Settings") -> "Settings":
        return Settings(
            self.kinds + other.kinds,
            self.findings + other.findings,
            self.read_only or other.read_only,
            self.roots + other.roots,
            self.hosts + other.hosts,
        )

    def get_strict_subset(self) -> "Settings":
        """Return a copy without the settings that are more permissive than the defaults."""
        return self._replace(
            kinds=tuple(pair for pair in self.kinds if pair[1] != "text"),
            findings=tuple(
                (finding, action)
                for finding, action in self.findings
                if STRICTNESS[action] >= STRICTNESS[FINDINGS[finding][0]]
            ),
        )

    def get_finding_action(self, finding: str) -> Action:
        overrides: Sequence[Action] = [action for name, action in self.findings if name == finding]
        return max(overrides, key=STRICTNESS.__getitem__, default=FINDINGS[finding][0])


NO_SETTINGS = Settings()
