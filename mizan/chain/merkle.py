"""The Merkle tree of RFC 6962 over a log. Each leaf is a canonical receipt with its signature."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256

EMPTY_ROOT = sha256().digest()

Subtree = Callable[[int, int], bytes]
"""Returns the hash of a complete subtree, given its level and index. Leaves are level 0."""


def hash_leaf(receipt: bytes) -> bytes:
    return sha256(b"\0" + receipt).digest()


def hash_node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


class Frontier:
    """Computes the root of a growing list of leaves in logarithmic memory."""

    def __init__(self, leaves: Iterable[bytes] = ()) -> None:
        self.size = 0
        self._peaks: list[bytes] = []
        self.extend(leaves)

    def extend(self, leaves: Iterable[bytes]) -> None:
        for leaf in leaves:
            self.add(leaf)

    def add(self, leaf: bytes) -> None:
        self.size = count = self.size + 1
        while not count & 1:
            leaf, count = hash_node(self._peaks.pop(), leaf), count >> 1
        self._peaks.append(leaf)

    def compute_root(self) -> bytes:
        root = self._peaks[-1] if self._peaks else EMPTY_ROOT
        for peak in reversed(self._peaks[:-1]):
            root = hash_node(peak, root)
        return root


def _find_split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def compute_merkle_root(subtree: Subtree, end: int, start: int = 0) -> bytes:
    if (width := end - start) == 0:
        return EMPTY_ROOT
    if width & (width - 1) == 0:
        return subtree(width.bit_length() - 1, start // width)
    split = _find_split(start, end)
    return hash_node(
        compute_merkle_root(subtree, split, start), compute_merkle_root(subtree, end, split)
    )


def _iter_sibling_spans(index: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield the leaf range of each sibling on the path from the root to leaf `index`."""
    start, end = 0, size
    while end - start > 1:
        if index < (split := _find_split(start, end)):
            yield split, end
            end = split
        else:
            yield start, split
            start = split


def _get_inclusion_spans(index: int, size: int) -> list[tuple[int, int]]:
    return list(_iter_sibling_spans(index, size))[::-1]


def _get_consistency_spans(old_size: int, new_size: int) -> list[tuple[int, int]]:
    """Return the old tree's last complete subtree, then its siblings up to the new root."""
    start = old_size - (old_size & -old_size)
    path = _get_inclusion_spans(old_size - 1, new_size)
    return [(start, old_size), *(span for span in path if not start <= span[0] < old_size)]


def prove_inclusion(subtree: Subtree, index: int, size: int) -> list[bytes]:
    """RFC 6962, 2.1.1."""
    return [
        compute_merkle_root(subtree, end, start) for start, end in _get_inclusion_spans(index, size)
    ]


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or len(spans := _get_inclusion_spans(index, size)) != len(proof):
        return False
    for (start, _), sibling in zip(spans, proof, strict=True):
        leaf = hash_node(sibling, leaf) if start < index else hash_node(leaf, sibling)
    return leaf == root


def prove_consistency(subtree: Subtree, old_size: int, new_size: int) -> list[bytes]:
    """RFC 6962, 2.1.2. A hash that equals the old root is omitted."""
    if old_size in (0, new_size):
        return []
    spans = [span for span in _get_consistency_spans(old_size, new_size) if span != (0, old_size)]
    return [compute_merkle_root(subtree, end, start) for start, end in spans]


def is_consistent(
    old_size: int, old_root: bytes, new_size: int, new_root: bytes, proof: Sequence[bytes]
) -> bool:
    if old_size in (0, new_size) or old_size > new_size:
        return (
            old_size <= new_size
            and not proof
            and old_root == (new_root if old_size else EMPTY_ROOT)
        )
    spans = _get_consistency_spans(old_size, new_size)
    hashes = [old_root, *proof] if spans[0] == (0, old_size) else list(proof)
    if len(hashes) != len(spans):
        return False
    old_hash = new_hash = hashes[0]
    for (start, _), sibling in zip(spans[1:], hashes[1:], strict=True):
        if start < old_size:
            old_hash, new_hash = hash_node(sibling, old_hash), hash_node(sibling, new_hash)
        else:
            new_hash = hash_node(new_hash, sibling)
    return (old_hash, new_hash) == (old_root, new_root)
