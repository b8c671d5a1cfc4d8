"""Reads user messages and the model's context from a Claude Code session transcript.

The format is internal to Claude Code and may change, so unrecognized entries are skipped.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from mizan.core import limits
from mizan.engine.call import AnswerContext
from mizan.tooling.transcripts.claude_context import get_attachment_text, get_entry_author


def read_answer_context(path: object) -> AnswerContext:
    user_messages: list[str] = []
    context: list[str] = []
    for entry in _read_entries(path):
        with suppress(AttributeError, KeyError, TypeError):
            if entry["type"] == "attachment":
                context.append(get_attachment_text(entry))
            elif entry["type"] == "user" and (author := get_entry_author(entry)):
                (user_messages if author == "user" else context).append(
                    _extract_text(entry["message"]["content"])
                )
    return AnswerContext(
        [text for text in user_messages if text], [text for text in context if text]
    )


def has_result(path: object, call_id: str) -> bool:
    """Return whether `call_id` has a result. A rejected call has one, but sends no hook event."""
    for entry in _read_entries(path):
        with suppress(AttributeError, KeyError, TypeError):
            if any(block.get("tool_use_id") == call_id for block in entry["message"]["content"]):
                return True
    return False


def _extract_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def _read_entries(path: object) -> Iterator[Any]:
    if not (isinstance(path, str) and Path(path).is_file()):
        return
    with Path(path).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - limits.CONVERSATION_BYTES))
        for line in file:
            with suppress(orjson.JSONDecodeError):
                yield orjson.loads(line)
