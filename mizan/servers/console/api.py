"""The JSON API. Its routes and request validation are built from openapi.yaml."""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jsonschema_rs
import orjson
import yaml
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mizan.core import limits
from mizan.servers.console.access import HttpProblem
from mizan.servers.console.agent_api import AgentApi
from mizan.servers.console.reviewer_api import ReviewerApi
from mizan.servers.console.service import ConsoleService, parse_json_body, read_request_body
from mizan.store.tokens import ROLES

Data = dict[str, Any]


def build_json_response(
    data: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(orjson.dumps(data), status, headers, "application/json")


class _InputValidator:
    def __init__(self, schema: Data) -> None:
        self._validator = jsonschema_rs.Draft202012Validator(schema, offline=True, mask="the value")
        self._properties = properties = schema["properties"]
        self._defaults = {
            name: properties[name]["default"]
            for name in properties
            if "default" in properties[name]
        }

    def validate(self, values: Any) -> Data:
        if isinstance(values, dict):  # many serializers write null for an unset field
            values = {k: v for k, v in values.items() if v is not None or k not in self._properties}
        try:
            error = next(self._validator.iter_errors(values), None)
        except (ValueError, OverflowError):
            raise HttpProblem(
                400, "The request contains invalid Unicode or a number that is too large."
            ) from None
        if error is not None:
            field = ".".join(map(str, error.instance_path))
            raise HttpProblem(400, f"{field or 'The request'}: {error.message[:300]}")
        return self._defaults | {k: v for k, v in (values or {}).items() if k in self._properties}

    def validate_query(self, request: Request) -> Data:
        values: Data = dict(request.query_params)
        for name, text in values.items():
            if self._properties.get(name, {}).get("type") == "integer" and re.fullmatch(
                "-?[0-9]{1,18}", text
            ):
                values[name] = int(text)
        return self.validate(values)


class _Operation:
    def __init__(
        self, service: ConsoleService, operation: Data, handler: Callable[..., Any]
    ) -> None:
        self._access, self._roles, self._handler = service.access, operation["x-roles"], handler
        # By `finish` the tool has already run, so a rate limit must not reject its outcome.
        self._is_limited = operation["operationId"] != "finish"
        query = {
            parameter["name"]: parameter["schema"]
            for parameter in operation.get("parameters", ())
            if parameter["in"] == "query"
        }
        # A misspelled filter must be an error, rather than match everything.
        self._query_validator = _InputValidator(
            {"properties": query, "additionalProperties": False}
        )
        body = operation.get("requestBody")
        self._body_validator = body and _InputValidator(
            body["content"]["application/json"]["schema"]
        )

    async def handle_request(self, request: Request) -> Response:
        holder = self._access.authorize_request(request, self._roles, is_limited=self._is_limited)
        values = self._query_validator.validate_query(request)
        if self._body_validator is not None:
            self._access.check_csrf(request, request.headers.get("x-csrf-token"))
            raw = await read_request_body(
                request, limits.MESSAGE_BYTES if holder.role == "agent" else limits.REQUEST_BYTES
            )
            values |= self._body_validator.validate(parse_json_body(raw) if raw.strip() else None)
        request.state.holder = holder
        values |= request.path_params
        if inspect.iscoroutinefunction(self._handler):
            result = await self._handler(request, **values)
        else:
            result = await run_in_threadpool(self._handler, request, **values)
        return result if isinstance(result, Response) else build_json_response(result)


def build_routes(service: ConsoleService) -> Iterator[Route]:
    specification = yaml.safe_load(Path(__file__).with_name("openapi.yaml").read_bytes())
    del specification["x-shared"]
    reviewer_api, agent_api = ReviewerApi(service), AgentApi(service)
    for path, methods in specification["paths"].items():
        for method, operation in methods.items():
            handler = getattr(
                agent_api if operation["x-roles"] == ["agent"] else reviewer_api,
                operation["operationId"],
            )
            handle = _Operation(service, operation, handler).handle_request
            yield Route(path.replace("{run_id}", "{run_id:path}"), handle, methods=[method])

    async def get_specification(request: Request) -> Response:
        service.access.authorize_request(request, ROLES)
        return build_json_response(specification)

    yield Route("/openapi.json", get_specification)
    yield Route("/api/openapi.json", get_specification)
