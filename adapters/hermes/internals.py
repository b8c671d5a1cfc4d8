"""Reads state that Hermes does not pass to plugins from its internal modules."""

import os
import sys
from copy import deepcopy
from pathlib import Path
from typing import Any


def get_hermes_home() -> Path:
    return Path(os.environ.get("HERMES_HOME", "").strip() or "~/.hermes").expanduser().absolute()


def coerce_arguments(tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """Apply the coercion that Hermes runs after `pre_tool_call`: "900" to 900, JSON to a list."""
    args = deepcopy(args)
    if (tools := sys.modules.get("model_tools")) is not None:
        args = tools.coerce_tool_args(tool, args)
    return args


def get_working_directory(task_id: str | None) -> Path:
    """Return the base for relative paths: the last `cd`, else TERMINAL_CWD, else the cwd."""
    if (
        resolve_base_dir := getattr(sys.modules.get("tools.file_tools"), "_resolve_base_dir", None)
    ) is not None:
        return Path(resolve_base_dir(task_id or "default")).resolve()
    configured = Path(os.environ.get("TERMINAL_CWD", "").strip()).expanduser()
    return configured.resolve() if configured.is_absolute() else Path.cwd()


def can_prompt_user() -> bool:
    """Return False if Hermes would auto-approve: `--yolo`, `-z` or `cron_mode: approve`."""
    try:
        approval_module = sys.modules["tools.approval"]
        is_interactive = (
            approval_module._is_interactive_cli() or approval_module._is_gateway_approval_context()
        )
        return bool(is_interactive and not approval_module.is_approval_bypass_active())
    except (KeyError, AttributeError):
        return False
