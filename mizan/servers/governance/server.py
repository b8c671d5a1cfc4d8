"""Serves the governance tools over MCP, in both protocol generations."""

import asyncio
import hmac
import json
import logging
import os
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jsonschema_rs

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.core.terminal import escape_controls
from mizan.core.threads import run_in_thread
from mizan.servers.gateway.messages import (
    INVALID_PARAMS,
    META_PREFIX,
    METHOD_NOT_FOUND,
    SESSION_VERSIONS,
    STATELESS_VERSION,
    UNSUPPORTED_VERSION,
    Message,
    Receiver,
    build_error_response,
    build_result_response,
    build_tool_error,
)
from mizan.servers.gateway.requester import RpcRequester
from mizan.servers.governance.service import Data, GovernanceService
from mizan.store.tokens import Tokens

logger = logging.getLogger("mizan")

_TOOLS = json.loads(Path(__file__).with_name("tools.json").read_text(encoding="utf-8"))
_VALIDATORS = {tool["name"]: jsonschema_rs.validator_for(tool["inputSchema"]) for tool in _TOOLS}
_SERVER_INFO = {"name": "mizan", "version": version("mizan")}
_CAPABILITIES: Data = {"capabilities": {"tools": {}}}
_NO_CACHE = {"ttlMs": 0, "cacheScope": "private"}
_ELICITATION_TIMEOUT_SECONDS = 600
_APPROVAL_SCHEMA = {
    "type": "object",
    "required": ["approve"],
    "properties": {"approve": {"type": "boolean", "title": "Approve"}},
}
_NO_APPROVER_MESSAGE = (
    "An agent cannot approve. A person must run `mizan approvals approve`, or give an approver's "
    "token, or answer through a client that can ask them."
)


class _InputRequired(Exception):
    """Carries the interim `input_required` result as its argument."""


class GovernanceServer:
    def __init__(self, service: GovernanceService, tokens: Tokens, receive: Receiver) -> None:
        self._service, self._tokens, self._send_to_client = service, tokens, receive
        self._client_capabilities: Any = {}
        self._requester = RpcRequester(self._send_request, _ELICITATION_TIMEOUT_SECONDS)
        self._state_key = os.urandom(32)

    async def send(self, message: Message) -> None:
        if message.is_request:
            self._send_to_client(await self._handle_request(message))
        elif message.method is None:
            self._requester.resolve_response(message)

    async def _send_request(self, message: Message) -> None:
        self._send_to_client(message)

    async def close(self) -> None:
        self._send_to_client(None)

    async def _handle_request(self, request: Message) -> Message:
        if request.protocol_version not in (None, STATELESS_VERSION):
            data = {"supported": [STATELESS_VERSION], "requested": request.protocol_version}
            error = {"code": UNSUPPORTED_VERSION, "message": "Unsupported version", "data": data}
            return Message.from_data({"id": request.id, "error": error})
        match request.method:
            case "initialize":
                self._client_capabilities = request.params.get("capabilities")
                requested_version = request.params.get("protocolVersion")
                negotiated_version = (
                    requested_version
                    if requested_version in SESSION_VERSIONS
                    else SESSION_VERSIONS[0]
                )
                return build_result_response(
                    request,
                    _CAPABILITIES
                    | {"protocolVersion": negotiated_version, "serverInfo": _SERVER_INFO},
                )
            case "server/discover":
                discovery = {
                    "supportedVersions": [STATELESS_VERSION],
                    "_meta": {f"{META_PREFIX}serverInfo": _SERVER_INFO},
                }
                return build_result_response(request, _CAPABILITIES | _NO_CACHE | discovery)
            case "ping":
                return build_result_response(request, {})
            case "tools/list":
                return build_result_response(
                    request, {"tools": _TOOLS} | (_NO_CACHE if request.protocol_version else {})
                )
            case "tools/call":
                return await self._handle_tool_call(request)
        return build_error_response(request.id, METHOD_NOT_FOUND, "There is no such method.")

    async def _handle_tool_call(self, request: Message) -> Message:
        name, args = str(request.params.get("name")), request.params.get("arguments") or {}
        if name not in _VALIDATORS:
            return build_error_response(request.id, INVALID_PARAMS, "There is no such tool.")
        if isinstance(args, dict):  # strict clients send null for omitted arguments
            args = {key: value for key, value in args.items() if value is not None}
        try:
            if error := next(_VALIDATORS[name].iter_errors(args), None):
                raise MizanError(
                    f"{'.'.join(map(str, error.instance_path)) or 'arguments'}: "
                    f"{error.message[:300]}"
                )
            if name == "user_approve":
                data = await self._handle_approval(request, **args)
            elif request.sender and request.sender.role != "agent":
                raise MizanError("This needs an agent's token: an approver cannot also ask.")
            else:
                data = await self._service.dispatch(
                    name, request.sender and request.sender.name, **args
                )
        except _InputRequired as interim:
            return build_result_response(request, interim.args[0])
        except Exception as cause:
            if not isinstance(cause, MizanError):
                logger.exception("%s failed", name)
            return build_tool_error(request, str(cause))
        if "certificate" in data:
            asyncio.get_running_loop().call_later(
                self._service.guard.policy.certificate_seconds + 0.01, self._service.schedule_expiry
            )
        text = json.dumps(data, ensure_ascii=False)
        return build_result_response(
            request, {"content": [{"type": "text", "text": text}], "structuredContent": data}
        )

    async def _handle_approval(
        self, request: Message, approval_id: str, credential: str | None = None, comment: str = ""
    ) -> Data:
        approvals = self._service.guard.approvals
        holder = request.sender if credential is None else self._tokens.find_holder(credential)
        if holder is not None and holder.role == "approver":
            approve = partial(approvals.approve, approval_id, by=holder.name, comment=comment)
            status = (await run_in_thread(True, approve)).status
            return {"approval_id": approval_id, "status": status}
        capabilities = (
            request.meta.get(f"{META_PREFIX}clientCapabilities")
            if request.protocol_version
            else self._client_capabilities
        )
        # Over HTTP the client is the agent's own program, so its approval cannot be trusted.
        if (
            credential is not None
            or request.sender
            or not (isinstance(capabilities, dict) and "elicitation" in capabilities)
        ):
            raise MizanError(_NO_APPROVER_MESSAGE)
        approval = await run_in_thread(True, approvals.get, approval_id)
        if approval.status != "pending":
            return {"approval_id": approval.id, "status": approval.status}
        encoded_args = json.dumps(approval.args, default=str, ensure_ascii=False)
        question = escape_controls(
            f"Approve {approval.tool!r} with {encoded_args}? {approval.reason}"
        )
        if approval.required_approver_count > 1 or len(question) > limits.QUESTION_CHARS:
            raise MizanError(
                "This needs several approvers, or is too long to show whole in the client. "
                "Use `mizan approvals approve`."
            )
        user_response = await self._elicit_approval(
            request,
            approval.id,
            {"mode": "form", "message": question, "requestedSchema": _APPROVAL_SCHEMA},
        )
        if user_response.get("action") == "accept" and user_response.get("content") == {
            "approve": True
        }:
            await run_in_thread(
                True, partial(approvals.record_vote, approval.id, approved=True, by="client")
            )
        elif user_response.get("action") in ("accept", "decline"):
            await run_in_thread(True, partial(approvals.reject, approval.id, by="client"))
        return {
            "approval_id": approval.id,
            "status": (await run_in_thread(True, approvals.get, approval.id)).status,
        }

    async def _elicit_approval(self, request: Message, approval_id: str, params: Data) -> Data:
        method = "elicitation/create"
        if not request.protocol_version:
            return (await self._requester.send_request(method, params)).result
        state = hmac.new(self._state_key, approval_id.encode(), "sha256").hexdigest()
        match request.params:
            case {
                "requestState": request_state,
                "inputResponses": {"person": dict(user_response)},
            } if request_state == state:
                return user_response
        input_requests = {"person": {"method": method, "params": params}}
        raise _InputRequired(
            {"resultType": "input_required", "inputRequests": input_requests, "requestState": state}
        )
