"""The host-independent events that transcripts are parsed into."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from mizan.claims.acts import format_evidence_text
from mizan.core import limits
from mizan.core.content import extract_content_texts
from mizan.receipt.document import Outcome
from mizan.receipt.encoding import encode

Ending = Outcome | Literal["refused"]

_MAX_UNIX_SECONDS = 253_402_300_799  # end of the year 9999


class Origin(NamedTuple):
    run_id: str
    agent: str
    model: str | None
    at_us: int


class ContextEvent(NamedTuple):
    """Text given to the model by the user or, if not `from_user`, by the host."""

    run_id: str
    text: str
    from_user: bool


class AnswerEvent(NamedTuple):
    key: tuple[object, ...]
    """Identifies the answer: equal for all of its copies, in any file or session."""
    origin: Origin
    text: str


class CallEvent(NamedTuple):
    key: tuple[object, ...]
    origin: Origin
    call_id: str
    tool: str
    args: Any


class Result(NamedTuple):
    """A tool result, encoded eagerly: one emoji makes a `str` use four bytes per character."""

    encoded: bytes
    text: str
    """The result text, truncated to `limits.EVIDENCE_PART_CHARS`."""

    @classmethod
    def from_value(cls, value: object) -> Self:
        text = (
            extract_text(value)
            if isinstance(value, str | list | None)
            else format_evidence_text(value)
        )
        return cls(encode(value), text[: limits.EVIDENCE_PART_CHARS])


class ResultEvent(NamedTuple):
    call_id: str
    result: Result
    ending: Ending
    location: str


class UnparsedEntry(NamedTuple):
    description: str
    """The type of the entry. Never includes its content."""
    location: str


Event = ContextEvent | AnswerEvent | CallEvent | ResultEvent | UnparsedEntry


class Transcript(NamedTuple):
    run_ids: tuple[str, ...]
    read: Callable[[], Iterable[Event]]
    """Returns the events from the start on every call."""


class ParseError(Exception):
    """An entry could not be parsed. The message becomes `UnparsedEntry.description`."""


def catch_parse_errors(events: Iterable[Event], location: str) -> Iterator[Event]:
    """Yield one entry's `events`, converting a parse failure into an `UnparsedEntry`.

    The hosts control their formats, so any field may have any type.
    """
    try:
        yield from events
    except ParseError as error:
        yield UnparsedEntry(str(error), location)
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        yield UnparsedEntry("entry of an unexpected shape", location)


def describe_type(category: str, value: object) -> str:
    is_name = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w.-]{0,39}", value, re.ASCII)
    return f"{category} `{value}`" if is_name else f"{category} with no type"


def require_name(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ParseError("entry that lacks an id or a name")
    return value


def parse_timestamp_us(timestamp: object) -> int:
    """Convert ISO 8601 text or Unix seconds to Unix microseconds."""
    if isinstance(timestamp, str):
        try:
            parsed = datetime.fromisoformat(timestamp)
        except ValueError:
            raise ParseError("entry with no valid time") from None
        timestamp = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    if not isinstance(timestamp, int | float) or not 0 <= timestamp <= _MAX_UNIX_SECONDS:
        raise ParseError("entry with no valid time")
    return round(timestamp * 1e6)


def extract_text(content: object) -> str:
    return "\n".join(extract_content_texts(content))


def get_block_text(block: dict[str, Any]) -> str:
    if not isinstance(text := block.get("text"), str):
        raise TypeError(f"block `text` must be a string, got {type(text).__name__}")
    return text


def get_blocks(content: object) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise TypeError(f"`content` must be a string or a list, got {type(content).__name__}")
    return content
