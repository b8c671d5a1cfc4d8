"""The HTTP headers that mirror fields of a request body."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from mizan.servers.gateway.messages import Message

SESSION_ID, PROTOCOL_VERSION = "mcp-session-id", "mcp-protocol-version"

_NAME_PARAM_BY_METHOD = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_BASE64_VALUE = re.compile(r"=\?base64\?(.*)\?=")
_PLAIN_VALUE = re.compile(r"[!-~](?:[ -~]*[!-~])?|")


def build_routing_headers(message: Message, schemas: Mapping[str, Any]) -> dict[str, str]:
    """Return the routing headers for `message`. `schemas` maps tool names to input schemas."""
    headers = {PROTOCOL_VERSION: str(message.protocol_version), "mcp-method": message.method or ""}
    if isinstance(
        name := message.params.get(_NAME_PARAM_BY_METHOD.get(message.method or "", "")), str
    ):
        headers["mcp-name"] = name
        if message.method == "tools/call":
            headers.update(_iter_param_headers(schemas.get(name), message.params.get("arguments")))
    return headers


def _iter_param_headers(schema: Any, value: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, dict) or value is None:
        return
    if isinstance(header := schema.get("x-mcp-header"), str) and not isinstance(value, dict | list):
        yield (
            f"mcp-param-{header.lower()}",
            str(value).lower() if isinstance(value, bool) else str(value),
        )
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        for name, subschema in properties.items():
            yield from _iter_param_headers(subschema, value.get(name))


def encode_value(value: str) -> str:
    if _PLAIN_VALUE.fullmatch(value) and not _BASE64_VALUE.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="


def find_mismatch(
    actual: Mapping[str, str], message: Message, schemas: Mapping[str, Any]
) -> str | None:
    """Return the name of the first routing header that is missing or differs from the body."""
    for name, value in build_routing_headers(message, schemas).items():
        if actual.get(name) not in (value, encode_value(value)):
            return name
    return None


def record_schemas(message: Message, schemas: dict[str, Any]) -> None:
    if isinstance(tools := message.result.get("tools"), list):
        schemas.update(
            (str(tool.get("name")), tool.get("inputSchema"))
            for tool in tools
            if isinstance(tool, dict)
        )
