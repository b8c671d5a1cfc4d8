"""The hook's command-line options. They pin its paths, so that a `cd` does not affect them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mizan.core.errors import MizanError

if TYPE_CHECKING:
    from mizan.engine.guard import Guard

SHARED_SETTINGS = Path(".claude/settings.json")
LOCAL_SETTINGS = Path(".claude/settings.local.json")
_NO_POLICY = "--no-policy"
_PATH_OPTIONS = ("policy", "home", "settings")


def list_settings_files(project: Path) -> list[Path]:
    """Return the files whose hooks Claude Code runs in `project`. The last is the user's file."""
    user_directory = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()
    return [
        project / SHARED_SETTINGS,
        project / LOCAL_SETTINGS,
        user_directory / SHARED_SETTINGS.name,
    ]


class HookOptions(NamedTuple):
    policy: Path | None = None
    home: Path | None = None
    settings: Path | None = None
    no_policy: bool = False
    """Apply only the built-in checks, even if there is a policy near the working directory."""

    @classmethod
    def parse_arguments(cls, arguments: Sequence[str]) -> "HookOptions":
        paths: dict[str, Path] = {}
        remaining = (argument for argument in arguments if argument != _NO_POLICY)
        for argument in remaining:
            option, separator, value = argument.partition("=")
            value = value if separator else next(remaining, "")
            if not (option.startswith("--") and option[2:] in _PATH_OPTIONS and value):
                raise MizanError(
                    f"expected --policy, --home or --settings with a path, got {option}"
                )
            paths[option[2:]] = Path(value).expanduser().absolute()
        if "policy" in paths and _NO_POLICY in arguments:
            raise MizanError(f"--policy and {_NO_POLICY} are mutually exclusive")
        return cls(
            paths.get("policy"), paths.get("home"), paths.get("settings"), _NO_POLICY in arguments
        )

    def to_arguments(self) -> list[str]:
        pairs = ((f"--{name}", getattr(self, name)) for name in _PATH_OPTIONS)
        arguments = [str(argument) for pair in pairs if pair[1] is not None for argument in pair]
        return [*arguments, _NO_POLICY] if self.no_policy else arguments

    def create_guard(self) -> "Guard":
        from mizan.engine.discovery import load_policy
        from mizan.engine.guard import Guard

        policy = load_policy(None) if self.no_policy else self.policy
        return Guard(policy, home=self.home, protected=self._list_protected_files())

    def _list_protected_files(self) -> list[Path]:
        """Return all settings files, because any of them can disable every hook."""
        project = Path(os.environ.get("CLAUDE_PROJECT_DIR") or Path.cwd())
        files = list_settings_files(project)
        return files if self.settings is None else [self.settings, *files]
