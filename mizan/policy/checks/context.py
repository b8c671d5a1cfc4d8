"""State shared by the checks of one call."""

import os
import re
from collections.abc import Iterable
from contextvars import ContextVar

from mizan.core import limits
from mizan.core.file_names import HOME_NAME, POLICY_NAMES
from mizan.policy.checks.findings import InputTooLarge
from mizan.policy.checks.settings import Settings

workspace_override: ContextVar[str | None] = ContextVar("mizan_workspace", default=None)
"""A resolved path, for a host whose tools have a different working directory than its process."""

_HIDDEN_DIRECTORY_SUFFIX = re.compile(r"/\.[^/]+(?:/[^./][^/]*)*/[^/]+$")


class ProtectedPaths:
    """Mizan's own files, which no tool may touch."""

    def __init__(self, paths: Iterable[os.PathLike[str] | str]) -> None:
        variants = {
            resolve(path) for path in paths for resolve in (os.path.abspath, os.path.realpath)
        }
        self.paths = {path.lower(): path for path in sorted(map(os.fspath, variants))}
        """Keyed by the lower-case path, because paths are compared in lower case."""
        self.prefixes = tuple(self.paths)
        base_names = {path.rpartition("/")[2] for path in self.paths}
        self.suffixes = tuple(
            {match[0] for path in self.paths if (match := _HIDDEN_DIRECTORY_SUFFIX.search(path))}
        )
        """Suffixes such as `/.claude/settings.json`, which identify a file under any parent."""
        self._names = sorted({*base_names, HOME_NAME, *POLICY_NAMES})

    def find_names(self, text: str) -> list[str]:
        lowered = text.lower()
        return [name for name in self._names if name in lowered]

    def find_references(self, code: str) -> list[str]:
        """Return the protected file names that `code` refers to.

        Many tools have a `settings.json`, so a file in a tool's hidden directory counts only if
        `code` also names that directory.
        """
        path_tails = [path.split("/")[-2:] for path in self.paths]
        unambiguous_names = {HOME_NAME, *POLICY_NAMES} | {
            name
            for directory, name in path_tails
            if directory == HOME_NAME or not directory.startswith(".") or directory in code.lower()
        }
        return [name for name in self.find_names(code) if name in unambiguous_names]


class Context:
    def __init__(self, settings: Settings, protected: ProtectedPaths) -> None:
        self.settings = settings
        self.protected = protected
        self.argument = ""
        self.is_certain = False
        """Whether the argument's kind is declared or evident from the tool, rather than guessed."""
        self.findings: dict[str, str] = {}
        """Maps each finding id to the first argument that produced it."""
        self._budget = limits.CHECKED_CHARS
        self._workspace = self._user_home = ""

    def report(self, finding: str | None) -> None:
        if finding is not None:
            self.findings.setdefault(finding, self.argument)

    def report_unparsed(self, finding: str) -> None:
        if self.is_certain:
            self.report(finding)

    def consume_budget(self, char_count: int) -> None:
        """Raise InputTooLarge once the budget is exceeded. Reparsed text is counted again."""
        self._budget -= char_count
        if self._budget < 0:
            raise InputTooLarge

    @property
    def workspace(self) -> str:
        self._workspace = self._workspace or workspace_override.get() or os.getcwd()  # noqa: PTH109
        return self._workspace

    @property
    def user_home(self) -> str:
        self._user_home = self._user_home or os.path.expanduser("~")  # noqa: PTH111
        return self._user_home
