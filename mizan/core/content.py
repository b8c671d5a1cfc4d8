"""Reads the text in a chat message's content, which is a string or a list of parts."""

from collections.abc import Container, Mapping
from typing import Any

_MAPPINGS = (dict, Mapping)  # `isinstance` is much faster for the first


def get_field(item: object, name: str) -> Any:
    """Return the key or attribute `name` of `item`, or None."""
    return item.get(name) if isinstance(item, _MAPPINGS) else getattr(item, name, None)


def extract_content_texts(content: Any, part_types: Container[str] | None = None) -> list[str]:
    """Return the texts in `content`. `part_types` limits the `type` of the parts that are read."""
    texts = (
        part if isinstance(part, str) else get_field(part, "text")
        for part in (content if isinstance(content, list) else [content])
        if part_types is None or isinstance(part, str) or get_field(part, "type") in part_types
    )
    return [text for text in texts if isinstance(text, str)]


def join_text_parts(content: Any) -> Any:
    """Return a list of parts as one string if all of them are text, and otherwise `content`."""
    if isinstance(content, list) and len(texts := extract_content_texts(content)) == len(content):
        return "\n".join(texts)
    return content
