"""Parses the gateway's config file, and the server list in an MCP client's config."""

import glob
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mizan.core import limits
from mizan.core.errors import PolicyError
from mizan.core.files import read_text
from mizan.policy.fields import FieldReader
from mizan.policy.parser import EmptyDocumentError, parse
from mizan.policy.source import Location, Source
from mizan.servers.gateway.messages import ConnectionFactory
from mizan.servers.gateway.stdio import Command

_SERVER_KEYS = ("command", "args", "env", "cwd", "url", "headers", "type", "name")
_VERBATIM_PATHS = (("server", "args"), ("server", "env"), ("server", "headers"))


class Config(NamedTuple):
    server: ConnectionFactory
    policy: Path | Mapping[str, Any] | None = None
    secret: str | None = None
    key_id: str | None = None


def read_config(path: Path) -> Config:
    text = read_text(path, limits.POLICY_BYTES, PolicyError)
    try:
        fields = FieldReader(parse(text, str(path), _VERBATIM_PATHS))
    except EmptyDocumentError:
        raise PolicyError(f"{path}:1: it is empty, and needs a `server`") from None
    config = fields.read_mapping(fields.source.data, (), ("server", "policy", "receipt"))
    receipt = fields.read_mapping(config.get("receipt", {}), ("receipt",), ("secret", "key_id"))
    for key in receipt:
        if key == "secret" or receipt[key] is not None:
            fields.read_text(receipt[key], ("receipt", key))
    server = _parse_server(
        fields, fields.read_mapping(config.get("server"), ("server",), _SERVER_KEYS), ("server",)
    )
    policy = _parse_policy(fields, config["policy"], path) if "policy" in config else None
    return Config(server, policy, receipt.get("secret"), receipt.get("key_id"))


def _parse_policy(fields: FieldReader, policy: Any, path: Path) -> Path | Mapping[str, Any]:
    if not isinstance(policy, Mapping):
        return path.parent / fields.read_text(policy, ("policy",))
    if "allow_tools" not in policy:
        return policy
    fields.read_mapping(policy, ("policy",), ("allow_tools",))
    names = [
        glob.escape(name)
        for name, _ in fields.read_texts(policy["allow_tools"] or [], ("policy", "allow_tools"))
    ]
    return {"rules": [{"id": "allow_tools", "tool": names, "action": "allow"}] if names else []}


def _parse_server(
    fields: FieldReader, server_config: Mapping[str, Any], field_path: Location
) -> ConnectionFactory:
    def format_scalar(value: object, *subpath: str | int) -> str:
        if isinstance(value, Mapping | list):
            raise fields.build_error((*field_path, *subpath), "must be text; put it in quotes")
        return value if isinstance(value, str) else "" if value is None else json.dumps(value)

    def parse_string_mapping(key: str) -> dict[str, str]:
        if not isinstance(values := server_config.get(key) or {}, Mapping):
            raise fields.build_error((*field_path, key), "must be a mapping")
        return {name: format_scalar(value, key, name) for name, value in values.items()}

    if ("url" in server_config) == ("command" in server_config):
        raise fields.build_error(field_path, "needs either `command` or `url`")
    if "url" in server_config:
        return build_endpoint(
            fields.read_text(server_config["url"], (*field_path, "url")),
            parse_string_mapping("headers"),
        )
    if not isinstance(args := server_config.get("args") or [], list):
        raise fields.build_error((*field_path, "args"), "must be a list")
    argv = [fields.read_text(server_config["command"], (*field_path, "command"))]
    argv += (format_scalar(argument, "args", index) for index, argument in enumerate(args))
    cwd = None if server_config.get("cwd") is None else format_scalar(server_config["cwd"], "cwd")
    return Command(argv, parse_string_mapping("env"), cwd)


def build_endpoint(url: str, headers: Mapping[str, str]) -> ConnectionFactory:
    from mizan.servers.gateway.http_connection import Endpoint

    if not url.startswith(("http://", "https://")):
        raise PolicyError(f"{url!r} is not an http or https URL")
    return Endpoint(url, headers)


def parse_client_servers(data: object, name: str) -> dict[str, ConnectionFactory] | None:
    """Return the enabled servers in an MCP client config, or None if `data` is not one."""
    servers = data.get("mcpServers", data.get("servers")) if isinstance(data, Mapping) else None
    if not isinstance(servers, Mapping):
        return None
    fields = FieldReader(Source(data, name))
    return {
        server: _parse_server(
            fields, server_config if isinstance(server_config, Mapping) else {}, (server,)
        )
        for server, server_config in servers.items()
        if not (isinstance(server_config, Mapping) and server_config.get("disabled"))
    }
