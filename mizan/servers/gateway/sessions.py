"""Multiplexes a client's HTTP requests over one connection, and routes the server's messages."""

import asyncio
import itertools
import time
from typing import Any

from mizan.core import limits
from mizan.servers.gateway import headers
from mizan.servers.gateway.background import BackgroundTasks
from mizan.servers.gateway.messages import (
    META_PREFIX,
    SERVER_DISCONNECTED,
    ConnectionFactory,
    Message,
    RequestId,
    build_connection_error,
)

_SUBSCRIPTION_ID_KEY = f"{META_PREFIX}subscriptionId"

MessageQueue = asyncio.Queue[Message | None]


class PendingRequest:
    def __init__(self, request: Message) -> None:
        self.request = request
        self.progress_token = request.meta.get("progressToken")
        self.stream: MessageQueue = asyncio.Queue()


class Session:
    """Stateless clients share one session. Their request ids may collide, so it remaps them."""

    def __init__(self, connect: ConnectionFactory, owner: object, *, is_shared: bool) -> None:
        self.owner = owner
        self.is_closed = False
        self.last_used_at = time.monotonic()
        self.schemas: dict[str, Any] = {}
        self.unsolicited_messages: MessageQueue = asyncio.Queue()
        """Server messages that belong to no request."""
        self.listener_count = 0
        self.pending_requests: dict[RequestId, PendingRequest] = {}
        self._is_shared = is_shared
        self._id_counter = itertools.count(1)
        self._send_tasks = BackgroundTasks()
        self.connection = connect(self._route_message)

    def send(self, message: Message) -> None:
        self.last_used_at = time.monotonic()
        self._send_tasks.start(self.connection.send(message))
        if (id := message.cancelled_id) is not None and (
            pending := self.pending_requests.pop(id, None)
        ):
            pending.stream.put_nowait(None)

    def start_request(self, request: Message) -> tuple[RequestId, PendingRequest]:
        pending = PendingRequest(request)
        if self._is_shared:
            id, params = next(self._id_counter), request.params
            if "progressToken" in request.meta:
                params = params | {"_meta": request.meta | {"progressToken": id}}
            request = request.replace_members(id=id, params=params)
        self.pending_requests[request.id] = pending
        self.send(request)
        return request.id, pending

    def abandon_request(self, id: RequestId) -> None:
        """Handle a client disconnect, which cancels the request only in the stateless protocol."""
        if self.pending_requests.pop(id, None) is not None and self._is_shared:
            self.send(
                Message.from_data(
                    {"method": "notifications/cancelled", "params": {"requestId": id}}
                )
            )

    def _route_message(self, message: Message | None) -> None:
        if message is None:
            self.is_closed = True
            for unanswered in self.pending_requests.values():
                unanswered.stream.put_nowait(
                    build_connection_error(unanswered.request.id, SERVER_DISCONNECTED)
                )
            self.unsolicited_messages.put_nowait(None)
        elif message.method is None:
            headers.record_schemas(message, self.schemas)
            if pending := self.pending_requests.pop(message.id, None):
                pending.stream.put_nowait(self._restore_ids(message, pending.request))
        elif pending := self._find_pending_request(message):
            pending.stream.put_nowait(self._restore_ids(message, pending.request))
        elif (
            not self._is_shared and self.unsolicited_messages.qsize() < limits.UNREAD_NOTIFICATIONS
        ):
            self.unsolicited_messages.put_nowait(message)

    def _find_pending_request(self, message: Message) -> PendingRequest | None:
        progress_token = message.params.get("progressToken")
        for id in (
            message.related_request_id,
            message.meta.get(_SUBSCRIPTION_ID_KEY),
            progress_token if self._is_shared else None,
        ):
            if isinstance(id, str | int):
                return self.pending_requests.get(id)
        candidates = self.pending_requests.values()
        if progress_token is not None:
            return next(
                (pending for pending in candidates if pending.progress_token == progress_token),
                None,
            )
        # The stdio transport does not identify the request that a message belongs to.
        if not self._is_shared:
            return next(reversed(candidates), None)
        calls = (
            pending for pending in candidates if pending.request.method != "subscriptions/listen"
        )
        first = next(calls, None)
        return None if next(calls, None) else first

    def _restore_ids(self, message: Message, request: Message) -> Message:
        if not self._is_shared:
            return message
        member_name = "params" if message.method else "result"
        members: dict[str, Any] = {} if message.method else {"id": request.id}
        if isinstance(original := message.data.get(member_name), dict):
            members[member_name] = restored = dict(original)
            if message.method and "progressToken" in restored:
                restored["progressToken"] = request.meta.get("progressToken")
            if (
                isinstance(restored.get("_meta"), dict)
                and _SUBSCRIPTION_ID_KEY in restored["_meta"]
            ):
                restored["_meta"] = restored["_meta"] | {_SUBSCRIPTION_ID_KEY: request.id}
        return message.replace_members(**members)
