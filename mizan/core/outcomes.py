"""Classifies what a tool returned. The engine, imports and claim checks all use this classifier.

A failure is recognized by the result's form: a field, or the start or end of its text. A lookup
can return data that describes a failure, such as a declined payment, so fewer forms apply to it.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import orjson

from mizan.core import failure_patterns as patterns
from mizan.core.tool_traits import RUNNING_STATUSES, ToolTraits, get_traits
from mizan.core.values import get_fields
from mizan.core.word_sets import build_word_set

type ResultOutcome = Literal["ok", "error", "unknown"]

_CACHE_SIZE = 4096
_MAX_DEPTH = 4
_MAX_LITERAL_CHARS = 20_000
_EDGE_CHARS = 400
_SHORT_MESSAGE_CHARS = 160
_LONG_MESSAGE_CHARS = 2000
_RECORD_FIELD_COUNT = 4
_MAX_COMMAND_COUNT = 100
_HTTP_FAILURES = range(400, 600)
_TEXT_BLOCK_TYPES = ("text", "input_text", "output_text")


# Field names are compared in lower case, without underscores.
_EXIT_FIELDS = ("exitcode", "returncode", "exitstatus", "rc")
_SUCCESS_FIELDS = ("success", "ok", "succeeded", "successful", "issuccess")
_STATUS_FIELDS = ("status", "statuscode", "httpstatus", "httpstatuscode", "state", "resultcode")
# These fields often hold other data, so only a failure status is recognized in them.
_VERDICT_FIELDS = ("result", "outcome", "type")
_ERROR_CODE_FIELDS = ("errorcode", "errcode")
_ERROR_FIELDS = (
    *("error", "errors", "err", "exception", "functionerror", "lastpaymenterror"),
    *("errormessage", "errormessages", "errormsg", "errmsg", *_ERROR_CODE_FIELDS),
)
_NESTED_FIELDS = (
    "outcome",
    "metadata",
    "details",
    "responsemetadata",
    "result",
    "output",
    "response",
)
_ENVELOPE_FIELDS = frozenset(
    (*_SUCCESS_FIELDS, *_STATUS_FIELDS, *_ERROR_FIELDS, *_NESTED_FIELDS)
) | build_word_set("message msg code reason detail type title requestid extensions jsonrpc")
_STATUS_ARGUMENTS = build_word_set("status state newstatus newstate targetstatus decision response")
_MCP_FIELDS = build_word_set("content structuredcontent iserror resulttype meta")
_KNOWN_FIELDS = _ENVELOPE_FIELDS | _MCP_FIELDS | frozenset(_EXIT_FIELDS)

_ERROR_STATUSES = build_word_set("error fail not_found unauthorized forbidden")
_FAILED_STATUSES = build_word_set(
    "failed failure errored declined denied rejected refused timeout timed_out"
)
_WAITING_STATUSES = build_word_set(
    "pending_approval approval_pending awaiting_approval requires_action requires_confirmation"
)
_NO_ERROR_TEXTS = build_word_set("none null nil ok n/a false no_error no_errors success successful")
_FALSE_FLAGS = (False, "false", "False")  # False equals 0


def classify_result(result: object, tool: str = "", args: object = None) -> ResultOutcome:
    """Return `error` if `result` reports a failure, `unknown` if work continues, and else `ok`.

    `tool` and `args` are those of the call that returned it.
    """
    if result is None or type(result) in (int, float):
        return "ok"
    try:
        traits = get_traits(tool)
        outcome = _classify_value(result, traits, 0)
        if outcome == "ok" or not isinstance(args, Mapping):
            return outcome
        # A status that the caller asked for, as in `update(status="rejected")`, is no failure.
        requested = {
            _normalize_status(value)
            for name, value in args.items()
            if isinstance(value, str) and _normalize_name(name) in _STATUS_ARGUMENTS
        }
        expected = traits.expected_statuses | (requested - _ERROR_STATUSES)
        return _classify_value(result, traits._replace(expected_statuses=expected), 0)
    except Exception:  # the value's own code raised, which must not prevent the receipt
        return "ok"


def parse_refusal(result: object) -> Literal["blocked", "held"] | None:
    """Return the decision that `result` states, if it is Mizan's own refusal text."""
    if not isinstance(result, str) or (match := patterns.REFUSAL.match(result)) is None:
        return None
    return "held" if match[1] == "held" else "blocked"


def _classify_value(value: object, traits: ToolTraits, depth: int) -> ResultOutcome:
    if depth > _MAX_DEPTH:
        return "ok"
    if isinstance(value, str):
        return _classify_text(value, traits, depth)
    if isinstance(value, bytes):
        return _classify_text(value.decode(errors="replace"), traits, depth)
    if isinstance(value, bool):
        return "ok" if value or traits.is_predicate else "error"
    if isinstance(value, BaseException):
        return "error"
    if isinstance(value, list | tuple):
        return _classify_sequence(value, traits, depth)
    fields = get_fields(value)
    if fields is None:  # such as subprocess.CompletedProcess, or an HTTP client's response
        fields = getattr(value, "__dict__", None) or {}
    return _classify_fields(fields, traits, depth)


def _classify_sequence(items: Sequence[Any], traits: ToolTraits, depth: int) -> ResultOutcome:
    """Read content blocks, or a pair such as `(False, reason)` or `(body, 402)`."""
    if isinstance(items, tuple) and len(items) == 2:
        first, second = items
        is_body = isinstance(first, str) or (isinstance(first, Mapping) and "id" not in first)
        is_http_failure = is_body and type(second) is int and second in _HTTP_FAILURES
        if isinstance(second, BaseException) or (is_http_failure and not traits.is_lookup):
            return "error"
        return _classify_value(first, traits, depth + 1)
    # A lookup's later blocks are further data. An action's last block is its conclusion.
    for block in items[:1] if traits.is_lookup else (*items[:1], *items[max(len(items) - 1, 1) :]):
        fields = get_fields(block) or {}
        is_text = fields.get("type") in _TEXT_BLOCK_TYPES and isinstance(fields.get("text"), str)
        if is_text and (outcome := _classify_text(fields["text"], traits, depth)) != "ok":
            return outcome
    return "ok"


def _classify_text(text: str, traits: ToolTraits, depth: int) -> ResultOutcome:
    head = text[:_EDGE_CHARS].lstrip()
    is_data = head.startswith(("{", '"')) or (head[:1] == "[" and head[1:].lstrip()[:1] == "{")
    if is_data and (data := _parse_data(text)) is not None:
        return _classify_value(data, traits, depth + 1)
    if head in ("false", "False"):
        return _classify_value(False, traits, depth)
    if patterns.REFUSAL.match(head):
        return "error"
    if traits.is_lookup:
        is_message = len(text) < _LONG_MESSAGE_CHARS and not patterns.LOG_LINE.search(head)
        return "error" if patterns.ERROR_PREFIX.match(head) and is_message else "ok"
    if (outcome := _classify_process_output(head, text[-_EDGE_CHARS:].rstrip())) is not None:
        return outcome
    if patterns.ERROR_PREFIX.match(head):
        return "error"
    statement = patterns.FAILURE_STATEMENT.match(head.rstrip())
    if statement is None or patterns.SUCCESS_STATEMENT.match(head):
        return "ok"
    if head.partition(" ")[0].lower() in traits.participles and " but " not in head:
        return "ok"
    # In a long text, only a heading such as `Refund failed:` is a statement about the call.
    is_message = len(text) < _SHORT_MESSAGE_CHARS or head.startswith(":", statement.end())
    is_expected = (statement["status"] or "").lower() in traits.expected_statuses
    return "error" if is_message and not is_expected else "ok"


def _classify_process_output(head: str, tail: str) -> ResultOutcome | None:
    """Read the status that a shell tool writes before or after a command's output."""
    header, last_line = patterns.OUTPUT_HEADER.split(head, 1)[0], tail.rpartition("\n")[2]
    if match := patterns.EXIT_CODE.search(header) or patterns.EXIT_CODE.match(last_line):
        return "error" if int(match[1]) else "ok"
    if patterns.STILL_RUNNING.search(header):
        return "unknown"
    return "error" if patterns.LAST_LINE_ERROR.match(last_line) else None


def _parse_data(text: str) -> object:
    """Parse JSON, JSON with a note after it, or the `str` of a Python value."""
    with suppress(ValueError):
        return orjson.loads(text)
    if len(text) < _MAX_LITERAL_CHARS:
        import ast
        import json

        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(text.lstrip())[0]
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text.strip())
    return None


@lru_cache(_CACHE_SIZE)
def _normalize_name(name: object) -> str:
    return name.replace("_", "").lower() if isinstance(name, str) and len(name) < 64 else ""


def _classify_fields(
    raw_fields: Mapping[Any, Any], traits: ToolTraits, depth: int
) -> ResultOutcome:
    fields = dict(zip(map(_normalize_name, raw_fields), raw_fields.values(), strict=True))
    if not traits.is_predicate and any(fields.get(name) is False for name in traits.participles):
        return "error"
    if _KNOWN_FIELDS.isdisjoint(fields):
        return "ok"
    if fields.get("iserror") is True:
        return "error"
    if isinstance(content := fields.get("content"), list) and fields.keys() <= _MCP_FIELDS:
        structured = _classify_value(fields.get("structuredcontent"), traits, depth + 1)
        return structured if structured != "ok" else _classify_value(content, traits, depth + 1)
    data_fields = [
        name for name in fields if name not in _ENVELOPE_FIELDS and _has_data(fields[name])
    ]
    is_record = "id" in fields or len(data_fields) >= _RECORD_FIELD_COUNT
    if traits.is_lookup and is_record and fields.keys().isdisjoint(("headers", "jsonrpc")):
        return "ok"
    for name in _EXIT_FIELDS:
        if isinstance(code := fields.get(name), int) or (
            isinstance(code, str) and code.isdecimal()
        ):
            return "error" if int(code) else "ok"
    flags = [fields[name] for name in _SUCCESS_FIELDS if fields.get(name) is not None]
    if any(flag in _FALSE_FLAGS for flag in flags):
        return "error"
    if True not in flags and _has_error_field(fields, has_data=bool(data_fields)):
        return "error"
    if not data_fields and _has_failure_verdict(fields, traits):
        return "error"
    for name in _STATUS_FIELDS:
        if (outcome := _classify_status(fields.get(name), traits)) != "ok":
            return outcome
    code = fields.get("code")
    if type(code) is int and (
        code if "stderr" in fields else not data_fields and code in _HTTP_FAILURES
    ):
        return "error"
    return _classify_nested(fields, traits, depth)


def _has_data(value: object) -> bool:
    """A failed GraphQL operation has the data `{"operation": null}`."""
    if isinstance(value, dict):
        return any(item is not None for item in value.values())
    return bool(value)


def _has_failure_verdict(fields: dict[str, Any], traits: ToolTraits) -> bool:
    if fields.get("status") is False and not traits.is_predicate:
        return True
    if isinstance(detail := fields.get("detail"), str) and patterns.ERROR_PREFIX.match(detail):
        return True
    verdicts = (fields.get(name) for name in _VERDICT_FIELDS)
    return any(
        isinstance(verdict, str)
        and verdict[:1].isalpha()
        and _classify_status(verdict, traits) == "error"
        for verdict in verdicts
    )


def _has_error_field(fields: dict[str, Any], *, has_data: bool) -> bool:
    for name in _ERROR_FIELDS:
        value = fields.get(name)
        if isinstance(value, str):
            value = _normalize_status(value) not in _NO_ERROR_TEXTS and bool(value.strip("0 \n"))
        elif isinstance(value, dict):
            value = any(value.values())
        # Beside data, `errors` lists findings or a part that failed, and a number is a metric.
        is_metric = isinstance(value, float) or (
            type(value) is int and name not in _ERROR_CODE_FIELDS
        )
        if value and not (has_data and (is_metric or name == "errors")):
            return True
    return False


def _normalize_status(text: str) -> str:
    return "_".join(text[:40].lower().replace("-", " ").split())


def _classify_status(status: object, traits: ToolTraits) -> ResultOutcome:
    status = getattr(status, "value", status)  # an enum's member
    if isinstance(status, str) and status[:3].isdecimal() and not status[3:4].strip():
        status = int(status[:3])
    if type(status) is int:
        return "error" if status in _HTTP_FAILURES else "ok"
    if (
        not isinstance(status, str)
        or (word := _normalize_status(status)) in traits.expected_statuses
    ):
        return "ok"
    if word in _ERROR_STATUSES:
        return "error"
    if traits.is_lookup:
        return "ok"
    if word in _FAILED_STATUSES:
        return "error"
    return "unknown" if word in RUNNING_STATUSES or word in _WAITING_STATUSES else "ok"


def _classify_nested(fields: dict[str, Any], traits: ToolTraits, depth: int) -> ResultOutcome:
    """SDKs put a status inside a wrapper, such as `{"result": ...}` or a list of commands."""
    for name in _NESTED_FIELDS:
        value = fields.get(name)
        if isinstance(value, str):
            value = value if len(fields) == 1 else None  # else it is the output beside a status
        is_command_list = name == "output" and isinstance(value, list)
        for item in value[:_MAX_COMMAND_COUNT] if is_command_list else [value]:  # type: ignore[index]
            is_status = item is not None and not isinstance(item, bool)
            if is_status and (outcome := _classify_value(item, traits, depth + 1)) != "ok":
                return outcome
    return "ok"
