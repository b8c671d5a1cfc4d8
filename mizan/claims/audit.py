"""Verifies the claims in a whole transcript."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mizan.claims.claim import Claim
from mizan.claims.evidence import ActionWordsLookup, Evidence
from mizan.claims.replies import verify_turn
from mizan.claims.transcripts import (
    TranscriptToolCall,
    extract_descriptions,
    parse_transcript_events,
)
from mizan.core.errors import TranscriptError


def audit_transcript(
    messages: Iterable[Any],
    *,
    system: str = "",
    tools: Iterable[Any] = (),
    words: Mapping[str, Sequence[str]] | ActionWordsLookup | None = None,
    vouch: Callable[[TranscriptToolCall], TranscriptToolCall] | None = None,
) -> list[Claim]:
    """Verify the claims in each assistant message against the messages that precede it.

    Args:
        messages: The conversation, in OpenAI's, Anthropic's or LangChain's format.
        system: The system prompt, if `messages` does not include it.
        tools: Tool definitions. Their descriptions indicate what each tool does.
        words: Additional action words for each tool, as a mapping or a function of its name.
        vouch: Receives each call in the transcript and returns the call to use as evidence, for
            example one corrected from a receipt.

    Returns:
        The claims with their verdicts, in transcript order.

    Raises:
        TranscriptError: `messages` is a string or a mapping, a message has no valid role, or a tool
            call has no name.
    """
    if isinstance(messages, str | Mapping):
        raise TranscriptError(
            f"`messages` must be a list of messages, got {type(messages).__name__}"
        )
    get_action_words = words if callable(words) else lambda tool: (words or {}).get(tool, ())
    evidence, claims = Evidence(extract_descriptions(tools), get_action_words), []
    evidence.add_source_message(system)
    for event in parse_transcript_events(messages):
        if isinstance(event, TranscriptToolCall):
            call = event if vouch is None else vouch(event)
            evidence.add(call.id, call.tool, call.args, call.result, call.outcome)
        elif event.role != "assistant":
            evidence.add_source_message(event.text, from_user=event.role == "user")
        else:
            claims += verify_turn(event.text, evidence, event.index_)
    return claims
