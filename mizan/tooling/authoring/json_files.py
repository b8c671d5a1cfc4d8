"""Reads a file that contains one JSON value or a sequence of them."""

import json
import re
from typing import Any

from mizan.core.errors import MizanError
from mizan.core.files import StrPath, read_text
from mizan.core.strict_json import reject_duplicate_keys
from mizan.policy import syntax_diagnostics

_NEXT_VALUE = re.compile(r"[^\s\ufeff]")  # concatenated files each have a byte order mark


def read_json_values(
    path: StrPath,
    max_bytes: int,
    error_type: type[MizanError],
    ignored: re.Pattern[str] | None = None,
) -> list[Any]:
    text = read_text(path, max_bytes, error_type)
    text = text if ignored is None else ignored.sub("", text)
    decoder, values, position = json.JSONDecoder(object_pairs_hook=reject_duplicate_keys), [], 0
    try:
        while start := _NEXT_VALUE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as cause:
        location = f"{path}:{cause.lineno}:{cause.colno}"
        raise error_type(
            f"{location}: not valid JSON: {syntax_diagnostics.diagnose_json_error(cause)}"
        ) from None
    except RecursionError:
        raise error_type(f"{path}: nested too deeply") from None
    except ValueError as cause:
        raise error_type(f"{path}: not valid JSON: {cause}") from None
    if not values:
        raise error_type(f"{path}: is empty")
    return values
