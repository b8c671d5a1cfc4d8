"""Parsed policy data, with line numbers for error messages."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mizan.core.errors import PolicyError

Location = tuple[str | int, ...]

_ALLOWED_NONPRINTABLE = "\n\u200c"  # Persian spelling needs the zero-width non-joiner


@dataclass(frozen=True)
class Source:
    """The input of `compile_policy`.

    Attributes:
        data: The policy as JSON-compatible data.
        name: The file name to show in error messages.
        lines: The line number of each location. Empty if `data` is not from a file.
        origins: For a policy with `include`, the file and location that each part came from.
        included_paths: The files that were merged into `data`.
    """

    data: Any
    name: str = "policy"
    lines: dict[Location, int] = field(default_factory=dict)
    origins: dict[Location, tuple["Source", Location]] = field(default_factory=dict)
    included_paths: tuple[Path, ...] = ()

    def find_origin(self, location: Location) -> tuple["Source", Location]:
        """Return the file that `location` came from, and the location in that file."""
        for length in (2, 1):
            if (origin := self.origins.get(location[:length])) is not None:
                return origin[0], (*origin[1], *location[length:])
        return self, location

    def build_error(self, location: Location, problem: str) -> PolicyError:
        """Return an error that reads `name:line: field.path: problem`."""
        source, location = self.find_origin(location)
        return source._format_error(location, problem)

    def _format_error(self, location: Location, problem: str) -> PolicyError:
        prefixes = (location[:length] for length in range(len(location), -1, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
        parts = [f"{self.name}:{line}" if line else self.name, path.removeprefix("."), problem]
        return PolicyError(": ".join(filter(None, parts)))


def describe_invisible_character(text: str) -> str | None:
    """Return a sentence that names the first invisible character in `text`, or None."""
    for char in text:
        if not char.isprintable() and char not in _ALLOWED_NONPRINTABLE:
            name = f"U+{ord(char):04X} {unicodedata.name(char, '')}".strip()
            return f"It contains the invisible character {name}."
    return None
