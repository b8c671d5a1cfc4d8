"""Converts a call's arguments to the plain data that conditions and schemas read."""

import math
from collections import deque
from collections.abc import Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from mizan.core import limits
from mizan.core.catalog import policy as messages
from mizan.core.values import escape_surrogates, get_fields

_INT64_LIMIT = 2**63
_STRING_LIKE_MODULES = {"ipaddress", "pydantic.networks"}


class BadArgument(Exception):
    """An argument blocks the call. The message names it, and only `detail` may quote its value."""

    def __init__(self, problem: str, detail: str = "") -> None:
        super().__init__(problem)
        self.detail = detail


class _ConversionError(Exception):
    """Carries a message template, for `read_argument` to complete with the argument's name."""

    def __init__(self, template: str, **fields: object) -> None:
        self.template, self.fields = template, fields


def read_argument(name: str, value: object) -> Any:
    """Convert `value` to plain data, or raise a BadArgument that names `name`."""
    try:
        return _convert_value(value, 0)
    except _ConversionError as error:
        raise BadArgument(error.template.format(name=name, **error.fields)) from None


def _convert_value(value: Any, depth: int) -> Any:
    value_type = type(value)
    if value_type is str:
        # CEL stops reading a string at the first NUL, so it would evaluate only a prefix.
        if "\0" in value or escape_surrogates(value) != value:
            raise _ConversionError(messages.ARGUMENT_INVALID_TEXT)
        return value
    if value_type is float:
        if not math.isfinite(value):
            raise _ConversionError(messages.ARGUMENT_NOT_FINITE)
        return value
    if value_type is int:
        if not -_INT64_LIMIT <= value < _INT64_LIMIT:
            raise _ConversionError(messages.ARGUMENT_OUT_OF_RANGE)
        return value
    if value is None or value_type is bool:
        return value
    if depth >= limits.VALUE_DEPTH:
        raise _ConversionError(messages.ARGUMENT_TOO_DEEP, limit=limits.VALUE_DEPTH)
    depth += 1
    if (fields := get_fields(value)) is not None:
        return {
            _convert_key(key, depth): _convert_value(item, depth) for key, item in fields.items()
        }
    if isinstance(value, list | tuple | Set | deque):
        return [_convert_value(item, depth) for item in value]
    return _convert_value(_convert_scalar(value), depth)


def _convert_key(key: object, depth: int) -> str | int:
    converted = _convert_value(key, depth)
    if not isinstance(converted, str | int):
        raise _ConversionError(messages.ARGUMENT_INVALID_KEY)
    return converted


def _convert_scalar(value: object) -> object:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal):
        return _convert_number(value)
    if isinstance(value, date | time):
        return value.isoformat()
    # A subclass may override its conversion, so use the method of the base class.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, UUID | PurePath) or type(value).__module__ in _STRING_LIKE_MODULES:
        return str(value)
    raise _ConversionError(messages.ARGUMENT_UNSUPPORTED_TYPE, type=type(value).__name__)


def _convert_number(value: Decimal) -> int | float:
    if not value.is_finite():
        return math.nan
    if value.copy_abs() < _INT64_LIMIT and value == value.to_integral_value():
        return int(value)
    if Decimal(repr(float(value))) != value:
        raise _ConversionError(messages.ARGUMENT_TOO_PRECISE)
    return float(value)
