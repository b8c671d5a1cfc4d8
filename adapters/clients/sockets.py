"""Warns when a guarded OpenAI client opens a WebSocket, which bypasses its HTTP client."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from mizan.middleware.options import warn_not_gated

_URL_ATTRIBUTE = "websocket_base_url"


@cache
def install_websocket_warning(is_guarded: Callable[[Any], bool]) -> None:
    """Intercept reads of `websocket_base_url`.

    Many lazily imported resources can connect, but each reads this attribute when it does.
    """

    def get_url(client: Any) -> Any:
        caller_module = sys._getframe(1).f_globals.get("__name__", "")
        if caller_module.startswith("openai.resources") and is_guarded(client):
            warn_not_gated("connect", "the tool calls that come over a WebSocket are not decided.")
        return vars(client).get(_URL_ATTRIBUTE)

    def set_url(client: Any, url: Any) -> None:
        vars(client)[_URL_ATTRIBUTE] = url

    base_module = import_module("openai._base_client")
    for client_class in base_module.SyncAPIClient, base_module.AsyncAPIClient:
        setattr(client_class, _URL_ATTRIBUTE, property(get_url, set_url))
