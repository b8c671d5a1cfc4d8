"""Replaces a withheld result. Claude Code keeps the original unless the schema matches."""

_DISCRIMINATOR_FIELDS = ("type", "mode", "status")
"""Enumerated fields that select the result's schema, and so must be preserved."""
_TEXT_FIELDS = ("stdout", "content", "result")


def build_replacement_output(tool: str, result: object, message: str) -> object:
    if tool.startswith("mcp__"):
        return [{"type": "text", "text": message}]
    if tool == "Read":  # an emptied image or PDF would not be valid
        lines = {"numLines": 1, "startLine": 1, "totalLines": 1}
        return {"type": "text", "file": {"filePath": "", "content": message, **lines}}
    return _redact_value(result, message, "result")


def _redact_value(value: object, message: str, field: str) -> object:
    if isinstance(value, dict):
        return {name: _redact_value(item, message, name) for name, item in value.items()}
    if isinstance(value, str) and field not in _DISCRIMINATOR_FIELDS:
        return message if field in _TEXT_FIELDS else ""
    return [] if isinstance(value, list) else value
