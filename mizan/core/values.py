"""Converts Python values to plain data, identically for policies and receipts."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from os import PathLike, fsdecode
from typing import Any

_MCP_RESULT_FIELDS = {"content", "structuredContent", "isError", "resultType", "_meta"}


def get_fields(value: object) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, dataclass or Pydantic model, or None for another type."""
    if isinstance(value, Mapping):
        return value
    value_type = type(value)
    if hasattr(value_type, "__pydantic_fields__") and hasattr(value_type, "__iter__"):
        # Read the fields as the tool receives them: a custom serializer could report other values.
        return dict(iter(value))  # type: ignore[call-overload]
    if dataclasses.is_dataclass(value_type):
        return {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value_type)
        }
    return None


def escape_surrogates(text: str) -> str:
    """Return `text` with lone surrogates, which UTF-8 cannot encode, written as escapes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def coerce_to_text(value: object) -> str | None:
    """Return the text of a string, bytes, path, URL or string enum, or None for another type."""
    if type(value) is str:
        return value
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | PathLike):
        return fsdecode(value)
    return str(value) if type(value).__module__ == "pydantic.networks" else None


def parse_result(value: object) -> object:
    """Return the `result` that `grants` reads: unwrap an MCP result or block, and parse JSON."""
    if (
        isinstance(value, dict)
        and isinstance(value.get("content"), list)
        and value.keys() <= _MCP_RESULT_FIELDS
    ):
        value = value.get("structuredContent") or value["content"]
    block = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(block, dict) and block.get("type") == "text" and "text" in block:
        value = block["text"]
    if isinstance(value, str | bytes):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
