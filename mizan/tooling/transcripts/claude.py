"""Reader for Claude Code: one JSON Lines file per session and one per subagent."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from mizan.core.word_sets import build_word_set
from mizan.tooling.transcripts import events
from mizan.tooling.transcripts.claude_context import get_attachment_text, get_entry_author
from mizan.tooling.transcripts.events import (
    AnswerEvent,
    CallEvent,
    ContextEvent,
    Ending,
    Event,
    Origin,
    ParseError,
    ResultEvent,
)
from mizan.tooling.transcripts.lines import read_file_events

_METADATA_TYPES = build_word_set(
    "system progress summary custom-title ai-title last-prompt tag agent-name agent-color "
    "agent-setting agent_metadata mode permission-mode pr-link worktree-state queue-operation "
    "file-history-snapshot file-history-delta attribution-snapshot content-replacement"
)
_CALL_BLOCK_TYPES = build_word_set("tool_use server_tool_use mcp_tool_use")
_IGNORED_BLOCK_TYPES = build_word_set("thinking redacted_thinking image document")
# A transcript marks all of these only with `is_error`. The first matching pattern applies.
_ENDING_PATTERNS: dict[Ending, re.Pattern[str]] = {
    "unknown": re.compile(
        r"\[Tool (?:call (?:interrupted|result not in this copy|went to)|result missing)"
    ),
    "refused": re.compile(
        r"The user doesn't want to |Permission (?:to use|for this) |Claude requested permissions "
        r"|(?:Error: )?(?:PreToolUse:\S+ hook |Hook PreToolUse:)|Execution stopped by PreToolUse"
        r"|Mizan (?:blocked|held|holds) this call"
        r"|\[Tool call (?:refused|skipped|not run|not made|not completed: (?!your task))"
        r"|<tool_use_error>(?:InputValidationError|Error: No such tool)"
    ),
    "cancelled": re.compile(r"\[Request interrupted|\[Tool (?:call|use) |<tool_use_error>Cancel"),
}


def default_location() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser() / "projects"


def is_transcript_source(path: Path) -> bool:
    return path.suffix == ".jsonl" and path.name not in ("history.jsonl", "journal.jsonl")


def load_transcripts(path: Path, exit_stack: ExitStack) -> list[events.Transcript]:
    parent_sessions = (
        directory.parent.name for directory in path.parents if directory.name == "subagents"
    )
    session = next(parent_sessions, path.stem)
    return [
        events.Transcript(
            (session,), partial(read_file_events, path, partial(_parse_entry, session))
        )
    ]


def _parse_entry(session: str, entry: dict[str, Any], location: str) -> Iterator[Event]:
    kind = entry.get("type")
    run_id = events.require_name(
        (entry.get("forkedFrom") or {}).get("sessionId") or entry.get("sessionId") or session
    )
    if kind == "attachment":
        yield ContextEvent(run_id, get_attachment_text(entry), False)
    elif kind in ("user", "assistant"):
        for block in events.get_blocks(entry["message"]["content"]):
            yield from events.catch_parse_errors(
                _parse_block(run_id, entry, block, location), location
            )
    elif kind not in _METADATA_TYPES:
        raise ParseError(events.describe_type("entry", kind))


def _parse_block(run_id: str, entry: dict[str, Any], block: Any, location: str) -> Iterator[Event]:
    kind, message = block.get("type"), entry["message"]
    if kind == "text" and entry["type"] == "user":
        if author := get_entry_author(entry):
            yield ContextEvent(run_id, events.get_block_text(block), author == "user")
    elif kind == "text" or kind in _CALL_BLOCK_TYPES:
        if kind == "text" and message.get("model") == "<synthetic>":
            return  # a notice from the host, not the model
        at_us = events.parse_timestamp_us(entry.get("timestamp"))
        origin = Origin(run_id, "claude-code", message.get("model"), at_us)
        # A fork gives each entry a new uuid and the last a new timestamp, but keeps the response
        # id.
        response_id = message.get("id") or at_us
        if kind == "text":
            yield AnswerEvent((response_id, text := events.get_block_text(block)), origin, text)
        else:
            call_id, tool = (
                events.require_name(block.get("id")),
                events.require_name(block.get("name")),
            )
            yield CallEvent(
                (response_id, call_id, tool), origin, call_id, tool, block.get("input", {})
            )
    elif str(kind).endswith("tool_result"):
        result = events.Result.from_value(block.get("content"))
        yield ResultEvent(
            events.require_name(block.get("tool_use_id")), result, _classify_ending(block), location
        )
    elif kind not in _IGNORED_BLOCK_TYPES:
        raise ParseError(events.describe_type("block", kind))


def _classify_ending(block: dict[str, Any]) -> Ending:
    content = block.get("content")
    if isinstance(content, dict) and str(content.get("type")).endswith("_error"):
        return "error"  # from a provider-executed tool
    if not block.get("is_error"):
        return "ok"
    text = events.extract_text(content)
    return next(
        (ending for ending, pattern in _ENDING_PATTERNS.items() if pattern.match(text)), "error"
    )
