"""Reads roles and text from the chat messages of any framework."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mizan.core.content import extract_content_texts, get_field
from mizan.core.outcomes import parse_refusal

_USER_ROLES = ("user", "human")
_ASSISTANT_ROLES = ("assistant", "ai", "AIMessageChunk")
_CONVERSATION_ROLES = (*_USER_ROLES, *_ASSISTANT_ROLES)
_CONTEXT_ROLES = ("system", "developer", "tool")
_TEXT_PART_TYPES = ("text", "input_text")


def _get_role(message: object) -> Any:
    # A missing attribute is slow on a Pydantic model, and each answer reads the whole history.
    fields = vars(message) if hasattr(message, "__pydantic_fields_set__") else message
    return get_field(fields, "role") or get_field(fields, "type")


def is_from_user(message: object) -> bool:
    return isinstance(message, str) or _get_role(message) in _USER_ROLES


def has_earlier_turns(messages: Sequence[object]) -> bool:
    """Return whether there is an assistant message, other than a final tool call request."""
    for index, message in enumerate(messages, 1):
        if isinstance(message, tuple | list) and len(message) == 2:  # LangChain's (role, content)
            message = {"role": message[0], "content": message[1]}
        elif isinstance(message, dict | Mapping) and isinstance(
            message.get("kwargs"), dict | Mapping
        ):
            message = message["kwargs"]  # as LangChain's `dumpd` writes it
        if _get_role(message) not in _ASSISTANT_ROLES:
            continue
        has_tool_calls = bool(get_field(message, "tool_calls"))
        if has_tool_calls and index == len(messages):
            return False
        # Other data can have a `role` too, but only a message has content.
        if has_tool_calls or any(
            get_field(message, name) is not None for name in ("content", "data")
        ):
            return True
    return False


def get_message_texts(message: object) -> list[str]:
    content = message if isinstance(message, str) else get_field(message, "content")
    return (
        [content] if isinstance(content, str) else extract_content_texts(content, _TEXT_PART_TYPES)
    )


def rewrite_content(content: Any, rewrite: Callable[[str], str]) -> Any:
    """Return a message's `content` with `rewrite` applied to each text part."""
    if isinstance(content, list):
        return [rewrite_content(part, rewrite) for part in content]
    if isinstance(content, Mapping) and (texts := extract_content_texts(content, _TEXT_PART_TYPES)):
        return {**content, "text": rewrite(texts[0])}
    return rewrite(content) if isinstance(content, str) else content


def get_context_texts(messages: Iterable[object]) -> list[str]:
    """Return the text of system prompts and tool results, excluding Mizan's refusals."""
    texts = []
    for message in messages:
        if (role := _get_role(message)) in _CONTEXT_ROLES:
            texts += get_message_texts(message)
        elif role not in _CONVERSATION_ROLES and isinstance(
            output := get_field(message, "output"), str
        ):
            texts.append(output)
    return [text for text in texts if not parse_refusal(text)]


def get_user_texts(messages: Iterable[object]) -> list[str]:
    return [
        text for message in filter(is_from_user, messages) for text in get_message_texts(message)
    ]
