"""Parses call arguments from the command line."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def parse_arguments(tokens: Sequence[str]) -> dict[str, Any]:
    """One JSON object, or name=value pairs. Raises ValueError."""
    try:
        if len(tokens) == 1 and tokens[0].lstrip().startswith("{"):
            return dict(json.loads(tokens[0], object_pairs_hook=_build_unique_dict))
        return _build_unique_dict(map(_parse_pair, tokens))
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg}, at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _parse_pair(token: str) -> tuple[str, Any]:
    name, equals, text = token.partition("=")
    if not (name and equals):
        raise ValueError(f"{token[:60]!r} is neither name=value nor a JSON object")
    try:
        return name, json.loads(text, object_pairs_hook=_build_unique_dict)
    except json.JSONDecodeError:
        if text.startswith(("{", "[")):  # intended as JSON, so do not fall back to a string
            raise
        return name, text


def _build_unique_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"duplicate argument name {name!r}")
        result[name] = value
    return result
