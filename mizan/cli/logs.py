"""Key and checkpoint options, and verification of a log in the store or in a file."""

import fcntl
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import click

from mizan.chain import checkpoint, verification
from mizan.chain.checkpoint import Anchor
from mizan.chain.checkpoint_files import SUFFIX, read_note
from mizan.chain.verification import LogConsumer, LogVerification, read_blocks
from mizan.cli.evidence import Archive
from mizan.cli.receipt_files import open_input
from mizan.cli.signers import secret_option
from mizan.core.errors import Malformed, NoKey, VerificationError
from mizan.signing import PublicKey, TreeHead, TrustedKeys
from mizan.store.home import read_key
from mizan.store.index import TILE_SIZE, ExpectedTile
from mizan.store.key_files import parse_public_keys

HEX_32_BYTES = re.compile(r"[0-9a-fA-F]{64}")

_MAX_WORKERS = 64

checkpoints_option = click.option(
    "--checkpoint",
    "checkpoints",
    metavar="FILE",
    multiple=True,
    help="A checkpoint that the log must extend, or a directory of them. Repeatable.",
)


def add_key_options(command: Callable[..., Any]) -> Callable[..., Any]:
    public_key_option = click.option(
        "--public-key",
        "public_keys",
        metavar="KEY",
        multiple=True,
        help="A key to trust: hex, or a file of JSON, PEM or hex. Repeatable.",
    )
    return secret_option(public_key_option(command))


def parse_trusted_keys(secret_env: str, public_keys: Sequence[str]) -> TrustedKeys:
    parsed_keys: list[PublicKey] = []
    for value in public_keys:
        is_hex = HEX_32_BYTES.fullmatch(value.strip())
        parsed_keys += parse_public_keys(value) if is_hex else read_key(value, parse_public_keys)
    return TrustedKeys(os.environ.get(secret_env), parsed_keys)


def format_key_hint(secret_env: str) -> str:
    return f"Give --public-key for Ed25519, or set {secret_env} to the secret for HMAC."


def read_checkpoints(paths: Iterable[str], keys: TrustedKeys) -> list[Anchor]:
    anchors = []
    for path in map(Path, paths):
        files = sorted(path.glob(f"[!.]*{SUFFIX}")) if path.is_dir() else [path]
        if not files:
            raise Malformed(f"{path} contains no file with the suffix {SUFFIX}")
        for file in files:
            note = read_note(file)
            try:
                anchors.append(checkpoint.verify_anchor(note, keys))
            except VerificationError as error:
                raise type(error)(f"{file}: {error}") from None
    return anchors


def get_anchored_size(anchors: Iterable[Anchor]) -> int | None:
    """Return the size of the largest checkpoint whose key is still trusted, if there is one."""
    return max((anchor.head.size for anchor in anchors if anchor.is_trusted), default=None)


def check_not_empty(receipt_count: int) -> None:
    """Raise for an empty log: it is indistinguishable from one whose receipts were deleted."""
    if not receipt_count:
        raise VerificationError("it has no receipts, so nothing was verified")


class Log:
    """The JSONL log in `file`, or the store's log if `file` is None."""

    def __init__(
        self, file: str | None, home: str | None, secret_env: str, public_keys: Sequence[str]
    ) -> None:
        self.keys, self._secret_env = parse_trusted_keys(secret_env, public_keys), secret_env
        self.archive = None if file is not None else Archive(home)
        self.name = self.archive.store.name if self.archive else str(file)
        if self.archive and not public_keys:
            self.keys = self.archive.load_trusted_keys(os.environ.get(secret_env))

    def require_keys(self) -> None:
        if not self.keys:
            hint = format_key_hint(self._secret_env)
            raise NoKey(f"nothing to check {self.name} against. {hint}")

    def verify(
        self,
        anchor: str | None = None,
        heads: Sequence[TreeHead] = (),
        readers: Sequence[LogConsumer] = (),
        *,
        quiet: bool = False,
    ) -> LogVerification:
        if self.archive is None:
            with open_input(self.name) as file:
                size = _get_stable_size(file)
                blocks = _track_progress(read_blocks(file, size), size or 0, len)
                return self._verify(blocks, anchor, heads, readers)
        store = self.archive.store
        lines = (link.to_line() for link in store.iter_links())
        tiles = iter(lambda: b"".join(islice(lines, TILE_SIZE)), b"")
        blocks = _track_progress(tiles, 0 if quiet else store.count_receipts(), lambda _: TILE_SIZE)
        index_checker = LogConsumer(ExpectedTile.from_receipts, store.index.verify_tile)
        verified = self._verify(blocks, anchor, heads, [*readers, index_checker])
        store.check_not_truncated()
        return verified

    def _verify(
        self,
        blocks: Iterable[bytes],
        anchor: str | None,
        heads: Sequence[TreeHead],
        readers: Sequence[LogConsumer],
    ) -> LogVerification:
        cpu_count = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        worker_count = min(cpu_count or 1, _MAX_WORKERS)
        format_location = (
            "line {}".format if self.archive is None else lambda line: f"receipt {line - 1}"
        )
        return verification.verify_log(
            blocks,
            self.keys,
            anchor,
            workers=worker_count,
            heads=heads,
            readers=readers,
            format_location=format_location,
        )


def _get_stable_size(file: BinaryIO) -> int | None:
    """Return the size under a shared lock, so that an append in progress is not a torn write."""
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return None
    fcntl.flock(file, fcntl.LOCK_SH)
    try:
        return os.fstat(file.fileno()).st_size
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)


def _track_progress(
    blocks: Iterable[bytes], total: int, get_increment: Callable[[bytes], int]
) -> Iterator[bytes]:
    is_hidden = not (total and sys.stderr.isatty())
    with click.progressbar(
        length=total, label="Verifying", file=sys.stderr, hidden=is_hidden
    ) as bar:
        for block in blocks:
            yield block
            bar.update(get_increment(block))
