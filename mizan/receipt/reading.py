"""Parses receipts strictly, so that every verifier sees the same document."""

import json
from codecs import BOM_UTF8 as BOM
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import orjson

from mizan.core import limits
from mizan.core.errors import Malformed
from mizan.core.strict_json import reject_duplicate_keys
from mizan.receipt.document import Document, canonicalize

if TYPE_CHECKING:
    from jsonschema_rs import Validator


def _reject_float(text: str) -> NoReturn:
    raise Malformed(f"{text} is not a whole number, and receipts hold no floats")


_DECODER = json.JSONDecoder(
    parse_float=_reject_float, parse_constant=_reject_float, object_pairs_hook=reject_duplicate_keys
)


def is_blank(line: bytes) -> bool:
    return not line.removeprefix(BOM).strip()


def is_json_object(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line.removeprefix(BOM)), dict)
    except ValueError:
        return False


def parse_json(data: bytes, limit: int = limits.RECEIPT_BYTES) -> dict[str, Any]:
    if len(data) > limit:
        raise Malformed(f"longer than the limit of {limit:,} bytes")
    try:
        parsed = _DECODER.decode(data.decode("utf-8-sig"))
        canonicalize(parsed)
    except Malformed:
        raise
    except UnicodeDecodeError:
        raise Malformed("not UTF-8 text; save it with that encoding") from None
    except json.JSONDecodeError as error:
        raise Malformed(f"not valid JSON at character {error.pos + 1}: {error.msg}") from None
    except (TypeError, ValueError, RecursionError):
        raise Malformed("holds broken Unicode, too long a number or too deep nesting") from None
    if not isinstance(parsed, dict):
        raise Malformed(f"not a JSON object, got {type(parsed).__name__}")
    return parsed


def copy_and_validate(document: Mapping[str, Any]) -> Document:
    """Return a copy of `document`, validated like a receipt that is read from a file."""
    try:
        copy = parse_json(json.dumps(document, default=dict).encode())
    except Malformed:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise Malformed(f"not JSON data: {error}") from None
    check_structure(copy)
    return copy


@cache
def _get_validator() -> "Validator":
    import jsonschema_rs

    schema = json.loads(Path(__file__).with_name("receipt.schema.json").read_bytes())
    return jsonschema_rs.Draft202012Validator(
        schema, validate_formats=True, offline=True, mask="the value"
    )


def check_structure(document: Any) -> None:
    if not _get_validator().is_valid(document):
        error = next(_get_validator().iter_errors(document))
        field = ".".join(map(str, error.instance_path))
        raise Malformed(f"not a receipt: {field}{': ' if field else ''}{error.message}")
