"""Adds Mizan's hooks to a settings document, and removes them. Performs no I/O."""

import copy
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mizan.core import limits, strict_json
from mizan.core.errors import MizanError

from .events import HANDLERS
from .options import HookOptions

Settings = dict[str, Any]

MODULE = "mizan.adapters.claude"
# Prevent the environment and the project's files from shadowing a module.
PYTHON_OPTIONS = ("-E", "-P")
_TIMEOUT_SECONDS = 2 * limits.STORE_WAIT_SECONDS
_INDENT = re.compile(rb'^[ \t]+(?=")', re.MULTILINE)


def parse_settings(raw: bytes, path: Path) -> Settings:
    try:
        settings = strict_json.loads(raw.decode("utf-8-sig").strip().encode() or b"{}")
        serialize_settings(settings, raw)
    except UnicodeError:
        raise MizanError(f"{path}: not UTF-8 text; save it with that encoding") from None
    except (ValueError, RecursionError, MizanError) as error:
        raise MizanError(f"{path}: not valid JSON, so it was left as it is: {error}") from None
    if not _is_well_formed(settings):
        shape = '{"hooks": {"EVENT": [{"hooks": [{...}]}]}}'
        raise MizanError(f"{path}: not of the form {shape}, so it was left as it is")
    return dict(settings)


def _is_well_formed(settings: object) -> bool:
    def is_object_list(items: object) -> bool:
        return isinstance(items, list) and all(isinstance(item, dict) for item in items)

    if not (isinstance(settings, dict) and isinstance(events := settings.get("hooks", {}), dict)):
        return False
    return all(
        is_object_list(groups) and all(is_object_list(group.get("hooks")) for group in groups)
        for groups in events.values()
    )


def serialize_settings(settings: Settings, original: bytes) -> bytes:
    """Serialize `settings` with the indentation and line endings of `original`."""
    indent = match[0].decode() if (match := _INDENT.search(original)) else "  "
    text = json.dumps(settings, indent=indent, ensure_ascii=False, allow_nan=False) + "\n"
    return text.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode(
        errors="backslashreplace"
    )


def _build_hook(event: str, python: str, options: HookOptions) -> Settings:
    command = shlex.join([python, *PYTHON_OPTIONS, "-m", MODULE, *options.to_arguments()])
    hook = {"type": "command", "command": f"{command} || exit 1", "timeout": _TIMEOUT_SECONDS}
    if event == "PreToolUse":
        # By default, a crash or timeout allows the call. After a call, status 2 implies it failed.
        hook |= {"command": f"{command} || exit 2", "onFailure": "block"}
    return hook


def _is_mizan_hook(hook: Settings) -> bool:
    return f" -m {MODULE} " in str(hook.get("command"))


def _iter_mizan_hooks(groups: list[Settings]) -> Iterator[Settings]:
    return (hook for group in groups for hook in group["hooks"] if _is_mizan_hook(hook))


def find_hook_options(settings: Settings) -> HookOptions | None:
    """Return the installed hook's options, or None if `settings` has no Mizan hook."""
    for groups in settings.get("hooks", {}).values():
        for hook in _iter_mizan_hooks(groups):
            try:
                arguments = shlex.split(hook["command"])
                return HookOptions.parse_arguments(
                    arguments[arguments.index(MODULE) + 1 : arguments.index("||")]
                )
            except (ValueError, MizanError):
                return HookOptions()  # the command was edited manually
    return None


def add_hooks(settings: Settings, python: str, options: HookOptions) -> Settings:
    merged = copy.deepcopy(settings)
    events = merged.setdefault("hooks", {})
    for event in HANDLERS:
        groups, mizan_group = (
            events.get(event, []),
            {"hooks": [_build_hook(event, python, options)]},
        )
        if mizan_group not in groups or len(list(_iter_mizan_hooks(groups))) > 1:
            events[event] = [*_filter_other_hooks(groups), mizan_group]
    return merged


def remove_hooks(settings: Settings) -> Settings:
    """Remove Mizan's hooks, and any list or object that contained nothing else."""
    events = settings.get("hooks", {})
    remaining_events = {
        name: other_groups
        for name, groups in events.items()
        if (other_groups := _filter_other_hooks(groups)) or not groups
    }
    if events and not remaining_events:
        return {name: value for name, value in settings.items() if name != "hooks"}
    return settings | {"hooks": remaining_events} if events else settings


def _filter_other_hooks(groups: list[Settings]) -> list[Settings]:
    filtered = (
        (group, [hook for hook in group["hooks"] if not _is_mizan_hook(hook)]) for group in groups
    )
    return [group | {"hooks": hooks} for group, hooks in filtered if hooks or not group["hooks"]]
