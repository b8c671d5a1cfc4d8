"""Installs the hook in a settings file, and restores the file on uninstall."""

import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.file_names import HOME_NAME
from mizan.core.files import make_absolute, replace_atomically, write_private
from mizan.engine.discovery import find_home, find_policy
from mizan.middleware.search_check import IGNORE_FILE

from . import settings as document
from .options import LOCAL_SETTINGS, SHARED_SETTINGS, HookOptions, list_settings_files

_COMMON_TOOLS = ("Bash", "Edit", "Glob", "Grep", "Read", "Write")


def resolve_settings_file(path: str | None, local: bool) -> Path:
    return make_absolute(path or (LOCAL_SETTINGS if local else SHARED_SETTINGS))


def install(
    path: Path, policy: str | None, home: str | None, *, no_policy: bool = False
) -> list[str]:
    """Install the hook in the settings file `path`, and return the lines to print."""
    raw = _read_settings(path)
    old_settings = document.parse_settings(raw or b"", path)
    if other_files := _find_files_with_hook(_list_related_files(path), exclude=path):
        raise MizanError(
            f"the hook is already in {other_files[0]}, and a second would run each event twice; "
            f"first remove that one: {_format_uninstall_command(other_files[0])}"
        )
    options = _resolve_options(
        path, document.find_hook_options(old_settings) or HookOptions(), policy, home, no_policy
    )
    guard = options.create_guard()
    try:
        _check_interpreter()
        guard.pipeline.leases.finalize_expired()  # fails now if the home is not writable
        unmatched_tools = [
            tool
            for tool in _COMMON_TOOLS
            if not (decision := guard.check(tool)) and decision.rule_id is None
        ]
    finally:
        guard.close()
    if guard.home.name == HOME_NAME:  # another directory may also contain the user's files
        (guard.home / IGNORE_FILE).write_text("*\n")
    new_settings = document.add_hooks(old_settings, sys.executable, options)
    if new_settings != old_settings:
        _back_up_settings(path, raw, document.find_hook_options(old_settings), options)
        _write_settings(path, document.serialize_settings(new_settings, raw or b""))
    lines = [
        f"{'Installed' if new_settings != old_settings else 'Already installed'} in {path}.",
        f"Policy: {options.policy or 'none, so only the built-in checks apply'}",
        f"Home:   {options.home}",
        f"Read its receipts with: mizan log --home {shlex.quote(str(options.home))}",
    ]
    project = _find_project(path)
    if project and options.policy and options.policy.parent in project.parents:
        lines.append(
            f"Warning: these are the settings of {project}, so only sessions started there are "
            f"guarded. For those started in {options.policy.parent}, install from that directory."
        )
    if unmatched_tools:
        lines.append(
            f"Warning: no rule allows {', '.join(unmatched_tools)}, so they will be refused."
        )
    if new_settings.get("disableAllHooks"):
        lines.append(
            "Warning: this file sets disableAllHooks, so nothing is guarded until that goes."
        )
    return lines


def _resolve_options(
    path: Path, previous: HookOptions, policy: str | None, home: str | None, no_policy: bool
) -> HookOptions:
    """Resolve the hook's options. An omitted option keeps its value from `previous`."""
    if policy is None and not no_policy and previous.policy and not previous.policy.exists():
        raise MizanError(
            f"the pinned policy, {previous.policy}, does not exist; pass --policy or --no-policy"
        )
    policy_option = previous.policy if policy is None else policy
    policy_path = None if no_policy else find_policy(policy_option, Path.cwd())
    assert policy_path is None or isinstance(policy_path, Path)
    # If the project has moved, do not recreate its old directory.
    previous_home = previous.home if previous.home and previous.home.parent.is_dir() else None
    return HookOptions(
        policy_path,
        find_home(home or previous_home, policy_path, Path.cwd()),
        path,
        no_policy=policy_path is None,
    )


def _find_project(path: Path) -> Path | None:
    """Return the project of `path`, or None for user settings or a non-standard location."""
    project = path.parent.parent
    *project_files, user_file = list_settings_files(project)
    return project if path in project_files and path.resolve() != user_file.resolve() else None


def _list_related_files(path: Path) -> list[Path]:
    return list_settings_files(_find_project(path) or Path.cwd())


def _find_files_with_hook(files: Iterable[Path], *, exclude: Path) -> list[Path]:
    matches: dict[Path, Path] = {}
    for file in files:
        with suppress(OSError, MizanError):  # Claude Code ignores an invalid file
            if file.is_file() and document.find_hook_options(
                document.parse_settings(_read_settings(file) or b"", file)
            ):
                matches.setdefault(file.resolve(), file)
    return [file for resolved_path, file in matches.items() if resolved_path != exclude.resolve()]


def _format_uninstall_command(path: Path) -> str:
    return f"mizan hook uninstall claude --settings {shlex.quote(str(path))}"


def uninstall(path: Path) -> list[str]:
    """Remove the hook from the settings file `path`, and return the lines to print."""
    ancestor_files = (
        file for directory in Path.cwd().parents for file in list_settings_files(directory)
    )
    other_files = _find_files_with_hook([*_list_related_files(path), *ancestor_files], exclude=path)
    return [
        _uninstall_from_file(path),
        *(
            f"It is in {file}. To remove it: {_format_uninstall_command(file)}"
            for file in other_files
        ),
    ]


def _uninstall_from_file(path: Path) -> str:
    raw = _read_settings(path) or b""
    old_settings = document.parse_settings(raw, path)
    if (options := document.find_hook_options(old_settings)) is None:
        return f"Mizan's hook is not in {path}."
    remaining_settings, backup_path = (
        document.remove_hooks(old_settings),
        _get_backup_path(path, options),
    )
    backup = json.loads(backup_path.read_bytes()) if backup_path and backup_path.is_file() else None
    original_bytes = bytes.fromhex(backup["bytes"] or "") if backup else b""
    # Add and remove the hooks before comparing, because that round trip drops empty lists.
    expected_settings = document.remove_hooks(
        document.add_hooks(document.parse_settings(original_bytes, path), "", options)
    )
    if backup is None or expected_settings != remaining_settings:
        _write_settings(path, document.serialize_settings(remaining_settings, raw))
    elif backup["bytes"] is not None:
        _write_settings(path, original_bytes)
    else:
        path.resolve().unlink()
        if not backup["had_folder"]:
            with suppress(OSError):  # the directory is no longer empty
                path.parent.rmdir()
    if backup_path is not None:
        backup_path.unlink(missing_ok=True)
    return f"Removed from {path}. The receipts are kept."


def _check_interpreter() -> None:
    """Raise if the hook cannot start, because it would then block every call."""
    command = [sys.executable, *document.PYTHON_OPTIONS, "-c", f"import {document.MODULE}.events"]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        raise MizanError(
            f"{sys.executable} cannot import Mizan without PYTHONPATH or the working directory; "
            "install Mizan for that interpreter"
        )


def _get_backup_path(path: Path, options: HookOptions) -> Path | None:
    """Return a path in the private home directory, because settings may contain secrets."""
    name = f"claude-settings-{hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]}.json"
    return options.home and options.home / name


def _back_up_settings(
    path: Path, raw: bytes | None, previous: HookOptions | None, options: HookOptions
) -> None:
    backup_path = _get_backup_path(path, options)
    assert backup_path is not None
    if previous is None:
        backup = {"bytes": None if raw is None else raw.hex(), "had_folder": path.parent.exists()}
        write_private(backup_path, json.dumps(backup).encode())
    elif (
        (previous_backup_path := _get_backup_path(path, previous))
        and previous_backup_path != backup_path
        and previous_backup_path.is_file()
    ):
        shutil.move(previous_backup_path, backup_path)


def _read_settings(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            raw = file.read(limits.POLICY_BYTES + 1)
    except FileNotFoundError:
        return None
    if len(raw) > limits.POLICY_BYTES:
        raise MizanError(f"{path}: larger than the limit of {limits.POLICY_BYTES:,} bytes")
    return raw


def _write_settings(path: Path, data: bytes) -> None:
    target = path.resolve()  # preserve a symbolic link
    target.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(target) as temporary_path:
        temporary_path.write_bytes(data)
        if target.exists():
            shutil.copymode(target, temporary_path)
