"""Verifies a log of any length in constant memory, in parallel.

The log is read as blocks of complete lines. Each block is verified independently, and block
boundaries are then checked in order, so the first invalid line is the one reported.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

from mizan.chain import merkle
from mizan.chain.checkpoint import check_extends
from mizan.chain.links import GENESIS, LINE_START, Link, check_digest, matches_position, parse_link
from mizan.core import limits
from mizan.core.errors import (
    BadSignature,
    BrokenChain,
    Malformed,
    NoKey,
    Revoked,
    Unsigned,
    VerificationError,
)
from mizan.receipt.document import Document
from mizan.receipt.reading import check_structure, is_blank
from mizan.receipt.verification import check_consistency, check_signature
from mizan.signing import TreeHead, TrustedKeys

BLOCK_BYTES = 512 * 1024

VerifiedReceipts = Sequence[tuple[int, bytes, Document]]
"""Consecutive verified receipts: the seq, canonical form and document of each."""


class LogConsumer(NamedTuple):
    """Receives the verified receipts, so that the log is read only once."""

    summarize: Callable[[VerifiedReceipts], Any]
    """Runs on each block, possibly in another process."""
    consume: Callable[[Any], object]
    """Receives the results of `summarize` in log order."""


def hash_leaves(receipts: VerifiedReceipts) -> list[bytes]:
    return [merkle.hash_leaf(encoded) for _, encoded, _ in receipts]


class _RootsBySize(dict[int, bytes | None]):
    """Maps each of `sizes` to the Merkle root at that size, or None until it is reached."""

    def __init__(self, sizes: Iterable[int]) -> None:
        super().__init__({size: None if size else merkle.EMPTY_ROOT for size in sizes})
        self._tree = merkle.Frontier()

    def extend(self, leaves: Iterable[bytes]) -> None:
        for leaf in leaves:
            self._tree.add(leaf)
            if self._tree.size in self:
                self[self._tree.size] = self._tree.compute_root()


@dataclass
class LogVerification:
    """The result of verifying a range of the log."""

    count: int = 0
    head: str = GENESIS
    log_id: str | None = None
    has_anchor: bool = False
    """Whether a line's digest equals the `anchor` argument."""
    unanchored_count: int = 0
    """The number of receipts after the last signed position."""


@dataclass
class _Block(LogVerification):
    line_count: int = 0
    first_link: tuple[int, int, str] | None = None
    """The first link's line number within the block, its seq and its prev."""
    error: VerificationError | None = None
    """The error on line `line_count`."""
    summaries: list[Any] = field(default_factory=list)
    revoked_lines: list[int] = field(default_factory=list)
    """Lines that a key signed after its revocation. Verification continues past them."""
    required_heads: set[TreeHead] = field(default_factory=set)
    """Heads that the log must extend for the receipts of revoked keys to be valid."""

    def require_head(self, head: TreeHead) -> bool:
        self.required_heads.add(head)
        return True


def read_blocks(file: BinaryIO, size: int | None = None) -> Iterator[bytes]:
    """Yield blocks of complete lines from the first `size` bytes of `file`."""
    while block := file.read(BLOCK_BYTES if size is None else min(BLOCK_BYTES, size)):
        if not block.endswith(b"\n"):
            max_line_bytes = limits.RECEIPT_BYTES + 1
            block += file.readline(
                max_line_bytes if size is None else min(max_line_bytes, size - len(block))
            )
        if size is not None:
            size -= len(block)
        yield block


def verify_log(
    blocks: Iterable[bytes],
    keys: TrustedKeys,
    anchor: str | None = None,
    *,
    workers: int = 1,
    heads: Sequence[TreeHead] = (),
    readers: Sequence[LogConsumer] = (),
    format_location: Callable[[int], str] = "line {}".format,
) -> LogVerification:
    """Verify the chain, and the signatures unless `keys` is empty.

    A VerificationError names the invalid line, whose number `format_location` formats.
    """
    total, line_count, required_heads = LogVerification(), 0, set[TreeHead]()
    revoked_span: tuple[int, int, int] | None = None
    revocation_heads = [
        key.revoked.trusted_head
        for key in keys.public.values()
        if key.revoked and key.revoked.trusted_head
    ]
    if roots := _RootsBySize(head.size for head in (*heads, *revocation_heads)):
        readers = [*readers, LogConsumer(hash_leaves, roots.extend)]
    check = partial(_check_block, keys, anchor, [reader.summarize for reader in readers])
    for block in _check_blocks(iter(blocks), check, workers):
        if block.first_link is not None:
            line, seq, prev = block.first_link
            try:
                _check_continuity(seq, prev, total.count, total.head)
            except BrokenChain as error:
                raise BrokenChain(f"{format_location(line_count + line)}: {error}") from None
        if block.revoked_lines:
            first = revoked_span[0] if revoked_span else line_count + block.revoked_lines[0]
            revoked_span = (
                first,
                line_count + block.revoked_lines[-1],
                len(block.revoked_lines) + (revoked_span[2] if revoked_span else 0),
            )
        line_count += block.line_count
        required_heads |= block.required_heads
        for reader, summary in zip(readers, block.summaries, strict=False):
            reader.consume(summary)
        if block.error is not None:
            raise type(block.error)(f"{format_location(line_count)}: {block.error}")
        if block.count:
            total.count += block.count
            total.head = block.head
            total.has_anchor |= block.has_anchor
            total.unanchored_count = block.unanchored_count + (
                0 if block.log_id else total.unanchored_count
            )
            total.log_id = block.log_id or total.log_id
    for head in heads:
        check_extends(head, total.log_id, total.count, roots[head.size])
    for head in required_heads:
        if roots[head.size] != head.root:
            raise BadSignature(
                f"a revoked key signed some of it, and it does not hold the {head.size:,} receipts "
                "that the log had at the revocation"
            )
    if revoked_span:
        first, last, count = revoked_span
        raise Revoked(
            f"{format_location(first)} to {format_location(last)}: "
            f"a revoked key signed {count:,} of those. The chain "
            f"is whole, and the other {total.count - count:,} receipts are valid"
        )
    return total


def verify_tail(links: Sequence[Link], keys: TrustedKeys, start: int) -> None:
    """Verify `links` from seq `start`. Earlier receipts and revocation heads are trusted."""
    block = _check_block(keys, None, (), b"".join(link.to_line() for link in links))
    if links:
        _check_continuity(links[0].seq, links[0].prev, start, links[0].prev if start else GENESIS)
    if block.error is not None:
        raise type(block.error)(f"receipt {start + block.line_count - 1}: {block.error}")
    if block.revoked_lines:
        raise Revoked(f"receipt {start + block.revoked_lines[0] - 1}: a revoked key signed it")


def _check_blocks(
    blocks: Iterator[bytes], check: Callable[[bytes], _Block], workers: int
) -> Iterator[_Block]:
    first_blocks = list(islice(blocks, 4))
    if workers == 1 or len(first_blocks) < 4:
        yield from map(check, chain(first_blocks, blocks))
        return
    from concurrent.futures import Future, ProcessPoolExecutor

    with ProcessPoolExecutor(workers) as pool:
        futures: deque[Future[_Block]] = deque()
        for block in chain(first_blocks, blocks):
            futures.append(pool.submit(check, block))
            if len(futures) > 2 * workers:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


def _check_block(
    keys: TrustedKeys,
    anchor: str | None,
    summarizers: Sequence[Callable[[VerifiedReceipts], Any]],
    data: bytes,
) -> _Block:
    block, has_keys, next_seq = _Block(), bool(keys), 0
    checked: list[tuple[int, bytes, Document]] = []
    try:
        for line in BytesIO(data):
            block.line_count += 1
            if not line.startswith(LINE_START) and is_blank(line):
                continue
            try:
                link, receipt = parse_link(line)
            except Malformed as error:
                if line.endswith(b"\n") or not line.startswith(LINE_START):
                    raise
                raise Malformed(f"it is unfinished, as a crash leaves a line: {error}") from None
            if block.first_link is None:
                block.first_link = block.line_count, link.seq, link.prev
            else:
                _check_continuity(link.seq, link.prev, next_seq, block.head)
            check_digest(link)
            check_structure(receipt)
            if has_keys:
                try:
                    check_signature(receipt, keys, block.require_head)
                except Revoked:
                    block.revoked_lines.append(block.line_count)
            check_consistency(receipt)
            if not matches_position(receipt, link.seq, link.prev):
                raise BrokenChain(
                    "the receipt was signed for another position: the log was changed and "
                    "chained again"
                )
            if "position" in receipt:
                block.log_id, block.unanchored_count = receipt["position"]["log_id"], 0
            else:
                block.unanchored_count += 1
            block.count += 1
            block.has_anchor |= link.digest == anchor
            block.head, next_seq = link.digest, link.seq + 1
            if summarizers:
                checked.append((link.seq, link.receipt, receipt))
    except (Unsigned, NoKey) as error:
        # `keys` is not empty, so a receipt that none of them signed is forged or foreign.
        block.error = BadSignature(str(error))
    except VerificationError as error:
        block.error = error
    if checked:
        block.summaries = [summarize(checked) for summarize in summarizers]
    return block


def _check_continuity(seq: int, prev: str, expected_seq: int, expected_prev: str) -> None:
    if seq != expected_seq:
        raise BrokenChain(
            f"seq is {seq} where {expected_seq} is expected: a line was removed, added or moved"
        )
    if prev != expected_prev:
        raise BrokenChain(
            "`prev` does not match the previous line's digest, so one of them was altered"
        )
