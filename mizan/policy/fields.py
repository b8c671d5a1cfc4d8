"""Reads typed values from a policy. Errors name the field, the expected and the actual type."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from mizan.core.errors import PolicyError
from mizan.core.formatting import suggest_spelling
from mizan.policy.source import Location, Source, describe_invisible_character

_SYNONYMS = {
    "deny": "block",
    "reject": "block",
    "permit": "allow",
    "ask": "hold",
    "escalate": "hold",
    "if": "when",
    "condition": "when",
    "count": "calls",
    "global": "all",
    "ttl": "expires",
}
TIME_FORMAT = "a date and time with an offset, such as 2027-01-10T09:30+03:00"
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])")
_MAX_DURATION_SECONDS = 100 * 365 * 86_400
_TYPE_DESCRIPTIONS: tuple[tuple[type | tuple[type, ...], str], ...] = (
    (type(None), "no value"),
    (bool, "a boolean"),
    ((int, float), "a number"),
    (str, "a string"),
    ((list, tuple), "a list"),
    (Mapping, "a mapping"),
)


def describe_value_type(value: object) -> str:
    """Name the type of `value` in YAML terms. The value is omitted because it may be a secret."""
    descriptions = (text for types, text in _TYPE_DESCRIPTIONS if isinstance(value, types))
    return next(descriptions, type(value).__name__)


def describe_value(value: object) -> str:
    """Quote a string or number, and name the type of anything else. Not for secret fields."""
    is_literal = isinstance(value, str | int | float) and not isinstance(value, bool)
    return repr(value) if is_literal else describe_value_type(value)


def parse_duration(text: object) -> float | None:
    """Return the seconds in a duration such as 30s, 15m, 2h, 1d or 1w, or None if invalid."""
    # A capital M is rejected because it could mean months.
    match = _DURATION.fullmatch(str(text).strip().translate(str.maketrans("SHDW", "shdw")))
    seconds = float(match[1]) * _SECONDS_BY_UNIT[match[2]] if match else 0
    return seconds if 0 < seconds <= _MAX_DURATION_SECONDS else None


def parse_time(text: object) -> datetime | None:
    """Return the time in `text`, or None if it is invalid or has no offset."""
    try:
        time = datetime.fromisoformat(str(text).strip())
    except ValueError:
        return None
    return None if time.tzinfo is None else time


def format_duration(seconds: float) -> str:
    unit = max(
        (u for u in _SECONDS_BY_UNIT if seconds % _SECONDS_BY_UNIT[u] == 0),
        key=_SECONDS_BY_UNIT.__getitem__,
        default="s",
    )
    return f"{seconds / _SECONDS_BY_UNIT[unit]:g}{unit}"


class FieldReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.build_error = source.build_error

    def build_type_error(self, location: Location, requirement: str, value: object) -> PolicyError:
        return self.build_error(location, f"{requirement}, got {describe_value_type(value)}")

    def read_mapping(
        self, value: object, location: Location, keys: Collection[str]
    ) -> Mapping[str, Any]:
        if not isinstance(value, Mapping):
            actual = describe_value_type(value)
            raise self.build_error(
                location, f"must be a mapping, got {actual}. Keys: {', '.join(keys)}"
            )
        for key in value:
            if key not in keys:
                hint = suggest_spelling(_SYNONYMS.get(key, key), keys)
                raise self.build_error((*location, str(key)), f"unknown key {key!r}. {hint}")
        return value

    def read_choice(self, value: object, location: Location, choices: Collection[str]) -> Any:
        if not isinstance(value, str) or not value.strip():
            problem = f"must be one of {', '.join(choices)}; got {describe_value(value)}"
            raise self.build_error(location, problem)
        choice = value.strip().lower()
        if choice not in choices:
            hint = suggest_spelling(_SYNONYMS.get(choice, choice), choices)
            raise self.build_error(location, f"unknown value {value!r}. {hint}")
        return choice

    def read_text(self, value: object, location: Location) -> str:
        if value is None or (isinstance(value, str) and not value.strip()):
            raise self.build_error(location, "is empty; expected a string")
        if not isinstance(value, str):
            hint = ". To use it as a string, quote it" if isinstance(value, int | float) else ""
            raise self.build_error(
                location, f"must be a string, got {describe_value_type(value)}{hint}"
            )
        return value.strip()

    def read_texts(self, value: object, location: Location) -> list[tuple[str, Location]]:
        """Read a string or a list of strings. Return each with its location."""
        if isinstance(value, Mapping):
            raise self.build_type_error(location, "must be a string or a list of strings", value)
        if not isinstance(value, list | tuple):
            return [(self.read_text(value, location), location)]
        return [
            (self.read_text(item, (*location, i)), (*location, i)) for i, item in enumerate(value)
        ]

    def read_names(self, value: object, location: Location) -> list[str]:
        """Read one or more names. A name that cannot match would silently disable its rule."""
        names = self.read_texts(value, location)
        if not names:
            raise self.build_error(location, "must have at least one name, got an empty list")
        for name, item_location in names:
            if any(separator in name for separator in ",،|\n"):
                problem = "contains a separator; write several names as a list: [first, second]"
                raise self.build_error(item_location, problem)
            if hint := describe_invisible_character(name):
                raise self.build_error(item_location, f"would match nothing. {hint}")
        return [name for name, _ in names]

    def read_number(self, value: object, location: Location) -> Decimal:
        if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
            raise self._build_number_error(location, "a number", 0, value)
        return Decimal(repr(value))

    def read_count(self, value: object, location: Location, minimum: int) -> int:
        if isinstance(value, float) and value.is_integer():
            value = int(Decimal(repr(value)))
        if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
            raise self._build_number_error(location, "an integer", minimum, value)
        return int(value)

    def _build_number_error(
        self, location: Location, expected: str, minimum: int, value: object
    ) -> PolicyError:
        problem = f"must be {expected} of at least {minimum}, got {describe_value(value)}"
        if isinstance(value, str):
            problem += ". Use digits 0-9, without quotes, separators or leading zeros"
        return self.build_error(location, problem)

    def read_seconds(self, value: object, location: Location) -> float:
        if (seconds := parse_duration(value)) is None:
            expected = "a duration such as 30s, 15m, 2h, 1d or 1w (above 0, up to 100 years)"
            raise self.build_error(location, f"must be {expected}, got {describe_value(value)}")
        return seconds
