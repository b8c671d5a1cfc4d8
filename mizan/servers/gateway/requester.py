"""Sends Mizan's own JSON-RPC requests to a server or client, and awaits the responses."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from mizan.core import limits
from mizan.core.errors import MizanError
from mizan.servers.gateway.messages import Message, RequestId, build_connection_error


class RpcRequester:
    """Matches responses to requests. A timeout or disconnect yields a synthetic error response."""

    def __init__(self, send: Callable[[Message], Awaitable[None]], timeout: float | None) -> None:
        self._send, self._timeout = send, timeout
        self._pending: dict[RequestId, asyncio.Future[Message]] = {}
        self._is_closed = False

    async def send_request(self, method: str, params: dict[str, Any]) -> Message:
        id = f"mizan-{os.urandom(8).hex()}"
        future = self._pending[id] = asyncio.Future[Message]()
        if self._is_closed:
            self.close()
        try:
            await self._send(Message.from_data({"id": id, "method": method, "params": params}))
            return await asyncio.wait_for(future, self._timeout)
        except TimeoutError:
            return build_connection_error(id, "No answer came in time.")
        finally:
            del self._pending[id]

    async def request_pages(self, method: str, params: dict[str, Any]) -> AsyncIterator[Message]:
        """Yield each page of a paginated list. An error response is the last page."""
        for _ in range(limits.LISTED_PAGES):
            yield (page := await self.send_request(method, params))
            if not (cursor := page.result.get("nextCursor")):
                return
            params = params | {"cursor": cursor}
        raise MizanError(f"{method} continues past {limits.LISTED_PAGES:,} pages")

    def resolve_response(self, response: Message) -> bool:
        """Resolve the pending request that `response` answers. Return False if there is none."""
        if (future := self._pending.get(response.id)) is not None and not future.done():
            future.set_result(response)
        return future is not None

    def close(self) -> None:
        """Fail all pending and future requests, because the peer has disconnected."""
        self._is_closed = True
        for id in self._pending:
            self.resolve_response(
                build_connection_error(id, "The server ended before it answered.")
            )
