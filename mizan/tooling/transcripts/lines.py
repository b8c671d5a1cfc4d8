"""Streams JSON Lines files, tolerating any file size and corrupt lines."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import orjson

from mizan.core import limits
from mizan.tooling.transcripts.events import Event, UnparsedEntry, catch_parse_errors
from mizan.tooling.transcripts.tally import ImportStats

Parser = Callable[[dict[str, Any], str], Iterable[Event]]
"""Takes an entry and its location."""

_TRANSCRIPT_SUFFIX = re.compile(r"\.(?:jsonl|db|sqlite)(?:\.|$)", re.IGNORECASE)


def find_source_files(
    path: Path, is_match: Callable[[Path], bool], stats: ImportStats
) -> list[Path]:
    """Return the source files under `path`, or `path` itself if it is not a directory.

    Files are sorted by modification time, which puts most copies after their originals.
    """

    def on_error(error: OSError) -> None:
        stats.record_unparsed(UnparsedEntry("directory that cannot be read", str(error.filename)))

    if not path.is_dir():
        return [path] if os.path.lexists(path) else []
    sources, root = [], path.resolve()
    for directory, subdirectory_names, file_names in os.walk(path, onerror=on_error):
        for subdirectory in (Path(directory, name) for name in sorted(subdirectory_names)):
            if subdirectory.is_symlink() and not subdirectory.resolve().is_relative_to(root):
                stats.record_skipped(UnparsedEntry("linked directory", str(subdirectory)))
        for file in (Path(directory, name) for name in sorted(file_names)):
            if is_match(file):
                sources.append(file)
            elif _TRANSCRIPT_SUFFIX.search(file.name):
                stats.record_skipped(
                    UnparsedEntry("file not named or placed as a transcript", str(file))
                )
    return sorted(sources, key=_get_sort_key)


def _get_sort_key(path: Path) -> tuple[int, Path]:
    try:
        return path.stat().st_mtime_ns, path
    except OSError:
        return 0, path  # the error is reported when the file is read


def read_file_events(path: Path, parse: Parser) -> Iterator[Event]:
    try:
        if not path.is_file():  # opening a FIFO would block indefinitely
            raise OSError
        with path.open("rb") as file:
            # Stop at the current size: the next import reads what a running host appends.
            yield from read_line_events(file, str(path), parse, os.fstat(file.fileno()).st_size)
    except OSError:
        yield UnparsedEntry("file that cannot be read", str(path))


def read_line_events(
    file: IO[bytes], name: str, parse: Parser, remaining_bytes: float = float("inf")
) -> Iterator[Event]:
    line_number = 0
    while remaining_bytes > 0 and (line := file.readline(limits.MESSAGE_BYTES + 1)):
        line_number, remaining_bytes = line_number + 1, remaining_bytes - len(line)
        if len(line) > limits.MESSAGE_BYTES:
            while line and not line.endswith(b"\n"):
                remaining_bytes -= len(line := file.readline(limits.MIB))
            yield build_oversize_entry(f"{name}:{line_number}")
        elif not line.isspace():
            events = parse_json_events(line, f"{name}:{line_number}", parse)
            # Free it now: it can be megabytes, and signing makes several more copies.
            del line
            yield from events
            del events


def build_oversize_entry(location: str) -> UnparsedEntry:
    return UnparsedEntry(f"entry over {limits.MESSAGE_BYTES // limits.MIB} MiB", location)


def parse_json_events(text: bytes, location: str, parse: Parser) -> list[Event]:
    try:
        entry = _load_json(text)
    except (ValueError, RecursionError):
        entry = None
    if isinstance(entry, dict):
        return list(catch_parse_errors(parse(entry, location), location))
    return [UnparsedEntry("entry that is not a JSON object in UTF-8", location)]


def _load_json(text: bytes) -> object:
    try:
        return orjson.loads(text)
    except ValueError:
        # orjson rejects the lone surrogate that JavaScript writes when it truncates a string.
        return json.loads(text.decode("utf-8-sig"))
