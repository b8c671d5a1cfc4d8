"""Parses a call's arguments, converts them to the schema's types, and adds its defaults."""

from typing import Any

from mizan.core.arguments import build_invalid_arguments_refusal
from mizan.core.decision import Decision
from mizan.core.strict_json import loads
from mizan.middleware.arguments import apply_schema, coerce_numbers

from .formats import JsonObject, RequestedCall


def parse_arguments(requested: RequestedCall, schema: object) -> tuple[JsonObject, Decision | None]:
    """Return the arguments, and a refusal if they are invalid.

    Converted arguments are written back to `requested`, so that the application runs the tool with
    the values that the policy evaluated, however it parses them.
    """
    value: Any = requested.container.get(requested.key)
    try:
        if requested.is_json_text and not isinstance(value, dict):
            value = loads((value or "{}").encode())
        elif requested.key != "input" or requested.container.get("type") != "tool_use":
            value = value if isinstance(value, dict) else {requested.key: value}
        if not isinstance(value, dict):
            raise ValueError("They must be one whole JSON object.")
        if not isinstance(schema, dict):
            return value, None
        args, problem = apply_schema(coerce_numbers(value, schema), schema)
    except (ValueError, RecursionError) as error:
        args = value if isinstance(value, dict) else {"input": value}
        return args, build_invalid_arguments_refusal(error)
    if problem is None and args != value:
        requested.set_arguments(args)
    return args, problem
