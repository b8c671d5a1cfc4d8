"""Sinks: destinations for receipts that replace the store."""

from collections.abc import Callable

from mizan.chain.linefile import LineFile
from mizan.chain.log import ReceiptLog
from mizan.core.files import StrPath
from mizan.receipt.document import Document, canonicalize

Sink = Callable[[Document], object]


class JsonlSink:
    def __init__(self, path: StrPath, *, sync: bool) -> None:
        self._file = LineFile(path, line_start=b'{"', sync=sync)

    def __call__(self, receipt: Document) -> None:
        line = canonicalize(receipt) + b"\n"
        with self._file:
            self._file.write(line)

    def prepare(self) -> None:
        """Raise StoreError now if the file cannot be opened."""
        with self._file:
            pass


def chain_sink(path: StrPath, sync: bool = True) -> ReceiptLog:
    """Create a sink that appends to a hash-chained log. Each receipt's position is signed.

    Args:
        path: The log file. It is created on first use.
        sync: Whether to fsync each append. With False, a power failure can lose receipts.

    Returns:
        The log, to pass as `sink`.
    """
    return ReceiptLog(path, sync=sync)


def jsonl_sink(path: StrPath, sync: bool = True) -> JsonlSink:
    """Create a sink that appends one receipt per line, unchained. A removed line is undetectable.

    Args:
        path: The output file. It is created on first use.
        sync: Whether to fsync each append. With False, a power failure can lose receipts.

    Returns:
        A callable to pass as `sink`.
    """
    return JsonlSink(path, sync=sync)
