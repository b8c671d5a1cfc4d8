"""Authentication, origin checks, sessions and rate limits for the console."""

import ipaddress
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.requests import Request

from mizan.core import limits
from mizan.core.http_server import get_bearer_token, is_loopback, parse_host
from mizan.store.tokens import Holder, Tokens

_MAX_BUCKETS = 10_000


class HttpProblem(Exception):
    """An HTTP error response, raised by a handler."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


@dataclass
class Session:
    token: str | None
    """Validated on each request, so revocation is immediate. None for a sign-in link's session."""
    holder: Holder
    expires_at: float
    csrf: str = field(default_factory=lambda: secrets.token_urlsafe(24))


class _RateLimiter:
    def __init__(self) -> None:
        self._buckets: dict[object, tuple[float, float]] = {}

    def consume(self, key: object, per_second: float, burst: int) -> None:
        now = time.monotonic()
        level, updated_at = self._buckets.pop(key, (burst, now))
        level = min(burst, level + (now - updated_at) * per_second)
        self._buckets[key] = level - (level >= 1), now
        if len(self._buckets) > _MAX_BUCKETS:
            del self._buckets[next(iter(self._buckets))]
        if level < 1:
            raise HttpProblem(
                429, "Too many requests. Try again in a moment.", {"retry-after": "1"}
            )


class AccessControl:
    """`url` is the console's public address, if it is behind a proxy or has a host name."""

    def __init__(self, tokens: Tokens, url: str | None, *, is_local: bool) -> None:
        self._tokens, self._is_local = tokens, is_local
        self._public_url = urlsplit(url) if url else None
        self._sessions: dict[str, Session] = {}
        self._invitations: dict[str, tuple[Holder, float]] = {}
        self._rate_limiter = _RateLimiter()

    def check_origin(self, request: Request) -> None:
        """Reject DNS rebinding and cross-site requests, by Host, Origin and Sec-Fetch-Site."""
        host = request.headers.get("host", "")
        name, public_url = parse_host(f"//{host}"), self._public_url
        if not (
            is_loopback(name)
            or (public_url and name == public_url.hostname)
            or self._is_allowed_ip(name)
        ):
            raise HttpProblem(403, "This is not the console's address. See `mizan serve --url`.")
        allowed_origins = {
            f"{request.scope['scheme']}://{host}",
            public_url and f"{public_url.scheme}://{public_url.netloc}",
        }
        if "origin" in request.headers and request.headers["origin"].lower() not in {
            origin and origin.lower() for origin in allowed_origins
        }:
            raise HttpProblem(403, "Another site may not use the console.")
        # The only cross-site request allowed is navigation, such as a link in a chat or email.
        is_navigation = (
            request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        )
        if (
            request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
            and not is_navigation
        ):
            raise HttpProblem(403, "Another site may not use the console.")

    def _is_allowed_ip(self, name: str | None) -> bool:
        try:
            return not self._is_local and bool(ipaddress.ip_address(name or ""))
        except ValueError:
            return False

    def is_secure(self, request: Request) -> bool:
        public_url = self._public_url
        via_proxy = (
            public_url is not None
            and parse_host(f"//{request.headers.get('host')}") == public_url.hostname
        )
        return (
            public_url.scheme if public_url and via_proxy else request.scope["scheme"]
        ) == "https"

    def get_cookie_name(self, request: Request) -> str:
        # Cookies are not isolated by port, so the name includes it.
        return f"mizan_session_{request.scope['server'][1]}"

    def get_session(self, request: Request) -> Session | None:
        if "authorization" in request.headers:
            return None
        return self._sessions.get(request.cookies.get(self.get_cookie_name(request), ""))

    def resolve_holder(self, request: Request) -> Holder | None:
        if (session := self.get_session(request)) is None:
            token = get_bearer_token(request)
            return self._tokens.find_holder(token) if token else None
        if session.expires_at < time.time():
            return None
        return session.holder if session.token is None else self._tokens.find_holder(session.token)

    def authorize_request(
        self, request: Request, roles: Collection[str], *, is_limited: bool = True
    ) -> Holder:
        if (holder := self.resolve_holder(request)) is None:
            raise self._build_unauthorized_error(request, "Sign in, or send a bearer token.")
        if is_limited:
            rate = limits.AGENT_RATE if holder.role == "agent" else limits.REVIEWER_RATE
            self._rate_limiter.consume(holder.name, *rate)
        if holder.role not in roles:
            raise HttpProblem(403, f"This needs the role {' or '.join(roles)}, not {holder.role}.")
        return holder

    def _build_unauthorized_error(self, request: Request, message: str) -> HttpProblem:
        self._rate_limiter.consume(
            (request.client and request.client.host,), *limits.ANONYMOUS_RATE
        )
        return HttpProblem(401, message, {"www-authenticate": "Bearer"})

    def check_csrf(self, request: Request, csrf_token: str | None) -> None:
        """Compare `csrf_token` with the session's, since a browser sends cookies on any request."""
        session = self.get_session(request)
        if session and not secrets.compare_digest(
            session.csrf.encode(), (csrf_token or "").encode()
        ):
            raise HttpProblem(403, "The form is out of date. Load the page again.")

    def create_invitation(self, holder: Holder) -> str:
        code = secrets.token_urlsafe(32)
        self._invitations[code] = holder, time.time() + limits.INVITATION_SECONDS
        return code

    def sign_in(self, request: Request, *, token: str | None = None, code: str = "") -> str:
        """Create a session from `token` or an invitation `code`, and return the cookie value."""
        holder, expires_at = self._invitations.pop(code, (None, 0.0))
        holder = (
            self._tokens.find_holder(token)
            if token
            else holder
            if expires_at > time.time()
            else None
        )
        if holder is None:
            raise self._build_unauthorized_error(
                request, "That token or link is wrong, used up, expired or revoked."
            )
        if holder.role == "agent":
            raise HttpProblem(403, "An agent's token cannot sign in.")
        self._rate_limiter.consume(holder.name, *limits.REVIEWER_RATE)
        holder_cookies = [
            key for key, session in self._sessions.items() if session.holder.name == holder.name
        ]
        for oldest in holder_cookies[: -limits.SESSIONS_PER_REVIEWER + 1]:
            del self._sessions[oldest]
        cookie = secrets.token_urlsafe(32)
        self._sessions[cookie] = Session(token, holder, time.time() + limits.SESSION_SECONDS)
        return cookie

    def sign_out(self, request: Request) -> None:
        self._sessions.pop(request.cookies.get(self.get_cookie_name(request), ""), None)
