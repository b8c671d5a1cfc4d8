"""Checkpoints as files in a directory."""

from pathlib import Path

from mizan.chain.checkpoint import parse_unverified_head
from mizan.core import limits
from mizan.core.errors import Malformed
from mizan.core.files import StrPath, read_text
from mizan.signing import TreeHead

SUFFIX = ".checkpoint"


def read_note(path: StrPath) -> str:
    return read_text(path, limits.KEY_FILE_BYTES, Malformed)


def get_file_name(head: TreeHead) -> str:
    return f"{head.log_id}-{head.size:012}{SUFFIX}"


def read_latest_head(directory: Path, log_id: str) -> TreeHead | None:
    """Return the largest checkpoint of `log_id` in `directory`. Its signature is not verified."""
    path = max(directory.glob(f"{log_id}-*{SUFFIX}"), default=None)
    return None if path is None else parse_unverified_head(read_note(path))
