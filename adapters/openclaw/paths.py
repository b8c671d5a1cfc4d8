"""Locates OpenClaw's state directory and settings files."""

import os
from pathlib import Path


def _get_env_path(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable, "").strip() or default).expanduser().absolute()


def get_state_directory() -> Path:
    return _get_env_path(
        "OPENCLAW_STATE_DIR", _get_env_path("OPENCLAW_HOME", Path.home()) / ".openclaw"
    )


def list_settings_files() -> list[Path]:
    state_directory = get_state_directory()
    return [
        _get_env_path("OPENCLAW_CONFIG_PATH", state_directory / "openclaw.json"),
        state_directory / ".env",
    ]
