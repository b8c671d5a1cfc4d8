"""The `preflight=` option, and the warnings that all adapters share."""

import sys
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    from mizan.prompt.context import PreflightContext

PreflightSetting = Union["PreflightContext", Callable[[Any], "PreflightContext"], bool, None]
"""A context, a function that builds one from the framework's context, or True for defaults."""


def resolve_preflight_context(
    setting: PreflightSetting, framework_context: object
) -> "PreflightContext | None":
    context = setting(framework_context) if callable(setting) else setting
    return None if isinstance(context, bool) else context


class UnguardedToolWarning(UserWarning):
    """Warns that a tool runs where Mizan cannot block it."""


def warn_not_gated(tool: str, reason: str) -> None:
    warnings.warn(f"Mizan does not gate `{tool}`: {reason}", UnguardedToolWarning, stacklevel=3)


def warn_when_dropped(
    target: object, message: str, stacklevel: int
) -> "weakref.finalize[Any, Any]":
    """Warn when `target` is garbage-collected, unless the returned finalizer is detached.

    The warning is attributed to the frame at `stacklevel`.
    """
    frame = sys._getframe(stacklevel)
    location = frame.f_code.co_filename, frame.f_lineno
    warn = partial(warnings.warn_explicit, message, UnguardedToolWarning, *location)
    return weakref.finalize(target, warn)
