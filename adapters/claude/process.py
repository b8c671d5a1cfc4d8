"""The hook process: reads one event, writes the reply, and maps errors to exit statuses."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mizan.core import limits
from mizan.core.errors import MizanError

from .options import HookOptions

_EXIT_BLOCK = 2
"""The only exit status that blocks a call. On other events, it makes the model continue."""
_EXIT_WARNING = 1
_EVENT_NAME = re.compile(rb'"hook_event_name"\s*:\s*"(\w+)"')


def main(arguments: Sequence[str]) -> int:
    raw = b""
    try:
        raw = sys.stdin.buffer.read(limits.PAYLOAD_BYTES + 1)
        if (reply := _process_event(raw, HookOptions.parse_arguments(arguments))) is not None:
            print(json.dumps(reply), flush=True)
    except BaseException as error:
        reason = str(error) if isinstance(error, MizanError) else f"{type(error).__name__}: {error}"
        # The event may be invalid JSON, so search the raw bytes for its name.
        event_names = set(_EVENT_NAME.findall(raw))
        if event_names and b"PreToolUse" not in event_names:
            print(f"Mizan could not record or check what has happened: {reason}", file=sys.stderr)
            return _EXIT_WARNING
        print(f"Mizan could not check this call, so it did not run: {reason}", file=sys.stderr)
        return _EXIT_BLOCK
    return 0


def _process_event(raw: bytes, options: HookOptions) -> dict[str, Any] | None:
    from .events import get_required_string, handle_event

    event = _parse_event(raw)
    # Checks resolve relative paths against the working directory, which the tool may have removed.
    try:
        os.chdir(get_required_string(event, "cwd"))
    except OSError:
        if event.get("hook_event_name") == "PreToolUse":
            raise
        os.chdir("/")
    guard = options.create_guard()
    try:
        return handle_event(event, guard)
    finally:
        with suppress(MizanError, OSError):  # the reply is still valid; the guard logs the error
            guard.close()


def _parse_event(raw: bytes) -> dict[str, Any]:
    from mizan.core import strict_json

    if len(raw) > limits.PAYLOAD_BYTES:
        raise MizanError(f"the event is larger than the limit of {limits.PAYLOAD_BYTES:,} bytes")
    try:
        event = strict_json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise MizanError(f"standard input is not a hook event in JSON: {error}") from None
    if not isinstance(event, dict):
        raise MizanError(f"the hook event must be a JSON object, got {type(event).__name__}")
    return event
