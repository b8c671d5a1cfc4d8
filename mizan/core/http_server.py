"""Helpers shared by Mizan's HTTP servers."""

import ipaddress
import socket
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import Request
from starlette.types import ASGIApp

from mizan.core.errors import MizanError


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def parse_host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def is_local_request(request: Request) -> bool:
    """Return whether Host and Origin are loopback. A web page's request would have others."""
    urls = f"//{request.headers.get('host')}", request.headers.get("origin", "//localhost")
    return all(is_loopback(parse_host(url)) for url in urls)


def get_bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else None


async def read_body(request: Request, limit: int) -> bytes | None:
    """Return the request body, or None if it exceeds `limit` bytes."""
    body = bytearray()
    if int(request.headers.get("content-length") or 0) > limit:
        return None
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def create_listening_socket(host: str, port: int) -> tuple[socket.socket, str]:
    """Return a listening socket, and its address as `host:port` for a URL."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def build_tls_options(certificate: str | None, key: str | None) -> dict[str, Any]:
    if certificate is key is None:
        return {}
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key)
    except OSError:
        raise MizanError(
            "TLS needs a certificate and its private key, as readable PEM files"
        ) from None
    return {"ssl_certfile": certificate, "ssl_keyfile": key}


def run_server(
    app: ASGIApp,
    listener: socket.socket,
    on_shutdown: Callable[[], None] = lambda: None,
    **options: Any,
) -> None:
    """Serve `app`. `on_shutdown` runs first at shutdown, to end long-lived responses."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            on_shutdown()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app, log_level="warning", timeout_graceful_shutdown=2, server_header=False, **options
    )
    Server(config).run([listener])
