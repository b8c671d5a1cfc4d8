"""Validates arguments against a tool's JSON Schema, and builds the refusal for invalid ones."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import orjson

from mizan.core.catalog import decisions as messages
from mizan.core.decision import Decision, build_error_decision

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_MAX_REPORTED_ERRORS = 5
_VALIDATOR_CACHE_SIZE = 1024
_LEGACY_FLAGS = ("required", "exclusiveMinimum", "exclusiveMaximum")
_TYPE_KEYWORDS = ("type", "anyOf", "oneOf")


def build_invalid_arguments_refusal(error: Exception) -> Decision:
    """Build the refusal for arguments that the tool itself rejects with `error`."""
    detail = str(error)
    if callable(errors := getattr(error, "errors", None)):  # Pydantic's ValidationError
        reported = errors()[:_MAX_REPORTED_ERRORS]
        detail = " ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}." for item in reported)
    return Decision("block", None, messages.INVALID_ARGUMENTS, detail)


def apply_schema_defaults(args: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties")
    defaults = {
        name: subschema["default"]
        for name, subschema in (properties.items() if isinstance(properties, Mapping) else ())
        if isinstance(subschema, Mapping) and "default" in subschema
    }
    return defaults | dict(args)


def check_argument_types(args: Mapping[str, Any], schema: Mapping[str, Any]) -> Decision | None:
    """Refuse a value of the wrong type, since the tool might coerce it after the check."""
    try:
        for violation in _get_validator(orjson.dumps(schema, default=dict)).iter_errors(dict(args)):
            if violation.schema_path and violation.schema_path[-1] in _TYPE_KEYWORDS:
                path = ".".join(map(str, violation.instance_path))
                return build_invalid_arguments_refusal(ValueError(f"{path}: {violation.message}."))
    except Exception as error:
        return build_error_decision(messages.CHECK_ARGUMENT_TYPES, error)
    return None


@lru_cache(_VALIDATOR_CACHE_SIZE)
def _get_validator(schema: bytes) -> "Validator":
    import jsonschema_rs

    return jsonschema_rs.validator_for(_strip_legacy_flags(orjson.loads(schema)), offline=True)


def _strip_legacy_flags(node: Any) -> Any:
    """OpenAPI 3.0 and early drafts have booleans where current drafts forbid them."""
    if isinstance(node, dict):
        return {
            key: _strip_legacy_flags(value)
            for key, value in node.items()
            if not (key in _LEGACY_FLAGS and isinstance(value, bool))
        }
    return [*map(_strip_legacy_flags, node)] if isinstance(node, list) else node
