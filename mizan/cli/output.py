"""Writes command output. A file is replaced atomically, and only by output of the same type."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from mizan.core.errors import MizanError
from mizan.core.files import replace_atomically

_HEADER_BYTES = 4096

out_option = click.option(
    "--out", metavar="FILE", help="Where to write. [default: standard output]"
)


def check_replaceable(out: str | None, can_overwrite: Callable[[bytes], bool]) -> Path | None:
    """Return the regular file that `out` names, or None for standard output or a device.

    Raises `MizanError` if `can_overwrite` rejects the first bytes of an existing file.
    """
    if out is None or out == "-" or (Path(out).exists() and not Path(out).is_file()):
        return None
    if not (target := Path(out).resolve()).parent.is_dir():
        raise MizanError(f"the output directory {target.parent} does not exist")
    if target.exists():
        with target.open("rb") as file:
            if (header := file.read(_HEADER_BYTES)) and not can_overwrite(header):
                raise MizanError(f"{out} already has other contents, and was not overwritten")
    return target


def write_output(
    out: str | None,
    chunks: Iterable[bytes],
    *,
    can_overwrite: Callable[[bytes], bool],
    private: bool = True,
) -> bool:
    """Return whether `chunks` went to a regular file, leaving standard output free for messages."""
    if (target := check_replaceable(out, can_overwrite)) is not None:
        with replace_atomically(target) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(chunks)
            if not private:
                temporary_path.chmod(0o644)
    elif out is None or out == "-":
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    else:
        with Path(out).open("wb") as device:
            device.writelines(chunks)
    return target is not None
