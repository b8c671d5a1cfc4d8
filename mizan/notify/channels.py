"""Signed webhooks and Apprise services. A notification contains a link, never a payload."""

import base64
import hmac
import os
import re
import time
from abc import ABC, abstractmethod
from collections import deque
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import orjson

from mizan.core import limits
from mizan.core.file_names import CONSOLE_PORT
from mizan.engine.events import Event
from mizan.notify.outbox import Outbox
from mizan.tooling.html.words import LANGUAGES, get_phrase

Notification = dict[str, Any]

_TIMEOUT_SECONDS = 15
_MIN_SECRET_BYTES = 24


def _validate_http_url(url: object, parameter_name: str) -> str:
    parts = urlsplit(text := str(url).strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"{parameter_name} must start with https:// or http://")
    return text


class _Notifier(ABC):
    events = ("call.held", "call.blocked", "call.withheld", "answer.false")
    """The default events, for a policy that lists this extension without `events`."""

    def __init__(self, name: str, console: str | None) -> None:
        console = (
            console or os.environ.get("MIZAN_CONSOLE_URL") or f"http://127.0.0.1:{CONSOLE_PORT}"
        )
        self._console_url = _validate_http_url(console, "`console`").rstrip("/")
        # A held call is waiting, so other notifications must not delay or displace its own.
        self._hold_outbox, self._default_outbox = Outbox(name), Outbox(name)
        self._queued_keys = deque[object](maxlen=limits.QUEUED_NOTIFICATIONS)

    @abstractmethod
    def _send(self, notification: Notification) -> str | None:
        """Return an error message that contains no URL, or None on success."""

    def _get_deduplication_key(self, notification: Notification) -> object:
        """Return a key under which only one notification is sent, since an agent may retry."""
        data = notification["data"]
        return (notification["type"] == "call.held" and data["approval_id"]) or None

    def listen(self, event: Event) -> None:
        """Queue a notification of `event`, unless it is a duplicate. Never waits for delivery."""
        receipt, subject = event.receipt, event.receipt["subject"]
        approval_id, path = (
            receipt.get("approval", {}).get("id"),
            f"receipts/{receipt['receipt_id']}",
        )
        if event.name == "call.held" and approval_id:
            path = f"approvals/{approval_id}"
        cause = receipt.get("withheld") or {
            "rule_id": receipt.get("policy", {}).get("rule_id"),
            "reason": receipt["decision"]["reason"],
        }
        data = {
            "receipt_id": receipt["receipt_id"],
            "approval_id": approval_id,
            "tool": subject["tool"],
            "agent": subject["agent_id"],
            "run_id": subject["run_id"],
            "link": f"{self._console_url}/{path}",
        }
        notification = {
            "type": event.name,
            "timestamp": receipt["created_at"],
            "data": data | cause,
        }
        if (
            key := self._get_deduplication_key(notification)
        ) is not None and key in self._queued_keys:
            return
        outbox = self._hold_outbox if event.name == "call.held" else self._default_outbox
        if outbox.post(partial(self._send, notification)) and key is not None:
            self._queued_keys.append(key)

    def __call__(self, event: Event) -> None:
        self.listen(event)


class Webhook(_Notifier):
    """A listener that posts each event as JSON, signed according to Standard Webhooks.

    Args:
        url: The HTTP or HTTPS endpoint.
        secret: The signing secret: `whsec_` followed by at least 24 bytes in base64.
        console: The console's base URL, for links; else MIZAN_CONSOLE_URL; else the local console.

    Raises:
        ValueError: `url`, `secret` or `console` is invalid.
    """

    def __init__(self, url: str, secret: str, *, console: str | None = None) -> None:
        self._url = _validate_http_url(url, "`url`")
        try:
            self._key = base64.b64decode(str(secret).strip().removeprefix("whsec_"), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < _MIN_SECRET_BYTES:
            raise ValueError(
                f"`secret` must be whsec_ and {_MIN_SECRET_BYTES} or more bytes in base64: "
                'try "whsec_$(openssl rand -base64 32)"'
            )
        super().__init__(f"The webhook at {urlsplit(self._url).hostname}", console)
        self._client: tuple[int, Any] = (0, None)

    def _send(self, notification: Notification) -> str | None:
        import httpx

        if self._client[0] != os.getpid():  # a forked child must not share the connection
            self._client = os.getpid(), httpx.Client(timeout=_TIMEOUT_SECONDS)
        body, sent_at = orjson.dumps(notification), str(int(time.time()))
        message_id = (
            f"msg_{notification['data']['receipt_id']}_{notification['type'].replace('.', '_')}"
        )
        signature = hmac.digest(self._key, f"{message_id}.{sent_at}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": sent_at,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        with self._client[1].stream("POST", self._url, content=body, headers=headers) as response:
            return None if response.is_success else f"status {response.status_code}"


class Apprise(_Notifier):
    """A listener that sends each event as a short text message through Apprise.

    Args:
        url: One Apprise URL, such as `slack://…`, `tgram://…` or `mailtos://…`.
        console: The console's base URL, for links; else MIZAN_CONSOLE_URL; else the local console.
        language: The language of the title: `en` or `ar`.

    Raises:
        ValueError: Apprise is not installed, or `url`, `console` or `language` is invalid.
    """

    def __init__(self, url: str, *, console: str | None = None, language: str = "en") -> None:
        try:
            import apprise
        except ImportError:
            raise ValueError("it needs Apprise: install Mizan's `notify` extra") from None
        if language not in LANGUAGES:
            raise ValueError(f"`language` must be one of {', '.join(LANGUAGES)}")
        self._language, self._service = language, apprise.Apprise()
        if not isinstance(url, str) or not self._service.add(url.strip()):
            raise ValueError("`url` must be a URL that Apprise supports")
        super().__init__(f"The {url.partition(':')[0].strip()} notification", console)

    def _get_deduplication_key(self, notification: Notification) -> object:
        data, minute = notification["data"], notification["timestamp"][:16]
        fallback_key = notification["type"], data["run_id"], data["tool"], data["reason"], minute
        return super()._get_deduplication_key(notification) or fallback_key

    def _send(self, notification: Notification) -> str | None:
        data, translate = notification["data"], partial(get_phrase, self._language)
        subject = " · ".join(_sanitize_name(data[name]) for name in ("tool", "agent") if data[name])
        title = f"{translate('mizan')}: {translate(notification['type'])}" + (
            f" · {subject}" if subject else ""
        )
        body = f"{data['reason']}\n{data['link']}"
        is_sent = self._service.notify(body, title, "warning", body_format="text")
        return None if is_sent else "the service did not accept the notification"


def _sanitize_name(name: str) -> str:
    """Replace characters that could form a chat mention or link: a model can invent a tool name."""
    return re.sub(r"[^\w -]", "_", name)[:64]
