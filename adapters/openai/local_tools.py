"""Guards shell, patch, custom and computer tools where they call the application's code."""

import copy
import dataclasses
import functools
import inspect
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchTool,
    AsyncComputer,
    Computer,
    ComputerProvider,
    ComputerTool,
    CustomTool,
    LocalShellCommandRequest,
    LocalShellTool,
    RunContextWrapper,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    ToolApprovalItem,
)
from agents.tool_context import ToolContext

from mizan.core.content import get_field
from mizan.core.errors import Refused
from mizan.middleware.attempt_group import GuardCalls

from .attribute_forwarding import forward_attributes, register_derived_attributes
from .guarded_call import GuardedCall
from .internals import get_computer_factory, parse_patch_operations, parse_shell_call
from .stack import AgentGuardStack
from .wrappers import GuardWrapper, ToolWrapper, is_guarded

_EXIT_CANNOT_EXECUTE = 126
_COMPUTER_ACTION_PARAMETERS = {
    "click": ("x", "y", "button"),
    "double_click": ("x", "y"),
    "drag": ("path",),
    "keypress": ("keys",),
    "move": ("x", "y"),
    "screenshot": (),
    "scroll": ("x", "y", "scroll_x", "scroll_y"),
    "type": ("text",),
    "wait": (),
}


def guard_local_tool(tool: Any, stack: AgentGuardStack) -> Any:
    """Return a guarded copy of `tool`, or None if it does not run in this process."""
    if isinstance(tool, ComputerTool):
        return _guard_computer(tool, stack)
    for tool_class, name, wrapper_class in _EXECUTOR_WRAPPERS:
        if isinstance(tool, tool_class) and (executor := getattr(tool, name)) is not None:
            if not is_guarded(executor, stack):
                tool = forward_attributes(copy.copy(tool), tool, name)
                register_derived_attributes(
                    tool, (name,), (name,), lambda original: guard_local_tool(original, stack)
                )
                setattr(tool, name, wrapper_class(executor, stack, tool))
            return tool
    return None


def get_tool_executor(tool: Any) -> Any:
    return next(
        (
            getattr(tool, name)
            for tool_class, name, _ in _EXECUTOR_WRAPPERS
            if isinstance(tool, tool_class)
        ),
        None,
    )


class _LocalToolWrapper(ToolWrapper):
    call_type: str | None = None

    @property
    def call_name(self) -> str:
        return self.call_type or super().call_name

    def _create_call(self, context: Any, call_id: str | None, args: dict[str, Any]) -> GuardedCall:
        return GuardedCall(self.guard_stack, context, self.tool.name, call_id, raw_arguments=args)

    def _build_guard_calls(
        self, context: Any, call_id: str | None, args: dict[str, Any]
    ) -> GuardCalls:
        return self._create_call(context, call_id, args).build_guard_calls(args)


class _ShellExecutor(_LocalToolWrapper):
    call_type = "shell_call"

    def build_preview_calls(
        self, context: RunContextWrapper[Any], item: ToolApprovalItem
    ) -> list[GuardCalls]:
        data = parse_shell_call(item.raw_item)
        return [self._build_guard_calls(context, data.call_id, dataclasses.asdict(data.action))]

    async def __call__(self, request: ShellCommandRequest) -> Any:
        args = dataclasses.asdict(request.data.action)
        guarded_call = self._create_call(request.ctx_wrapper, request.data.call_id, args)
        try:
            await guarded_call.aadmit(args)
        except Refused:
            return _build_shell_refusal(guarded_call)
        return await guarded_call.aexecute(lambda: self.inner(request))


def _build_shell_refusal(guarded_call: GuardedCall) -> Any:
    replay = guarded_call.replay
    if replay is not None and isinstance(get_field(replay.result, "output"), list):
        return ShellResult(**replay.result)
    if replay is not None:
        return guarded_call.model_message
    outcome = ShellCallOutcome("exit", _EXIT_CANNOT_EXECUTE)
    return ShellResult([ShellCommandOutput(stderr=guarded_call.model_message, outcome=outcome)])


class _LocalShellExecutor(_LocalToolWrapper):
    call_type = "local_shell_call"

    async def __call__(self, request: LocalShellCommandRequest) -> Any:
        args = request.data.action.model_dump(exclude={"type"})
        guarded_call = self._create_call(request.ctx_wrapper, request.data.call_id, args)
        try:
            await guarded_call.aadmit(args)
        except Refused:
            return guarded_call.model_message
        return await guarded_call.aexecute(lambda: self.inner(request))


class _CustomToolInvoker(_LocalToolWrapper):
    def build_preview_calls(
        self, context: RunContextWrapper[Any], item: ToolApprovalItem
    ) -> list[GuardCalls]:
        args = {"input": get_field(item.raw_item, "input")}
        return [self._create_call(context, item.call_id, args).build_guard_calls(args, self.inner)]

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        args = {"input": text}
        guarded_call = self._create_call(context, context.tool_call_id, args)
        try:
            await guarded_call.aadmit(args, self.inner)
        except Refused:
            return guarded_call.model_message
        return await guarded_call.aexecute(lambda: self.inner(context, text))


class _PatchEditor(_LocalToolWrapper):
    call_type = "apply_patch_call"

    def build_preview_calls(
        self, context: RunContextWrapper[Any], item: ToolApprovalItem
    ) -> list[GuardCalls]:
        operations = parse_patch_operations(item.raw_item, context_wrapper=context)
        return [
            self._build_guard_calls(
                context, get_field(operation, "call_id"), _get_patch_arguments(operation)
            )
            for operation in operations
        ]

    async def _apply_operation(self, method: str, operation: ApplyPatchOperation) -> Any:
        args = _get_patch_arguments(operation)
        guarded_call = self._create_call(
            operation.ctx_wrapper, get_field(operation, "call_id"), args
        )
        try:
            await guarded_call.aadmit(args)
        except Refused:
            if guarded_call.has_replayed_result:
                return guarded_call.model_message
            raise  # this stops the patch, and the SDK gives the model the message
        return await guarded_call.aexecute(lambda: getattr(self.inner, method)(operation))

    create_file = functools.partialmethod(_apply_operation, "create_file")
    update_file = functools.partialmethod(_apply_operation, "update_file")
    delete_file = functools.partialmethod(_apply_operation, "delete_file")


def _get_patch_arguments(operation: ApplyPatchOperation) -> dict[str, Any]:
    return {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}


_EXECUTOR_WRAPPERS: tuple[tuple[Any, str, type[_LocalToolWrapper]], ...] = (
    (ShellTool, "executor", _ShellExecutor),
    (LocalShellTool, "executor", _LocalShellExecutor),
    (CustomTool, "on_invoke_tool", _CustomToolInvoker),
    (ApplyPatchTool, "editor", _PatchEditor),
)


def _guard_computer(tool: ComputerTool[Any], stack: AgentGuardStack) -> ComputerTool[Any]:
    source: Any = get_computer_factory(tool) or tool.computer
    if isinstance(getattr(source, "create", None), _ComputerFactory):
        source = source.create
    if is_guarded(source, stack):
        return tool
    factory = _ComputerFactory(source, stack)
    provider = ComputerProvider(factory, factory.dispose)
    return forward_attributes(dataclasses.replace(tool, computer=provider), tool, "computer")


class _ComputerFactory(GuardWrapper):
    """Creates a guarded proxy for each run, because a computer's methods receive no context."""

    async def __call__(self, *, run_context: RunContextWrapper[Any]) -> Any:
        computer = self.inner
        if not isinstance(computer, Computer | AsyncComputer):
            computer = getattr(computer, "create", computer)(run_context=run_context)
            if inspect.isawaitable(computer):
                computer = await computer
        return _GuardedComputer(computer, self.guard_stack, run_context)

    def dispose(self, *, run_context: RunContextWrapper[Any], computer: Any) -> Any:
        if computer.inner is not self.inner and (dispose := getattr(self.inner, "dispose", None)):
            return dispose(run_context=run_context, computer=computer.inner)
        return None


@AsyncComputer.register
class _GuardedComputer(GuardWrapper):
    def __init__(self, inner: Any, stack: AgentGuardStack, context: RunContextWrapper[Any]) -> None:
        super().__init__(inner, stack)
        self._context = context

    def __getattr__(self, name: str) -> Any:
        method = getattr(object.__getattribute__(self, "inner"), name)
        if name not in _COMPUTER_ACTION_PARAMETERS:
            return method

        @functools.wraps(method)  # the SDK passes only the keywords that the signature has
        async def run_action(*args: Any, **kwargs: Any) -> Any:
            guarded_call = GuardedCall(
                self.guard_stack, self._context, "computer", None, ("computer_use_preview",)
            )
            named_args = dict(zip(_COMPUTER_ACTION_PARAMETERS[name], args, strict=False))
            # A computer call's output has no text field, so a refusal propagates as an exception.
            await guarded_call.aadmit({"type": name} | named_args | kwargs)
            return await guarded_call.aexecute(lambda: method(*args, **kwargs))

        return run_action
