"""Prepares the arguments of a tool that is known only by its JSON Schema."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mizan.core.arguments import (
    apply_schema_defaults,
    build_invalid_arguments_refusal,
    check_argument_types,
)
from mizan.core.decision import Decision

type CheckedArguments = tuple[dict[str, Any], Decision | None]
"""The arguments, and the refusal if the tool cannot take them."""

_MAX_EXACT_INTEGER = 2**53


def apply_schema(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> CheckedArguments:
    """Add the defaults of `schema` to `arguments`, and refuse a value of the wrong type."""
    return apply_schema_defaults(arguments, schema), check_argument_types(arguments, schema)


def check_required_arguments(
    arguments: Mapping[str, Any], schema: Mapping[str, Any]
) -> Decision | None:
    if missing := set(schema.get("required", ())) - arguments.keys():
        return build_invalid_arguments_refusal(ValueError(f"{min(missing)}: Field required."))
    return None


def coerce_numbers(value: Any, schema: object, name: str = "") -> Any:
    """Convert each number and numeric string in `value` to the numeric type that `schema` gives.

    Raises:
        ValueError: A number is NaN or infinite.
    """
    if not isinstance(schema, Mapping):
        return value
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), Mapping):
        return {key: coerce_numbers(item, properties.get(key), key) for key, item in value.items()}
    if isinstance(value, list):
        return [coerce_numbers(item, schema.get("items"), name) for item in value]
    types = _get_type_names(schema)
    if isinstance(value, str) and "string" not in types and types & {"number", "integer"}:
        with suppress(ValueError):
            value = float(value)
            if "number" not in types and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
                value = int(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"`{name}` is not a finite number.")
    # So that 150 and "150" are the same call for an approval and for `once`.
    is_float = "number" in types and type(value) is int and abs(value) < _MAX_EXACT_INTEGER
    return float(value) if is_float else value


def _get_type_names(schema: Mapping[str, Any]) -> set[object]:
    variants = (each for each in (schema, *schema.get("anyOf", ())) if isinstance(each, Mapping))
    declared = (variant.get("type") for variant in variants)
    return {name for names in declared for name in (names if isinstance(names, list) else [names])}
