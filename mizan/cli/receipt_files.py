"""Reads receipts from a file or from standard input."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from mizan.core import limits
from mizan.core.errors import Malformed
from mizan.receipt.document import Document
from mizan.receipt.reading import check_structure, is_blank, is_json_object, parse_json


def open_input(path: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")


def parse_receipt(data: bytes) -> Document:
    """Parse a receipt, or a log line that contains one."""
    parsed: dict[str, Any] = parse_json(data)
    receipt: Document = parsed["receipt"] if {"digest", "receipt"} <= parsed.keys() else parsed
    check_structure(receipt)
    return receipt


def read_receipts(path: str) -> Iterator[tuple[str, Document]]:
    """Yield the location and receipt of a JSON file, or of each line of a JSONL file."""
    with open_input(path) as file:
        yield from parse_receipt_stream(file, path)


def parse_receipt_stream(file: BinaryIO, path: str) -> Iterator[tuple[str, Document]]:
    lines = enumerate(iter(lambda: file.readline(limits.RECEIPT_BYTES + 1), b""), 1)
    nonblank_lines = ((line_number, line) for line_number, line in lines if not is_blank(line))
    first_line_number, first_line = next(nonblank_lines, (0, b""))
    if not first_line:
        raise Malformed(f"{path}: it is empty")
    if is_json_object(first_line):
        entries = (
            (f"{path}:{line_number}", line)
            for line_number, line in chain([(first_line_number, first_line)], nonblank_lines)
        )
    else:
        entries = (entry for entry in [(path, first_line + file.read(limits.RECEIPT_BYTES))])
    for location, data in entries:
        try:
            yield location, parse_receipt(data)
        except Malformed as error:
            raise Malformed(f"{location}: {error}") from None
