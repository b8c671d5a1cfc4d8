"""Encodes any Python value as JSON bytes, deterministically across processes.

JSON data is written unchanged, with sorted keys. A value that JSON cannot represent is written as
`{"$mizan": type, "value": ...}`, as is a mapping that would look like such a tag. docs/receipts.md
lists the types.
"""

import base64
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from functools import reduce
from hashlib import sha256
from itertools import chain
from operator import iadd, methodcaller
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

import orjson

from mizan.core import limits
from mizan.core.values import escape_surrogates, get_fields

_TAG = "$mizan"
_OPTIONS = (
    orjson.OPT_SORT_KEYS
    | orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_NAMED_TYPES = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"nested more than {limits.VALUE_DEPTH} deep")


class Encoded(bytes):
    """The output of `encode`, to be embedded verbatim in a larger value."""


@dataclass(frozen=True)
class OversizedResult:
    """Replaces a generator's items once they exceed the payload limit."""

    size: int
    sha256: str
    """The hash of the items, encoded as one JSON array."""


def encode(value: object, *, reject_too_deep: bool = False) -> bytes:
    """Encode `value`. A part past the nesting limit becomes a tag, or else raises TooDeep."""
    native_roots = [value]

    def encode_unsupported(item: Any) -> object:
        """Convert a type that orjson lacks. An exception makes _Encoder encode all of `value`."""
        if text_form := _TEXT_FORMS.get(type(item)):
            return {_TAG: text_form[0], "value": text_form[1](item)}
        if (fields := get_fields(item)) is not None:
            native_roots.append(dict(fields.items()))
            return native_roots[-1]
        return orjson.Fragment(_Encoder(reject_too_deep=True, cycles=False).encode(item))

    try:
        encoded = orjson.dumps(value, encode_unsupported, _OPTIONS)
    except TypeError:
        return _Encoder(reject_too_deep).encode(value)
    # orjson writes NaN as null, and does not escape _TAG. Most values contain neither.
    has_tag = b"$" in encoded and b'"$mizan"' in encoded
    if (has_tag or b"null" in encoded) and _needs_tags(native_roots, has_tag):
        return _Encoder(reject_too_deep).encode(value)
    return encoded


def _needs_tags(level: list[Any], has_tag: bool) -> bool:
    """Return whether the values that orjson encoded contain NaN, infinity or the key _TAG."""
    # Breadth-first, so that the leaves of a table are scanned without a Python loop.
    while level:
        types = set(map(type, level))
        if float in types and not all(map(math.isfinite, _filter_by_type(float, level, types))):
            return True
        mappings = _filter_by_type(dict, level, types)
        if has_tag and _TAG in set().union(*mappings):
            return True
        sequences = _filter_by_type(list, level, types) + _filter_by_type(tuple, level, types)
        level = reduce(iadd, chain(map(dict.values, mappings), sequences), [])
    return False


def _filter_by_type(value_type: type, items: list[Any], types: set[type]) -> list[Any]:
    if value_type not in types:
        return []
    return items if len(types) == 1 else [item for item in items if type(item) is value_type]


def _encode_tag(name: str, encoded: bytes) -> bytes:
    return b'{"$mizan":"%b","value":%b}' % (name.encode(), encoded)


def _encode_text_tag(name: str, text: str) -> bytes:
    return _encode_tag(name, orjson.dumps(escape_surrogates(text)))


def _encode_array(items: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)


def _get_qualified_name(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or value.__name__
    return f"{getattr(value, '__module__', '')}.{name}"


def _encode_scalar(value: object) -> bytes | None:
    if value is None or value is True or value is False:
        return orjson.dumps(value)
    if isinstance(value, str):
        try:
            return orjson.dumps(value)
        except TypeError:
            raw = str.encode(value, errors="surrogatepass")
            return _encode_text_tag("broken-text", _encode_base64(raw))
    if isinstance(value, int):
        # Hex, because Python limits how many decimal digits it will print.
        return (
            orjson.dumps(value)
            if -(2**63) <= value < 2**64
            else _encode_text_tag("int", hex(value))
        )
    if isinstance(value, float):
        number = float.__float__(value)
        return (
            orjson.dumps(number)
            if math.isfinite(number)
            else _encode_text_tag("float", str(number))
        )
    if isinstance(value, Encoded):
        return bytes(value)
    if isinstance(value, UUID):
        return orjson.dumps(str(value))
    for value_type in type(value).__mro__:
        if text_form := _TEXT_FORMS.get(value_type):
            return _encode_text_tag(text_form[0], text_form[1](value))
    return None


def _format_decimal(value: Decimal) -> str:
    if not value.is_finite():
        return str(value)
    shortest = value.normalize(_EXACT)
    return f"{shortest:f}" if abs(shortest.adjusted()) < 40 else str(shortest)


def _encode_base64(value: bytes) -> str:
    return base64.b64encode(bytes(value)).decode()


_TEXT_FORMS: dict[type, tuple[str, Callable[[Any], str]]] = {
    **dict.fromkeys((bytes, bytearray, memoryview), ("bytes", _encode_base64)),
    **dict.fromkeys((date, datetime, time), ("time", methodcaller("isoformat"))),
    **dict.fromkeys(_NAMED_TYPES, ("name", _get_qualified_name)),
    Decimal: ("decimal", _format_decimal),
    timedelta: ("duration", str),
    complex: ("complex", str),
    range: ("range", str),
}


class _Encoder:
    def __init__(self, reject_too_deep: bool, cycles: bool = True) -> None:
        self._raises_too_deep = reject_too_deep
        self._tags_cycles = cycles
        self._ancestors: dict[int, int] = {}
        self._object_depth = 0

    def encode(self, value: object) -> bytes:
        if isinstance(value, Enum):
            value = value.value
        depth = len(self._ancestors)
        try:
            if (scalar := _encode_scalar(value)) is not None:
                return scalar
            if id(value) in self._ancestors and self._tags_cycles:
                return _encode_tag("cycle", b"%d" % (depth - self._ancestors[id(value)]))
            if id(value) in self._ancestors or depth > limits.VALUE_DEPTH:
                raise TooDeep
            self._ancestors[id(value)] = depth
            try:
                if (fields := get_fields(value)) is not None:
                    return self._encode_mapping(fields)
                if isinstance(value, list | tuple | deque):
                    return _encode_array(map(self.encode, value))
                if isinstance(value, Set):
                    return _encode_tag("set", _encode_array(sorted(map(self.encode, value))))
                return self._encode_object(value)
            finally:
                del self._ancestors[id(value)]
        except (TooDeep, RecursionError):
            if self._raises_too_deep:
                raise TooDeep from None
            return _encode_tag("too-deep", b"null")
        except Exception:
            # The value's own code raised. The call must still get a receipt.
            return _encode_text_tag("unreadable", _get_qualified_name(type(value)))

    def _encode_mapping(self, fields: Mapping[Any, Any]) -> bytes:
        keys = list(fields)
        values = map(self.encode, fields.values())
        if _TAG not in keys and all(isinstance(k, str) and escape_surrogates(k) == k for k in keys):
            members = sorted(zip(keys, values, strict=True))
            return b"{%b}" % b",".join(b"%b:%b" % (orjson.dumps(k), v) for k, v in members)
        pairs = zip(map(self.encode, keys), values, strict=True)
        return _encode_tag("map", _encode_array(map(_encode_array, sorted(pairs))))

    def _encode_object(self, value: Any) -> bytes:
        """Encode the type and state. A repr can contain an address or depend on hash order."""
        self._object_depth += 1
        try:
            # Depth is limited because an object such as a client references much of the process.
            state = _get_object_state(value) if self._object_depth <= limits.OBJECT_DEPTH else None
            return _encode_tag(
                "object", _encode_array(map(self.encode, (_get_qualified_name(type(value)), state)))
            )
        finally:
            self._object_depth -= 1


def _get_object_state(value: Any) -> object:
    value_type = type(value)
    if isinstance(value, BaseException):
        return value.args
    if hasattr(value_type, "get_secret_value"):  # hashed, so secrets are hidden but distinct
        return sha256(encode(value.get_secret_value())).hexdigest()
    if hasattr(value_type, "__array__") and hasattr(value_type, "to_dict"):  # a data frame
        return value.to_dict()
    if hasattr(value_type, "tolist"):  # an array
        return value.tolist()
    if hasattr(value_type, "keys") and hasattr(value_type, "__getitem__"):  # a database row
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    state: Any = object.__getstate__(value)
    attributes: dict[str, Any] = {}
    for part in state if isinstance(state, tuple) else (state,):
        attributes |= part or {}
    if public := {name: item for name, item in attributes.items() if not name.startswith("_")}:
        return public
    if any("__str__" in vars(base) for base in value_type.__mro__[:-1]):
        return str(value)
    return attributes
