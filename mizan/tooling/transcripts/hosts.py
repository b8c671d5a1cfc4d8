"""The registry of transcript readers, and the opening of each host's files."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from mizan.tooling.transcripts import claude, hermes, openclaw
from mizan.tooling.transcripts.events import ParseError, Transcript, UnparsedEntry
from mizan.tooling.transcripts.lines import find_source_files
from mizan.tooling.transcripts.tally import ImportStats


class Reader(Protocol):
    def default_location(self) -> Path: ...

    def is_transcript_source(self, path: Path, /) -> bool: ...

    def load_transcripts(self, path: Path, exit_stack: ExitStack, /) -> list[Transcript]: ...


READERS: dict[str, Reader] = {"claude": claude, "hermes": hermes, "openclaw": openclaw}


@contextmanager
def open_transcripts(host: str, location: Path, stats: ImportStats) -> Iterator[list[Transcript]]:
    """Yield the transcripts of `host` at `location`, recording unreadable files in `stats`."""
    reader, record_unparsed = READERS[host], stats.record_unparsed
    transcripts: list[Transcript] = []
    with ExitStack() as exit_stack:
        for path in find_source_files(location, reader.is_transcript_source, stats):
            try:
                transcripts += reader.load_transcripts(path, exit_stack)
            except ParseError as error:
                record_unparsed(UnparsedEntry(str(error), str(path)))
            except OSError as error:
                record_unparsed(
                    UnparsedEntry(f"file that cannot be copied ({error.strerror})", str(path))
                )
            except sqlite3.Error:
                record_unparsed(
                    UnparsedEntry("database that is damaged, or is not this host's", str(path))
                )
        yield transcripts
