"""A connection that wraps another, and submits each tool call to the guard."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from mizan.core.catalog import adapters as messages
from mizan.core.decision import Decision, build_error_decision
from mizan.core.errors import MizanError
from mizan.core.threads import run_in_thread, run_in_thread_shielded
from mizan.engine.call import Caller
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.runs import generate_run_id
from mizan.middleware.adapter import StaticAdapter, StaticContext
from mizan.middleware.approval_wait import await_approval
from mizan.middleware.arguments import apply_schema
from mizan.middleware.interceptor import Interceptor
from mizan.middleware.tools import ToolSpec
from mizan.servers.gateway.background import BackgroundTasks
from mizan.servers.gateway.catalog import Catalog
from mizan.servers.gateway.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    META_PREFIX,
    SERVER_DISCONNECTED,
    ConnectionFactory,
    Message,
    Receiver,
    RequestId,
    build_connection_error,
    build_error_response,
    build_error_result,
    build_tool_error,
)
from mizan.servers.gateway.outcomes import OutcomeTracker, record_outcome
from mizan.servers.gateway.requester import RpcRequester

_LIST_TIMEOUT_SECONDS = 30
_CANCELLED_MESSAGE = "The client cancelled it, and the server may have gone on."
_UNLISTED_DECISION = Decision("block", None, messages.TOOLS_NOT_LISTED)
_NO_RUN_DECISION = Decision(
    "block",
    None,
    messages.GATEWAY_HAS_NO_RUN,
    is_fault=True,
)


@dataclass(frozen=True)
class RelayFactory:
    guard: Guard
    connect: ConnectionFactory
    run_id: str | None = None
    user: str | None = None
    agent: str | None = None
    wait: float | None = None
    context: Mapping[str, Any] | None = None

    def __call__(self, receive: Receiver) -> "Relay":
        return Relay(self, receive)


class Relay:
    def __init__(self, config: RelayFactory, receive: Receiver) -> None:
        self._config, self._send_to_client = config, receive
        self._run_id = generate_run_id()
        self._catalog, self._outcomes = Catalog(config.guard), OutcomeTracker(config.guard)
        self._pending: dict[RequestId, Message] = {}
        self._admission_tasks: dict[RequestId, asyncio.Task[Any]] = {}
        self._attempts: dict[RequestId, Attempt] = {}
        self._list_lock = asyncio.Lock()
        self._interceptor = Interceptor(
            StaticAdapter(),
            config.guard,
            run_id=config.run_id or None,
            user=config.user,
            context=config.context,
        )
        self._decision_lock = asyncio.Lock()  # preserves the arrival order of calls
        self._record_tasks = BackgroundTasks()
        self._is_closed = False
        self._server = config.connect(self._handle_server_message)
        self._requester = RpcRequester(self._server.send, _LIST_TIMEOUT_SECONDS)

    async def send(self, message: Message) -> None:
        if message.is_request:
            if self._is_closed:
                return self._send_to_client(build_connection_error(message.id, SERVER_DISCONNECTED))
            if message.id in self._pending:
                return self._send_to_client(
                    build_error_response(message.id, INVALID_REQUEST, "That id is in use.")
                )
            self._pending[message.id] = message
        elif message.cancelled_id is not None:
            self._cancel_request(message.cancelled_id)
        # A lenient server might accept another spelling of the method.
        if (message.method or "").strip().casefold() == "tools/call":
            return await self._handle_tool_call(message) if message.is_request else None
        return await self._server.send(message)

    def _cancel_request(self, id: RequestId) -> None:
        if (task := self._admission_tasks.pop(id, None)) is not None:
            task.cancel()
        if (attempt := self._attempts.pop(id, None)) is not None:
            self._schedule_recording(partial(attempt.finish, _CANCELLED_MESSAGE, "unknown"))
        self._pending.pop(id, None)

    def _schedule_recording(
        self, operation: Callable[[], Any], on_done: Callable[[Any], None] = lambda _: None
    ) -> None:
        """Run `operation`, which may write a receipt, without blocking other messages."""

        async def record_in_thread() -> None:
            on_done(await run_in_thread_shielded(True, operation))

        if self._config.guard.pipeline.has_blocking_io:
            self._record_tasks.start(record_in_thread())
        else:
            on_done(operation())

    def _reject_request(self, response: Message) -> None:
        if self._pending.pop(response.id, None) is not None:
            self._send_to_client(response)

    async def _handle_tool_call(self, request: Message) -> None:
        name, args = request.params.get("name"), request.params.get("arguments")
        if not isinstance(name, str) or not isinstance(args, dict | None):
            text = "A call needs a name, and its arguments as an object."
            return self._reject_request(build_error_response(request.id, INVALID_PARAMS, text))
        if task := asyncio.current_task():
            self._admission_tasks[request.id] = task
        try:
            attempt = await self._admit_call(request, name, args or {})
        finally:
            self._admission_tasks.pop(request.id, None)
        if not attempt.allowed:
            return self._reject_request(build_tool_error(request, attempt.message))
        if self._is_closed:
            return self._schedule_recording(partial(attempt.skip, SERVER_DISCONNECTED))
        self._attempts[request.id] = attempt
        return await self._server.send(request)

    async def _admit_call(self, request: Message, name: str, args: dict[str, Any]) -> Attempt:
        config, catalog = self._config, self._catalog
        is_known = name in catalog.tools or await self._list_tools(request, name)
        refusal = catalog.withheld.get(name) if is_known else _UNLISTED_DECISION
        if (
            refusal is None
            and request.shares_run
            and not config.run_id
            and config.guard.rules.reads_facts
        ):
            refusal = (
                _NO_RUN_DECISION if config.guard.policy.get_plan(name).uses_run_state else None
            )
        if (resumed := self._outcomes.pop_resumed_attempt(request)) is not None:
            if refusal is None:
                refusal = await run_in_thread(
                    config.guard.pipeline.has_blocking_io, self._reevaluate_attempt, resumed
                )
            if refusal is None or config.guard.rules.is_shadow:
                return resumed
            await resumed.afinish("It was refused when it came to be resumed.", "cancelled")
        tool = catalog.tools.get(name, {})
        schema = tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else None
        if schema is not None:
            args, type_refusal = apply_schema(args, schema)
            refusal = type_refusal if refusal is None else refusal
        call = ToolSpec(name, str(tool.get("description") or ""), schema).build_validated_call(
            args, str(request.id)
        )
        call.problem = refusal
        caller = Caller(
            agent=config.agent or (request.sender and request.sender.name),
            run_id=request.run_id or self._run_id,
        )
        async with self._decision_lock:
            attempts = await self._interceptor.abegin_call(StaticContext(caller), call)
        # A held call waits outside the lock, so that it does not delay other calls.
        return await await_approval(config.guard, attempts.last_attempt, config.wait or 0)

    def _reevaluate_attempt(self, attempt: Attempt) -> Decision | None:
        """Return a refusal if `attempt` is no longer allowed.

        The run may have gained facts while the call awaited input.
        """
        try:
            decision = self._config.guard.pipeline.reevaluate_call(attempt.call)
        except Exception as cause:
            return build_error_decision("check this call again", cause)
        if decision.allowed or (decision.action == "hold" and attempt.decision.approval_id):
            return None
        return decision._replace(action="block")

    async def _list_tools(self, request: Message, tool_name: str) -> bool:
        """Fetch the tool list, and return False on failure.

        A client may call a tool without listing it, but its defaults and description still apply.
        """
        meta = {key: value for key, value in request.meta.items() if key.startswith(META_PREFIX)}
        async with self._list_lock:
            if tool_name in self._catalog.tools:
                return True
            with suppress(MizanError):
                async for page in self._requester.request_pages(
                    "tools/list", {"_meta": meta} if meta else {}
                ):
                    self._catalog.filter_response("tools/list", page)
                    if tool_name in self._catalog.tools:
                        break
                return "error" not in page.data
        return False

    def _handle_server_message(self, message: Message | None) -> None:
        if message is None:
            self._handle_disconnect()
        elif message.method is not None:
            if message.method == "notifications/tools/list_changed":
                self._catalog.clear_tools()
            self._forward_message(message, message)
        elif self._requester.resolve_response(message):
            pass
        elif message.id in self._pending and message.id not in self._admission_tasks:
            self._handle_response(self._pending.pop(message.id), message)
        elif message.id is None and "error" in message.data:
            self._send_to_client(message)
        # Drop any other response, as it matches no pending request. A client that treats the id "1"
        # as 1 would otherwise accept it unfiltered.

    def _handle_response(self, request: Message, response: Message) -> None:
        attempt = self._attempts.pop(request.id, None)
        if attempt is None:
            self._forward_message(request, self._catalog.filter_response(request.method, response))
        elif self._outcomes.track_interim_response(attempt, request, response):
            self._send_to_client(response)
        else:
            self._schedule_recording(
                partial(record_outcome, attempt, response),
                lambda replacement: self._send_to_client(
                    response if replacement is None else build_tool_error(request, replacement)
                ),
            )

    def _forward_message(self, source: Message, message: Message) -> None:
        """Forward `message`. If `source` names a task, first check any result that it carries."""
        if not isinstance(task_id := source.params.get("taskId"), str):
            return self._send_to_client(message)
        is_result = source.method == "tasks/result"

        def on_done(replacement: str | None) -> None:
            if replacement is None:
                return self._send_to_client(message)
            members = {"result": build_error_result(replacement)}
            if not is_result:
                member_name = "params" if message.method else "result"
                members = {member_name: message.data[member_name] | members}
            return self._send_to_client(message.replace_members(**members))

        record_update = partial(
            self._outcomes.record_task_update, task_id, message, is_result=is_result
        )
        return self._schedule_recording(record_update, on_done)

    def _handle_disconnect(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._requester.close()
            self._shutdown_task = asyncio.create_task(self._finalize_calls())

    async def _finalize_calls(self) -> None:
        await asyncio.gather(*self._record_tasks)  # forward earlier responses first
        while self._attempts:
            await self._attempts.popitem()[1].afinish(SERVER_DISCONNECTED, "unknown")
        await run_in_thread_shielded(
            self._config.guard.pipeline.has_blocking_io, self._outcomes.close
        )
        for id in list(self._pending):
            self._reject_request(build_connection_error(id, SERVER_DISCONNECTED))
        self._send_to_client(None)

    async def close(self) -> None:
        for task in self._admission_tasks.values():
            task.cancel()
        await self._server.close()
        self._handle_disconnect()
        await asyncio.shield(self._shutdown_task)
