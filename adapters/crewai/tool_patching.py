"""Intercepts a tool's body, after all hooks and validators and inside CrewAI's retry loop.

A patch is inactive unless the before hook has registered a pending call to that tool in this
context, so other crews and direct callers are unaffected. Tools are patched in place, because
CrewAI binds them before any hook fires, and a copy would not share the tool's state.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any, Protocol

from crewai.tools.base_tool import BaseTool, Tool
from crewai.tools.structured_tool import CrewStructuredTool

from mizan.middleware.signatures import Binder

from .tools import is_instance

Function = Callable[..., Any]


class PendingCall(Protocol):
    tool: Any
    patches: list["ToolPatch"]
    raw_args: dict[str, Any]
    is_finalized: bool
    replay_outcome: Callable[[], Any] | None

    def execute(self, body: Callable[[], Any], args: dict[str, Any]) -> Any: ...


pending_calls: ContextVar[tuple[PendingCall, ...]] = ContextVar("mizan_crewai_calls", default=())
"""The calls between their before and after hooks. There are several only if a hook runs agents."""

_PATCH_ATTRIBUTE = "__mizan_patch__"
_lock = threading.Lock()


class ToolPatch:
    def __init__(self, body: Function, *, is_method: bool = False) -> None:
        self._body = body
        self._is_method = is_method
        # CrewAI injects no parameters. `MethodType` only removes `self` from the signature.
        self.bind = Binder(MethodType(body, self) if is_method else body, lambda *_: False).bind

        def sync_wrapper(*args: Any, **kwargs: Any) -> Any:
            return self._dispatch_call(args, kwargs, "execute")

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await self._dispatch_call(args, kwargs, "aexecute")

        wrapper = async_wrapper if inspect.iscoroutinefunction(body) else sync_wrapper
        self.function: Function = functools.wraps(body)(wrapper)
        setattr(self.function, _PATCH_ATTRIBUTE, self)

    def _dispatch_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], method_name: str
    ) -> Any:
        call = self.find_pending_call()
        if call is None or (self._is_method and args[0] is not call.tool):
            return self._body(*args, **kwargs)
        body = functools.partial(self._body, *args, **kwargs)
        return getattr(call, method_name)(body, self.bind(args[self._is_method :], kwargs))

    def find_pending_call(self) -> PendingCall | None:
        for call in reversed(pending_calls.get()):
            if not call.is_finalized and self in call.patches:
                return call
        return None


class _ReActEntryPoint:
    """Replays the first outcome when ReAct retries, which it does up to five times on an error."""

    def __init__(self, function: Function, patch: ToolPatch) -> None:
        self._function = function
        self.patch = patch

    def __call__(self, /, **kwargs: Any) -> Any:
        call = self.patch.find_pending_call()
        if call is not None and call.replay_outcome is not None:
            return call.replay_outcome()
        return self._function(**kwargs)


def patch_tool(tool: BaseTool, structured_tool: CrewStructuredTool) -> list[ToolPatch]:
    """Return the patches on the functions that native tool calling and ReAct execute."""
    with _lock:
        native_patch = _patch_native_body(tool)
        entry_point = structured_tool.func
        if not isinstance(entry_point, _ReActEntryPoint):
            # `Tool._run` only delegates to `func`, which is already patched.
            if getattr(entry_point, "__func__", None) is Tool._run:
                entry_point = _ReActEntryPoint(entry_point, native_patch)
            elif (patch := _get_patch(entry_point)) is not None:
                entry_point = _ReActEntryPoint(entry_point, patch)
            else:
                patch = ToolPatch(entry_point)
                entry_point = _ReActEntryPoint(patch.function, patch)
            structured_tool.func = entry_point
    return [native_patch, entry_point.patch]


def _patch_native_body(tool: BaseTool) -> ToolPatch:
    name = "func" if is_instance(tool, Tool) else "_run"
    body = getattr(tool, name)
    if (patch := _get_patch(body)) is not None:
        return patch
    if isinstance(method := inspect.getattr_static(tool, name), FunctionType) and (
        name not in vars(tool)
    ):
        # Patch the class: copies of the tool would share a method bound to this instance.
        patch = ToolPatch(method, is_method=True)
        setattr(type(tool), name, patch.function)
    else:
        patch = ToolPatch(body)
        vars(tool)[name] = patch.function
    return patch


def _get_patch(function: object) -> ToolPatch | None:
    patch: ToolPatch | None = getattr(function, _PATCH_ATTRIBUTE, None)
    # `functools.wraps` copies the attribute to any decorator that wraps the patch.
    return patch if patch and patch.function is getattr(function, "__func__", function) else None
