"""Parses untrusted JSON, and rejects input that another parser could interpret differently."""

import json
from typing import Any, NoReturn

from mizan.core import limits
from mizan.core.errors import Malformed

TOO_DEEP = f"The message nests more than {limits.MESSAGE_DEPTH} deep."


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise Malformed("an object has the same key twice")
    return mapping


def _reject_constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not JSON")


_DECODER = json.JSONDecoder(
    object_pairs_hook=reject_duplicate_keys, parse_constant=_reject_constant
)


def loads(raw: bytes) -> Any:
    """Parse `raw`. Raises ValueError if it is invalid, or RecursionError if it is too deep."""
    return _DECODER.decode(raw.decode())


def is_too_deep(raw: bytes, data: Any) -> bool:
    if raw.count(b"[") + raw.count(b"{") <= limits.MESSAGE_DEPTH:
        return False
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(limits.MESSAGE_DEPTH):
        members = (node.values() if isinstance(node, dict) else node for node in level)
        level = [item for group in members for item in group if isinstance(item, dict | list)]
        if not level:
            return False
    return True
