"""Locates the policy and the home directory, and loads the policy."""

import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mizan.core import limits
from mizan.core.errors import PolicyError
from mizan.core.file_names import HOME_NAME, POLICY_NAMES
from mizan.core.files import StrPath, make_absolute, read_text
from mizan.policy.compiler import compile_policy
from mizan.policy.includes import resolve_includes
from mizan.policy.policy import NO_POLICY, Policy
from mizan.policy.source import Source

PolicyOption = StrPath | Mapping[str, Any] | None


def find_policy(option: PolicyOption, start: Path) -> Path | Mapping[str, Any] | None:
    """Return `option`, else MIZAN_POLICY, else the nearest policy file at or above `start`."""
    if isinstance(option, Mapping):
        return option
    if option is not None:
        return make_absolute(option)
    if configured_path := os.environ.get("MIZAN_POLICY"):
        return make_absolute(configured_path)
    # A service is often started from a directory other than its script's.
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    for directory in (start, *start.parents, *([make_absolute(script).parent] if script else [])):
        matches = [
            directory / name for name in POLICY_NAMES if _is_trusted_policy(directory / name)
        ]
        if len(matches) > 1:
            raise PolicyError(f"{matches[0]} and {matches[1].name} both exist; keep one")
        if matches:
            return matches[0]
    return None


def _is_trusted_policy(path: Path) -> bool:
    try:
        owner = path.lstat().st_uid
    except FileNotFoundError:
        return False
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}; name the policy with MIZAN_POLICY") from None
    # Root owns the application's files in many containers.
    if owner in (os.geteuid(), 0):
        return True
    if path.parent.stat().st_mode & stat.S_ISVTX:
        return False  # any user can create a file in a sticky directory such as /tmp
    raise PolicyError(f"{path} belongs to another user; to trust it, name it with MIZAN_POLICY")


def load_policy(policy: Path | Mapping[str, Any] | None) -> Policy:
    if policy is None:
        return NO_POLICY
    if isinstance(policy, Mapping):
        return compile_policy(resolve_includes(Source(policy), None, _read_source))
    return compile_policy(resolve_includes(_read_source(policy), policy, _read_source))


def _read_source(path: Path) -> Source:
    from mizan.policy.parser import parse

    return parse(read_text(path, limits.POLICY_BYTES, PolicyError), str(path))


def find_home(option: StrPath | None, policy: object, start: Path) -> Path:
    """Return `option`, else MIZAN_HOME, else the home beside `policy` or nearest to `start`."""
    if configured_path := option or os.environ.get("MIZAN_HOME"):
        return make_absolute(configured_path)
    if isinstance(policy, Path):
        return policy.parent / HOME_NAME
    for directory in (start, *start.parents):
        home = directory / HOME_NAME
        if os.path.isdir(home) and home.lstat().st_uid == os.geteuid():  # noqa: PTH112
            return home
    return start / HOME_NAME
