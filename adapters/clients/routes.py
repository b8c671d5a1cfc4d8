"""Records a request to a JSON endpoint that is not a model's as a call named after its route."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mizan.core.strict_json import loads
from mizan.engine.call import Call
from mizan.engine.guard import Guard
from mizan.receipt.document import Outcome

# A provider's other routes are not tools, and routes that issue credentials must not be stored.
_EXCLUDED_ROUTE = re.compile(
    r"/v\d\w*/(?:models|embeddings|moderations|completions|messages|responses|conversations|audio"
    r"|images|files|uploads|batches|vector_stores|realtime|fine_tuning|organizations?)\b"
    r"|(?<![a-z])(?:o?auth(?:n|z|enticat[a-z]+|ori[sz][a-z]+)?|log_?in|sign_?in|tokens?|secrets?"
    r"|(?:api)?keys?|sessions?/?$)(?![a-z])",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(
    r"passw|passphrase|pwd|secret|token$|key$|api[-_]?key|authorization|credential|cookie",
    re.IGNORECASE,
)
_TOKEN_IN_PATH = re.compile(r"(?<=/)(?=[^/]*[0-9:])[^/]{16,}")


def is_tool_route(path: str, content_type: str) -> bool:
    return "json" in content_type and not _EXCLUDED_ROUTE.search(path)


def is_unrelated_messages_route(path: str, body: bytes) -> bool:
    """Return whether `path` ends in /messages but the request is not for Anthropic's API."""
    path = path.rstrip("/").lower()
    is_model_request = (
        path.endswith("/v1/messages") or b'"model"' in body or b'"max_tokens"' in body
    )
    return path.endswith("/messages") and not is_model_request


def redact_path(path: str) -> str:
    """Replace each segment that may be a token, since some services take one in the path."""
    return _TOKEN_IN_PATH.sub("*", path)


def _redact_fields(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: "(left out)" if _SECRET_NAME.search(key) else _redact_fields(item)
            for key, item in value.items()
        }
    return list(map(_redact_fields, value)) if isinstance(value, list) else value


def _parse_redacted_body(raw: bytes, headers: Mapping[str, str]) -> Any:
    # An error may quote a credential from the headers. A short word is a scheme, such as Bearer.
    for name, value in headers.items():
        for word in re.findall(r"[^\s;=,]{12,}", value) if _SECRET_NAME.search(name) else ():
            raw = raw.replace(word.encode("latin-1"), b"(left out)")
    with suppress(ValueError, RecursionError):
        return _redact_fields(loads(raw))
    return None


def record_request(
    guard: Guard,
    call: Call,
    headers: Mapping[str, str],
    request_body: bytes,
    status: int | None,
    response_body: bytes,
) -> None:
    """Record `call` with its redacted bodies. `status` is None if no complete response arrived."""
    args = _parse_redacted_body(request_body, headers)
    call.args = args if isinstance(args, dict) else {"body": args}
    outcome: Outcome = "unknown" if status is None else "ok" if status < 400 else "error"
    guard.observe(call, _parse_redacted_body(response_body, headers), outcome)
