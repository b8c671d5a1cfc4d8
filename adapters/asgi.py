"""ASGI middleware that opens a run for each request."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from mizan.engine.guard import Guard
from mizan.middleware.default_guard import resolve_guard

__all__ = ["RunMiddleware"]

type RequestReader = Callable[[HTTPConnection], Any]


class RunMiddleware:
    """Handles each HTTP request and WebSocket inside `guard.run`.

    Each of the functions may be asynchronous.

    Args:
        app: The ASGI application.
        guard: The guard, or None for the default one.
        run_id: A function of the connection that returns the conversation's id. If it returns
            None, the request has a user but no run.
        user: A function of the connection that returns the user, or None.
        facts: A function of the connection that returns the names of the run's facts.
        context: A function of the connection that returns the `context` of conditions.

    Raises:
        TypeError: If `run_id` is not callable.
    """

    def __init__(
        self,
        app: ASGIApp,
        guard: Guard | None = None,
        *,
        run_id: RequestReader,
        user: RequestReader | None = None,
        facts: RequestReader | None = None,
        context: RequestReader | None = None,
    ) -> None:
        if not callable(run_id):
            raise TypeError(f"`run_id` must be a function of the connection, got {run_id!r}")
        self._app, self._guard = app, resolve_guard(guard)
        self._run_id, self._user, self._facts, self._context = run_id, user, facts, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        run_id = await _read_value(self._run_id, connection)
        if run_id in (None, ""):
            user = context = None
            with suppress(Exception):  # a request such as a health check has no user either
                user = await _read_value(self._user, connection)
                context = await _read_value(self._context, connection)
            run = self._guard.run(user=user, context=context)
            run.has_run = False
        else:
            user = await _read_value(self._user, connection)
            facts = await _read_value(self._facts, connection) or ()
            context = await _read_value(self._context, connection)
            run = self._guard.run(run_id, user=user, facts=facts, context=context)
        async with run:
            return await self._app(scope, receive, send)


async def _read_value(reader: RequestReader | None, connection: HTTPConnection) -> Any:
    value = None if reader is None else reader(connection)
    return await value if inspect.isawaitable(value) else value
