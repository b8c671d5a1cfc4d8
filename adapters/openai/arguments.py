"""Parses the arguments of a tool that takes raw JSON and has only a schema."""

import json
from collections.abc import Mapping
from typing import Any

from mizan.core.arguments import build_invalid_arguments_refusal
from mizan.core.decision import Decision
from mizan.core.values import get_fields
from mizan.middleware.arguments import apply_schema


def parse_json_object(text: str | None) -> dict[str, Any]:
    """Parse `text` as the SDK does."""
    args = json.loads(text) if text else {}
    if not isinstance(args, dict):
        raise ValueError("The arguments must be a JSON object.")
    return args


def parse_unvalidated(text: str | None) -> dict[str, Any]:
    """Return the arguments to record for an invalid call. Unparsable `text` becomes `input`."""
    try:
        return parse_json_object(text)
    except (ValueError, RecursionError):
        return {"input": text}


def get_input_fields(value: object) -> Mapping[str, Any]:
    """Return the fields of a validated input, as the application's code receives them."""
    fields = get_fields(value)
    return {"input": value} if fields is None else fields


def parse_arguments(
    text: str | None, schema: Mapping[str, Any]
) -> tuple[dict[str, Any], Decision | None]:
    try:
        args = parse_json_object(text)
    except (ValueError, RecursionError) as error:
        return parse_unvalidated(text), build_invalid_arguments_refusal(error)
    return apply_schema(args, schema)
