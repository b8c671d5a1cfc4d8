"""A rule's `args`: a JSON Schema for each argument."""

from collections.abc import Mapping
from typing import Any

import jsonschema_rs

from mizan.core.catalog import policy as messages
from mizan.core.errors import ConstraintError
from mizan.core.formatting import suggest_spelling
from mizan.policy.arguments import BadArgument, read_argument
from mizan.policy.constraints.schemas import (
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SINGLE_SCHEMA_KEYWORDS,
    Graph,
    Node,
    get_schema_types,
    iter_subschemas,
)
from mizan.policy.constraints.spec import KEYWORD
from mizan.policy.source import Location, Source

_KEYWORDS_BY_TYPE = {
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "string": "minLength maxLength pattern format",
    "array": "items prefixItems contains minContains maxContains minItems maxItems uniqueItems "
    "unevaluatedItems",
    "object": "properties patternProperties additionalProperties propertyNames required "
    "minProperties maxProperties dependentRequired dependentSchemas unevaluatedProperties",
}
_TYPE_OF_KEYWORD = {
    keyword: type_name for type_name, text in _KEYWORDS_BY_TYPE.items() for keyword in text.split()
}
_TYPES = {*_KEYWORDS_BY_TYPE, "integer", "boolean", "null"}
_FORMATS = (
    "date date-time time duration email idn-email hostname idn-hostname ipv4 ipv6 uri "
    "uri-reference iri iri-reference uri-template uuid json-pointer relative-json-pointer regex"
)
_GENERAL_KEYWORDS = (
    "type enum const $ref $schema $anchor $comment title description default examples"
)
_KEYWORDS = {
    *_TYPE_OF_KEYWORD,
    *SCHEMA_MAP_KEYWORDS,
    *SCHEMA_LIST_KEYWORDS,
    *SINGLE_SCHEMA_KEYWORDS,
    *_GENERAL_KEYWORDS.split(),
    KEYWORD,
}
# Narrowing a schema under one of these could widen the whole.
_INVERTING_KEYWORDS = {"not", "if", "oneOf", "contains"}
_IN_PLACE_KEYWORDS = {"allOf", "anyOf", "then", "else"}
_MAX_DETAIL_CHARS = 300


class ArgumentSchema:
    def __init__(self, name: str, source: Source, location: Location, schema: object) -> None:
        self._name = name
        strict_schema = _build_strict_schema(
            schema, source, location, may_narrow=True, has_outer_type=False
        )
        try:
            self._validator = jsonschema_rs.Draft202012Validator(
                strict_schema,
                validate_formats=True,
                offline=True,
                # This regex engine takes linear time on any input.
                pattern_options=jsonschema_rs.RegexOptions(),
            )
        except jsonschema_rs.ValidationError as error:
            error_path = (*location, *error.instance_path)
            raise source.build_error(error_path, f"not a valid schema: {error.message}") from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise source.build_error(location, f"not a valid schema: {error}") from None
        self._is_optional = isinstance(strict_schema, dict) and "null" in get_schema_types(
            strict_schema
        )
        self._is_optional |= strict_schema is False
        try:
            constraints = Graph(strict_schema).root if _has_constraint(strict_schema) else None
        except ConstraintError as error:
            raise source.build_error((*location, *error.location), error.problem) from None
        self._constraints = constraints

    def build_constraint_node(self, rule_id: str) -> Node | None:
        """Return the argument's `x-mtg` constraints, as a schema for the whole arguments object."""
        constraints = self._constraints
        return (
            None if constraints is None else Node({}, (rule_id,), members={self._name: constraints})
        )

    def check(self, args: Mapping[str, Any]) -> None:
        name = self._name
        if name not in args:
            if self._is_optional:
                return
            raise BadArgument(messages.ARGUMENT_MISSING.format(name=name))
        try:
            self._validator.validate(read_argument(name, args[name]))
        except jsonschema_rs.ValidationError as error:
            error_path = "".join(f"[{part!r}]" for part in error.instance_path)
            detail = f"{name}{error_path}: {error.message}."
            if len(detail) > _MAX_DETAIL_CHARS:
                detail = f"{detail[: _MAX_DETAIL_CHARS // 2]} … {detail[-_MAX_DETAIL_CHARS // 2 :]}"
            raise BadArgument(_describe_failure(name, error), detail) from None
        except ValueError:
            raise BadArgument(messages.ARGUMENT_NOT_JSON.format(name=name)) from None


def _describe_failure(name: str, error: jsonschema_rs.ValidationError) -> str:
    """The text is signed, so it has the schema's limit and only the type of the value."""
    keyword = error.schema_path[-1] if error.schema_path else "false"
    parameters = error.kind.as_dict()
    if keyword == "type":
        from mizan.policy.condition_diagnostics import describe_type

        expected, actual = " | ".join(sorted(parameters["types"])), describe_type(error.instance)
        return messages.ARGUMENT_FAILS_TYPE.format(name=name, types=expected, actual=actual)
    # An `enum`, `const` or `pattern` can hold private data, such as account numbers.
    limits = [parameters[key] for key in ("limit", "multiple_of", "format") if key in parameters]
    keyword = f"{keyword}: {limits[0]}" if limits else keyword
    return messages.ARGUMENT_FAILS_SCHEMA.format(name=name, keyword=keyword)


def _has_constraint(schema: Any) -> bool:
    if not isinstance(schema, Mapping):
        return False
    return KEYWORD in schema or any(_has_constraint(part) for _, part in iter_subschemas(schema))


def _build_strict_schema(
    schema: Any, source: Source, location: Location, *, may_narrow: bool, has_outer_type: bool
) -> Any:
    """Copy `schema`, removing two leniencies of JSON Schema that would admit an invalid call.

    An unknown keyword is an error, not an annotation. And a schema with no `type` gets the one
    that its keywords imply, since `maximum: 500` alone accepts the string "9000".
    """
    if isinstance(schema, bool):
        return schema
    if not isinstance(schema, Mapping):
        raise source.build_error(location, "must be a JSON Schema, such as {type: string}")
    copy = dict(schema)
    types = get_schema_types(schema)
    _validate_keywords(schema, types, source, location)
    implied_types = {_TYPE_OF_KEYWORD[key] for key in schema if key in _TYPE_OF_KEYWORD}
    if not types and may_narrow and not has_outer_type:
        types = sorted(implied_types)
    if types:
        copy["type"] = types

    for key, value in schema.items():
        options = {
            "may_narrow": may_narrow and key not in _INVERTING_KEYWORDS,
            "has_outer_type": key in _IN_PLACE_KEYWORDS and (has_outer_type or bool(types)),
        }
        if key in SINGLE_SCHEMA_KEYWORDS:
            copy[key] = _build_strict_schema(value, source, (*location, key), **options)
        elif key in SCHEMA_LIST_KEYWORDS and isinstance(value, list):
            copy[key] = [
                _build_strict_schema(subschema, source, (*location, key, index), **options)
                for index, subschema in enumerate(value)
            ]
        elif key in SCHEMA_MAP_KEYWORDS and isinstance(value, Mapping):
            copy[key] = {
                name: _build_strict_schema(subschema, source, (*location, key, name), **options)
                for name, subschema in value.items()
            }
    return copy


def _validate_keywords(
    schema: Mapping[str, Any], types: list[Any], source: Source, location: Location
) -> None:
    for key in schema:
        if key not in _KEYWORDS:
            raise source.build_error(
                (*location, key), f"unknown keyword. {suggest_spelling(key, _KEYWORDS)}"
            )
    for type_name in types:
        if not isinstance(type_name, str) or type_name not in _TYPES:
            raise source.build_error(
                (*location, "type"),
                f"unknown type {type_name!r}. {suggest_spelling(type_name, _TYPES)}",
            )
    if "format" in schema and schema["format"] not in _FORMATS.split():
        hint = suggest_spelling(schema["format"], _FORMATS.split())
        raise source.build_error((*location, "format"), f"unknown format. {hint}")
    choices = schema.get("enum")
    for value in (schema.get("const"), *(choices if isinstance(choices, list) else ())):
        if isinstance(value, str) and types and "string" not in types:
            problem = f"{value!r} is text, which its type is not. Booleans are true and false"
            raise source.build_error(location, problem)
    declared = {"number" if type_name == "integer" else type_name for type_name in types}
    for key in schema:
        if declared and key in _TYPE_OF_KEYWORD and _TYPE_OF_KEYWORD[key] not in declared:
            problem = f"applies only to type {_TYPE_OF_KEYWORD[key]}, so it would check nothing"
            raise source.build_error((*location, key), problem)
