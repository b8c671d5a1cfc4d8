"""Fetches every descriptor that a server would show to a model, without calling a tool."""

import asyncio
from typing import Any

from mizan.core.errors import MizanError
from mizan.servers.gateway.background import BackgroundTasks
from mizan.servers.gateway.catalog import RESULT_KEY_BY_METHOD
from mizan.servers.gateway.messages import (
    META_PREFIX,
    METHOD_NOT_FOUND,
    SESSION_VERSIONS,
    STATELESS_VERSION,
    Connection,
    ConnectionFactory,
    Message,
    build_error_response,
)
from mizan.servers.gateway.requester import RpcRequester

_CLIENT_INFO = {"name": "mizan", "version": "0"}
_INITIALIZE_PARAMS = {
    "protocolVersion": SESSION_VERSIONS[0],
    "capabilities": {},
    "clientInfo": _CLIENT_INFO,
}
_STATELESS_META = {
    f"{META_PREFIX}protocolVersion": STATELESS_VERSION,
    f"{META_PREFIX}clientCapabilities": {},
    f"{META_PREFIX}clientInfo": _CLIENT_INFO,
}


async def fetch_server_listing(connect: ConnectionFactory, timeout: float) -> dict[str, Any]:
    """Return `tools`, `prompts`, `resources`, `resourceTemplates` and `instructions`."""

    def receive(message: Message | None) -> None:
        if message is None:
            requester.close()
        elif message.is_request:
            send_tasks.start(
                connection.send(
                    build_error_response(message.id, METHOD_NOT_FOUND, "This client only lists.")
                )
            )
        else:
            requester.resolve_response(message)

    connection, send_tasks = connect(receive), BackgroundTasks()
    requester = RpcRequester(connection.send, None)
    try:
        async with asyncio.timeout(timeout):
            return await _fetch_descriptors(connection, requester)
    except TimeoutError:
        raise MizanError(f"the server did not answer within {timeout:g} seconds") from None
    finally:
        await connection.close()


async def _fetch_descriptors(connection: Connection, requester: RpcRequester) -> dict[str, Any]:
    params: dict[str, Any] = {}
    if (
        "error"
        in (handshake := await requester.send_request("initialize", _INITIALIZE_PARAMS)).data
    ):
        handshake = await requester.send_request(
            "server/discover", params := {"_meta": _STATELESS_META}
        )
        _raise_for_error(handshake)
    else:
        await connection.send(Message.from_data({"method": "notifications/initialized"}))
    descriptors: dict[str, Any] = {"instructions": handshake.result.get("instructions")}
    has_tools = "tools" in (handshake.result.get("capabilities") or ())
    for method, key in RESULT_KEY_BY_METHOD.items():
        descriptors[key] = []
        async for page in requester.request_pages(method, params):
            # A server may omit a list, but a partial list is an error: the rest is unscanned.
            if page.delivery_failure or descriptors[key] or (key == "tools" and has_tools):
                _raise_for_error(page)
            descriptors[key] += page.result.get(key) or []
    return descriptors


def _raise_for_error(response: Message) -> None:
    if response.delivery_failure:
        raise MizanError(response.data["error"]["message"])
    if "error" in response.data:
        raise MizanError(f"the server answered with an error: {response.data['error']}")
