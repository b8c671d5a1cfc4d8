"""Decodes the output of `encode`, as closely to the original value as the encoding allows."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any


def _parse_time(text: str) -> object:
    time_type = datetime if "T" in text else time if ":" in text else date
    return time_type.fromisoformat(text)


def _make_hashable(value: Any) -> Any:
    return tuple(map(_make_hashable, value)) if isinstance(value, list) else value


_DECODERS: dict[str, Callable[[Any], object]] = {
    "bytes": base64.b64decode,
    "time": _parse_time,
    "decimal": Decimal,
    "float": float,
    "int": lambda text: int(text, 16),
    "broken-text": lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
    "set": lambda members: set(map(_make_hashable, members)),
    "map": lambda pairs: {_make_hashable(key): value for key, value in pairs},
}


def _decode_tag(mapping: dict[str, Any]) -> object:
    if decoder := _DECODERS.get(mapping.get("$mizan", "")):
        with suppress(TypeError, ValueError):  # such as a set of models, which are now dicts
            return decoder(mapping["value"])
    return mapping


def decode(encoded: bytes) -> Any:
    """Decode `encoded`. Models become dicts, tuples become lists, and other objects stay tagged."""
    return json.loads(encoded, object_hook=_decode_tag if b'"$mizan"' in encoded else None)
