"""The abstract state of a shell at one point in a script.

A word or an output is a string. A part that is unknown is replaced by a taint marker that records
its origin, so `curl … | base64 -d | sh` can be analysed without executing it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from mizan.core import limits
from mizan.policy.checks.context import Context
from mizan.policy.checks.findings import InputTooLarge
from mizan.policy.checks.locations import UNKNOWN, make_absolute, resolve_path
from mizan.policy.checks.paths import get_secret_finding

FETCHED = "\ue001"
"""Marks downloaded or decoded data."""
SECRET = "\ue002"
"""Marks data from a credentials file or the whole environment."""
SECRET_VARIABLE = "\ue003"
"""Marks a variable with a secret-like name. Unlike a credentials file, it has legitimate uses."""
TAINT_MARKERS = re.compile(f"[{UNKNOWN}-{SECRET_VARIABLE}]+")

_STEP_CHARS = 4
_LONG_DIRECTORY_CHARS = 256


def merge_taint(*texts: str) -> str:
    """Return an unknown output that carries the taint markers of `texts`."""
    joined = "".join(texts)
    return UNKNOWN + "".join(
        marker for marker in (FETCHED, SECRET, SECRET_VARIABLE) if marker in joined
    )


class Shell:
    def __init__(
        self,
        context: Context,
        directory: str,
        evaluate_command: Callable[["Shell", list[str], str], str],
        script_evaluators: Mapping[str, Callable[["Shell", str, str], str]],
    ) -> None:
        self.context = context
        self.report = context.report
        self.directory = directory
        self.variables: dict[str, str] = {}
        self.files: dict[str, str] = {}
        """The content that the script has written to each file so far."""
        self.is_plain_words = False
        """Whether the text is plain words, with no sign that it is a shell command."""
        self.has_windows_command = False
        self.depth = 0
        self._evaluate_command = evaluate_command
        self._script_evaluators = script_evaluators

    def evaluate_command(self, words: list[str], stdin: str = "") -> str:
        """Evaluate one command and return its modelled output."""
        self.depth += 1
        try:
            if self.depth > limits.SHELL_DEPTH:
                raise InputTooLarge
            return self._evaluate_command(self, words, stdin) if words else ""
        finally:
            self.depth -= 1

    def evaluate_script(self, text: str, stdin: str = "", language: str = "bash") -> str:
        if self.depth:
            self.context.consume_budget(len(text) + _STEP_CHARS)
        if FETCHED in text and TAINT_MARKERS.match(text.lstrip()):
            self.report("shell.remote-code")
        return self._script_evaluators[language](self, text, stdin)

    @contextmanager
    def enter_subshell(self, directory: str | None = None) -> Iterator[None]:
        """Restore the working directory on exit."""
        previous = self.directory
        self.directory = directory or previous
        try:
            yield
        finally:
            self.directory = previous

    def get_absolute_path(self, word: str) -> str:
        if len(self.directory) > _LONG_DIRECTORY_CHARS:
            self.context.consume_budget(len(self.directory))  # `cd` can make every later path long
        return make_absolute(
            word if word.isascii() else TAINT_MARKERS.sub(UNKNOWN, word),
            self.directory,
            self.context,
        )

    def resolve_paths(self, word: str, *, follow_last: bool = True) -> list[str]:
        return resolve_path(self.get_absolute_path(word), self.context, follow_last=follow_last)

    def get_content(self, word: str) -> str:
        """Return the content of a file, or the output embedded in a process substitution's word."""
        if word.startswith("/dev/fd/<"):
            return word.removeprefix("/dev/fd/<")
        return self.files.get(self.resolve_paths(word)[0], UNKNOWN) if self.files else UNKNOWN

    def includes_secret_file(self, words: Iterable[str]) -> bool:
        resolved_paths = (path for word in words for path in self.resolve_paths(word))
        return any(map(get_secret_finding, resolved_paths))
