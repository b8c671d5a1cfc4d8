"""Wraps the HTTP client inside a provider's SDK client, through which every SDK method sends."""

import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import timedelta
from functools import cache, reduce, wraps
from importlib import import_module
from typing import Any

from mizan.core.errors import MizanError
from mizan.core.threads import run_in_thread
from mizan.engine.guard import Guard
from mizan.engine.pipeline.attempt import set_expected_attempts
from mizan.middleware.default_guard import resolve_guard
from mizan.middleware.options import warn_not_gated
from mizan.middleware.stack import ContextSetting, GuardBinding, Setting

from . import bodies
from .exchange import Exchange, find_api_format
from .formats import ApiFormat
from .session import ClientState
from .sockets import install_websocket_warning

_patches: dict[str, list[ClientState]] = {"openai": [], "anthropic": []}

_UNGUARDED_ROUTE_SUFFIXES = (
    "/invoke",
    "/invoke-with-response-stream",
    "rawpredict",
    "/batches",
    "/runs",
)


def _get_http_library(request: Any) -> Any:
    """Return the module of `request`: httpx, or the fork of it that the SDK uses."""
    return sys.modules[type(request).__module__.partition(".")[0]]


def _detect_format(request: Any) -> ApiFormat | None:
    path = request.url.path
    if request.method == "POST" and path.lower().endswith(_UNGUARDED_ROUTE_SUFFIXES):
        warn_not_gated(path.rpartition("/")[2], "the tool calls of that endpoint are not decided.")
    return find_api_format(request.method, path)


def _replace_body(request: Any, body: bytes) -> Any:
    if body == request.content:
        return request
    headers = [
        (name, value) for name, value in request.headers.multi_items() if name != "content-length"
    ]
    return type(request)(
        request.method, request.url, headers=headers, content=body, extensions=request.extensions
    )


def _build_response(request: Any, status: int, upstream: Any = None, **body: Any) -> Any:
    headers = dict(bodies.REFUSAL_HEADERS)
    if status != bodies.REFUSAL_STATUS:
        headers = {
            name: value
            for name, value in upstream.headers.items()
            if name not in bodies.STALE_HEADERS
        }
    extensions = {} if upstream is None else upstream.extensions
    response = _get_http_library(request).Response(
        status, headers=headers, request=request, extensions=extensions, **body
    )
    response.elapsed = (
        upstream.elapsed if upstream is not None and upstream.is_closed else timedelta()
    )
    return response


@cache
def _create_stream_class(library: Any) -> Any:
    class GuardedByteStream(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, exchange: Exchange, response: Any, has_blocking_io: bool) -> None:
            self._exchange, self._response = exchange, response
            self._has_blocking_io = has_blocking_io
            self._filter = bodies.ResponseStreamFilter(exchange)

        def __iter__(self) -> Iterator[bytes]:
            for chunk in self._response.iter_bytes():
                yield self._filter.feed(chunk)
                if self._filter.is_finished:
                    break
            yield self._filter.end()

        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for chunk in self._response.aiter_bytes():
                yield self._filter.feed(chunk)
                if self._filter.is_finished:
                    break
            yield await run_in_thread(
                self._has_blocking_io, self._filter.end, undo=lambda _: self._exchange.abandon()
            )

        def close(self) -> None:
            self._response.close()

        async def aclose(self) -> None:
            await self._response.aclose()

    return GuardedByteStream


class _SyncSendMixin:
    """The mixin for a view: an object that shares an HTTP client's state and overrides `send`."""

    _mizan: tuple[Any, ClientState]

    def send(self, request: Any, **options: Any) -> Any:
        inner_client, state = self._mizan
        if (api_format := _detect_format(request)) is None:
            return inner_client.send(request, **options)
        try:
            exchange = Exchange(state, api_format, request.read())
            request = _replace_body(request, exchange.prepare_request())
        except Exception as error:
            return _build_response(
                request, bodies.REFUSAL_STATUS, content=bodies.build_refusal_body(api_format, error)
            )
        response = inner_client.send(request, **options | {"stream": True})
        if not response.is_success:
            response.read()
            return response
        set_expected_attempts(exchange.admitted_attempts)
        if bodies.is_stream(exchange, response.headers.get("content-type", "")):
            stream_class = _create_stream_class(_get_http_library(request))
            stream = stream_class(exchange, response, has_blocking_io=False)
            return _build_response(request, 200, response, stream=stream)
        status, body = bodies.evaluate_response_body(exchange, response.read())
        return _build_response(request, status, response, content=body)


class _AsyncSendMixin:
    _mizan: tuple[Any, ClientState]

    async def send(self, request: Any, **options: Any) -> Any:
        inner_client, state = self._mizan
        if (api_format := _detect_format(request)) is None:
            return await inner_client.send(request, **options)
        try:
            exchange = Exchange(state, api_format, await request.aread())
            request = _replace_body(
                request, await run_in_thread(exchange.request_may_block, exchange.prepare_request)
            )
        except Exception as error:
            return _build_response(
                request, bodies.REFUSAL_STATUS, content=bodies.build_refusal_body(api_format, error)
            )
        response = await inner_client.send(request, **options | {"stream": True})
        if not response.is_success:
            await response.aread()
            return response
        set_expected_attempts(exchange.admitted_attempts)
        has_blocking_io = state.guard.pipeline.has_blocking_io or bool(state.binding.wait)
        if bodies.is_stream(exchange, response.headers.get("content-type", "")):
            stream_class = _create_stream_class(_get_http_library(request))
            stream = stream_class(exchange, response, has_blocking_io)
            return _build_response(request, 200, response, stream=stream)
        raw = await response.aread()
        status, body = await run_in_thread(
            has_blocking_io,
            bodies.evaluate_response_body,
            exchange,
            raw,
            undo=lambda _: exchange.abandon(),
        )
        return _build_response(request, status, response, content=body)


@cache
def _create_view_class(client_class: type) -> type:
    if issubclass(client_class, _SyncSendMixin | _AsyncSendMixin):
        return client_class
    mixin = _AsyncSendMixin if hasattr(client_class, "aclose") else _SyncSendMixin
    # The underlying client closes the connections, so the view's `__del__` must do nothing.
    return type(
        client_class.__name__,
        (mixin, client_class),
        {"__slots__": ("_mizan",), "__del__": lambda self: None},
    )


def _create_view(http_client: Any, state: ClientState) -> Any:
    client_class: type = type(http_client)
    view: Any = object.__new__(_create_view_class(client_class))
    view.__dict__, view._mizan = http_client.__dict__, (http_client, state)
    return view


def _unwrap_views(http_client: Any) -> tuple[Any, list[ClientState]]:
    """Return the underlying HTTP client, and the state of each view over it, innermost first."""
    states: list[ClientState] = []
    while isinstance(http_client, _SyncSendMixin | _AsyncSendMixin):
        http_client, state = http_client._mizan
        states.insert(0, state)
    return http_client, states


def _wrap_http_client(http_client: Any, states: Iterable[ClientState]) -> Any:
    """Wrap `http_client` in a view for each of `states`.

    Of the states with equal rules, only the last is kept, so that no limit is charged twice.
    """
    http_client, layers = _unwrap_views(http_client)
    for state in states:
        layers = [layer for layer in layers if layer.guard.rules != state.guard.rules]
        layers.append(state)
    return reduce(_create_view, layers, http_client)


def _create_state(
    guard: Guard | None, run_id: Setting, user: Setting, context: ContextSetting, wait: float | None
) -> ClientState:
    return ClientState(GuardBinding(resolve_guard(guard), run_id, user, wait, context=context))


def _is_guarded(client: Any) -> bool:
    return isinstance(client._client, _SyncSendMixin | _AsyncSendMixin)


def is_client(value: object) -> bool:
    return any(
        base_class.__name__ in ("SyncAPIClient", "AsyncAPIClient")
        for base_class in type(value).__mro__
    )


def protect[C](
    client: C,
    guard: Guard | None = None,
    *,
    run_id: Setting = None,
    user: Setting = None,
    context: ContextSetting = None,
    wait: float | None = None,
) -> C:
    """Guard an `openai` or `anthropic` client, and the copies that its `with_options` returns.

    Args:
        client: The sync or async client, which is modified in place.
        guard: The guard, or None for the default one.
        run_id: The run id, or a function of the request body that returns it. By default, the run
            is inferred from the conversation.
        user: The user, or a function of the request body that returns it.
        context: The data that conditions read as `context`, or a function like that of `user`.
        wait: The number of seconds that a held call waits for approval.

    Returns:
        `client`.

    Raises:
        TypeError: If `client` is not an `openai` or `anthropic` client, `guard` is not a
            `Guard`, or `wait` is not a finite, non-negative number.
        MizanError: If `client` is a Bedrock or Vertex client.
    """
    if not is_client(client):
        raise TypeError(
            f"protect takes an openai or anthropic client, not {type(client).__name__}; for an "
            "agent or a crew, import it from mizan.adapters.openai or mizan.adapters.crewai"
        )
    if any(name in type(client).__name__ for name in ("Bedrock", "Vertex")):
        raise MizanError(f"Mizan cannot guard {type(client).__name__}, which uses other API routes")
    if hasattr(client, "websocket_base_url"):
        install_websocket_warning(_is_guarded)
    return _protect_client(client, [_create_state(guard, run_id, user, context, wait)])


def _protect_client[C](client: C, states: list[ClientState]) -> C:
    attributes, copy = vars(client), type(client).copy  # type: ignore[attr-defined]
    attributes["_client"] = _wrap_http_client(attributes["_client"], states)
    # `copy` accepts a new HTTP client, which must be wrapped too.
    attributes["copy"] = attributes["with_options"] = wraps(copy)(
        lambda **options: _protect_client(
            copy(client, **options), _unwrap_views(attributes["_client"])[1]
        )
    )
    return client


def _patch_package(package: str, state: ClientState) -> Callable[[], None]:
    base_module = import_module(f"{package}._base_client")
    client_classes = base_module.SyncAPIClient, base_module.AsyncAPIClient

    patches = _patches[package]

    def get_http_client(client: Any) -> Any:
        http_client, client_states = _unwrap_views(vars(client)["_client"])
        return _wrap_http_client(
            http_client, [*patches, *client_states]
        )  # the options of `protect` take priority

    def set_http_client(client: Any, http_client: Any) -> None:
        # A copy receives the original's wrapped client, and must be unguarded after `undo`.
        http_client, layers = _unwrap_views(http_client)
        vars(client)["_client"] = _wrap_http_client(
            http_client, [layer for layer in layers if layer not in patches]
        )

    def undo() -> None:
        if state in patches:
            patches.remove(state)
            for client_class in () if patches else client_classes:
                del client_class._client

    patches.append(state)
    for client_class in client_classes:
        client_class._client = property(get_http_client, set_http_client)
    return undo


def patch_openai(
    guard: Guard | None = None,
    *,
    run_id: Setting = None,
    user: Setting = None,
    context: ContextSetting = None,
    wait: float | None = None,
) -> Callable[[], None]:
    """Guard every OpenAI client in the process, including those that already exist.

    Args:
        guard: The guard, or None for the default one.
        run_id: The run id, or a function of the request body that returns it. By default, the run
            is inferred from the conversation.
        user: The user, or a function of the request body that returns it.
        context: The data that conditions read as `context`, or a function like that of `user`.
        wait: The number of seconds that a held call waits for approval.

    Returns:
        A function that removes the patch.

    Raises:
        TypeError: If `guard` is not a `Guard`, or `wait` is not a finite, non-negative number.
        ModuleNotFoundError: If `openai` is not installed.
    """
    install_websocket_warning(_is_guarded)
    return _patch_package("openai", _create_state(guard, run_id, user, context, wait))


def patch_anthropic(
    guard: Guard | None = None,
    *,
    run_id: Setting = None,
    user: Setting = None,
    context: ContextSetting = None,
    wait: float | None = None,
) -> Callable[[], None]:
    """Guard every Anthropic client in the process, including those that already exist.

    Args:
        guard: The guard, or None for the default one.
        run_id: The run id, or a function of the request body that returns it. By default, the run
            is inferred from the conversation.
        user: The user, or a function of the request body that returns it.
        context: The data that conditions read as `context`, or a function like that of `user`.
        wait: The number of seconds that a held call waits for approval.

    Returns:
        A function that removes the patch.

    Raises:
        TypeError: If `guard` is not a `Guard`, or `wait` is not a finite, non-negative number.
        ModuleNotFoundError: If `anthropic` is not installed.
    """
    return _patch_package("anthropic", _create_state(guard, run_id, user, context, wait))
